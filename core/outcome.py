"""What one attempt came to, as the worker saw it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from .usage import Usage

OUTPUT_CHARS = 30_000
IMAGE_BYTES = 5_000_000
"""The most that one call may put in the prompt."""
TAIL_CHARS = 2000
"""How much of the end of its output an attempt keeps for the operator."""
Json = dict[str, Any]
Failure = Literal[
    "timeout", "stalled", "rate_limited", "unavailable", "worker_lost",
    "tool_error", "invalid_input", "permanent", "lock_wait", "denied",
]  # fmt: skip
Stop = Literal["done", "paused", "cut_off", "refused"]
Unfit = Literal["thinking", "media"]


@dataclass(frozen=True)
class Call:
    """A tool call that the model asked for."""

    id: str
    name: str
    input: Json = field(default_factory=Json)


@dataclass(frozen=True)
class Reply:
    """A model's finished turn, with content that the API accepts back."""

    content: list[Json]
    stop: Stop = "done"
    unreadable: dict[str, str] = field(default_factory=dict[str, str])
    """By call ID, why its arguments could not be read."""
    rejection: str = ""
    """Why the answer does not fit the output schema."""
    context_tokens: int = 0
    context_bytes: int = 0

    @property
    def calls(self) -> list[Call]:
        """The tool calls that it asks for, in order."""
        return [Call(b["id"], b["name"], b["input"]) for b in self.content if b["type"] == "tool_use"]

    @property
    def text(self) -> str:
        return "".join(block["text"] for block in self.content if block["type"] == "text")

    @property
    def is_empty(self) -> bool:
        """Whether the model has ended its turn with no text and no call."""
        return self.stop == "done" and not self.text and not self.calls


@dataclass(frozen=True)
class Outcome:
    """How one attempt ended."""

    text: str = ""
    """What the model is told."""
    failure: Failure | None = None
    cancelled: bool = False
    killed: bool = False
    """It began, and was stopped from outside."""
    unknown: bool = False
    """It may have had its effect, although it did not succeed."""
    spared: bool = False
    """It did not begin, since its worker held it back: for a breaker, a Retry-After, a slot or a rate."""
    tail: str = ""
    """The end of its output, for the operator: hosts and stack frames stay."""
    images: tuple[Json, ...] = ()
    """Images and PDFs, as blocks."""
    masked: bool = False
    """A secret was masked in `text`."""
    sandbox: str | None = None
    changed: tuple[str, ...] = ()
    """The first of the paths that it has changed in the workspace."""
    changed_count: int = 0
    snapshot_failed: bool = False
    notice: str = ""
    """For whoever watches the run."""
    started_at: int = 0
    duration_ms: int = 0
    queued_ms: int = 0
    silence_ms: int = 0
    signal: str | None = None
    exit_code: int | None = None
    status: int | None = None
    exception: str | None = None
    retry_after_ms: int | None = None
    reply: Reply | None = None
    overflow: bool = False
    """The prompt is too long for the model."""
    unfit: Unfit | None = None
    """What the model's API has refused in the conversation, if the run can do without it."""
    usage: Usage | None = None

    @property
    def ok(self) -> bool:
        return self.failure is None and not self.cancelled

    @property
    def says_false(self) -> bool:
        """Whether a check has answered no, although it has succeeded."""
        return "false" in map(str.strip, self.text.lower().splitlines())

    @property
    def spent_ms(self) -> int:
        """What it costs of the task's time. Nothing is free, so that retries without end run out of it."""
        return max(1, self.duration_ms) + self.queued_ms


NOT_BEGUN = Outcome("It was cancelled before it began.", cancelled=True)
LOST_BEFORE_IT_BEGAN = Outcome("Its worker was lost before it began.", "worker_lost")
