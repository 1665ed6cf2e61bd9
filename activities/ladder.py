"""The deadlines of work that runs in the worker itself, where cancelling stands in for signals."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from time import monotonic

from ..core.budget import next_deadline
from ..core.outcome import Outcome
from .endings import Interruption, interrupted, never_began
from .running import RunningAttempt


async def within_budget(
    running: RunningAttempt, work: Callable[[], Awaitable[Outcome]], tail: Callable[[], str] = str
) -> Outcome:
    """Do the work of an attempt, and cancel it at its deadline. `tail` gives its last output."""
    if running.halted:
        return never_began(running.halted)
    attempt = running.attempt
    began = running.begin()

    def deadline() -> tuple[float, Interruption]:
        ms, cause = next_deadline(attempt.budget.soft_ms, attempt.stall_ms, (running.output_at - began) * 1000)
        return began + ms / 1000, cause

    def interruption() -> Interruption | None:
        at, cause = deadline()
        return running.halted or (cause if monotonic() >= at else None)

    async def unless_late() -> Outcome | None:
        # Work that blocks the loop comes back late, before this function could notice.
        outcome = await work()
        return outcome if interruption() in (None, "cancelled") else None

    task = asyncio.create_task(unless_late())
    try:
        while not task.done() and not interruption():
            timeout = min(deadline()[0], running.lease) - monotonic()
            await asyncio.wait((task, running.stop), timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        silence_ms = round((monotonic() - running.output_at) * 1000)
        cause = interruption() or "cancelled"
        if task.done() and not task.cancelled() and (outcome := task.result()):
            return replace(outcome, duration_ms=running.elapsed_ms, silence_ms=silence_ms)
    finally:
        task.cancel()
    # A task group would wait without end for work that ignores its cancellation.
    if cause != "worker_lost":
        await asyncio.wait((task,), timeout=attempt.budget.grace_ms / 1000)
    outcome = interrupted(cause, attempt.budget, silence_ms=silence_ms, tail=tail(), end="told to stop")
    return replace(outcome, duration_ms=running.elapsed_ms)


async def unless_halted(running: RunningAttempt, work: Awaitable[object], timeout_s: float | None = None) -> bool:
    """Wait for preparation, and return whether it finished. It is cancelled if the attempt is halted or time is up."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.wait((task, running.stop), timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            task.result()
        return task.done()
    finally:
        task.cancel()
