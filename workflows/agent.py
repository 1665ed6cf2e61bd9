"""The agent loop: ask the model, run its calls, stop."""

from temporalio import workflow
from temporalio.common import RawValue

from ..core.journal import CutOff, Ended, Replied, Said, Stepped, Warned
from ..core.near_limits import warnings_due
from ..core.outcome import Call
from ..core.protocol import RUN_WORKFLOW, Start, as_fired
from .clock import cancel_requested, started_ms, to_the_end
from .ending import is_done
from .inbox import take_inbox
from .lifecycle import Lifecycle
from .model import ask_model
from .payloads import workflow_input
from .reset import unless_reset
from .run import Run
from .serving import serve_calls
from .step import Turn, run_calls, run_own_call

_MOST_CUT_OFFS = 5
_CUT_OFF = "Your reply hit the output limit and was discarded; none of its calls ran. Do less in one reply."


@workflow.defn(name=RUN_WORKFLOW, sandboxed=False)
class AgentWorkflow:
    """One execution of a run."""

    @workflow.run
    async def run(self, start: RawValue) -> RawValue:
        lifecycle = Lifecycle(as_fired(workflow_input(Start, start), workflow.info().workflow_id, started_ms()))
        loop = serve_calls if lifecycle.start.serves else _loop
        return lifecycle.close(await to_the_end(unless_reset(lifecycle.run, lifecycle.live(loop))))


async def _loop(run: Run, lifecycle: Lifecycle) -> Ended | None:
    """Take steps until the run ends. Returns None when it is to continue as a new execution."""
    if lifecycle.start.call:
        return await _exec(run, lifecycle.start.call)
    step_before = run.state if lifecycle.start.rollover else None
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
        for limit, text in warnings_due(run.state, step_before) if step_before else ():
            run.note(Warned(limit))
            run.note(Said(text))
        step_before = run.state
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
            if run.state.cut_offs == _MOST_CUT_OFFS:
                return Ended("model_error", error=f"{_MOST_CUT_OFFS} replies in a row were cut off; raise max_tokens")
            continue

        run.note(Replied(made.source, reply.context_tokens, reply.context_bytes))
        lifecycle.last_words = reply.text if reply.text.strip() else lifecycle.last_words
        if reply.calls:
            lifecycle.turn = Turn.of(reply.calls, reply.unreadable)
        elif reply.rejection:
            run.note(Said(f"Your answer does not fit the schema: {reply.rejection}\nAnswer again, with JSON alone."))
        elif reply.stop == "done" and not run.mailbox.messages and await is_done(run, reply.text):
            return Ended("end_turn", output=reply.text, source=made.source)


async def _exec(run: Run, call: Call) -> Ended:
    """Make one call for an operator, with no model."""
    _begin_step(run)
    result = await run_own_call(run, call)
    answer = result.answer
    run.note(answer)
    if result.outcome.ok:
        return Ended("end_turn", output=result.outcome.text, source=answer.source)
    reason = "cancelled" if cancel_requested() else "escalated" if run.state.escalated else "tool_failed"
    error = f"{answer.text} {answer.remark}".strip()
    return Ended(reason, error=error, output=result.outcome.text, source=answer.source)


def _begin_step(run: Run) -> None:
    run.note(Stepped(run.state.step + 1))
    run.display.stop_reason = None
    run.display.publish(run.state)
