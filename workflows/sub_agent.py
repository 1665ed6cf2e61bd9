"""An attempt that is a whole agent: a child workflow within its caller's budget."""

from contextlib import suppress
from dataclasses import replace

from temporalio import exceptions, workflow
from temporalio.common import RawValue

from ..core import wire
from ..core.attempt import Attempt
from ..core.budget import resolve_budget
from ..core.digest import span_id, sub_run_id
from ..core.journal import Approval, Asked, Decided, Filed, Verdict
from ..core.outcome import NOT_BEGUN, Outcome
from ..core.protocol import RUN_WORKFLOW, Caller, Nudge, WorkflowResult, first_start
from ..core.state import State
from .approvals import announce
from .attempt import Made, attempt_on_worker
from .clock import TASK_TIMEOUT, now_ms
from .mailbox import send_signal
from .page import about_run, attempt_summary, literal
from .payloads import pack, unpack
from .use import Notify, Use

_Child = workflow.ChildWorkflowHandle[object, RawValue]


async def run_sub_agent(use: Use, attempt: Attempt, notify: Notify) -> Made | None:
    """Start the agent, pass its approvals up while it runs, and make an outcome of its result."""
    run = use.run
    if not attempt.call.input["task"].strip():
        return Made(Outcome("task: give the agent its task, as text", "invalid_input"))
    if run.state.allowance.used_up:
        return Made(Outcome("The run's spend limit is reached.", "denied"))
    nonce = workflow.uuid4().hex
    queued_ms = 0
    if use.spec.queues:
        asking = replace(attempt, check_only=True, fenced=False, turn_for=sub_run_id(run.id, attempt.call.name, nonce))
        turn = await attempt_on_worker(run, asking, stop=use.stopped, may_queue=True)
        if not turn or not turn.outcome.ok:
            return turn and Made(replace(turn.outcome, unknown=False, killed=False))
        queued_ms = turn.outcome.queued_ms
        attempt = replace(attempt, budget=resolve_budget(use.spec.policy.limits, attempt.left.after(queued_ms)))
    await run.journal.flush()
    if use.stopped():
        return Made(NOT_BEGUN)
    began = now_ms()
    child = await _start(use, attempt, nonce)
    with run.awaiting(f"the sub-agent {literal(child.id, 300)}"):
        relayed = await _attend(use, child, notify)
    if not (result := relayed or _result_of(child)):
        stopped = Outcome("The agent was stopped from outside.", cancelled=True, killed=True, unknown=True)
        return Made(replace(stopped, started_at=began, duration_ms=min(now_ms() - began, attempt.budget.soft_ms)))
    for dead_letter in result.escalations:
        run.note(Filed(dead_letter, escalated=True))
    outcome = replace(_outcome_of(result), queued_ms=queued_ms)
    return Made(
        replace(outcome, started_at=began, duration_ms=result.spent_ms, usage=result.usage, masked=result.saw_mask)
    )


async def _start(use: Use, attempt: Attempt, nonce: str) -> _Child:
    run = use.run
    call = attempt.call
    parent_span = span_id(
        run.journal.span.id, step=attempt.step, call=call.id, tool=call.name, role=attempt.role, attempt=attempt.number
    )
    agent = (*run.agent, call.name)
    start = first_start(
        agent, run.placement, nonce=nonce, now_ms=now_ms(), task=call.input["task"], context=run.context
    )
    start = replace(
        start,
        state=State(run.state.trace, saw_mask=run.state.saw_mask, unconfined_by=run.state.unconfined_by),
        span=replace(start.span, parent=parent_span),
        caller=Caller(
            run=run.id,
            time_ms=attempt.budget.soft_ms,
            allowance=run.state.allowance.split(use.share.agents),
            tool_queue=run.opening.tool_queue,
            revision_queue=run.opening.revision_queue,
            family_terms=run.opening.family_terms,
            output_chars=attempt.output_chars,
            steps={**run.above, run.id: run.state.step},
        ),
    )
    payload = pack(start)
    await run.journal.make_room(len(payload.payload.data))
    child_id = sub_run_id(run.id, call.name, nonce)
    return await workflow.start_child_workflow(
        RUN_WORKFLOW,
        payload,
        id=child_id,
        result_type=RawValue,
        task_timeout=TASK_TIMEOUT,
        parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
        static_summary=attempt_summary(attempt),
        static_details=about_run(child_id),
    )


async def _attend(use: Use, child: _Child, notify: Notify) -> WorkflowResult | None:
    """Wait for the child to close, and take its relays meanwhile. Returns its result if it came as a relay."""
    run = use.run
    relays = run.mailbox.relays.setdefault(child.id, [])
    pending: dict[str, Approval] = {}
    """By token."""
    result = None
    cancelling = False
    passed_on = 0

    def messages() -> int:
        return len(run.mailbox.messages) + run.mailbox.nudges

    def answered_here() -> list[str]:
        return [token for token in pending if token in run.mailbox.verdicts]

    def needs_attention() -> bool:
        has_news = messages() > passed_on or bool(relays or answered_here())
        return child.done() or has_news or (use.stopped() and not cancelling)

    while not child.done() or relays:
        await workflow.wait_condition(needs_attention)
        if use.stopped() and not cancelling:
            cancelling = True
            child.cancel()
        if messages() > passed_on:
            passed_on = messages()
            await send_signal(child.id, Nudge())
        for token in answered_here():
            await send_signal(pending[token].run, run.mailbox.verdicts.pop(token))
        if not relays:
            continue
        relay = relays.pop(0)
        result = relay.result or result
        if relay.approval:
            pending[relay.approval.token] = relay.approval
            await announce(run, Asked(relay.approval))
            await notify(relay.approval)
        elif relay.verdict:
            pending.pop(relay.verdict.token, None)
            await announce(run, Decided(relay.verdict))
    del run.mailbox.relays[child.id]
    for token in pending:
        await announce(run, Decided(Verdict(token, False, "", "its sub-agent was stopped")))
    return result


def _result_of(child: _Child) -> WorkflowResult | None:
    with suppress(ValueError):
        if child.cancelled():
            return None
        if not (error := child.exception()):
            return unpack(WorkflowResult, child.result().payload)
        cause = error.cause if isinstance(error, exceptions.ChildWorkflowError) else None
        if isinstance(cause, exceptions.ApplicationError) and cause.details:
            return wire.convert(WorkflowResult, cause.details[0])
    return None


def _outcome_of(result: WorkflowResult) -> Outcome:
    if result.stop_reason == "end_turn":
        return Outcome(result.output)
    if result.stop_reason == "cancelled":
        return Outcome("The agent was cancelled.", cancelled=True, killed=True, unknown=True)
    text = f"The agent stopped with {result.stop_reason} after {result.steps} steps.\n{result.output}".strip()
    failure = "timeout" if result.stop_reason == "task_timeout" else "tool_error"
    return Outcome(text, failure, unknown=result.steps > 0, tail=result.error or text[:200])
