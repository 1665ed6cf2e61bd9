"""What clients, workflows and activities send each other. All of it is stored in history."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Literal

from .attempt import Attempt
from .budget import EMBEDDED_HEARTBEAT_MS
from .digest import digest
from .health import Confidence
from .journal import Approval, Entry, StopReason, Verdict
from .manifest import Manifest
from .messages import Message
from .outcome import OUTPUT_CHARS, Call, Failure, Outcome
from .placement import Placement, Project
from .receipt import Receipt
from .revision import FamilyTerms, Revision, Terms
from .signals import Discard, Loosen, Redrive, Send
from .state import State
from .usage import Allowance, Usage
from .wire import Tagged, by_kind

FORMAT_VERSION = 2
RUN_WORKFLOW = "timeward.run"
DEAD_LETTER_WORKFLOW = "timeward.dead_letter"
OPEN_ACTIVITY = "timeward.open"
CHECK_ACTIVITY = "timeward.check"
MODEL_ACTIVITY = "timeward.model"
RECORD_ACTIVITY = "timeward.record"
MAX_TEXT_BYTES = 1_048_576
"""The most for a task, a message or a call's arguments: each has to fit one Temporal payload."""
REJECTIONS = {
    "wrong_key": "the worker that took it has another key; give every worker the same TIMEWARD_ENCRYPTION_KEY",
    "copy": "its request is a copy of one that was served before; to go back in a run, use `timeward fork`",
    "old_format": "its request is in an older format",
    "reset": "its request was made for another execution, as before a reset",
}
"""Why a worker would not even look at a request, by the type of the error that it fails the activity with."""


# The inputs and results of workflows.


@dataclass(frozen=True)
class Origin:
    """Where an execution's conversation comes from: an earlier execution, or another run before a step."""

    run: str
    execution: str | None = None
    step: int | None = None


@dataclass(frozen=True, kw_only=True)
class Caller:
    """What a parent run grants its sub-agent."""

    run: str
    time_ms: int
    allowance: Allowance
    tool_queue: str | None = None
    revision_queue: str | None = None
    family_terms: FamilyTerms = field(default_factory=FamilyTerms)
    output_chars: int = OUTPUT_CHARS
    steps: dict[str, int] = field(default_factory=dict[str, int])
    """By run, the step of this caller, and of those above it."""


@dataclass(frozen=True)
class Span:
    """The trace span of a run, from its start or resumption to its ending."""

    id: str
    started_at: int = 0
    parent: str = ""


@dataclass(frozen=True)
class Parcel:
    """Stands for what is too large for an input, such as attachments. That follows the input in pages, as signals."""

    digest: str
    pages: int


@dataclass(frozen=True, kw_only=True)
class Settlement:
    """How a dead letter was closed. It is that workflow's result, and a signal to its run."""

    dead_letter: str
    tool: str
    redriven: bool
    by: str = ""
    text: str = ""
    """The tool's answer, or the operator's note."""
    arguments: str = ""
    """Those of the redrive, as JSON that may be cut short."""
    receipts: tuple[Receipt, ...] = ()


@dataclass(frozen=True)
class Redriving:
    """A signal from a dead letter to its run: the writes that its redrives may be making, or may have made."""

    dead_letter: str
    digests: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class CallRequest:
    """A signal to a run that serves an MCP client: make this call. Numbers rise, so a copy of one has no effect."""

    call_number: int
    call: Call


@dataclass(frozen=True)
class HangUp:
    """A signal to such a run: its client has gone."""


@dataclass(frozen=True, kw_only=True)
class Start:
    """The input of a run's workflow."""

    version: int
    agent: tuple[str, ...]
    """The agent's name, then the sub-agent tools that lead to this one."""
    nonce: str
    """Unique to this execution, so that a copy of this input can be told from it."""
    issued_at: int
    placement: Placement
    state: State
    span: Span
    task: str = ""
    remark: str = ""
    """What the model is to be told of its files."""
    attachments: Parcel | None = None
    context: Any = None
    call: Call | None = None
    """For `exec`: the one call to make, with no model."""
    serves: bool = False
    """It has no model, and makes the calls that an MCP client sends."""
    origin: Origin | None = None
    imported: Parcel | None = None
    """For the fork of an export: the `Opening` that its origin, which the server lacks, would have given."""
    rollover: bool = False
    """Continue-as-new: manifest and limits go on as they were."""
    caller: Caller | None = None
    schedule: str | None = None
    """The schedule that sends this same input at each firing; see `as_fired`."""

    # What was sent to the run and is still to be acted on.
    messages: tuple[Send, ...] = ()
    nudges: int = 0
    requests: tuple[CallRequest, ...] = ()
    last_request: int = 0
    settlements: tuple[Settlement, ...] = ()
    redrives: tuple[Redriving, ...] = ()
    loosen: Loosen | None = None
    approvals: tuple[Approval, ...] = ()
    verdicts: tuple[Verdict, ...] = ()


def first_start(
    agent: tuple[str, ...], placement: Placement, *, nonce: str, now_ms: int, task: str = "", context: Any = None
) -> Start:
    """The input of a run that begins from nothing."""
    return Start(
        version=FORMAT_VERSION,
        agent=agent,
        nonce=nonce,
        issued_at=now_ms,
        placement=placement,
        state=State(trace=digest(nonce)),
        span=Span(digest(nonce, "span", length=16), started_at=now_ms),
        task=task,
        context=context,
    )


def as_fired(start: Start, run_id: str, started_at: int) -> Start:
    """An execution's input. One from a schedule gets a nonce, and so keys and a trace, of that firing's own."""
    if not start.schedule:
        return start
    own = first_start(start.agent, start.placement, nonce=digest(start.nonce, run_id), now_ms=started_at)
    return replace(own, task=start.task, context=start.context)


@dataclass(frozen=True, kw_only=True)
class WorkflowResult:
    """The result of a run's workflow. A long output is cut here, and whole in history."""

    stop_reason: StopReason
    output: str
    steps: int
    confidence: Confidence
    usage: Usage
    spent_ms: int
    error: str = ""
    escalations: tuple[str, ...] = ()
    """The dead letters that stopped it."""
    saw_mask: bool = False


@dataclass(frozen=True, kw_only=True)
class Memo:
    """What `runs` lists and filters by, kept in the workflow's memo."""

    agent: str
    task: str = ""
    stop_reason: StopReason | None = None
    confidence: Confidence = "high"
    failed_tools: tuple[str, ...] = ()
    failure_classes: tuple[Failure, ...] = ()
    waiting_for_approval: bool = False
    steps: int = 0
    usage: Usage = field(default_factory=Usage)


@dataclass(frozen=True, kw_only=True)
class FailedCall:
    """The input of a dead letter's workflow."""

    version: int
    run: str
    agent: tuple[str, ...]
    nonce: str
    issued_at: int
    filed_at: int
    placement: Placement
    trace: str
    call: Call
    step: int
    key: str
    terms: Terms
    family_terms: FamilyTerms = field(default_factory=FamilyTerms)
    failure: Failure | None
    outcome_unknown: bool
    error: str
    receipts: tuple[Receipt, ...]
    in_doubt: bool = False
    """An earlier call for the same write may have had its effect."""
    escalated: bool = False
    approved_by: str | None = None
    """The person who approved it."""
    approved_digest: str | None = None
    context: Any = None
    tool_queue: str | None = None
    saw_mask: bool = False
    above: dict[str, int] = field(default_factory=dict[str, int])
    """By run, the steps of its run's callers."""
    forks: tuple[str, ...] = ()
    """Those that an earlier execution of this dead letter was told of."""

    @property
    def memo(self) -> Memo:
        """What it is listed and filtered by. Its error stands in the place of a task."""
        return Memo(
            agent="/".join(self.agent),
            task=self.error,
            confidence="low",
            failed_tools=(self.call.name,),
            failure_classes=(self.failure,) if self.failure else (),
            steps=self.step,
        )


# The other signals.


@dataclass(frozen=True)
class CancelCall:
    """A signal: stop one call, and let the run go on."""

    call: str


@dataclass(frozen=True)
class Nudge:
    """A signal to a sub-agent: a message has come for its caller, so it is not to go on waiting."""


@dataclass(frozen=True)
class Relay:
    """A signal from a sub-agent: an approval, the end of one, or the result that a cancelled workflow cannot give."""

    sender: str
    approval: Approval | None = None
    verdict: Verdict | None = None
    result: WorkflowResult | None = None


@dataclass(frozen=True)
class Forked:
    """A signal to a dead letter: its run has a fork, which may make the same write. Only its history reads this."""

    run: str


Signal = (
    Send | CancelCall | Verdict | Relay | Redrive | Redriving | Discard | Settlement | Loosen | Forked | Nudge
    | CallRequest | HangUp
)  # fmt: skip
SIGNAL_NAMES: dict[type[Signal], str] = {
    Send: "send",
    CancelCall: "cancel_call",
    Verdict: "verdict",
    Relay: "relay",
    Redrive: "redrive",
    Redriving: "redriving",
    Forked: "forked",
    Discard: "discard",
    Settlement: "settlement",
    Loosen: "loosen",
    Nudge: "nudge",
    CallRequest: "call",
    HangUp: "hang_up",
}


# The inputs and results of activities.


@dataclass(frozen=True, kw_only=True)
class Open(Tagged):
    """The work that begins an execution or a redrive: load the agent, and the conversation so far."""

    tag: ClassVar[str] = "open"
    nonce: str
    age_ms: int
    """How long after its input was issued the execution started."""
    context: Any = None
    origin: Origin | None = None
    imported: bool = False
    rollover: bool = False
    with_message: bool = False
    project: Project | None = None
    tool_queue: str | None = None
    """The host that a sub-agent's caller, or a dead letter's run, is bound to."""
    caller_queue: str | None = None
    """Where the workers listen that have the tools of a sub-agent's caller, and so have the sub-agent."""
    terms: dict[str, Terms] = field(default_factory=dict[str, Terms])
    family_terms: FamilyTerms = field(default_factory=FamilyTerms)
    loosen: str | None = None


@dataclass(frozen=True, kw_only=True)
class Reopen(Tagged):
    """The work of taking up a worker's tools in the middle of an execution."""

    tag: ClassVar[str] = "reopen"
    only_if_newer: bool = False
    loosen: str | None = None


@dataclass(frozen=True, kw_only=True)
class FindRepeat(Tagged):
    """The work of finding out whether a redrive would repeat a write."""

    tag: ClassVar[str] = "find_repeat"
    run: str
    step: int
    call: str
    tool: str
    digest: str
    since: int
    """When the dead letter was filed."""


@dataclass(frozen=True)
class Unpack(Tagged):
    """The work of reading an execution's attachments from its signals."""

    tag: ClassVar[str] = "unpack"


@dataclass(frozen=True)
class ShowRefusal(Tagged):
    """The work of failing, so that a call that no worker was given has a red row in the UI too."""

    tag: ClassVar[str] = "show_refusal"
    failure: Failure
    text: str


@dataclass(frozen=True)
class JudgeReset(Tagged):
    """The work of finding out whether an execution that Temporal has reset may go on."""

    tag: ClassVar[str] = "judge_reset"


_Work = Open | Reopen | Attempt | FindRepeat | Unpack | ShowRefusal | JudgeReset
Work = Annotated[_Work, by_kind(_Work)]


@dataclass(frozen=True, kw_only=True)
class Request:
    """The input of every activity: its work, if any, and the journal entries since the activity before it."""

    agent: tuple[str, ...]
    execution: str
    """The end of the execution's ID. With `number`, it keeps a signed request from being used anywhere else."""
    number: int
    """Activities count from 1, and the journal is their entries in that order."""
    opening: int = 0
    """The number of the activity whose `Opening` holds."""
    revision: str = ""
    """The digest in that `Opening`. Its activity may have had several tries, on workers that differ."""
    work: Work | None = None
    entries: tuple[Entry, ...] = ()
    trace: str
    span: Span

    @property
    def address(self) -> str:
        return f"{self.execution}/{self.number}"


@dataclass(frozen=True, kw_only=True)
class Opening:
    """The agent as a run has it, and the conversation that an execution starts from."""

    manifest: Manifest
    revision: Revision = field(default_factory=Revision)
    revision_queue: str | None = None
    """Where standing workers with this revision listen."""
    tool_queue: str | None = None
    """Where the tools run, if they need one host's files."""
    indexed: bool = False
    """The server has our search attributes."""
    sealed: bool = False
    """Payloads must be signed or encrypted, so a signal that a person types is refused."""
    heartbeat_ms: int = EMBEDDED_HEARTBEAT_MS
    """The timeout for tools that set none."""
    family_terms: FamilyTerms = field(default_factory=FamilyTerms)
    absent_terms: dict[str, Terms] = field(default_factory=dict[str, Terms])
    """Of tools that the run has had. They hold again if such a tool comes back."""
    problems: dict[str, str] = field(default_factory=dict[str, str])
    """By name, the MCP servers that did not start."""
    left_out: dict[str, str] = field(default_factory=dict[str, str])
    """By name, why a tool of an MCP server cannot be offered."""
    listed_at: int = 0
    """When the MCP servers had listed these tools."""
    changes: str = ""
    """What the model is to be told of its tools."""
    notice: str = ""

    task: str = ""
    """The start of the run's first message."""
    messages: list[Message] = field(default_factory=list[Message])
    user_messages: list[str] = field(default_factory=list[str])
    unreadable: dict[str, str] = field(default_factory=dict[str, str])
    """Of the last reply, if some of its calls are still to be made."""
    borrowed: bool = False
    """The conversation is not copied here. It is the one that the execution before this ended with."""


@dataclass(frozen=True)
class Declined:
    """A worker's word that it did nothing, and what the run is to do instead."""

    advice: Literal["take_my_tools", "find_your_tools", "ask_another"]
    queue: str | None = None
    """Where the workers with those tools listen, if it knows."""


@dataclass(frozen=True, kw_only=True)
class ResetRuling:
    """A worker's word on a reset."""

    execution: str = ""
    """What requests are to hold of the new execution's ID, if it may go on."""
    objection: str = ""
    """Why it may not."""
    state: State | None = None
    """As the run had it before the reset."""
    stays_open: bool = False
    """It is a dead letter that nobody has settled."""


@dataclass(frozen=True)
class Response:
    """The result of every activity."""

    address: str = ""
    """The request's, so that a signed response cannot be passed off as another's."""
    outcome: Outcome | None = None
    opening: Opening | None = None
    declined: Declined | None = None
    ruling: ResetRuling | None = None

    @property
    def turned_away(self) -> bool:
        """Whether it is from a worker that is there for other runs."""
        return self.declined is not None and self.declined.advice == "ask_another"


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """What a running attempt has come to. Heartbeats carry it."""

    elapsed_ms: int = 0
    queued: bool = False
    output: str = ""
    """A tool's latest line, or the end of a model's text."""
    offset: int = 0
    """Where `output` begins in the model's text."""
    signals: tuple[str, ...] = ()


def execution_tag(execution_id: str) -> str:
    """What a request holds of its execution's ID."""
    return execution_id[-12:]
