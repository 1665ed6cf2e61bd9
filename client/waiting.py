"""Waiting for a run to end. Its events go to the caller, and a cancel of the caller goes to the run."""

import asyncio
from collections.abc import Awaitable, Coroutine, Sequence
from contextlib import suppress
from typing import Any

from temporalio.client import Client
from temporalio.common import RawValue

from ..core.events import OnEvent
from ..core.protocol import Start
from ..history.follow import Position, follow
from ..history.read import until_closed
from ..worker.starting import start_execution
from .service import Service

WIND_UP_S = 120
"""How long a caller waits for a cancelled run to end."""


async def start_and_wait(
    service: Service, start: Start, on_event: OnEvent | None, *, title: str = "", pages: Sequence[RawValue] = ()
) -> bool:
    """Start an execution of a service's run, and wait for its end. Returns False if another has come first."""
    after = start.origin.execution if start.origin and not start.origin.step else None
    title = title or (start.call.name if start.call else "")
    starting = asyncio.ensure_future(
        start_execution(service.client, service.run_id, start, after=after, title=title, pages=pages)
    )

    async def once_started() -> bool:
        if execution_id := await starting:
            await _until_ended(service.client, service.run_id, Position(execution_id), on_event)
        return bool(execution_id)

    return await _cancelling_the_run_too(service, once_started(), started=starting)


async def wait_from(service: Service, position: Position, on_event: OnEvent | None) -> None:
    """Wait for the end of a service's run, which is open already."""
    await _cancelling_the_run_too(service, _until_ended(service.client, service.run_id, position, on_event))


async def _until_ended(client: Client, run_id: str, position: Position, on_event: OnEvent | None) -> None:
    if on_event:
        await follow(client, run_id, position, on_event, with_start=True)
    else:
        await until_closed(client, run_id)


async def _cancelling_the_run_too[T](
    service: Service, waiting: Coroutine[Any, Any, T], started: Awaitable[object] | None = None
) -> T:
    """Await a run's end. A caller that is cancelled takes the run along, and a worker that fails does not."""
    task = asyncio.create_task(waiting)
    try:
        return await service.wait_for(asyncio.shield(task))
    except asyncio.CancelledError:
        with suppress(Exception):
            async with asyncio.timeout(WIND_UP_S):
                # `agent.worker()` cancels its block when its worker fails.
                if not service.hosting.has_failed and (started is None or await started):
                    await service.client.get_workflow_handle(service.run_id).cancel(reason="its caller was cancelled")
                    await service.wait_for(task)
        raise
    finally:
        task.cancel()
