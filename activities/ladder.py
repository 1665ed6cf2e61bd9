"""The deadlines of work that runs in the worker itself, where cancelling stands in for signals."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from time import monotonic

from ..core.budget import next_deadline
from ..core.outcome import Outcome
from .endings import Interruption, interrupted, never_began
from .live import Live


async def within_budget(live: Live, work: Callable[[], Awaitable[Outcome]], tail: Callable[[], str] = str) -> Outcome:
    if live.halted:
        return never_began(live.halted)
    attempt, began = live.attempt, live.begin()

    def deadline() -> tuple[float, Interruption]:
        ms, cause = next_deadline(attempt.budget.soft_ms, attempt.stall_ms, (live.output_at - began) * 1000)
        return began + ms / 1000, cause

    def interruption() -> Interruption | None:
        at, cause = deadline()
        return live.halted or (cause if monotonic() >= at else None)

    async def judged() -> Outcome | None:
        # Work that blocks the loop comes back late, before this function could notice.
        outcome = await work()
        return None if interruption() not in (None, "cancelled") else outcome

    task = asyncio.create_task(judged())
    try:
        while not task.done() and not interruption():
            timeout = min(deadline()[0], live.lease) - monotonic()
            await asyncio.wait((task, live.stop), timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        silence_ms, cause = round((monotonic() - live.output_at) * 1000), interruption() or "cancelled"
        if task.done() and not task.cancelled() and (outcome := task.result()):
            return replace(outcome, duration_ms=round((monotonic() - began) * 1000), silence_ms=silence_ms)
    finally:
        task.cancel()
    if cause != "worker_lost":
        await asyncio.wait((task,), timeout=attempt.budget.grace_ms / 1000)
    # A pause of the whole machine is not the work's time.
    ended = live.heard_at if cause == "worker_lost" else monotonic()
    outcome = interrupted(cause, attempt.budget, silence_ms, tail(), end="told to stop")
    return replace(outcome, duration_ms=round((ended - began) * 1000))


async def unless_halted(live: Live, work: Awaitable[object], timeout_s: float | None = None) -> bool:
    """Wait for preparation, and give whether it finished. It is cancelled if the attempt is halted or time is up."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.wait((task, live.stop), timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            task.result()
        return task.done()
    finally:
        task.cancel()
