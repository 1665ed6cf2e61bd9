"""The agent loop: ask the model, run its calls, stop."""

from collections.abc import Callable
from typing import ClassVar

from temporalio import workflow
from temporalio.common import RawValue

from ..core.journal import Replied, Said, Stepped
from ..core.outcome import Call
from ..core.protocol import RUN_WORKFLOW, Start
from ..core.state import StopReason
from .call import run_call
from .execution import cancel_requested, to_the_end
from .lifecycle import Run, Stop
from .model import ask_model
from .payloads import workflow_input
from .step import escalated, run_calls, step_clock
from .tool import Share

_CUT_OFF = "Your reply hit the output limit and was discarded; none of its calls ran. Do less in one reply."


@workflow.defn(name=RUN_WORKFLOW, sandboxed=False)
class AgentWorkflow:
    on_step: ClassVar[Callable[[Run], None] | None] = None
    """Set by `replay`, which stops and reports here."""

    @workflow.run
    async def run(self, start: RawValue) -> RawValue:
        run = Run(workflow_input(Start, start))
        return run.close(await to_the_end(run.live(_loop)))


async def _loop(run: Run) -> Stop | None:
    """Gives None when history is long enough to continue as new."""
    if run.start.call:
        return await _exec(run, run.start.call)
    while True:
        run.take_messages()
        if reason := _limit(run):
            return Stop(reason)
        if run.history_is_long():
            return None
        _begin_step(run)
        tried = await ask_model(run)
        reply = tried.outcome.reply
        if reply is None or tried.source is None:
            return Stop(_interruption(run) or "model_error", error=tried.outcome.text)
        if reply.stop == "refused":
            return Stop("refusal", reply.text, tried.source, error=tried.outcome.text)
        if reply.stop == "cut_off":
            run.state.long_replies = True
            run.note(Said(_CUT_OFF))
            continue
        run.note(Replied(tried.source))
        if reply.calls:
            await run_calls(run, reply)
        elif reply.rejection:
            run.note(Said(f"Your answer does not fit the schema: {reply.rejection}\nAnswer again, with JSON alone."))
        elif reply.stop == "done" and not run.mailbox.messages:
            return Stop("end_turn", reply.text, tried.source)


async def _exec(run: Run, call: Call) -> Stop:
    _begin_step(run)
    result = await run_call(run, call, step_clock(run), Share(), by_operator=True)
    if result.outcome.ok:
        return Stop("end_turn", result.outcome.text, result.answer.source)
    reason = "cancelled" if cancel_requested() else "escalated" if escalated(run) else "tool_failed"
    return Stop(
        reason, result.outcome.text, result.answer.source, f"{result.answer.text} {result.answer.remark}".strip()
    )


def _begin_step(run: Run) -> None:
    run.state.step += 1
    run.note(Stepped(run.state.step))
    if AgentWorkflow.on_step:
        AgentWorkflow.on_step(run)
    run.display.publish()


def _interruption(run: Run) -> StopReason | None:
    if cancel_requested():
        return "cancelled"
    if escalated(run):
        return "escalated"
    if run.state.task_left_ms <= 0:
        return "task_timeout"
    return "spend_limit" if run.state.allowance.spent else None


def _limit(run: Run) -> StopReason | None:
    return _interruption(run) or ("max_steps" if run.state.step >= run.state.last_step else None)
