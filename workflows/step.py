"""The calls of one step: reads side by side, all else in call order."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from temporalio import workflow

from ..core import wire
from ..core.budget import TimeLeft
from ..core.conversation import CHARS_PER_TOKEN, IMAGE_TOKENS
from ..core.digest import call_digest, digest
from ..core.journal import Said
from ..core.manifest import Manifest
from ..core.outcome import IMAGE_BYTES, OUTPUT_CHARS, Call, Reply
from .attempts import Clock
from .call import CallResult, not_run, run_call
from .execution import Execution, cancel_requested
from .tool import Share

MAX_CALLS = 500
_STEP_CHARS = 1_200_000
_STEP_IMAGE_BYTES = 10_000_000
_BATCH_CALLS = 64
_BATCH_BYTES = 1_000_000
_REPEATS = 3
_RECENT = 12


def step_clock(run: Execution) -> Clock:
    left = run.state.task_left_ms
    return Clock(TimeLeft(left, run.manifest.step_timeout_ms or left))


def escalated(run: Execution) -> bool:
    return any(run.state.letters.values())


async def run_calls(run: Execution, reply: Reply) -> None:
    """Every call gets its result, whatever stops the run on the way."""
    calls, clock = reply.calls, step_clock(run)
    count = min(len(calls), MAX_CALLS)
    share = Share(min(OUTPUT_CHARS, _STEP_CHARS // count), min(IMAGE_BYTES, _STEP_IMAGE_BYTES // count))
    repeated: list[str] = []
    for batch in _batches(calls[:MAX_CALLS], run.manifest):
        if why := _why_not(run, clock):
            results = [not_run(call, why) for call in batch]
        else:
            results = await _side_by_side(run, batch, clock, share, reply)
        for call, result in zip(batch, results, strict=True):
            _take(run, result)
            if _repeats(run, call, result):
                repeated.append(call.name)
    for call in calls[MAX_CALLS:]:
        _take(run, not_run(call, f"one turn may make at most {MAX_CALLS} calls"))
    run.mailbox.cancelled_calls.clear()
    if repeated:
        names = ", ".join(dict.fromkeys(repeated))
        run.note(
            Said(f"You repeat yourself: one call to {names} has had the same result three times. Try something else.")
        )


def _why_not(run: Execution, clock: Clock) -> str:
    if cancel_requested():
        return "the run was cancelled"
    if escalated(run):
        return "the run was stopped for an operator"
    if clock.spent:
        return f"the {'task' if clock.left.task_ms <= 0 else 'step'} is out of time"
    return ""


def _batches(calls: list[Call], manifest: Manifest) -> Iterator[list[Call]]:
    """A batch is scheduled in one Temporal transaction, which has a size limit."""
    batch: list[Call] = []
    size = 0
    for call in calls:
        spec = manifest.tools.get(call.name)
        reads = spec is not None and spec.policy.effect == "read"
        size += (own := len(wire.dump(call)))
        if batch and (not reads or len(batch) == _BATCH_CALLS or size > _BATCH_BYTES):
            yield batch
            batch, size = [], own
        batch.append(call)
        if not reads:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


async def _side_by_side(
    run: Execution, batch: list[Call], clock: Clock, share: Share, reply: Reply
) -> list[CallResult]:
    """Calls that overlap cost the time of the longest."""
    clocks, tools = [Clock(clock.left) for _ in batch], run.manifest.tools
    if agents := sum(call.name in tools and tools[call.name].kind == "agent" for call in batch):
        share = replace(share, agents=agents)
    work = [
        run_call(run, call, own, share, reply.unreadable.get(call.id, ""))
        for call, own in zip(batch, clocks, strict=True)
    ]
    if len(work) == 1:
        results = [await work[0]]
    else:
        together = asyncio.gather(*work)
        while not together.done():
            # The receipts of quick calls should not wait for a slow one.
            await workflow.wait_condition(lambda: together.done() or run.unrecorded)
            with suppress(TimeoutError):
                if not together.done():
                    await workflow.wait_condition(together.done, timeout=1, timeout_summary="other calls of this step")
            if not together.done():
                await run.record()
        results = together.result()
    clock.left = min((own.left for own in clocks), key=lambda left: left.task_ms)
    run.state.task_left_ms = clock.left.task_ms
    return results


def _take(run: Execution, result: CallResult) -> None:
    run.note(result.answer)
    text, images = result.outcome.text, result.outcome.images
    run.state.context_tokens += len(text) // CHARS_PER_TOKEN + IMAGE_TOKENS * len(images)
    run.state.context_bytes += len(text.encode()) + sum(len(image["source"]["data"]) for image in images)


def _repeats(run: Execution, call: Call, result: CallResult) -> bool:
    if result.outcome.cancelled:
        return False
    mark = digest(call_digest(call), result.outcome.failure, result.outcome.text, result.outcome.images, length=8)
    recent = [*run.state.recent[1 - _RECENT :], mark]
    too_often = recent.count(mark) >= _REPEATS
    run.state.recent = [other for other in recent if other != mark] if too_often else recent
    return too_often
