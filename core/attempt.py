"""One try at a tool or a model, as the workflow asks for it."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from .budget import Budget, TimeLeft
from .outcome import IMAGE_BYTES, OUTPUT_CHARS, Call
from .rules import Rules
from .wire import Tagged

Role = Literal["call", "fallback", "reset", "approval", "notice", "redrive", "model", "summary"]
MODEL_ROLES = ("model", "summary")
OWED_ROLES = ("reset", "notice")
"""Cleaning up and telling people are due even when the run is cancelled or out of time."""


@dataclass(frozen=True)
class SummaryOrder:
    """Which part of the conversation to summarise."""

    keep_tokens: int
    """The latest turns, of about this size, are left out."""
    limit_tokens: int
    """The rest is cut to this size."""


@dataclass(frozen=True, kw_only=True)
class Attempt(Tagged):
    """One try at a tool or a model. For a model, `call.name` is the model."""

    tag: ClassVar[str] = "attempt"
    call: Call
    step: int
    budget: Budget
    left: TimeLeft
    number: int = 1
    role: Role = "call"
    stall_ms: int | None = None
    stranded: bool = False
    """No worker with the run's own revision of the tools has answered."""

    key: str = ""
    """A tool's idempotency key."""
    fenced: bool = False
    """The tool may begin only once Temporal has confirmed that this attempt still counts."""
    has_fallback: bool = False
    """Another tool can answer in its place, so it does not wait for an open breaker."""
    output_chars: int = OUTPUT_CHARS
    image_bytes: int = IMAGE_BYTES
    saw_mask: bool = False
    check_only: bool = False
    """Validate the arguments and run nothing."""
    rules: Rules | None = None
    """With `check_only`: say what these rules make of the call."""
    turn_for: str | None = None
    """With `check_only`: wait for the tool's turn, and keep that until the sub-agent run with this ID has ended."""
    aftermath: bool = False
    """With `check_only`: find out which files this attempt has changed, now that its worker is lost."""
    above: dict[str, int] = field(default_factory=dict[str, int])
    """For a sub-agent or a dead letter: by run, the step that it is a part of."""

    long_reply: bool = False
    """An earlier reply of the model's was cut off, so allow a longer one."""
    retooled: bool = False
    """The run has just taken up other tools, so no change on an MCP server is to hold this attempt up."""
    summary: SummaryOrder | None = None
