"""The record of one attempt."""

from dataclasses import dataclass
from typing import Literal

from .attempt import Attempt, Role
from .budget import Budget
from .outcome import Failure, Outcome
from .policy import Action, Decision, Effect, Policy
from .usage import Usage

Result = Literal["ok", "timed_out", "failed", "cancelled"]
_TAIL_OF_SUCCESS = 160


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
    sandbox: str | None = None
    changed: tuple[str, ...] = ()
    changed_count: int = 0
    snapshot_failed: bool = False
    spared: bool = False
    status: int | None = None

    @property
    def ran(self) -> bool:
        """Whether the tool or the model began at all."""
        was_refused = self.spared or self.failure in ("denied", "invalid_input")
        return not was_refused and (self.result != "cancelled" or self.duration_ms > 0)

    @property
    def may_have_written(self) -> bool:
        """Whether it is no read, and has got far enough to change something, even if it then failed."""
        got_far = self.exit_code is not None or self.failure in (None, "tool_error", "lock_wait")
        return self.effect != "read" and ((self.ran and got_far) or self.outcome_unknown)

    @property
    def last_line(self) -> str:
        return self.captured_tail.rpartition("\n")[2]


def receipt_of(attempt: Attempt, policy: Policy, outcome: Outcome, decision: Decision, *, now_ms: int) -> Receipt:
    """The receipt of an attempt. `now_ms` dates one that no worker began."""
    return Receipt(
        step=attempt.step,
        tool=attempt.call.name,
        tool_use_id=attempt.call.id,
        attempt=attempt.number,
        budget=attempt.budget,
        result=_result_of(outcome),
        failure=outcome.failure,
        outcome_unknown=outcome.unknown and policy.effect != "read",
        duration_ms=outcome.duration_ms,
        queued_ms=outcome.queued_ms,
        stdout_heartbeat_ms=outcome.silence_ms,
        signal=outcome.signal,
        exit_code=outcome.exit_code,
        decision=decision.action,
        reason=decision.reason,
        captured_tail=outcome.tail or (outcome.text[-_TAIL_OF_SUCCESS:] if outcome.ok else outcome.text),
        role=attempt.role,
        tool_class=policy.class_name,
        effect=policy.effect,
        started_at=outcome.started_at or now_ms,
        backoff_ms=decision.wait_ms,
        usage=outcome.usage,
        sandbox=outcome.sandbox,
        changed=outcome.changed,
        changed_count=outcome.changed_count,
        snapshot_failed=outcome.snapshot_failed,
        spared=outcome.spared,
        status=outcome.status,
    )


def _result_of(outcome: Outcome) -> Result:
    if outcome.ok:
        return "ok"
    if outcome.cancelled:
        return "cancelled"
    return "timed_out" if outcome.failure in ("timeout", "stalled") else "failed"
