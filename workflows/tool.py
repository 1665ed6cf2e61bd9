"""One tool's part in a call: its approval, its attempts, and the tools that serve those."""

import json
from dataclasses import dataclass, field, replace

from temporalio import workflow

from ..core.budget import Budget, Limits, resolve_budget
from ..core.digest import digest
from ..core.health import STRIKES, Health
from ..core.journal import Approval
from ..core.manifest import ToolSpec
from ..core.outcome import IMAGE_BYTES, OUTPUT_CHARS, Call, Json, Outcome
from ..core.policy import Decision, Situation, decide
from ..core.protocol import CHECK_ACTIVITY, Attempt
from ..core.receipt import Receipt, Role
from .approvals import ask_person
from .attempts import Attempts, Tried
from .display import literal
from .execution import Execution, cancel_requested
from .sub_agent import run_sub_agent

_OWED = ("reset", "notice")
"""Cleaning up and telling people are due even when the run is cancelled or out of time."""


@dataclass(frozen=True)
class Share:
    """How much of the prompt one call's result may take, and how many sub-agents share what may be spent."""

    output_chars: int = OUTPUT_CHARS
    image_bytes: int = IMAGE_BYTES
    agents: int = 1


@dataclass(kw_only=True)
class ToolAttempts(Attempts):
    spec: ToolSpec
    key: str
    share: Share = field(default_factory=Share)
    fallback: ToolSpec | None = None
    in_doubt: bool = False
    approved_by: str | None = None
    redriven_by: str | None = None
    letter: str | None = None
    """The ID that its dead letter would have. Without one, it files none."""

    async def result(self) -> Tried:
        """Every way to run a tool comes through here, so none gets around an approval."""
        return await self.refusal() or await self.try_until_decided()

    async def refusal(self) -> Tried | None:
        denial = self._cut_budget() or await self._denial()
        return self.refuse(denial) if denial else None

    def refuse(self, outcome: Outcome) -> Tried:
        return Tried(outcome, None, self.conclude(outcome, self.budget(), "it was refused"))

    async def perform(self, attempt: Attempt) -> tuple[Outcome, str | None]:
        run, spec = self.run, self.spec
        if denial := self._cut_budget():
            return denial, None
        attempt = replace(
            attempt,
            key=self.key,
            fenced=spec.policy.effect != "read",
            context=run.context if spec.takes_context else None,
            output_chars=self.share.output_chars,
            image_bytes=self.share.image_bytes,
        )
        run.display.waiting_for(f"{literal(spec.name, 64)}, attempt {attempt.number}")
        if spec.kind == "agent":
            return await run_sub_agent(run, attempt, self.share.agents, self.stopped, self._notify), None
        heartbeat_ms = spec.policy.limits.heartbeat_ms
        return await run.attempt(
            spec.name, attempt, heartbeat_ms, self.stopped, queue=run.tool_queue, queues=spec.queues
        )

    def limits(self) -> Limits:
        return self.spec.limits_for(self.call.input)

    def budget(self) -> Budget:
        return resolve_budget(self.limits(), None if self.role in _OWED else self.clock.left)

    def stopped(self) -> bool:
        return self.role not in _OWED and (cancel_requested() or self.call.id in self.run.mailbox.cancelled_calls)

    def decide(self, outcome: Outcome, situation: Situation) -> Decision:
        health = self.run.state.health.get(self.spec.name, Health())
        situation = replace(
            situation,
            fallback=self.fallback.policy.effect if self.fallback and not self.stopped() else None,
            in_doubt=self.in_doubt,
            last_chance=health.unanswered + 1 >= STRIKES and self.spec.kind != "builtin",
            may_file=bool(self.letter) and not health.quarantined,
            may_escalate=bool(self.letter),
        )
        return decide(outcome, self.policy, situation)

    def completed(self, receipt: Receipt, decision: Decision) -> Receipt:
        return replace(
            receipt,
            fallback=self.fallback.name if self.fallback and decision.falls_back else None,
            approved_by=self.approved_by,
            redriven_by=self.redriven_by,
            dead_letter=self.letter if decision.action in ("dead_letter", "escalate") else None,
        )

    def keep(self, receipt: Receipt) -> None:
        # A reset runs before its attempt's decision is known, and is recorded after it, by that attempt.
        if self.role == "reset":
            self.receipts.append(receipt)
        else:
            super().keep(receipt)

    async def clean_up(self) -> tuple[str, list[Receipt]]:
        if not self.spec.reset:
            return "", []
        reset = self.aide(self.spec.reset, "reset", self.spec.with_defaults(self.call.input))
        if reset is None:
            return "its reset is missing", []
        return "" if (await reset.result()).outcome.ok else "its reset failed", reset.receipts

    def aide(self, name: str | None, role: Role, offered: Json) -> "ToolAttempts | None":
        """Another tool that serves this call, with the arguments that it declares and a key of its own."""
        spec = self.run.manifest.tools.get(name or "")
        if spec is None:
            return None
        call, key = Call(self.call.id, spec.name, spec.declared(offered)), workflow.uuid4().hex
        return ToolAttempts(
            run=self.run, call=call, policy=spec.policy, clock=self.clock, role=role, spec=spec, key=key
        )

    def facts(self, call: Call, message: str) -> Json:
        return {
            "run": self.run.id,
            "agent": self.run.manifest.name,
            "tool": call.name,
            "input": call.input,
            "message": message,
        }

    def _cut_budget(self) -> Outcome | None:
        if self.policy.effect != "destructive" or not (budget := self.budget()).cut:
            return None
        return Outcome(
            f"It did not run: the {budget.limited_by} has too little time left for a destructive call.", "denied"
        )

    async def _denial(self) -> Outcome | None:
        gate = self.spec.gate
        if gate is None or (self.approved_by and gate.by != "tool"):
            return None
        if invalid := await self._invalid_input():
            return invalid
        arguments = self.spec.with_defaults(self.call.input)
        if gate.by != "human":
            check = self.aide(gate.tool, "approval", {**self.facts(self.call, ""), "call": self.call.id, **arguments})
            answer = (await check.result()).outcome if check else Outcome(failure="permanent")
            if not answer.ok or self.clock.spent:
                said = answer.text if answer.failure == "tool_error" else ""
                return self._denied(f"its approval check {gate.tool} did not pass. {said}")
            if gate.by == "tool" and "false" in map(str.strip, answer.text.lower().splitlines()):
                return self._denied(f"its approval check {gate.tool} said no.")
            if gate.by == "tool" or answer.text == "false":
                self.approved_by = self.approved_by or (gate.tool if gate.by == "tool" else None)
                return None
        shown = self.call if self.spec.kind == "builtin" else replace(self.call, input=arguments)
        verdict = await ask_person(self.run, shown, gate.timeout_ms, self.stopped, self._notify)
        if not verdict.approved:
            return self._denied(
                f"{'a person denied it' if verdict.by else 'it needs approval'}. {verdict.note}", verdict.by
            )
        self.approved_by = verdict.by
        return None

    def _denied(self, why: str, by: str = "") -> Outcome:
        text = f"It did not run: {why}".strip()
        if self.stopped():
            return Outcome("It was cancelled before it began.", cancelled=True)
        return Outcome(text, "denied", tail=f"{text} (denied by {by})" if by else text)

    async def _invalid_input(self) -> Outcome | None:
        """Nobody is asked to approve a call that could not run."""
        if self.spec.kind == "agent":
            return None
        check = Attempt(self.call, self.run.state.step, self.budget(), self.clock.left, check_only=True)
        outcome, _ = await self.run.attempt(CHECK_ACTIVITY, check, 5000, self.stopped, queue=self.run.tool_queue)
        return outcome if outcome.failure == "invalid_input" else None

    async def _notify(self, approval: Approval) -> None:
        call = Call(approval.call, approval.tool, approval.input)
        arguments = json.dumps(call.input, ensure_ascii=False)[:1000]
        answer = f"timeward approve {self.run.id} --call {call.id}"
        message = f"Run {self.run.id} waits for approval of {call.name} {arguments}. Answer with: {answer}"
        if notice := self.aide(self.run.manifest.on_approval, "notice", {**self.facts(call, message), "call": call.id}):
            await notice.result()


def idempotency_key(run: Execution, call: Call) -> str:
    return digest(run.state.trace, run.id, run.state.step, call.id)
