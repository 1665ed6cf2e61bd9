"""Who serves a run while somebody waits for it: standing workers, or else a worker that is started here."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

from temporalio.service import RPCError

from ..config.definition import Definition
from ..core.errors import TimewardError
from ..core.placement import Placement
from ..core.tasks import alongside
from ..worker import places
from ..worker.connection import Connection
from ..worker.polling import Duty, Polling
from .hosting import Hosting

_LOOK_EVERY_S = 2


@dataclass(frozen=True, kw_only=True)
class Need:
    """What a run, or a dead letter, needs of a worker."""

    run_id: str
    placement: Placement
    definition: Callable[[], Awaitable[Definition | None]]
    """Gives the agent, and is called only if a worker has to be started here. Without an agent, no tool runs."""
    tool_queue: str | None = None
    revision_queue: str | None = None
    """If an operator has named an agent file: where standing workers with that file would listen."""
    deps: object = None
    models: bool = True
    winding_up: bool = False


@asynccontextmanager
async def serving(hosting: Hosting, need: Need) -> AsyncGenerator[Service]:
    """Find a run's workers, or start one, for as long as the block runs."""
    async with AsyncExitStack() as stack:
        service = Service(hosting, await hosting.connect(), need, stack)
        if not await service.others_serve():
            await service.start_here()
        yield service


async def has_standing_worker(hosting: Hosting, placement: Placement) -> bool:
    """Whether a standing worker, in this process or another, takes the runs of a placement."""
    if not placement.standing:
        return False
    here = hosting.standing_worker()
    if here and any(
        placement.queue in (one.queue, one.dead_letter_queue) for one in places.standing_placements(here.definition)
    ):
        return True
    # One that takes no activities was brought to discard a dead letter, and is about to leave.
    return await (await hosting.connect()).has_worker(placement.queue, activities=True, stand_ins=False)


class Service:
    """Sees to it that one run has a worker."""

    def __init__(self, hosting: Hosting, connection: Connection, need: Need, stack: AsyncExitStack) -> None:
        self.hosting = hosting
        self.client = connection.client
        self.run_id = need.run_id
        self._connection = connection
        self._need = need
        self._stack = stack
        self._polling: Polling | None = None
        standing = hosting.standing_worker()
        self._deps = (
            standing.environment.deps if standing and need.deps is None and need.placement.standing else need.deps
        )

    async def wait_for[T](self, work: Awaitable[T]) -> T:
        """Await what the run's workers bring about. Raises `TimewardError` if the worker in this process fails."""
        async with alongside(self._keep_served(), self._keep_server()):
            return await work

    async def others_serve(self) -> bool:
        need = self._need
        if not await self._has_standing_worker_on(need.revision_queue):
            return False
        return await has_standing_worker(self.hosting, need.placement) and await self._tools_are_served()

    async def start_here(self) -> None:
        need = self._need
        worker = None
        if definition := await need.definition():
            self.hosting.check_sandboxes(definition, can_ask=self.hosting.has_terminal or need.winding_up)
            elsewhere = definition.uses_local_files and need.tool_queue != places.own_host_queue(definition)
            if elsewhere and not await self._tools_are_served():
                raise TimewardError(f"{need.run_id} must run where its files are; start a worker for {need.tool_queue}")
            worker = await self._stack.enter_async_context(
                self.hosting.worker(definition, self._deps, models=need.models)
            )
        # On the queue of standing workers, this one only stands in for them.
        shared = need.placement.standing
        duty = Duty(queues=(need.placement.queue,), shared=shared, stand_in=shared, winding_up=need.winding_up)
        self._polling = await self._stack.enter_async_context(self.hosting.polling(worker, duty))
        if shared:
            self._polling.runs.add(need.run_id)

    async def _tools_are_served(self) -> bool:
        return await self._has_standing_worker_on(self._need.tool_queue)

    async def _has_standing_worker_on(self, queue: str | None) -> bool:
        return not queue or await self._connection.has_worker(queue, activities=True, stand_ins=False)

    async def _only_stand_ins_serve(self) -> bool:
        """Whether the run's tasks are taken only by workers that were brought for other runs, and decline them."""
        queue = self._need.placement.queue
        return not await self._has_standing_worker_on(queue) and await self._connection.has_worker(queue)

    async def _keep_served(self) -> None:
        """Take the place of standing workers that leave. The server still lists them, so this looks at tasks."""
        before: set[int] = set()
        while not self._polling:
            await asyncio.sleep(_LOOK_EVERY_S)
            if self.hosting.standing_worker():
                continue
            with suppress(RPCError):
                untouched = await self._untouched_tasks()
                if untouched & before or await self._only_stand_ins_serve():
                    await self._stand_in()
                before = untouched
        await self._polling.until_failed()

    async def _stand_in(self) -> None:
        try:
            await self.start_here()
        except TimewardError:
            # Workers that are being deployed come back.
            if not await self.others_serve():
                raise

    async def _untouched_tasks(self) -> set[int]:
        """When each of the run's tasks that no worker has taken was scheduled."""
        found = (await self._connection.client.get_workflow_handle(self._need.run_id).describe()).raw_description
        due = [task.scheduled_time for task in found.pending_activities if not task.HasField("last_started_time")]
        if not found.pending_workflow_task.HasField("started_time"):
            due.append(found.pending_workflow_task.scheduled_time)
        return {at.ToNanoseconds() for at in due} - {0}

    async def _keep_server(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_EVERY_S)
            if self._polling:
                await self._connection.revive()
