"""One tool's part in a call. A call uses its own tool, and perhaps a fallback, a reset, a check and a notice."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

from temporalio import workflow

from ..core.attempt import OWED_ROLES, Attempt, Role
from ..core.budget import resolve_budget
from ..core.digest import call_digest, call_digests, digest, full_call_digest
from ..core.health import STRIKES
from ..core.journal import Approval, Attempted
from ..core.manifest import WAITING_KINDS, Gate, ToolSpec
from ..core.outcome import IMAGE_BYTES, OUTPUT_CHARS, Call, Failure, Json, Outcome
from ..core.policy import Decision, Situation, decide, may_fall_back
from ..core.reading import read_as
from ..core.receipt import Receipt, receipt_of
from ..core.signals import Discard
from ..core.template import as_text
from ..core.terminal import clip
from .attempt import Made
from .clock import Clock, cancel_requested, now_ms
from .run import Run

Notify = Callable[[Approval], Awaitable[None]]
"""Tells people that a call waits for one of them."""


@dataclass(frozen=True)
class Share:
    """How much of the prompt one call's result may take, and how many sub-agents share what may be spent."""

    output_chars: int = OUTPUT_CHARS
    image_bytes: int = IMAGE_BYTES
    agents: int = 1


@dataclass(frozen=True)
class Used:
    """How a use of a tool ended: its last attempt, and what was decided then."""

    outcome: Outcome
    decision: Decision
    source: int | None = None


@dataclass(kw_only=True)
class Use:
    """One tool with one set of arguments, through all its attempts."""

    run: Run
    spec: ToolSpec
    """It changes if the run takes up new tools on the way."""
    call: Call
    role: Role
    clock: Clock
    key: str
    share: Share = field(default_factory=Share)
    acts_for: str | None = None
    """The digest of the call that the model made, if this use acts for that call."""
    in_doubt: bool = False
    """An earlier call for the same write may have had its effect."""
    dead_letter: str | None = None
    """The ID that its dead letter would have. Without one it files none, and has no fallback."""
    redriven_by: str | None = None
    remark: str = ""
    """Goes into the reason on each receipt."""

    approved_by: str | None = None
    approved_digest: str | None = None
    """Of the arguments that a person approved."""
    heard: list[str] = field(default_factory=list[str])
    """What the model is to be told of its approval."""
    passed: set[tuple[Gate, str]] = field(default_factory=set[tuple[Gate, str]])
    """Each check that has agreed, with the digest of what it agreed to."""
    attempts: int = 0
    retried: tuple[Failure, ...] = ()
    may_have_happened: bool = False
    receipts: list[Receipt] = field(default_factory=list[Receipt])

    @property
    def arguments(self) -> Json:
        return self.spec.with_defaults(self.call.input)

    @property
    def digest(self) -> str:
        return call_digest(self.call, self.spec.defaults)

    @property
    def digests(self) -> tuple[str, ...]:
        """Every name under which the run may remember this call."""
        return call_digests(self.call, self.spec.defaults)

    @property
    def digest_to_approve(self) -> str:
        """An approval is for the values that a call runs with, so it lapses if a deploy changes a default."""
        return full_call_digest(self.call, self.spec.defaults)

    @property
    def is_free(self) -> bool:
        """Whether its time costs the run nothing."""
        return self.spec.kind in WAITING_KINDS

    @property
    def fallback(self) -> ToolSpec | None:
        return self.run.manifest.tools.get(self.spec.fallback or "") if self.dead_letter else None

    def stopped(self) -> bool:
        """Whether somebody has cancelled this call, its run, or its dead letter."""
        mailbox = self.run.mailbox
        discarded = any(isinstance(order, Discard) for order in mailbox.orders) and self.role == "redrive"
        cancelled = cancel_requested() or self.call.id in mailbox.cancelled_calls or discarded
        return cancelled and self.role not in OWED_ROLES

    def next_attempt(self) -> Attempt:
        limits = self.spec.limits_for(self.call.input)
        fallback = self.fallback
        in_doubt = self.in_doubt or self.may_have_happened
        return Attempt(
            call=self.call,
            step=self.run.state.step,
            budget=resolve_budget(limits, None if self.role in OWED_ROLES or self.is_free else self.clock.left),
            left=self.clock.left,
            number=self.attempts + 1,
            role=self.role,
            stall_ms=limits.stall_ms,
            key=self.key,
            fenced=self.spec.policy.effect != "read",
            has_fallback=bool(fallback and may_fall_back(self.spec.policy, fallback.policy.effect, in_doubt)),
            output_chars=self.share.output_chars,
            image_bytes=self.share.image_bytes,
            saw_mask=self.run.state.saw_mask,
            above=self.run.above,
        )

    def correct(self, arguments: Json) -> None:
        """Take a person's arguments in place of the model's. It is another write then, with a key of its own."""
        before = self.digest_to_approve
        self.call = replace(self.call, input=read_as(self.spec.schema, arguments))
        if self.digest_to_approve == before:
            return
        self.heard.append(f"A person changed the arguments of {self.spec.name} to {clip(as_text(arguments), 4000)}.")
        in_doubt = self.run.state.in_doubt
        known = next((one for one in self.digests if one in in_doubt), None)
        self.key = in_doubt[known] if known else digest(self.key, self.digest)
        if self.role == "call":
            self.acts_for = known or self.digest
            self.in_doubt = bool(known)

    def conclude(self, attempt: Attempt, outcome: Outcome, *, no_retry: str = "") -> Decision:
        """Decide what follows an attempt, and note its receipt. `no_retry` is a reason against another."""
        policy = self.spec.policy
        health = self.run.state.health_of(self.spec.name)
        fallback = None if self.stopped() else self.fallback
        if outcome.spared and outcome.failure == "unavailable" and attempt.has_fallback:
            no_retry = "its breaker is open"
        situation = Situation(
            budget=attempt.budget,
            left_ms=self.clock.left.ms,
            retried=self.retried,
            jitter=workflow.random().random(),
            fallback=fallback.policy.effect if fallback else None,
            in_doubt=self.in_doubt or self.may_have_happened,
            last_chance=health.unanswered + 1 >= STRIKES and self.spec.kind != "builtin",
            may_file=bool(self.dead_letter) and not health.quarantined,
            may_escalate=bool(self.dead_letter),
            no_retry="cancelled" if self.stopped() else no_retry,
        )
        decision = decide(outcome, policy, situation)
        receipt = replace(
            receipt_of(attempt, policy, outcome, decision, now_ms=now_ms()),
            reason="; ".join(filter(None, (decision.reason, self.remark))),
            fallback=fallback.name if fallback and decision.falls_back else None,
            approved_by=self.approved_by,
            redriven_by=self.redriven_by,
            dead_letter=self.dead_letter if decision.action in ("dead_letter", "escalate") else None,
        )
        self.attempts += 1
        self.retried += (outcome.failure,) if outcome.failure else ()
        self.receipts.append(receipt)
        # A reset runs before its attempt's decision is known, and its receipt is to stand after that attempt's.
        if self.role != "reset":
            self.run.note(Attempted(receipt))
        return decision

    def refuse(self, outcome: Outcome) -> Used:
        """End this use without running the tool."""
        return Used(outcome, self.conclude(self.next_attempt(), outcome, no_retry="it was refused"))

    def serving(self, name: str | None, role: Role, offered: Json) -> Use | None:
        """A use of another tool in this one's service, with the offered arguments that it declares."""
        return Use.of(self.run, Call(self.call.id, name or "", offered), role, self.clock)

    @staticmethod
    def of(run: Run, offered: Call, role: Role, clock: Clock) -> Use | None:
        """A use that the runtime makes, with the offered arguments that its tool declares. None for no such tool."""
        if not (spec := run.manifest.tools.get(offered.name)):
            return None
        call = replace(offered, input=spec.declared(offered.input))
        return Use(run=run, spec=spec, call=call, role=role, clock=clock, key=workflow.uuid4().hex)


class InWorkflowKind(Protocol):
    """A kind of tool whose attempts are made by the workflow itself, and not by a worker."""

    async def __call__(self, use: Use, attempt: Attempt, notify: Notify) -> Made | None:
        """Returns None if the run took up other tools instead, and nothing ran."""
