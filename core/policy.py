"""What to do after an attempt: retry, fall back, report, file a dead letter or escalate."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from .budget import Budget, Limits
from .duration import format_duration
from .outcome import Failure, Outcome

Effect = Literal["read", "idempotent", "write", "destructive"]
Then = Literal["report", "dead_letter", "escalate"]
Action = Literal["done", "retry", "fallback", "report", "dead_letter", "escalate"]
TOO_LONG = "the prompt is too long"


@dataclass(frozen=True)
class Treatment:
    """How one failure class is handled. With no count of its own, it shares the tool's."""

    max_retries: int | None = None
    backoff_ms: int = 0
    max_backoff_ms: int = 30_000
    then: Then = "report"


DEFAULT_TREATMENTS: Mapping[Failure, Treatment] = {
    "timeout": Treatment(),
    "stalled": Treatment(0),
    "rate_limited": Treatment(backoff_ms=1000),
    "unavailable": Treatment(backoff_ms=500),
    "worker_lost": Treatment(3),
    "tool_error": Treatment(0),
    "invalid_input": Treatment(0),
    "permanent": Treatment(0, then="dead_letter"),
    "lock_wait": Treatment(0, then="escalate"),
    "denied": Treatment(0),
}
_NO_FALLBACK = ("tool_error", "invalid_input", "denied", "lock_wait")
MODEL_PATIENCE = 3


@dataclass(frozen=True)
class Policy:
    """A tool's deadlines, its effect, and how its failures are treated."""

    limits: Limits
    effect: Effect = "write"
    class_name: str = "defaults"
    failures: dict[Failure, Treatment] = field(default_factory=dict[Failure, Treatment])
    """Only the classes that differ from `DEFAULT_TREATMENTS`."""

    @property
    def repeatable(self) -> bool:
        return self.effect in ("read", "idempotent")

    def treatment(self, failure: Failure) -> Treatment:
        return self.failures.get(failure) or DEFAULT_TREATMENTS[failure]

    def retries(self, failure: Failure, *, cut: bool = False) -> int:
        """How often this failure is retried. On a `cut` budget, only a count of the failure's own applies."""
        if (own := self.treatment(failure).max_retries) is not None:
            return own
        return 0 if cut else self.limits.max_retries


@dataclass(frozen=True)
class Situation:
    """All that a decision depends on, besides the outcome and the policy."""

    budget: Budget
    left_ms: int
    retried: tuple[Failure, ...] = ()
    jitter: float = 0.5
    fallback: Effect | None = None
    """The fallback's effect, if there is one."""
    in_doubt: bool = False
    """An earlier try at the same write may have had its effect."""
    last_chance: bool = False
    """One more call without an answer files a dead letter."""
    may_file: bool = True
    may_escalate: bool = True
    no_retry: str = ""
    """Why there can be no retry, whatever the policy says."""


@dataclass(frozen=True)
class Decision:
    """What follows an attempt, and why."""

    action: Action
    reason: str = ""
    wait_ms: int = 0
    falls_back: bool = False


def got_answer(outcome: Outcome) -> bool | None:
    """Whether the tool answered, or None if the outcome says nothing about the tool's health."""
    if outcome.cancelled or outcome.failure in ("invalid_input", "denied"):
        return None
    return outcome.failure in (None, "tool_error")


def decide(outcome: Outcome, policy: Policy, situation: Situation) -> Decision:
    """What follows an attempt at a tool."""
    if outcome.ok:
        return Decision("done")
    if outcome.unknown and policy.effect == "destructive" and situation.may_escalate:
        return Decision("escalate", "a destructive call may have had its effect")
    if outcome.failure is None:
        return Decision("report", "cancelled")
    retry = _retry(outcome, outcome.failure, policy, situation)
    if retry.action == "retry":
        return retry
    then = policy.treatment(outcome.failure).then
    if then == "escalate" and situation.may_escalate:
        return Decision("escalate", f"{outcome.failure} needs an operator")
    decision = _fall_back(outcome, policy, situation, retry.reason)
    if situation.may_file and then == "dead_letter":
        return replace(decision, action="dead_letter")
    if situation.may_file and situation.last_chance and got_answer(outcome) is False:
        return replace(decision, action="dead_letter", reason=f"{decision.reason}; three calls got no answer")
    return decision


def decide_for_model(outcome: Outcome, policy: Policy, situation: Situation, *, has_successor: bool) -> Decision:
    """What follows an attempt at a model. To fall back is to hand over to the next model in the list."""
    if outcome.overflow and not has_successor:
        return Decision("report", TOO_LONG)
    if outcome.unfit and not situation.no_retry:
        return Decision("retry", f"without the {outcome.unfit} that was refused")
    decision = decide(outcome, policy, replace(situation, may_file=False, may_escalate=False))
    if not has_successor or not outcome.failure or situation.no_retry or situation.left_ms <= 0:
        return decision
    if decision.action == "report":
        return Decision("fallback", decision.reason, falls_back=True)
    if out_of_patience(outcome, situation.retried):
        return Decision("fallback", f"{MODEL_PATIENCE} failures in a row", falls_back=True)
    return decision


def out_of_patience(outcome: Outcome, retried: tuple[Failure, ...]) -> bool:
    """Whether a model has now failed `MODEL_PATIENCE` times in a row. A lost worker is not its fault."""
    failures = [failure for failure in (*retried, outcome.failure) if failure != "worker_lost"]
    return outcome.failure != "worker_lost" and len(failures) % MODEL_PATIENCE == 0


def _retry(outcome: Outcome, failure: Failure, policy: Policy, situation: Situation) -> Decision:
    treatment = policy.treatment(failure)
    shared = treatment.max_retries is None
    used = sum(past != "worker_lost" if shared else past == failure for past in situation.retried)
    allowed = policy.retries(failure, cut=situation.budget.cut)
    if outcome.unknown and not policy.repeatable:
        return Decision("report", "a write that may have happened is not repeated")
    if used >= allowed:
        if policy.retries(failure) > used:
            return Decision("report", f"no retry on a budget cut by the {situation.budget.limited_by}")
        return Decision("report", f"retries are spent ({allowed})" if allowed else f"{failure} is not retried")
    if situation.no_retry:
        return Decision("report", situation.no_retry)
    ceiling = min(treatment.backoff_ms * 2 ** min(used, 20), treatment.max_backoff_ms)
    wait = max(round(ceiling * (1 + situation.jitter) / 2), outcome.retry_after_ms or 0)
    if wait >= situation.left_ms:
        waiting = f"a wait of {format_duration(wait)} would outlast the budget"
        return Decision("report", waiting if wait else "the time is spent")
    return Decision("retry", f"{failure}: retry {used + 1} of {allowed}", wait)


def may_fall_back(policy: Policy, fallback: Effect, in_doubt: bool) -> bool:
    return fallback == "read" or policy.repeatable or not in_doubt


def _fall_back(outcome: Outcome, policy: Policy, situation: Situation, reason: str) -> Decision:
    if situation.fallback is None or outcome.failure in _NO_FALLBACK:
        return Decision("report", reason)
    if situation.left_ms <= 0:
        return Decision("report", f"{reason}; no time for the fallback")
    if not may_fall_back(policy, situation.fallback, outcome.unknown or situation.in_doubt):
        return Decision("report", f"{reason}; its fallback is not a read")
    return Decision("fallback", reason, falls_back=True)
