"""The attempts of one call to one tool or model. `decide` rules; this carries its decisions out."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace

from temporalio import workflow

from ..core.budget import Budget, Limits, TimeLeft, resolve_budget
from ..core.duration import format_duration
from ..core.outcome import Call, Failure, Outcome
from ..core.policy import Decision, Policy, Situation, decide
from ..core.protocol import Attempt
from ..core.receipt import MODEL_ROLES, Receipt, Role, result_of
from .execution import Execution, cancel_requested, now_ms

_OLD_ATTEMPT_DIES_MS = 1000
_TAIL_OF_SUCCESS = 160


@dataclass
class Clock:
    """Time is charged as attempts and backoffs report it, so waiting for a person or a worker is free."""

    left: TimeLeft

    @property
    def spent(self) -> bool:
        return self.left.ms <= 0

    def charge(self, ms: int) -> None:
        self.left = self.left.after(ms)


@dataclass(frozen=True)
class Tried:
    """How a call's attempts ended."""

    outcome: Outcome
    source: str | None
    decision: Decision


@dataclass(kw_only=True)
class Attempts(ABC):
    run: Execution
    call: Call
    policy: Policy
    clock: Clock
    role: Role
    receipts: list[Receipt] = field(default_factory=list[Receipt])
    retried: tuple[Failure, ...] = ()
    number: int = 0

    @abstractmethod
    async def perform(self, attempt: Attempt) -> tuple[Outcome, str | None]:
        """Make one attempt."""

    def limits(self) -> Limits:
        return self.policy.limits

    def budget(self) -> Budget:
        return resolve_budget(self.limits(), self.clock.left)

    def stopped(self) -> bool:
        return cancel_requested()

    def decide(self, outcome: Outcome, situation: Situation) -> Decision:
        return decide(outcome, self.policy, situation)

    def completed(self, receipt: Receipt, decision: Decision) -> Receipt:
        return receipt

    async def clean_up(self) -> tuple[str, list[Receipt]]:
        """After a killed attempt. Gives a reason against a retry, if there is one, and its own receipts."""
        return "", []

    async def try_until_decided(self) -> Tried:
        doubt = False
        while True:
            budget, left = self.budget(), self.clock.left
            attempt = Attempt(
                self.call, self.run.state.step, budget, left, self.number + 1, self.role, self.limits().stall_ms
            )
            outcome, source = await self.perform(attempt)
            self.clock.charge(max(1, outcome.duration_ms) + outcome.queued_ms)
            outcome = replace(outcome, unknown=False) if self.policy.effect == "read" else outcome
            doubt = doubt or outcome.unknown
            if outcome.failure == "worker_lost" and outcome.unknown:
                await workflow.sleep(_OLD_ATTEMPT_DIES_MS / 1000, summary="let the lost attempt die")
            barred, resets = await self.clean_up() if outcome.killed else ("", [])
            decision = self.conclude(outcome, budget, "cancelled" if self.stopped() else barred)
            for receipt in resets:
                self.keep(receipt)
            if decision.action != "retry" or not outcome.failure:
                return Tried(replace(outcome, unknown=doubt and not outcome.ok), source, decision)
            if decision.wait_ms:
                why = f"backoff of {format_duration(decision.wait_ms)} after {decision.reason}"
                await self.run.pause(decision.wait_ms, why, self.stopped)
                self.clock.charge(decision.wait_ms)
            if self.stopped():
                cancelled = Outcome("It was cancelled before its retry.", cancelled=True, unknown=doubt)
                return Tried(cancelled, None, Decision("report", "cancelled"))

    def conclude(self, outcome: Outcome, budget: Budget, barred: str = "") -> Decision:
        """Decide what follows an attempt, and write its receipt."""
        self.number += 1
        jitter = workflow.random().random()
        decision = self.decide(outcome, Situation(budget, self.clock.left.ms, self.retried, jitter, barred=barred))
        if outcome.failure:
            self.retried += (outcome.failure,)
        receipt = Receipt(
            step=self.run.state.step,
            tool=self.call.name,
            tool_use_id=self.call.id,
            attempt=self.number,
            budget=budget,
            result=result_of(outcome),
            failure=outcome.failure,
            outcome_unknown=outcome.unknown,
            duration_ms=outcome.duration_ms,
            queued_ms=outcome.queued_ms,
            stdout_heartbeat_ms=outcome.silence_ms,
            signal=outcome.signal,
            exit_code=outcome.exit_code,
            decision=decision.action,
            reason=decision.reason,
            captured_tail=outcome.tail or (outcome.text[-_TAIL_OF_SUCCESS:] if outcome.ok else outcome.text),
            role=self.role,
            tool_class=self.policy.class_name,
            effect=self.policy.effect,
            started_at=outcome.started_at or now_ms(),
            backoff_ms=decision.wait_ms,
            usage=outcome.usage,
        )
        self.keep(self.completed(receipt, decision))
        return decision

    def keep(self, receipt: Receipt) -> None:
        self.receipts.append(receipt)
        self.run.note(receipt)
        state = self.run.state
        if receipt.failure and receipt.failure not in state.failure_classes:
            state.failure_classes.append(receipt.failure)
        if receipt.failure and receipt.role not in MODEL_ROLES and receipt.tool not in state.failed_tools:
            state.failed_tools.append(receipt.tool)
