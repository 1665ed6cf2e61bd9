"""How long one attempt may take."""

from dataclasses import dataclass
from typing import Literal

MIN_HARD_MS = 1500
MIN_SOFT_MS = 500
PREPARATION_MS = 30_000
"""What an activity gets beyond its hard deadline, for secrets and cold imports."""
EMBEDDED_HEARTBEAT_MS = 5000
CLUSTER_HEARTBEAT_MS = 20_000
"""The heartbeat timeouts where a file sets none. A cluster is sent few heartbeats, and may throttle those."""
MODEL_HOLD_MS = 60_000
"""A model's attempt waits in line for a Retry-After that ends sooner than this. A later end is its run's business."""


@dataclass(frozen=True)
class Limits:
    """A tool's own deadlines, before the time left cuts them."""

    soft_ms: int
    grace_ms: int
    hard_ms: int
    max_retries: int = 0
    heartbeat_ms: int | None = None
    """None leaves it to the server's kind."""
    stall_ms: int | None = None


@dataclass(frozen=True)
class TimeLeft:
    """What is left of the task's time, and of the step's."""

    task_ms: int
    step_ms: int

    @property
    def ms(self) -> int:
        return min(self.task_ms, self.step_ms)

    def after(self, spent_ms: int) -> TimeLeft:
        return TimeLeft(self.task_ms - spent_ms, self.step_ms - spent_ms)


@dataclass(frozen=True)
class Budget:
    """The deadlines of one attempt, and which limit set them."""

    soft_ms: int
    grace_ms: int
    hard_ms: int
    limited_by: Literal["tool", "step", "task"] = "tool"

    @property
    def cut(self) -> bool:
        return self.limited_by != "tool"


def capped_grace(grace_ms: int, hard_ms: int) -> int:
    return min(grace_ms, hard_ms * 35 // 100)


def hard_after(soft_ms: int, grace_ms: int) -> int:
    """The hard deadline that goes with a soft one set alone."""
    return soft_ms + grace_ms + 1000


def resolve_budget(limits: Limits, left: TimeLeft | None = None) -> Budget:
    """Cut a tool's own deadlines to the time that is left."""
    hard = limits.hard_ms
    limited_by = "tool"
    if left and (ceiling := max(MIN_HARD_MS, left.ms)) < hard:
        hard = ceiling
        limited_by = "step" if left.step_ms < left.task_ms else "task"
    grace = capped_grace(limits.grace_ms, hard)
    return Budget(max(MIN_SOFT_MS, min(limits.soft_ms, hard - grace)), grace, hard, limited_by)


def next_deadline(
    soft_ms: int, stall_ms: int | None, last_output_ms: float
) -> tuple[float, Literal["timeout", "stalled"]]:
    """When an attempt fails unless it prints again, counted from its start, and in which class."""
    if stall_ms and last_output_ms + stall_ms < soft_ms:
        return last_output_ms + stall_ms, "stalled"
    return soft_ms, "timeout"
