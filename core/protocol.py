"""What clients, workflows and activities send each other."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from .budget import Budget, TimeLeft
from .conversation import Message
from .health import Confidence
from .journal import Approval, Entry, Verdict
from .manifest import Manifest
from .outcome import IMAGE_BYTES, OUTPUT_CHARS, Call, Failure, Json
from .receipt import Receipt, Role
from .state import State, StopReason
from .usage import Allowance, Usage
from .wire import tagged

RUN_WORKFLOW = "timeward.run"
DEAD_LETTER_WORKFLOW = "timeward.dead_letter"
OPEN_ACTIVITY = "timeward.open"
CHECK_ACTIVITY = "timeward.check"
MODEL_ACTIVITY = "timeward.model"
RECORD_ACTIVITY = "timeward.record"
MAX_TEXT_BYTES = 1_048_576
"""The most for a task, a message or a call's arguments: each has to fit one Temporal payload."""


@dataclass(frozen=True)
class Send:
    id: str
    text: str


@dataclass(frozen=True)
class CancelCall:
    call: str


@dataclass(frozen=True)
class Relay:
    """From a sub-agent to its parent: an approval, the end of one, or what it spent before it was cancelled."""

    approval: Approval | None = None
    verdict: Verdict | None = None
    usage: Usage | None = None


@dataclass(frozen=True)
class Redrive:
    seen: int
    """How many redrives the sender knew of, so that two sent at once run the tool once."""
    by: str
    input: Json | None = None


@dataclass(frozen=True)
class Discard:
    by: str
    note: str = ""


@dataclass(frozen=True)
class Settlement:
    """How a dead letter was closed."""

    entry: str
    call: Call
    redriven: bool
    by: str
    text: str = ""
    receipts: tuple[Receipt, ...] = ()


Signal = Send | CancelCall | Verdict | Relay | Redrive | Discard | Settlement


@dataclass(frozen=True)
class Origin:
    """Where an execution's conversation comes from: an earlier execution, or another run before a step."""

    run: str
    execution: str | None = None
    step: int | None = None


@dataclass(frozen=True)
class Caller:
    """What a parent run grants its sub-agent."""

    run: str
    time_ms: int
    allowance: Allowance
    trace: str
    span: str
    tool_queue: str | None = None


@dataclass(frozen=True)
class Start:
    """The input of a run's workflow."""

    agent: tuple[str, ...]
    """The agent's name, then the sub-agent tools that lead to this one."""
    ticket: str
    """Unique to this execution."""
    task: str = ""
    context: Any = None
    call: Call | None = None
    """For `exec`: the one call to make, with no model."""
    origin: Origin | None = None
    state: State | None = None
    rollover: bool = False
    """Continue-as-new: manifest and limits go on as they were."""
    inbox: tuple[Send, ...] = ()
    settled: tuple[Settlement, ...] = ()
    caller: Caller | None = None


@dataclass(frozen=True)
class Ending:
    """The result of a run's workflow. An output over 1 MB is cut here, and whole in history."""

    stop_reason: StopReason
    output: str
    steps: int
    confidence: Confidence
    usage: Usage
    spent_ms: int
    error: str = ""
    escalations: tuple[str, ...] = ()
    """The dead letters that stopped it."""


@dataclass(frozen=True)
class Facets:
    """What `runs` lists and filters by. It is a run's memo."""

    agent: str
    task: str = ""
    stop_reason: StopReason | None = None
    confidence: Confidence = "high"
    failed_tools: tuple[str, ...] = ()
    failure_classes: tuple[Failure, ...] = ()
    waiting_for_approval: bool = False
    steps: int = 0
    usage: Usage = field(default_factory=Usage)


@dataclass(frozen=True)
class Letter:
    """The input of a dead letter's workflow."""

    run: str
    agent: tuple[str, ...]
    ticket: str
    trace: str
    call: Call
    step: int
    key: str
    failure: Failure | None
    outcome_unknown: bool
    error: str
    receipts: tuple[Receipt, ...]
    escalated: bool = False
    approved_by: str | None = None
    context: Any = None
    tool_queue: str | None = None


@dataclass(frozen=True)
class Open:
    """The work of an execution's first activity."""

    ticket: str
    origin: Origin | None = None
    rollover: bool = False
    with_message: bool = False


@dataclass(frozen=True)
class Opening:
    """The result of `Open`. With it, this execution's history alone can rebuild the model's context."""

    manifest: Manifest
    dead_letter_queue: str
    tool_queue: str | None = None
    indexed: bool = False
    """The server has our search attributes."""
    context: list[Message] = field(default_factory=list[Message])
    words: list[str] = field(default_factory=list[str])
    problems: dict[str, str] = field(default_factory=dict[str, str])
    """By name, the MCP servers that did not start."""
    inherited: list[Message] = field(default_factory=list[Message])
    """For a fork: the whole conversation before it, if that is more than the context."""
    receipts: list[Receipt] = field(default_factory=list[Receipt])
    address: str = ""


@dataclass(frozen=True)
class Attempt:
    """The work of a tool or model activity. For a model, `call.name` is the model."""

    call: Call
    step: int
    budget: Budget
    left: TimeLeft
    number: int = 1
    role: Role = "call"
    stall_ms: int | None = None
    key: str = ""
    fenced: bool = False
    context: Any = None
    output_chars: int = OUTPUT_CHARS
    image_bytes: int = IMAGE_BYTES
    check_only: bool = False
    """Validate the arguments and run nothing."""


_Work = Open | Attempt


@dataclass(frozen=True)
class Request:
    """The input of every activity: its work, if any, and the journal entries since the last one."""

    agent: tuple[str, ...]
    address: str
    work: Annotated[_Work, tagged(_Work)] | None = None
    offset: int = 0
    entries: tuple[Entry, ...] = ()
    trace: str = ""
    """The trace ID and the run's span ID."""

    @property
    def activity(self) -> str:
        return self.address.rpartition("/")[2]


@dataclass(frozen=True)
class Pulse:
    """A heartbeat's details: what a running attempt has come to."""

    elapsed_ms: int = 0
    queued: bool = False
    output: str = ""
    """A tool's latest line, or the end of a model's text."""
    offset: int = 0
    """Where `output` begins in the model's text."""
    signals: tuple[str, ...] = ()


def address_of(execution: str, activity: str) -> str:
    return f"{execution[-12:]}/{activity}"
