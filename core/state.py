"""What a run carries from one Temporal execution to the next."""

from dataclasses import dataclass, field
from typing import Literal

from .health import Confidence, Health, Standing, confidence
from .outcome import Failure
from .usage import Allowance, Usage

StopReason = Literal[
    "end_turn", "max_steps", "task_timeout", "spend_limit", "cancelled",
    "escalated", "refusal", "model_error", "internal_error", "tool_failed",
]  # fmt: skip


@dataclass
class State:
    trace: str
    """Names the run for good: it is the trace ID, and idempotency keys are made from it."""
    span: str = ""
    parent_span: str = ""
    started_at: int = 0
    step: int = 0
    last_step: int = 0
    task_left_ms: int = 0
    allowance: Allowance = field(default_factory=Allowance)
    usage: Usage = field(default_factory=Usage)

    model: int = 0
    """Which of the agent's models is in charge."""
    long_replies: bool = False
    context_tokens: int = 0
    context_bytes: int = 0
    compacted_tokens: int | None = 0
    """The size of the context after the last compaction; None until a reply has told."""

    health: dict[str, Health] = field(default_factory=dict[str, Health])
    standings: dict[str, Standing] = field(default_factory=dict[str, Standing])
    in_doubt: dict[str, str] = field(default_factory=dict[str, str])
    """By a call's digest, the idempotency key of a write that may have happened."""
    letters: dict[str, bool] = field(default_factory=dict[str, bool])
    """The open dead letters, and whether each stopped the run."""
    barred: dict[str, str] = field(default_factory=dict[str, str])
    """By dead letter, the digest of a call that escalated. Only a redrive runs that again."""
    recent: list[str] = field(default_factory=list[str])
    """Digests of the last calls with their results, to notice a model that repeats itself."""
    failed_tools: list[str] = field(default_factory=list[str])
    failure_classes: list[Failure] = field(default_factory=list[Failure])
    heard: list[str] = field(default_factory=list[str])
    """The IDs of messages taken in, so that one sent twice counts once."""

    @property
    def confidence(self) -> Confidence:
        return confidence(self.standings.values())

    def spend(self, usage: Usage) -> None:
        self.usage += usage
        self.allowance = self.allowance.after(usage)
