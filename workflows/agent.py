"""The agent loop: ask the model, run its calls, stop."""

from temporalio import workflow
from temporalio.common import RawValue

from ..core.journal import Charged, CutOff, Ended, Replied, Said, Stepped
from ..core.outcome import Call
from ..core.protocol import RUN_WORKFLOW, Start
from .call import run_call
from .clock import cancel_requested, to_the_end
from .inbox import take_inbox
from .lifecycle import Lifecycle
from .model import ask_model
from .payloads import workflow_input
from .run import Run
from .step import Turn, run_calls, step_clock
from .use import Share

_CUT_OFF = "Your reply hit the output limit and was discarded; none of its calls ran. Do less in one reply."


@workflow.defn(name=RUN_WORKFLOW, sandboxed=False)
class AgentWorkflow:
    """One execution of a run."""

    @workflow.run
    async def run(self, start: RawValue) -> RawValue:
        lifecycle = Lifecycle(workflow_input(Start, start))
        return lifecycle.close(await to_the_end(lifecycle.live(_loop)))


async def _loop(run: Run, lifecycle: Lifecycle) -> Ended | None:
    """Take steps until the run ends. Returns None when it is to continue as a new execution."""
    if lifecycle.start.call:
        return await _exec(run, lifecycle.start.call)
    while True:
        # First come the calls of the last reply, which an earlier execution may have got.
        if lifecycle.turn.open:
            await run_calls(run, lifecycle.turn, lifecycle.history_is_full)
        if lifecycle.turn.open:
            return None
        take_inbox(run)
        if reason := run.interruption():
            return Ended(reason)
        if run.state.step >= run.state.last_step:
            return Ended("max_steps")
        if lifecycle.history_is_long():
            return None

        await run.loosen_if_told()
        _begin_step(run)
        made = await ask_model(run)
        reply = made.outcome.reply
        if reply is None or made.source is None:
            return Ended(run.interruption() or "model_error", error=made.outcome.text)
        if reply.stop == "refused":
            return Ended("refusal", error=made.outcome.text, output=reply.text, source=made.source)
        if reply.stop == "cut_off":
            run.note(CutOff())
            run.note(Said(_CUT_OFF))
            continue

        run.note(Replied(made.source, reply.context_tokens, reply.context_bytes))
        if reply.calls:
            lifecycle.turn = Turn.of(reply.calls, reply.unreadable)
        elif reply.rejection:
            run.note(Said(f"Your answer does not fit the schema: {reply.rejection}\nAnswer again, with JSON alone."))
        elif reply.stop == "done" and not run.mailbox.messages:
            return Ended("end_turn", output=reply.text, source=made.source)


async def _exec(run: Run, call: Call) -> Ended:
    """Make one call for an operator, with no model."""
    _begin_step(run)
    clock = step_clock(run)
    result = await run_call(run, call, clock, Share(), by_operator=True)
    run.note(Charged(run.state.task_left_ms - clock.left.task_ms, by_tools=True))
    answer = result.answer
    run.note(answer)
    if result.outcome.ok:
        return Ended("end_turn", output=result.outcome.text, source=answer.source)
    reason = "cancelled" if cancel_requested() else "escalated" if run.state.escalated else "tool_failed"
    error = f"{answer.text} {answer.remark}".strip()
    return Ended(reason, error=error, output=result.outcome.text, source=answer.source)


def _begin_step(run: Run) -> None:
    run.note(Stepped(run.state.step + 1))
    run.display.publish(run.state)
