"""The calls of one step: reads side by side, all else in call order."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from temporalio import workflow

from ..core import wire
from ..core.budget import TimeLeft
from ..core.journal import Charged, Said
from ..core.manifest import WAITING_KINDS, Manifest
from ..core.outcome import IMAGE_BYTES, OUTPUT_CHARS, Call
from .call import CallResult, not_run, run_call
from .clock import Clock, cancel_requested, sleep_unless
from .run import Run
from .use import Share

MAX_CALLS = 500
_STEP_CHARS = 1_200_000
_STEP_IMAGE_BYTES = 10_000_000
_BATCH_CALLS = 64
_BATCH_BYTES = 1_000_000
_RECEIPTS_WAIT_MS = 1000


@dataclass(frozen=True)
class Turn:
    """The calls of one reply."""

    calls: list[Call]
    open: list[Call]
    """Those that have no result yet. They are taken from here as they get one."""
    unreadable: dict[str, str]
    """By call ID, what is wrong with arguments that are not JSON."""

    @staticmethod
    def of(calls: list[Call], unreadable: dict[str, str]) -> Turn:
        """A turn whose calls are all open."""
        return Turn(calls, list(calls), unreadable)


def step_clock(run: Run) -> Clock:
    task_ms = run.state.task_left_ms
    limit_ms = run.manifest.step_timeout_ms
    return Clock(TimeLeft(task_ms, limit_ms - run.state.step_spent_ms if limit_ms else task_ms))


async def run_calls(run: Run, turn: Turn, history_is_full: Callable[[], bool]) -> None:
    """Give each open call its result, whatever stops the run on the way. Only a full history leaves some open."""
    allowed = {call.id for call in turn.calls[:MAX_CALLS]}
    repeated: list[str] = []
    while turn.open:
        batch = _next_batch([call for call in turn.open if call.id in allowed], run.manifest)
        if not batch:
            batch = list(turn.open)
            results = [not_run(call, f"one turn may make at most {MAX_CALLS} calls") for call in batch]
        elif why := _why_not(run):
            results = [not_run(call, why) for call in batch]
        else:
            results = await _side_by_side(run, batch, turn)
            if _is_a_broken_wait(run, results[0]):
                results += [not_run(call, "the wait before it did not last to its end") for call in turn.open[1:]]
                batch = list(turn.open)
        del turn.open[: len(batch)]
        for result in results:
            if run.state.would_repeat(result.answer.fingerprint):
                repeated.append(result.answer.tool)
            run.note(result.answer)
        # A call that somebody has cancelled is not carried over, since the next execution would not know of that.
        to_cancel = run.mailbox.cancelled_calls.intersection(call.id for call in turn.open)
        if history_is_full() and not to_cancel and not _why_not(run):
            break
    run.mailbox.cancelled_calls.clear()
    if repeated:
        names = ", ".join(dict.fromkeys(repeated))
        remark = f"You repeat yourself: one call to {names} has had the same result three times. Try something else."
        run.note(Said(remark))


async def run_own_call(run: Run, call: Call) -> CallResult:
    """Make a call that no model has asked for. The caller notes its answer."""
    clock = step_clock(run)
    result = await run_call(run, call, clock, Share(), by_operator=True)
    run.note(Charged(run.state.task_left_ms - clock.left.task_ms, by_tools=True))
    return result


def _is_a_broken_wait(run: Run, result: CallResult) -> bool:
    """Whether the calls after this one would run sooner than the model meant, or before it has read a message."""
    spec = run.manifest.tools.get(result.answer.tool)
    return bool(spec and spec.kind == "wait") and (not result.outcome.ok or run.mailbox.has_news)


def _why_not(run: Run) -> str:
    if cancel_requested():
        return "the run was cancelled"
    if run.state.escalated:
        return "the run was stopped for an operator"
    if step_clock(run).expired:
        return f"the {'task' if run.state.task_left_ms <= 0 else 'step'} is out of time"
    return ""


def _next_batch(calls: list[Call], manifest: Manifest) -> list[Call]:
    """The first call, and if that is a read, the reads that follow it."""
    batch: list[Call] = []
    size = 0
    for call in calls[:_BATCH_CALLS]:
        spec = manifest.tools.get(call.name)
        if not spec or spec.policy.effect != "read" or spec.kind in WAITING_KINDS:
            break
        size += len(wire.dump(call))
        if size > _BATCH_BYTES:
            break
        batch.append(call)
    return batch or calls[:1]


async def _side_by_side(run: Run, batch: list[Call], turn: Turn) -> list[CallResult]:
    """Run calls at once. They cost the time of the longest."""
    count = min(len(turn.calls), MAX_CALLS)
    tools = run.manifest.tools
    share = Share(
        output_chars=min(OUTPUT_CHARS, _STEP_CHARS // count),
        image_bytes=min(IMAGE_BYTES, _STEP_IMAGE_BYTES // count),
        agents=max(1, sum(call.name in tools and tools[call.name].kind == "agent" for call in batch)),
    )
    clocks = [step_clock(run) for _ in batch]
    calls = [
        run_call(run, call, clock, share, unreadable=turn.unreadable.get(call.id, ""))
        for call, clock in zip(batch, clocks, strict=True)
    ]
    if len(calls) == 1:
        results = [await calls[0]]
    else:
        results = await _gather(run, [asyncio.create_task(call) for call in calls])
    run.note(Charged(run.state.task_left_ms - min(clock.left.task_ms for clock in clocks), by_tools=True))
    return results


async def _gather(run: Run, tasks: list[asyncio.Task[CallResult]]) -> list[CallResult]:
    """Wait for all the calls. The receipts of quick ones do not wait for a slow one."""
    recorded = 0

    def finished() -> int:
        return sum(task.done() for task in tasks)

    def all_finished() -> bool:
        return finished() == len(tasks)

    while not all_finished():
        await workflow.wait_condition(lambda: finished() > recorded)  # noqa: B023
        if not all_finished():
            await sleep_unless(all_finished, _RECEIPTS_WAIT_MS, "other calls of this step")
        recorded = finished()
        if not all_finished():
            await run.journal.flush()
    return [task.result() for task in tasks]
