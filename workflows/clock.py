"""Time and cancellation, as a workflow sees them."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio import workflow

from ..core.budget import TimeLeft

TASK_TIMEOUT = timedelta(seconds=5)
"""How long a dead worker can hold on to a workflow task."""


@dataclass
class Clock:
    """The time that one call has left. Attempts and backoffs cost time. Waiting for a person or worker is free."""

    left: TimeLeft

    @property
    def expired(self) -> bool:
        return self.left.ms <= 0

    def charge(self, ms: int) -> None:
        self.left = self.left.after(ms)


def now_ms() -> int:
    return workflow.time_ns() // 1_000_000


def cancel_requested() -> bool:
    return workflow.cancellation_reason() is not None


def started_ms() -> int:
    return round(workflow.info().workflow_start_time.timestamp() * 1000)


def input_age_ms(issued_at: int) -> int:
    """How long after its input was issued this execution started."""
    return started_ms() - issued_at


async def sleep_unless(stop: Callable[[], bool], ms: int, why: str) -> None:
    """Wait on a durable timer, until the time has passed or `stop` holds."""
    with suppress(TimeoutError):
        await workflow.wait_condition(stop, timeout=max(1, ms) / 1000, timeout_summary=why)


async def to_the_end[T](work: Coroutine[Any, Any, T]) -> T:
    """Shield the work from a cancel. It sees `cancel_requested`, and winds up in good order."""
    task = asyncio.create_task(work)
    while True:
        try:
            await workflow.wait_condition(task.done)
            return task.result()
        except asyncio.CancelledError:
            if task.cancelled() or not cancel_requested():
                raise
