"""Asking the model: its retries, the next model in the list, and compaction."""

from dataclasses import dataclass, replace

from ..core.budget import TimeLeft
from ..core.journal import Compacted, Switched
from ..core.outcome import Call, Json, Outcome
from ..core.policy import Decision, Situation, decide
from ..core.protocol import MODEL_ACTIVITY, Attempt
from ..core.receipt import Receipt, Role
from .attempts import Attempts, Clock, Tried
from .execution import Execution, cancel_requested

PATIENCE = 3
"""Failures in a row after which the next model takes over."""
CONTEXT_BYTES = 12_000_000
"""Compact beyond this whatever the tokens, as images weigh little in tokens and much in history."""
_COMPACTIONS = 3


@dataclass(kw_only=True)
class ModelAttempts(Attempts):
    successor: str | None = None
    hopeless: bool = False
    """This model has failed in a way that its policy does not retry."""

    async def perform(self, attempt: Attempt) -> tuple[Outcome, str | None]:
        self.run.display.waiting_for("the model")
        outcome, source = await self.run.attempt(MODEL_ACTIVITY, attempt, self.policy.limits.heartbeat_ms, self.stopped)
        if outcome.usage:
            self.run.state.spend(outcome.usage)
        return outcome, source

    def decide(self, outcome: Outcome, situation: Situation) -> Decision:
        failures = 1 + sum(failure != "worker_lost" for failure in self.retried)
        out_of_patience = outcome.failure != "worker_lost" and failures % PATIENCE == 0
        barred = "the spend limit is reached" if self.run.state.allowance.spent else situation.barred
        if self.role == "summary" and out_of_patience:
            barred = "excerpts can stand in for a summary"
        decision = decide(outcome, self.policy, replace(situation, may_file=False, may_escalate=False, barred=barred))
        self.hopeless = decision.action == "report"
        if outcome.overflow:
            return Decision("report", "the prompt is too long")
        if not self.successor or not outcome.failure or barred or self.clock.spent:
            return decision
        if self.hopeless or out_of_patience:
            return Decision(
                "fallback", decision.reason if self.hopeless else f"{PATIENCE} failures in a row", falls_back=True
            )
        return decision

    def completed(self, receipt: Receipt, decision: Decision) -> Receipt:
        return replace(receipt, fallback=self.successor) if decision.falls_back else receipt


async def ask_model(run: Execution) -> Tried:
    state, limit = run.state, run.manifest.context_tokens
    # What one compaction could not remove, the next cannot either, so the context must have grown since.
    grown = state.compacted_tokens is not None and state.context_tokens > state.compacted_tokens + limit // 4
    if (state.context_tokens > limit and grown) or state.context_bytes > CONTEXT_BYTES:
        await _compact(run, limit)
    tried = await _ask(run, "model", {"long": True} if state.long_replies else {})
    for round_ in range(_COMPACTIONS):
        if not tried.outcome.overflow or state.step == 1:
            break
        await _compact(run, min(limit, state.context_tokens or limit) >> (round_ + 1))
        tried = await _ask(run, "model", {"long": True} if state.long_replies else {})
    if reply := tried.outcome.reply:
        state.context_tokens, state.context_bytes = reply.context_tokens, reply.context_bytes
        if state.compacted_tokens is None:
            state.compacted_tokens = reply.context_tokens
    return tried


async def _compact(run: Execution, limit: int) -> None:
    state = run.state
    keep = min(limit, state.context_tokens or limit) // 4
    tried = await _ask(run, "summary", {"keep_tokens": keep, "limit_tokens": limit // 2})
    if tried.outcome.overflow:
        tried = await _ask(run, "summary", {"keep_tokens": keep, "limit_tokens": limit // 8})
    if not cancel_requested():
        run.note(Compacted(keep, tried.source if tried.outcome.ok else None))
        state.compacted_tokens, state.context_bytes = None, 0


async def _ask(run: Execution, role: Role, request: Json) -> Tried:
    state, manifest = run.state, run.manifest
    if state.task_left_ms <= 0 or cancel_requested():
        return Tried(Outcome("The run has ended.", cancelled=True), None, Decision("report"))
    clock = Clock(TimeLeft(state.task_left_ms, state.task_left_ms))
    lanes = [
        ModelAttempts(run=run, call=Call(role, model, request), policy=manifest.model_policy, clock=clock, role=role)
        for model in manifest.models
    ]
    while True:
        lane = lanes[state.model]
        others = [i for i in (*range(state.model + 1, len(lanes)), *range(state.model)) if not lanes[i].hopeless]
        lane.successor = manifest.models[others[0]] if others else None
        tried = await lane.try_until_decided()
        state.task_left_ms = clock.left.task_ms
        if not tried.decision.falls_back:
            return tried
        state.model = others[0]
        run.note(Switched(manifest.models[state.model]))
