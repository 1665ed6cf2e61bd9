"""One call from start to result: quarantine, the chain of fallbacks, and dead letters."""

from contextlib import nullcontext
from dataclasses import dataclass, replace

from temporalio import workflow

from ..core import wire
from ..core.budget import Limits
from ..core.digest import call_digest, digest
from ..core.health import Health, Standing
from ..core.journal import Answered
from ..core.manifest import ToolSpec
from ..core.outcome import Call, Outcome
from ..core.policy import Decision, Policy, got_answer, may_fall_back
from ..core.protocol import DEAD_LETTER_WORKFLOW, MAX_TEXT_BYTES, Letter
from ..core.terminal import one_line
from .attempts import Clock, Tried
from .display import literal
from .execution import TASK_TIMEOUT, Execution, now_ms
from .payloads import pack
from .tool import Share, ToolAttempts, idempotency_key

_MAY_HAVE_HAPPENED = "The outcome of {} is unknown: it may have happened. Check before you repeat it."
_NO_SUCH_TOOL = Policy(Limits(0, 0, 0), "read")
_MOST_IN_DOUBT = 500
_MOST_RECEIPTS = 50


@dataclass(frozen=True)
class CallResult:
    answer: Answered
    outcome: Outcome


def not_run(call: Call, why: str) -> CallResult:
    return CallResult(
        Answered(call.id, call.name, True, f"{call.name} did not run: {why}."), Outcome(why, cancelled=True)
    )


async def run_call(
    run: Execution, call: Call, clock: Clock, share: Share, unreadable: str = "", *, by_operator: bool = False
) -> CallResult:
    state, spec = run.state, run.manifest.tools.get(call.name)
    if spec is None or (spec.hidden and not by_operator):
        spec = ToolSpec(one_line(call.name, 64), _NO_SUCH_TOOL)
        unreadable = (
            f"There is no such tool. The tools are: {', '.join(t.name for t in run.manifest.offered) or 'none'}."
        )
    elif len(wire.dump(call)) > MAX_TEXT_BYTES:
        unreadable = "The arguments are over the limit of 1 MB. Split the work into smaller calls."
    same = call_digest(call, spec.defaults)
    key, doubted = state.in_doubt.get(same) or idempotency_key(run, call), [spec.name] if same in state.in_doubt else []
    offered, failures, unknown = spec.with_defaults(call.input), list[str](), list[str]()
    while True:
        lane = _lane(
            run, Call(call.id, spec.name, spec.declared(offered) if failures else call.input), spec, clock, key
        )
        lane.role, lane.share, lane.in_doubt = "fallback" if failures else "call", share, bool(doubted or unknown)
        tried = lane.refuse(Outcome(unreadable, "invalid_input")) if unreadable else await _try(lane)
        if tried.outcome.unknown:
            unknown.append(spec.name)
        if not tried.outcome.ok:
            cause = tried.outcome.failure or ("cancelled" if tried.outcome.cancelled else "")
            failures.append(f"{spec.name} failed ({cause if lane.receipts else 'quarantined'})")
        if not (lane.fallback and tried.decision.falls_back):
            break
        spec = lane.fallback
    if unknown:
        state.in_doubt = dict([*state.in_doubt.items(), (same, key)][-_MOST_IN_DOUBT:])
    elif tried.outcome.ok and not failures:
        state.in_doubt.pop(same, None)
    return _result(run, call, lane, tried, failures, unknown)


def _lane(run: Execution, call: Call, spec: ToolSpec, clock: Clock, key: str) -> ToolAttempts:
    letter = f"{run.id}.dead-{digest(run.state.trace, run.state.step, call.id, spec.name, length=6)}"
    fallback = run.manifest.tools.get(spec.fallback or "")
    return ToolAttempts(
        run=run,
        call=call,
        policy=spec.policy,
        clock=clock,
        role="call",
        spec=spec,
        key=key,
        fallback=fallback,
        letter=letter,
    )


async def _try(lane: ToolAttempts) -> Tried:
    state, health, name = lane.run.state, lane.run.state.health, lane.spec.name
    if state.barred and call_digest(lane.call, lane.spec.defaults) in state.barred.values():
        return lane.refuse(Outcome("It did not run: this call was left to an operator. Go on without it.", "denied"))
    if not health.get(name, Health()).admits(now_ms()):
        return await _skip(lane)
    if name in health and health[name].quarantined:
        health[name] = health[name].closed(now_ms())
    # The fallbacks of reads that run side by side may be writes.
    async with nullcontext() if lane.policy.effect == "read" else lane.run.writing:
        tried = await lane.result()
    filed = tried.decision.action in ("dead_letter", "escalate")
    health[name] = health.get(name, Health()).after(got_answer(tried.outcome), filed, now_ms())
    if tried.outcome.ok and lane.policy.effect in ("write", "destructive"):
        health.update({other: its.reopened() for other, its in health.items()})
    if filed and lane.letter:
        await _file(lane, lane.letter, tried)
    return replace(tried, decision=Decision("report")) if lane.clock.spent and tried.decision.falls_back else tried


async def _skip(lane: ToolAttempts) -> Tried:
    """A quarantined tool does not run. Its fallback acts in its place, so its approval is still due."""
    outcome = Outcome(
        "It is quarantined after repeated failures, and an operator has been told. Go on without it.", "unavailable"
    )
    if not lane.fallback or not may_fall_back(lane.policy, lane.fallback.policy.effect, lane.in_doubt):
        return Tried(outcome, None, Decision("report"))
    return await lane.refusal() or Tried(outcome, None, Decision("fallback", falls_back=True))


async def _file(lane: ToolAttempts, entry: str, tried: Tried) -> None:
    run, outcome, escalated = lane.run, tried.outcome, tried.decision.action == "escalate"
    run.state.letters[entry] = escalated
    if escalated:
        run.state.barred[entry] = call_digest(lane.call, lane.spec.defaults)
    letter = Letter(
        run=run.id,
        agent=run.agent,
        ticket=workflow.uuid4().hex,
        trace=run.state.trace,
        call=lane.call,
        step=run.state.step,
        key=lane.key,
        failure=outcome.failure,
        outcome_unknown=outcome.unknown,
        error=one_line(outcome.text, 300),
        receipts=tuple(lane.receipts[-_MOST_RECEIPTS:]),
        escalated=escalated,
        approved_by=lane.approved_by,
        context=run.context,
        tool_queue=run.tool_queue,
    )
    cause = outcome.failure or "cancelled"
    await workflow.start_child_workflow(
        DEAD_LETTER_WORKFLOW,
        pack(letter),
        id=entry,
        task_queue=run.opening.dead_letter_queue,
        task_timeout=TASK_TIMEOUT,
        parent_close_policy=workflow.ParentClosePolicy.ABANDON,
        cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
        static_summary=f"dead letter: {literal(lane.spec.name, 64)} {cause}",
    )
    message = f"Run {run.id}: {lane.spec.name} failed ({cause}). See: timeward dlq show {entry}"
    facts = {**lane.facts(lane.call, message), "entry": entry, "failure": cause}
    if notice := lane.aide(run.manifest.on_dead_letter, "notice", facts):
        await notice.result()


def _result(
    run: Execution, call: Call, lane: ToolAttempts, tried: Tried, failures: list[str], unknown: list[str]
) -> CallResult:
    outcome, answered = tried.outcome, got_answer(tried.outcome)
    standing: Standing | None = None
    if lane.role == "fallback":
        standing = "fallback" if answered else "unanswered"
    elif answered is not None:
        standing = "answered" if answered else "unanswered"
    if standing:
        run.state.standings[call.name] = standing
    lead = (
        f"{'; '.join(failures)}{f', so {lane.spec.name} answered in its place:' if outcome.ok else '.'}"
        if failures
        else ""
    )
    text = lead if tried.source else f"{lead}\n{outcome.text}".strip()
    remark = _MAY_HAVE_HAPPENED.format(" and ".join(unknown)) if unknown else ""
    return CallResult(Answered(call.id, call.name, not outcome.ok, text, tried.source, remark, standing), outcome)
