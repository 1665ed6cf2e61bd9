"""The workers of this process: which agent each is for, and where a run is placed."""

import asyncio
import copy
from collections.abc import AsyncGenerator, Callable, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import ClassVar
from uuid import uuid4

from temporalio.client import Client

from ..activities.admission import Admission
from ..activities.running import RunningAttempt
from ..config.definition import Definition
from ..config.home import home
from ..config.load import load_file
from ..config.sandboxes import check_kernel, check_workspaces, confined
from ..core.errors import TimewardError
from ..core.placement import Placement, own_placement
from ..history.record import RunRecord
from ..worker import places
from ..worker.connection import Connection, connect
from ..worker.polling import Duty, Polling, polling
from ..worker.worker import AgentWorker
from .lending import Lender


class Hosting:
    """Starts and shares the workers of this process.

    They serve `definition`. Without one, each run's own agent file is loaded. `private_home` is for the test kit,
    whose server is its own.
    """

    has_terminal: ClassVar[bool] = False
    """Whether this process asks a person about approvals. The CLI sets it."""

    def __init__(
        self, definition: Definition | None = None, *, client: Client | None = None, private_home: Path | None = None
    ) -> None:
        self.definition = definition
        self._private_home = private_home
        self._connection = client and Connection(client, home())
        self._definitions: dict[tuple[Path | None, Path | None], Definition] = {}
        self._admission = Admission()
        self._workers = Lender[AgentWorker]()
        self._pollings = Lender[Polling]()
        self._standing: list[tuple[asyncio.AbstractEventLoop, AgentWorker]] = []
        self._warm: AsyncExitStack | None = None
        self._kept: set[Hashable] = set()
        self._queue: str | None = None
        """While its runs share a queue of their own: what makes that one's name unique."""
        self._keeps_jobs = False

    def sibling(self) -> Hosting:
        """A hosting that shares this one's workers and limits, and keeps things warm by itself."""
        other = copy.copy(self)
        other._warm = other._queue = None
        other._kept = set()
        return other

    async def connect(self) -> Connection:
        return self._connection or await connect(self._private_home)

    @property
    def home(self) -> Path:
        return self._private_home or home()

    def check_sandboxes(self, definition: Definition, *, can_ask: bool) -> None:
        """Raise `TimewardError` if the agent's sandboxes could not hold here. The test kit goes on without them."""
        if not self._private_home:
            check_kernel(definition, can_ask=can_ask)
        check_workspaces(definition, self.home)

    @property
    def attempts(self) -> list[RunningAttempt]:
        """Those that run in this process now."""
        return [attempt for worker in self._workers.everything() for attempt in list(worker.attempts)]

    @property
    def has_failed(self) -> bool:
        """Whether a worker on this event loop has met a fatal error."""
        return any(task.done() for running in self._pollings.on_this_loop() for task in running.tasks)

    # Which agent serves a run.

    async def definition_for(self, record: RunRecord, file: Path | None = None) -> Definition:
        """The agent for a stored run, in the workspace where that began. A `file` replaces the remembered one."""
        folder = (await self.connect()).home
        # A run that is bound to a host's files needs the workspace that is served there, wherever it was started from.
        noted = [
            places.recall(folder, queue=record.tool_queue),
            places.recall(folder, place=record.placement.place),
            places.recall(folder, queue=record.placement.queue),
        ]
        place = next(filter(None, noted), None)
        workspace = place and place.workspace
        if workspace and not workspace.is_dir():
            raise TimewardError(f"{record.id} began in {workspace}, which is gone; create that folder again")
        own = self.definition and self.definition.path and places.project_of(self.definition)
        if not file and own and place and place.file and own.is_neighbour_of(place.project):
            raise TimewardError(f"{record.id} belongs to another project's agent, {place.file}; use that file")
        if not file and not self.definition and not (file := place and place.file):
            in_python = "its agent is defined in Python, so do this from that program"
            remedy = in_python if place else "pass its agent file with --file"
            raise TimewardError(f"{record.id} needs a worker, and this machine has no file for it; {remedy}")
        if (file, workspace) not in self._definitions:
            definition = load_file(file, workspace) if file else self.definition
            assert definition
            self._definitions[file, workspace] = definition.moved(workspace) if workspace else definition
        return self._definitions[file, workspace]

    # Where a run is placed.

    async def placement_for(self, definition: Definition, deps: object) -> Placement:
        """For a run that this process waits for: on its standing worker if that fits, else on the run's own."""
        standing = self.standing_worker()
        if standing and standing.definition is definition and deps in (None, standing.environment.deps):
            return places.standing_placements(definition)[0]
        places.remember((await self.connect()).home, definition)
        return own_placement(definition.name, places.place_id(definition), self._queue or uuid4().hex)

    async def standing_placement_for(self, definition: Definition) -> Placement:
        """For a run that is left to standing workers.

        An agent with no name of its own goes to its project's workers wherever another project could be in the way.
        """
        connection = await self.connect()
        *own, shared = places.standing_placements(definition)
        places.remember(connection.home, definition)
        other = places.recall(connection.home, queue=shared.queue)
        has_neighbour = other and other.project.is_neighbour_of(shared.project)
        return own[0] if own and (connection.server or has_neighbour) else shared

    # The workers themselves.

    def standing_worker(self) -> AgentWorker | None:
        """The one that `standing` has started on this event loop."""
        loop = asyncio.get_running_loop()
        return next((worker for its, worker in list(self._standing) if its is loop), None)

    @asynccontextmanager
    async def standing(self, deps: object = None) -> AsyncGenerator[Polling]:
        """Serve all of the agent's runs and dead letters for as long as the block runs."""
        assert self.definition
        self.check_sandboxes(self.definition, can_ask=False)
        placements = places.standing_placements(self.definition)
        queues = tuple(queue for one in placements for queue in (one.queue, one.dead_letter_queue))
        async with (
            self.worker(self.definition, deps, models=True) as worker,
            self.polling(worker, Duty(queues=queues, shared=True)) as running,
        ):
            entry = (asyncio.get_running_loop(), worker)
            self._standing.append(entry)
            try:
                yield running
            finally:
                self._standing.remove(entry)

    @asynccontextmanager
    async def kept_warm(self, *, keeps_jobs: bool = False) -> AsyncGenerator[None]:
        """Keep each worker that is started within the block until the block ends. Its new runs share one queue.

        With `keeps_jobs`, as in a chat, a background job outlasts the ending of its run.
        """
        async with AsyncExitStack() as stack:
            self._warm = stack
            self._queue = uuid4().hex
            self._keeps_jobs = keeps_jobs
            try:
                yield
            finally:
                self._warm = self._queue = None
                self._keeps_jobs = False
                self._kept.clear()

    @asynccontextmanager
    async def worker(self, definition: Definition, deps: object, *, models: bool) -> AsyncGenerator[AgentWorker]:
        """A worker that is ready. Runs that overlap share warm processes and connections."""
        async with self._borrow(
            self._workers, (id(definition), id(deps)), lambda: self._new(definition, deps)
        ) as worker:
            await worker.prepare(models=models)
            yield worker

    @asynccontextmanager
    async def polling(self, worker: AgentWorker | None, duty: Duty) -> AsyncGenerator[Polling]:
        """Have Temporal give a worker the tasks of some queues. Callers with the same duty share the pollers."""
        connection = await self.connect()
        async with self._borrow(self._pollings, (worker, duty), lambda: polling(connection, worker, duty)) as running:
            yield running

    @asynccontextmanager
    async def _new(self, definition: Definition, deps: object) -> AsyncGenerator[AgentWorker]:
        runs_commands = any(
            tool.spec.kind in ("command", "builtin") for one in definition.family for tool in one.tools.values()
        )
        ports = (await self.connect()).ports() if runs_commands or any(confined(definition)) else set[int]()
        worker = AgentWorker(
            definition,
            self.home,
            ports=ports,
            deps=deps,
            admission=self._admission,
            keeps_jobs=self._keeps_jobs,
        )
        try:
            yield worker
        finally:
            await worker.close()

    @asynccontextmanager
    async def _borrow[T](
        self, lender: Lender[T], key: Hashable, make: Callable[[], AbstractAsyncContextManager[T]]
    ) -> AsyncGenerator[T]:
        if self._warm and key not in self._kept:
            self._kept.add(key)
            await self._warm.enter_async_context(lender.lend(key, make))
        async with lender.lend(key, make) as value:
            yield value
