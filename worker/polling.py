"""Temporal workers for an agent's queues."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, NoReturn, cast

from temporalio.client import Client
from temporalio.service import ServiceClient
from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker

from ..activities.deploy import Deployment
from ..core.errors import TimewardError
from ..core.revision import Revision
from ..workflows.agent import AgentWorkflow
from ..workflows.dead_letter import DeadLetterWorkflow
from . import places
from .claims import Claims
from .connection import STAND_IN, Connection
from .dispatch import Dispatch, Served
from .moving import Mover
from .worker import AgentWorker

_ACTIVITY_SLOTS = 100_000
"""A slot costs nothing, and with enough of them hung tools and queued calls starve no others."""
_CACHED_RUNS = 1000
"""Each takes about 150 KB, also while it waits for days. One that is dropped is replayed when it next wakes."""
_STICKY = timedelta(seconds=1)
"""How long the server waits for the worker that last had a run, which may be dead."""
_UNTIL_CALLS_END = timedelta(days=366)


@dataclass(frozen=True, kw_only=True)
class Duty:
    """What a worker is to serve, and how."""

    queues: tuple[str, ...]
    """Those of runs and dead letters."""
    shared: bool
    """Other workers may poll these queues. So it serves its host's tools too, and lets calls finish on leaving."""
    stand_in: bool = False
    """It is brought for some runs of a shared queue, whichever project they are from, and serves no others."""
    winding_up: bool = False


@dataclass(frozen=True)
class Polling:
    """Temporal workers that are running."""

    tasks: Sequence[asyncio.Task[None]]
    runs: set[str]
    """For a stand-in: the IDs of the runs that it serves. Whoever brings it adds theirs."""

    async def until_failed(self) -> NoReturn:
        """Wait for one of them to meet a fatal error, and raise that."""
        done, _ = await asyncio.wait(self.tasks, return_when=asyncio.FIRST_COMPLETED)
        error = done.pop().exception()
        cause = (error and error.__cause__) or error
        raise TimewardError(
            f"the worker has failed ({cause}); its runs stay open, and `timeward resume` goes on with one"
        )


@asynccontextmanager
async def polling(connection: Connection, worker: AgentWorker | None, duty: Duty) -> AsyncGenerator[Polling]:
    """Take the tasks of some queues for as long as the block runs. Without a worker, no tool or model is run."""
    claims = Claims(connection.home) if connection.server else None
    served = worker and Served(worker, _deployment(connection, worker, duty))
    runs: set[str] = set()
    dispatch = Dispatch(
        connection=connection,
        agent=served,
        claims=claims,
        winding_up=duty.winding_up,
        only_for=runs if duty.stand_in else None,
    )
    mover = Mover(connection.client, claims)
    make = partial(
        _temporal_worker,
        connection.client,
        identity=connection.client.identity + (STAND_IN if duty.stand_in else ""),
        # Or else it would be handed the same declined work of another run again and again.
        disable_eager_activity_execution=duty.stand_in,
        activities=[dispatch.perform] if served or duty.winding_up else [],
        graceful_shutdown_timeout=_UNTIL_CALLS_END if duty.shared else timedelta(0),
    )
    workflows = [AgentWorkflow, DeadLetterWorkflow]
    workers = [await make(task_queue=queue, workflows=workflows, interceptors=[mover]) for queue in duty.queues]
    if served and duty.shared:
        # The host's queue is served even with no tool that needs it, for the runs from before a deploy.
        tool_queues = [served.deployment.host_queue, served.deployment.revision_queue()]
        workers += [await make(task_queue=queue) for queue in tool_queues]
    if served and duty.shared and not duty.stand_in:
        places.remember(connection.home, served.worker.definition, *duty.queues, served.deployment.host_queue)
    tasks = [asyncio.create_task(one.run()) for one in workers]
    pruning = claims and asyncio.create_task(claims.keep_pruned(connection.client, await connection.retention_ms()))
    try:
        await asyncio.sleep(0)
        yield Polling(tasks, runs)
    finally:
        if pruning:
            pruning.cancel()
        for attempt in worker.attempts if worker and duty.shared else ():
            if attempt.queued:
                attempt.halt("worker_lost")
        await mover.close()
        await asyncio.gather(*(one.shutdown() for one, task in zip(workers, tasks, strict=True) if not task.done()))
        await asyncio.gather(*tasks, return_exceptions=True)
        await dispatch.deliveries.close(wait=duty.shared)


def _deployment(connection: Connection, worker: AgentWorker, duty: Duty) -> Deployment:
    definition = worker.definition
    revision = Revision(
        digest=definition.revision,
        changed_at=definition.changed_at,
        started_at=worker.started_at,
        project=places.project_of(definition) if duty.shared and not duty.stand_in else None,
    )
    return Deployment(
        revision=revision,
        uses_local_files=definition.uses_local_files,
        queue=places.standing_placements(definition)[0].queue if duty.shared else None,
        host_queue=places.own_host_queue(definition) if duty.shared else None,
        has_worker=partial(connection.has_worker, activities=True),
    )


async def _temporal_worker(client: Client, **options: Any) -> Worker:
    make = partial(
        Worker,
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_activities=_ACTIVITY_SLOTS,
        # Each open poll of a paused worker swallows an attempt, and a call survives the loss of three.
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
        max_cached_workflows=_CACHED_RUNS,
        max_eager_activity_reservations_per_workflow_task=8,
        sticky_queue_schedule_to_start_timeout=_STICKY,
        # By default the SDK hashes every loaded module for this.
        build_id="timeward",
        # Turns off the deadlock detector, which takes a paused process for a stuck workflow.
        debug_mode=True,
        **options,
    )
    with suppress(RuntimeError):
        return make(client)
    # The SDK allows one worker for a queue on each connection.
    settings = cast(Any, client).config()
    settings["service_client"] = await ServiceClient.connect(client.service_client.config)
    return make(Client(**settings))
