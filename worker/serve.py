"""Temporal workers for an agent's queues."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import partial
from typing import Any, cast

from temporalio.client import Client
from temporalio.service import ServiceClient
from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker

from ..core.events import Event
from ..core.queues import dead_letter_queue, place_of
from ..workflows.agent import AgentWorkflow
from ..workflows.dead_letter import DeadLetterWorkflow
from .claims import Claims
from .connection import Connection
from .dispatch import Dispatch
from .places import own_host_queue, remember
from .runtime import Runtime

_ACTIVITY_SLOTS = 100_000
"""A slot costs nothing, and with enough of them hung tools and queued calls starve no others."""
_CACHED_RUNS = 2000
_STICKY = timedelta(seconds=1)
"""How long the server waits for the worker that last had a run, which may be dead."""


@asynccontextmanager
async def serve(
    connection: Connection,
    runtime: Runtime | None,
    queues: Sequence[str],
    publish: Callable[[Event], None] = lambda _: None,
    *,
    winding_up: bool = False,
) -> AsyncGenerator[None]:
    """On leaving, a standing worker lets its running calls finish. That of one run stops them."""
    definition, place = runtime and runtime.definition, place_of(queues[0])
    host = own_host_queue(definition) if definition and not place else None
    if definition:
        remember(connection.home, definition, *queues, host)
    letters = dead_letter_queue(definition.name, place) if definition else ""
    claims = Claims(connection.home) if connection.server else None
    dispatch = Dispatch(runtime, letters, host, connection.indexed, claims, publish, winding_up)
    activities = [dispatch.perform] if runtime or winding_up else []
    workers = [
        await _worker(connection.client, queue, queue != host, activities, not place)
        for queue in filter(None, (*queues, host))
    ]
    owner, leaving = asyncio.current_task(), False
    running = [asyncio.create_task(worker.run()) for worker in workers]
    for task in running:
        task.add_done_callback(lambda _: leaving or (owner and owner.cancel()))
    try:
        await asyncio.sleep(0)
        yield
    finally:
        leaving = True
        for live in list(runtime.lives.values()) if runtime and not place else ():
            if live.queued:
                live.halt("worker_lost")
        await asyncio.gather(
            *(worker.shutdown() for worker, task in zip(workers, running, strict=True) if not task.done())
        )
        await asyncio.gather(*running)


async def _worker(
    client: Client, queue: str, workflows: bool, activities: Sequence[Callable[..., Any]], drains: bool
) -> Worker:
    make = partial(
        Worker,
        task_queue=queue,
        workflows=[AgentWorkflow, DeadLetterWorkflow] if workflows else [],
        activities=activities,
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_activities=_ACTIVITY_SLOTS,
        # Each open poll of a paused worker swallows an attempt, and a call survives the loss of three.
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
        max_cached_workflows=_CACHED_RUNS,
        max_eager_activity_reservations_per_workflow_task=8,
        sticky_queue_schedule_to_start_timeout=_STICKY,
        graceful_shutdown_timeout=timedelta(days=366 * drains),
        # By default the SDK hashes every loaded module for this.
        build_id="timeward",
        # Turns off the deadlock detector, which takes a paused process for a stuck workflow.
        debug_mode=True,
    )
    try:
        return make(client)
    except RuntimeError:
        # The SDK allows one worker for a queue on each connection.
        settings = cast(Any, client).config()
        settings["service_client"] = await ServiceClient.connect(client.service_client.config)
        return make(Client(**settings))
