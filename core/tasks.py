"""Running coroutines beside a block of code."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine
from contextlib import asynccontextmanager
from typing import Any


@asynccontextmanager
async def alongside(*companions: Coroutine[Any, Any, object]) -> AsyncGenerator[asyncio.TaskGroup]:
    """Run the companions for as long as the block runs. If one raises, the block is cancelled and raises that error."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(companion) for companion in companions]
            yield group
            for task in tasks:
                task.cancel()
    except BaseExceptionGroup as errors:
        first = errors.exceptions[0]
    else:
        return
    # Outside the handler, so that the error keeps its own cause.
    raise first
