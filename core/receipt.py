"""The record of one attempt."""

from dataclasses import dataclass
from typing import Literal

from .budget import Budget
from .outcome import Failure, Outcome
from .policy import Action, Effect
from .usage import Usage

Result = Literal["ok", "timed_out", "failed", "cancelled"]
Role = Literal["call", "fallback", "reset", "approval", "notice", "redrive", "model", "summary"]
MODEL_ROLES = ("model", "summary")


@dataclass(frozen=True)
class Receipt:
    """One attempt of a tool or model: its budget, how it ended, and what was decided. See docs/operations.md."""

    step: int
    tool: str
    tool_use_id: str
    attempt: int
    budget: Budget
    result: Result
    failure: Failure | None = None
    outcome_unknown: bool = False
    duration_ms: int = 0
    queued_ms: int = 0
    stdout_heartbeat_ms: int = 0
    signal: str | None = None
    exit_code: int | None = None
    decision: Action = "done"
    reason: str = ""
    fallback: str | None = None
    captured_tail: str = ""
    role: Role = "call"
    tool_class: str = "defaults"
    effect: Effect = "read"
    started_at: int = 0
    backoff_ms: int = 0
    approved_by: str | None = None
    redriven_by: str | None = None
    dead_letter: str | None = None
    usage: Usage | None = None

    @property
    def last_line(self) -> str:
        return self.captured_tail.rpartition("\n")[2]


def result_of(outcome: Outcome) -> Result:
    if outcome.ok:
        return "ok"
    if outcome.cancelled:
        return "cancelled"
    return "timed_out" if outcome.failure in ("timeout", "stalled") else "failed"
