"""An attempt that is a whole agent: a child workflow within its caller's budget."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from temporalio import exceptions, workflow
from temporalio.common import RawValue

from ..core import wire
from ..core.digest import digest, span_id
from ..core.outcome import Outcome
from ..core.protocol import RUN_WORKFLOW, Attempt, Caller, Ending, Start
from ..core.terminal import clip
from .approvals import Notify, announce
from .display import attempt_summary
from .execution import TASK_TIMEOUT, Execution, now_ms
from .payloads import pack, unpack


async def run_sub_agent(
    run: Execution, attempt: Attempt, peers: int, stop: Callable[[], bool], notify: Notify
) -> Outcome:
    call, state, began = attempt.call, run.state, now_ms()
    task = call.input.get("task")
    if not isinstance(task, str) or not task.strip():
        return Outcome("task: give the agent its task, as text", "invalid_input")
    if state.allowance.spent:
        return Outcome("The run's spend limit is reached.", "denied")
    await run.record()
    span = span_id(state.span, attempt.step, call.id, call.name, attempt.role, attempt.number)
    ticket = workflow.uuid4().hex
    caller = Caller(run.id, attempt.budget.soft_ms, state.allowance.split(peers), state.trace, span, run.tool_queue)
    child = await workflow.start_child_workflow(
        RUN_WORKFLOW,
        pack(Start((*run.agent, call.name), ticket, task, run.context, caller=caller)),
        id=f"{run.id}.{call.name}-{digest(ticket, length=6)}",
        result_type=RawValue,
        task_timeout=TASK_TIMEOUT,
        parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
        static_summary=attempt_summary(attempt),
    )
    cancelling = False
    while not child.done() or run.mailbox.relays:
        await workflow.wait_condition(lambda: child.done() or bool(run.mailbox.relays) or (stop() and not cancelling))  # noqa: B023
        if stop() and not cancelling:
            cancelling = child.cancel()
        await _take_relays(run, notify)
    ending = None
    try:
        ending = unpack(Ending, child.result().payload)
    except exceptions.ChildWorkflowError as error:
        if isinstance(error.cause, exceptions.ApplicationError) and error.cause.details:
            with suppress(ValueError):
                ending = wire.convert(Ending, error.cause.details[0])
    if ending is None:
        stopped = Outcome("The agent was cancelled.", cancelled=True, killed=True, unknown=True, started_at=began)
        return replace(stopped, duration_ms=min(now_ms() - began, attempt.budget.soft_ms))
    state.spend(ending.usage)
    state.letters.update(dict.fromkeys(ending.escalations, True))
    return replace(_outcome_of(ending, attempt), started_at=began, duration_ms=ending.spent_ms, usage=ending.usage)


async def _take_relays(run: Execution, notify: Notify) -> None:
    while run.mailbox.relays:
        relay = run.mailbox.relays.pop(0)
        if relay.usage:
            run.state.spend(relay.usage)
        if entry := relay.approval or relay.verdict:
            await announce(run, entry, notify)


def _outcome_of(ending: Ending, attempt: Attempt) -> Outcome:
    output = clip(ending.output, attempt.output_chars)
    if ending.stop_reason == "end_turn":
        return Outcome(output)
    text = f"The agent stopped with {ending.stop_reason} after {ending.steps} steps.\n{output}".strip()
    failure = "timeout" if ending.stop_reason == "task_timeout" else "tool_error"
    return Outcome(text, failure, unknown=True, tail=ending.error or text[:200])
