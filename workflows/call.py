"""One call of the model's, from its first check to its result: quarantine, the tool, a dead letter, the fallback."""

from dataclasses import dataclass, replace

from temporalio import workflow

from ..core import wire
from ..core.budget import Limits
from ..core.digest import call_digests, digest
from ..core.health import Health, Standing
from ..core.journal import MAY_HAVE_HAPPENED, Answered, Fared, Filed
from ..core.manifest import ToolSpec
from ..core.messages import CHARS_PER_TOKEN, tokens
from ..core.outcome import Call, Outcome
from ..core.policy import Decision, Policy, got_answer, may_fall_back
from ..core.protocol import DEAD_LETTER_WORKFLOW, FORMAT_VERSION, MAX_TEXT_BYTES, FailedCall, ShowRefusal
from ..core.reading import read_as
from ..core.revision import Terms
from ..core.terminal import one_line
from .clock import TASK_TIMEOUT, Clock, now_ms
from .display import attributes_of
from .journal import ONCE, ActivityOptions
from .page import about_dead_letter, dead_letter_summary
from .payloads import MEMO, pack
from .run import Run
from .tool import pass_gates, tell_people, use_tool
from .use import Share, Use, Used

MOST_RECEIPTS = 50
"""What a dead letter keeps, and what it passes back to its run."""
_NO_SUCH_TOOL = Policy(Limits(0, 0, 0), "read")
_MOST_NAMED_TOOLS = 100
_LEFT_TO_AN_OPERATOR = Outcome("It did not run: this call was left to an operator. Go on without it.", "denied")
_QUARANTINED = Outcome(
    "It is quarantined, since an earlier call has failed and was left to an operator. Go on without it.", "unavailable"
)


@dataclass(frozen=True)
class CallResult:
    """How a call ended: the entry that tells the model, and the outcome of its last attempt."""

    answer: Answered
    outcome: Outcome


def not_run(call: Call, why: str) -> CallResult:
    answer = Answered(call=call.id, tool=call.name, is_error=True, text=f"{call.name} did not run: {why}.")
    return CallResult(answer, Outcome(why, cancelled=True))


async def run_call(
    run: Run, call: Call, clock: Clock, share: Share, *, unreadable: str = "", by_operator: bool = False
) -> CallResult:
    """Use the tool that a call names, and then each fallback for as long as the policy says so."""
    spec, problem = _tool_for(run, call, by_operator=by_operator)
    if not problem:
        # First of all, so that approvals, keys and the tool itself see the same arguments.
        call = replace(call, input=read_as(spec.schema, call.input))
    digests = call_digests(call, spec.defaults)
    asked = next((one for one in digests if one in run.state.in_doubt), digests[0])
    earlier_key = run.state.in_doubt.get(asked)
    use = Use(
        run=run,
        spec=spec,
        call=replace(call, name=spec.name),
        role="call",
        clock=clock,
        key=earlier_key or digest(run.state.trace, run.id, run.state.step, call.id),
        share=share,
        acts_for=asked,
        in_doubt=bool(earlier_key),
        dead_letter=_dead_letter_id(run, call, spec),
    )
    if problem or unreadable:
        used = use.refuse(Outcome(problem or unreadable, "invalid_input"))
        await _show_if_refused(use, used.outcome)
        return _result(call, [(use, used)])
    uses: list[tuple[Use, Used]] = []
    while True:
        used = await _use_unless_quarantined(use)
        if used.decision.action in ("dead_letter", "escalate"):
            await _file_dead_letter(use, used)
        await _show_if_refused(use, used.outcome)
        uses.append((use, used))
        if not used.decision.falls_back or not use.fallback or clock.expired:
            return _result(call, uses)
        use = _fallback_of(use, use.fallback, spec.with_defaults(uses[0][0].call.input))


async def _show_if_refused(use: Use, outcome: Outcome) -> None:
    """Give a call a red row in the timeline, if it has failed without an attempt that has one."""
    if outcome.failure and not outcome.started_at:
        summary = f"step {use.run.state.step}, not run: {outcome.failure}"
        options = ActivityOptions(name=use.spec.name or "unnamed", summary=summary, timeout_ms=5000, retry=ONCE)
        refusal = ShowRefusal(outcome.failure, one_line(outcome.tail or outcome.text, 600))
        await use.run.journal.send(refusal, options, use.stopped)


def _tool_for(run: Run, call: Call, *, by_operator: bool) -> tuple[ToolSpec, str]:
    """The tool that a call names, and what is wrong with the call, if that is plain already."""
    spec = run.manifest.tools.get(call.name)
    if spec is None or (spec.hidden and not by_operator):
        names = ", ".join(tool.name for tool in run.manifest.offered[:_MOST_NAMED_TOOLS]) or "none"
        return ToolSpec(one_line(call.name, 64), _NO_SUCH_TOOL), f"There is no such tool. The tools are: {names}."
    if len(wire.dump(call)) > MAX_TEXT_BYTES:
        return spec, "The arguments are over the limit of 1 MB. Split the work into smaller calls."
    return spec, ""


async def _use_unless_quarantined(use: Use) -> Used:
    run = use.run
    name = use.spec.name
    if any(set(escalated).intersection(use.digests) for escalated in run.state.escalated_calls.values()):
        return use.refuse(_LEFT_TO_AN_OPERATOR)
    health = run.state.health_of(name)
    if not health.admits(now_ms()):
        return await _skip(use)
    if health.quarantined:
        # This call is the probe, and those beside it are not.
        _set_health(run, name, health.in_quarantine(now_ms()))
    used = await use_tool(use)
    filed = used.decision.action in ("dead_letter", "escalate")
    health = run.state.health_of(name).after(answered=got_answer(used.outcome), filed=filed, now_ms=now_ms())
    _set_health(run, name, health)
    return used


async def _skip(use: Use) -> Used:
    """Pass over a quarantined tool. Its fallback acts in its place, so its approval is still due."""
    if not use.fallback or not may_fall_back(use.spec.policy, use.fallback.policy.effect, use.in_doubt):
        return Used(_QUARANTINED, Decision("report"))
    if refusal := await pass_gates(use):
        return use.refuse(refusal)
    return Used(_QUARANTINED, Decision("fallback", falls_back=True))


def _set_health(run: Run, tool: str, health: Health) -> None:
    if health != run.state.health_of(tool):
        run.note(Fared(tool, health))


def _fallback_of(use: Use, spec: ToolSpec, offered: dict[str, object]) -> Use:
    call = Call(use.call.id, spec.name, spec.declared(offered))
    return Use(
        run=use.run,
        spec=spec,
        call=call,
        role="fallback",
        clock=use.clock,
        key=use.key,
        share=use.share,
        acts_for=use.acts_for,
        in_doubt=use.in_doubt or _is_unknown(use),
        dead_letter=_dead_letter_id(use.run, call, spec),
    )


def _dead_letter_id(run: Run, call: Call, spec: ToolSpec) -> str:
    return f"{run.id}.dead-{digest(run.state.trace, run.state.step, call.id, spec.name, length=10)}"


async def _file_dead_letter(use: Use, used: Used) -> None:
    run = use.run
    assert use.dead_letter
    escalated = used.decision.action == "escalate"
    run.note(Filed(use.dead_letter, escalated, use.digests))
    # The run's history has to know of the dead letter before anyone can redrive it.
    await run.journal.flush()
    failed = FailedCall(
        version=FORMAT_VERSION,
        run=run.id,
        agent=run.agent,
        nonce=workflow.uuid4().hex,
        issued_at=now_ms(),
        filed_at=now_ms(),
        placement=replace(run.placement, queue=run.placement.dead_letter_queue),
        trace=run.state.trace,
        call=use.call,
        step=run.state.step,
        key=use.key,
        terms=Terms.of(use.spec),
        family_terms=run.opening.family_terms if use.spec.kind == "agent" else {},
        failure=used.outcome.failure,
        outcome_unknown=_is_unknown(use),
        error=one_line(used.outcome.text, 300),
        receipts=tuple(use.receipts[-MOST_RECEIPTS:]),
        in_doubt=use.in_doubt,
        escalated=escalated,
        approved_by=use.approved_by if use.approved_digest else None,
        approved_digest=use.approved_digest,
        context=run.context,
        tool_queue=run.opening.tool_queue,
        saw_mask=run.state.saw_mask,
        above=run.above,
    )
    cause = used.outcome.failure or "cancelled"
    payload = pack(failed)
    await run.journal.make_room(len(payload.payload.data))
    memo = failed.memo
    await workflow.start_child_workflow(
        DEAD_LETTER_WORKFLOW,
        payload,
        id=use.dead_letter,
        task_queue=failed.placement.queue,
        task_timeout=TASK_TIMEOUT,
        parent_close_policy=workflow.ParentClosePolicy.ABANDON,
        cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
        memo={MEMO: pack(memo)},
        search_attributes=attributes_of(memo) if run.opening.indexed else None,
        static_summary=dead_letter_summary(failed),
        static_details=about_dead_letter(use.dead_letter, failed),
    )
    message = f"Run {run.id}: {use.spec.name} failed ({cause}). See: timeward dlq show {use.dead_letter}"
    facts = {"tool": use.spec.name, "input": use.call.input, "entry": use.dead_letter, "failure": cause}
    await tell_people(use, run.manifest.on_dead_letter, {**facts, "message": message})


def _is_unknown(use: Use) -> bool:
    """Whether a use that did not succeed may have had its effect."""
    own = [receipt for receipt in use.receipts if receipt.role == use.role]
    return any(receipt.outcome_unknown for receipt in own) and own[-1].result != "ok"


def _result(call: Call, uses: list[tuple[Use, Used]]) -> CallResult:
    """Put together what the model is told, from each tool that was used and how it ended."""
    first, _ = uses[0]
    last, used = uses[-1]
    outcome = used.outcome
    failures = [_failure_of(use, ended.outcome) for use, ended in uses if not ended.outcome.ok]
    unknown = [use.spec.name for use, _ in uses if _is_unknown(use)]
    remarks = [remark for use, _ in uses for remark in use.heard]
    remarks += [MAY_HAVE_HAPPENED.format(" and ".join(unknown))] if unknown else []
    lead = "; ".join(failures)
    if failures:
        lead += f", so {last.spec.name} answered in its place:" if outcome.ok else "."
    # Doubt about a write ends when the tool itself succeeds. A clear failure leaves an earlier doubt as it was.
    is_certain = not failures or not (unknown or first.in_doubt)
    answer = Answered(
        call=call.id,
        tool=call.name,
        is_error=not outcome.ok,
        text=lead if used.source else f"{lead}\n{outcome.text}".strip(),
        source=used.source,
        remark="\n".join(remarks),
        standing=_standing(last, outcome),
        certain=first.acts_for if is_certain and first.acts_for in first.run.state.in_doubt else None,
        fingerprint=None if outcome.cancelled else digest(first.acts_for, outcome.text, outcome.images, length=8),
        tokens=len(outcome.text) // CHARS_PER_TOKEN + tokens(outcome.images),
        bytes=len(outcome.text.encode()),
        masked=outcome.masked,
    )
    return CallResult(answer, outcome)


def _failure_of(use: Use, outcome: Outcome) -> str:
    cause = "quarantined" if outcome is _QUARANTINED else outcome.failure or "cancelled"
    return f"{use.spec.name} failed ({cause})"


def _standing(last: Use, outcome: Outcome) -> Standing | None:
    answered = got_answer(outcome)
    if last.role == "fallback":
        return "fallback" if answered else "unanswered"
    if answered is None:
        return None
    if last.spec.kind == "agent" and not outcome.ok:
        return "unanswered"
    return "answered" if answered else "unanswered"
