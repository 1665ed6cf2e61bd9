"""The entries of a run's journal: all that its workflow decides.

Each entry rides in the input of the next activity, and so enters history. An entry names the activity whose result
holds its content (`source`), and does not repeat that content.
"""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from .health import Confidence, Health, Standing
from .outcome import Call, Json, Unfit
from .receipt import Receipt
from .usage import Allowance
from .wire import Tagged, by_kind

StopReason = Literal[
    "end_turn", "max_steps", "task_timeout", "spend_limit", "cancelled",
    "escalated", "refusal", "model_error", "internal_error", "tool_failed",
]  # fmt: skip
MAY_HAVE_HAPPENED = "The outcome of {} is unknown: it may have happened. Check before you repeat it."


@dataclass(frozen=True, kw_only=True)
class Granted(Tagged):
    """The run begins, or goes on after it had stopped, with fresh limits."""

    tag: ClassVar[str] = "granted"
    steps: int
    time_ms: int
    allowance: Allowance


@dataclass(frozen=True)
class Said(Tagged):
    """Text for the model: the user's own message, or a remark by the runtime."""

    tag: ClassVar[str] = "said"
    text: str
    by_user: bool = False
    message_id: str | None = None


@dataclass(frozen=True)
class Attached(Tagged):
    """The user's images and PDFs, which the source holds, join the conversation."""

    tag: ClassVar[str] = "attached"
    source: int


@dataclass(frozen=True)
class Notice(Tagged):
    """Text for whoever watches the run. The model does not see it."""

    tag: ClassVar[str] = "notice"
    text: str


@dataclass(frozen=True)
class Stepped(Tagged):
    """A step begins."""

    tag: ClassVar[str] = "stepped"
    step: int


@dataclass(frozen=True)
class Replied(Tagged):
    """The model's reply joins the conversation, which then has this size."""

    tag: ClassVar[str] = "replied"
    source: int
    context_tokens: int = 0
    context_bytes: int = 0


@dataclass(frozen=True)
class Requested(Tagged):
    """An MCP client asks for a call. Such a run has no conversation."""

    tag: ClassVar[str] = "requested"
    call: Call


@dataclass(frozen=True)
class CutOff(Tagged):
    """The model's reply was too long, and is dropped."""

    tag: ClassVar[str] = "cut_off"


@dataclass(frozen=True)
class Attempted(Tagged):
    """An attempt has ended, and what follows is decided."""

    tag: ClassVar[str] = "attempted"
    receipt: Receipt


@dataclass(frozen=True)
class Charged(Tagged):
    """Time was spent. That of tools counts against the step too."""

    tag: ClassVar[str] = "charged"
    ms: int
    by_tools: bool = False


@dataclass(frozen=True, kw_only=True)
class WriteBegan(Tagged):
    """A write is about to be attempted. It rides with that attempt, so it is in history however the run ends."""

    tag: ClassVar[str] = "write_began"
    call: str
    tool: str
    digest: str
    """Of what the model asked for."""
    key: str
    aliases: tuple[str, ...] = ()
    """Other digests of the same call."""
    fallback_digest: str | None = None
    """Of what a fallback is given in its place."""


@dataclass(frozen=True, kw_only=True)
class Answered(Tagged):
    """A call's result for the model: `text`, then what the source said, then `remark`."""

    tag: ClassVar[str] = "answered"
    call: str
    tool: str
    is_error: bool = False
    text: str = ""
    source: int | None = None
    remark: str = ""
    standing: Standing | None = None
    certain: str | None = None
    """The digest of a write that is now known to have happened, or not to have."""
    fingerprint: str | None = None
    """Of the call with its result."""
    tokens: int = 0
    bytes: int = 0
    masked: bool = False


@dataclass(frozen=True)
class Fared(Tagged):
    """A tool's health has changed."""

    tag: ClassVar[str] = "fared"
    tool: str
    health: Health


@dataclass(frozen=True)
class Unreachable(Tagged):
    """An MCP server did not start."""

    tag: ClassVar[str] = "unreachable"
    server: str


@dataclass(frozen=True)
class Filed(Tagged):
    """A dead letter is filed, by this run or by a sub-agent."""

    tag: ClassVar[str] = "filed"
    dead_letter: str
    escalated: bool = False
    digests: tuple[str, ...] = ()
    """Of its call."""


@dataclass(frozen=True)
class Settled(Tagged):
    """A dead letter is closed."""

    tag: ClassVar[str] = "settled"
    dead_letter: str
    redriven_tool: str | None = None


@dataclass(frozen=True)
class Compacted(Tagged):
    """The source's summary takes the place of the old turns. Without a source, excerpts do."""

    tag: ClassVar[str] = "compacted"
    keep_tokens: int
    source: int | None = None


@dataclass(frozen=True)
class NotCompacted(Tagged):
    """The model gave no summary, so the conversation stays as it is."""

    tag: ClassVar[str] = "not_compacted"
    refused: bool = False


@dataclass(frozen=True)
class Shed(Tagged):
    """The model's API has refused a part of the conversation that the run can do without, and that is dropped."""

    tag: ClassVar[str] = "shed"
    what: Unfit


@dataclass(frozen=True)
class Switched(Tagged):
    """Another of the agent's models takes over."""

    tag: ClassVar[str] = "switched"
    model: str
    index: int


@dataclass(frozen=True)
class Retooled(Tagged):
    """The run takes up the tools in the source's `Opening`."""

    tag: ClassVar[str] = "retooled"
    source: int
    new_prefix: bool = False


@dataclass(frozen=True, kw_only=True)
class Approval:
    """A call that waits for a person's approval or answer. `run` is the run that waits, which may be a sub-agent's."""

    run: str
    call: str
    tool: str
    input: Json
    token: str
    expires_at: int
    unconfined: bool = False
    """It is asked about because the system cannot give the tool its sandbox."""
    question: str | None = None
    """What the model asks, if this is no approval. The answer is the verdict's note."""

    @property
    def choices(self) -> list[str]:
        return self.input.get("choices", []) if self.question else []


@dataclass(frozen=True)
class Verdict:
    """The answer to the one approval with this token."""

    token: str
    approved: bool
    by: str
    note: str = ""
    input: Json | None = None
    """The arguments to run the call with, in place of the model's."""
    for_run: bool = False
    """The run's later calls may go without a sandbox too."""


@dataclass(frozen=True)
class Asked(Tagged):
    """A person is asked, here or in a sub-agent."""

    tag: ClassVar[str] = "asked"
    approval: Approval


@dataclass(frozen=True)
class Decided(Tagged):
    """The wait for a person is over."""

    tag: ClassVar[str] = "decided"
    verdict: Verdict


@dataclass(frozen=True, kw_only=True)
class Waiting(Tagged):
    """A call to `wait` has begun."""

    tag: ClassVar[str] = "waiting"
    call: str
    until: int
    reason: str = ""


@dataclass(frozen=True)
class Warned(Tagged):
    """The model is told that a limit is near."""

    tag: ClassVar[str] = "warned"
    limit: str


@dataclass(frozen=True)
class Ended(Tagged):
    """The run ends. For a dead letter, one redrive does."""

    tag: ClassVar[str] = "ended"
    stop_reason: StopReason
    error: str = ""
    output: str = ""
    """In history it is left out if `source` holds it."""
    source: int | None = None
    steps: int = 0
    confidence: Confidence = "high"


_Entry = (
    Granted | Said | Notice | Stepped | Replied | CutOff | Attempted | Charged | WriteBegan | Answered | Fared
    | Unreachable | Filed | Settled | Compacted | NotCompacted | Switched | Retooled | Asked | Decided | Ended
    | Attached | Shed | Waiting | Warned | Requested
)  # fmt: skip
Entry = Annotated[_Entry, by_kind(_Entry)]


def source_of(entry: Entry) -> int | None:
    """The number of the activity whose result this entry needs."""
    return entry.source if isinstance(entry, Replied | Answered | Attached | Compacted | Retooled | Ended) else None
