"""Temporal's reset takes a workflow back to an earlier point, though the world keeps the writes made since."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from temporalio import workflow

from ..core.protocol import ResetRuling
from .run import Run


async def unless_reset[T](run: Run, work: Coroutine[Any, Any, T]) -> T | ResetRuling:
    """Await a workflow's work. If a worker objects to a reset, the work is left where it is, and this is returned."""
    task = asyncio.create_task(work)
    while True:
        await workflow.wait_condition(lambda: task.done() or run.journal.is_held)
        if not run.journal.is_held:
            return task.result()
        with run.awaiting("a worker to look at what the reset took back"):
            ruling = await run.journal.judge_reset()
        if ruling.objection:
            run.stop_for_reset(ruling)
            return ruling
