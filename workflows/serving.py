"""A run with no model: it makes the calls that another agent sends it, as `timeward mcp` passes them on."""

import asyncio

from temporalio import workflow

from ..core.budget import TimeLeft
from ..core.journal import Ended, Requested, Stepped
from ..core.outcome import Call
from .call import not_run, run_call
from .clock import Clock, cancel_requested, sleep_unless
from .inbox import take_inbox
from .lifecycle import Lifecycle
from .nearby import mention
from .run import Run
from .use import Share

_RECEIPTS_WAIT_MS = 1000


async def serve_calls(run: Run, lifecycle: Lifecycle) -> Ended | None:
    """Make each call as it comes, until the client hangs up. Calls that overlap are one step.

    Returns None when the run is to continue as a new execution.
    """
    mailbox = run.mailbox
    calls: dict[str, asyncio.Task[None]] = {}
    writes: set[str] = set()

    def is_over() -> bool:
        return mailbox.hung_up or cancel_requested()

    def may_carry_requests() -> bool:
        """Whether the calls that wait can be left to the next execution."""
        is_cancelled = any(request.call.id in mailbox.cancelled_calls for request in mailbox.requests)
        return not is_cancelled and mailbox.requests_fit_a_start

    def has_room() -> bool:
        return not (lifecycle.history_is_full() and may_carry_requests())

    def needs_attention() -> bool:
        is_due = bool(mailbox.requests) and (not calls or has_room())
        return is_due or any(task.done() for task in calls.values()) or (is_over() and not is_ending)

    is_ending = False
    while True:
        answered = [call_id for call_id, task in calls.items() if task.done()]
        for call_id in answered:
            calls.pop(call_id).result()
            writes.discard(call_id)
            mailbox.cancelled_calls.discard(call_id)
        take_inbox(run)
        if is_ending := is_over():
            mailbox.requests.clear()
            mailbox.cancelled_calls.update(calls)
            if not calls:
                return Ended("cancelled" if cancel_requested() else "end_turn")
        elif not calls and lifecycle.history_is_long() and may_carry_requests():
            return None
        while mailbox.requests and (not calls or has_room()):
            call = mailbox.requests.pop(0).call
            run.note(lifecycle.fresh_limits())
            if not calls:
                run.note(Stepped(run.state.step + 1))
                run.display.publish(run.state)
            run.note(Requested(call))
            ahead: list[asyncio.Task[None]] = []
            if run.manifest.may_write(call.name):
                ahead = [task for call_id, task in calls.items() if call_id in writes]
                writes.add(call.id)
            calls[call.id] = asyncio.create_task(_make(run, call, ahead))
        # The next call's activity would carry the receipts, so they wait a moment for one.
        if answered and not mailbox.requests:
            await sleep_unless(needs_attention, _RECEIPTS_WAIT_MS, "the next call")
            if not needs_attention():
                await run.journal.flush()
        with run.awaiting("its calls" if calls else "the next call from its MCP client"):
            await workflow.wait_condition(needs_attention)


async def _make(run: Run, call: Call, ahead: list[asyncio.Task[None]]) -> None:
    """Make one call, with all the time that a run has, once the writes `ahead` of it have ended in every part."""

    def is_cancelled() -> bool:
        return call.id in run.mailbox.cancelled_calls

    if ahead:
        await workflow.wait_condition(lambda: is_cancelled() or all(task.done() for task in ahead))
    task_ms = run.manifest.task_timeout_ms
    if is_cancelled():
        result = not_run(call, "it was cancelled")
    elif run.state.escalated:
        entries = ", ".join(entry for entry, escalated in run.state.dead_letters.items() if escalated)
        result = not_run(call, f"all calls are stopped until an operator has settled the dead letter {entries}")
    else:
        result = await run_call(run, call, Clock(TimeLeft(task_ms, run.manifest.step_timeout_ms or task_ms)), Share())
    run.note(result.answer)
    mention(run.id, result)
