"""Seeing a run through to its end, with a worker in this process unless standing workers have it."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from temporalio.client import Client

from ..activities.live import Live
from ..config.definition import Definition
from ..config.home import home
from ..core.errors import TimewardError
from ..core.events import Event
from ..core.protocol import Start
from ..core.queues import agent_queue, dead_letter_queue, place_of, run_queue
from ..history.follow import follow
from ..history.reader import read_run, until_closed
from ..history.record import Record
from ..worker.connection import Connection, connect
from ..worker.logs import logger
from ..worker.places import place_id, recall
from ..worker.runtime import Runtime
from ..worker.serve import serve
from .handle import Publish, RunHandle
from .launch import continuation, launch, start_of, taken

_WIND_UP_S = 120


@dataclass
class _Lent:
    runtime: Runtime
    users: int = 0
    standing: bool = False


@dataclass
class Driver:
    definition: Definition
    client: Client | None = None
    private_home: Path | None = None
    """Set by the test kit, whose server is its own."""
    _connection: Connection | None = None
    _lent: dict[tuple[Any, ...], _Lent] = field(default_factory=dict[tuple[Any, ...], _Lent])

    async def connect(self) -> Connection:
        if self.client:
            self._connection = self._connection or Connection(self.client, home())
        return self._connection or await connect(self.private_home)

    @asynccontextmanager
    async def runtime(
        self,
        deps: object = None,
        definition: Definition | None = None,
        *,
        models: bool = True,
        keeps_jobs: bool = False,
    ) -> AsyncGenerator[_Lent]:
        """Runs that overlap share warm processes, connections and `max_concurrent` slots."""
        definition = definition or self.definition
        key = asyncio.get_running_loop(), definition.workspace, id(deps)
        if key not in self._lent:
            runtime = Runtime(definition, self.private_home or home(), deps, keeps_jobs=keeps_jobs)
            if other := next((lent for its, lent in list(self._lent.items()) if its[0] is key[0]), None):
                runtime.shared.slots = other.runtime.shared.slots
            self._lent[key] = _Lent(runtime)
        lent = self._lent[key]
        lent.users += 1
        try:
            await lent.runtime.prepare(models=models)
            yield lent
        finally:
            lent.users -= 1
            if not lent.users:
                del self._lent[key]
                await lent.runtime.close()

    @asynccontextmanager
    async def standing(self, deps: object = None) -> AsyncGenerator[None]:
        name = self.definition.name
        async with (
            self.runtime(deps) as lent,
            serve(await self.connect(), lent.runtime, [agent_queue(name), dead_letter_queue(name, None)]),
        ):
            lent.standing = True
            try:
                yield
            finally:
                lent.standing = False

    async def begin(
        self, run: str, start: Start, publish: Publish | None, deps: object = None, title: str = ""
    ) -> None:
        await self._launch(self.definition, run, start, title, publish, deps)

    def must_own(self, record: Record) -> None:
        if record.agent[0] != self.definition.name:
            raise TimewardError(
                f'{record.id} belongs to the agent "{record.agent[0]}", not to "{self.definition.name}"; '
                "if this is that agent, set agent.name"
            )

    async def resume(self, record: Record, message: str | None, publish: Publish | None, deps: object = None) -> None:
        """Pick a run up where its worker left it, or continue one that stopped."""
        connection, queue = await self.connect(), record.last.queue
        self.must_own(record)
        place = recall(connection.home, (record.opening and record.opening.tool_queue) or queue)
        if place and not place.workspace.is_dir():
            raise TimewardError(f"{record.id} began in {place.workspace}, which is gone; create that folder again")
        definition = self.definition.moved(place.workspace) if place else self.definition
        start = None if record.running else await continuation(connection.client, record, message)
        if not place_of(queue) and await connection.has_worker(queue):
            if start and not await launch(connection.client, record.id, start, queue, record.task) and message:
                await RunHandle[Any](record.id, self.connect).send(message)
            return await self._await_standing(definition, record.id, queue, publish, deps)
        if start:
            return await self._launch(definition, record.id, start, record.task, publish, deps)
        async with self.runtime(deps, definition, models=not start_of(record).call) as lent:
            await _attend(connection, lent.runtime, record.id, queue, publish)
        return None

    async def _launch(
        self, definition: Definition, run: str, start: Start, title: str, publish: Publish | None, deps: object
    ) -> None:
        standing = self.standing_runtime()
        if standing and deps in (None, standing.shared.deps) and definition.workspace == standing.definition.workspace:
            connection = await self.connect()
            if await launch(connection.client, run, start, agent_queue(definition.name), title):
                return await self._await_standing(definition, run, agent_queue(definition.name), publish, deps)
        else:
            called = start.call and definition.tools.get(start.call.name)
            async with self.runtime(
                deps, definition, models=not start.call or bool(called and called.spec.kind == "agent")
            ) as lent:
                connection, queue = (
                    await self.connect(),
                    run_queue(definition.name, place_id(definition), start.ticket[:12]),
                )
                if await _attend(
                    connection,
                    lent.runtime,
                    run,
                    queue,
                    publish,
                    lambda: launch(connection.client, run, start, queue, title),
                ):
                    return None
        # Another process took the ID first.
        record = await (
            read_run(connection.client, run, whole=False) if start.origin else taken(connection.client, run, start)
        )
        if start.origin and start.origin.step:
            raise TimewardError(f'the ID "{run}" is in use by another run')
        if start.origin and start.task:
            await RunHandle[Any](run, self.connect).send(start.task)
        return await self.resume(record, None, publish, deps) if record and record.running else None

    async def _await_standing(
        self, definition: Definition, run: str, queue: str, publish: Publish | None, deps: object
    ) -> None:
        """If the standing workers leave, this process takes their place."""
        connection, standing, stands_in = await self.connect(), self.standing_runtime(), False
        async with AsyncExitStack() as stack:

            async def stand_in() -> None:
                nonlocal stands_in
                if not stands_in and not self.standing_runtime():
                    stands_in, its_deps = True, standing.shared.deps if standing and deps is None else deps
                    lent = await stack.enter_async_context(self.runtime(its_deps, definition))
                    await stack.enter_async_context(serve(connection, lent.runtime, [queue]))

            await connection.attend(run, await_others(connection, run, publish, standing), stand_in)

    @property
    def lives(self) -> list[Live]:
        """The attempts that run in this process now."""
        return [live for lent in list(self._lent.values()) for live in list(lent.runtime.lives.values())]

    def standing_runtime(self) -> Runtime | None:
        loop = asyncio.get_running_loop()
        return next((lent.runtime for key, lent in list(self._lent.items()) if key[0] is loop and lent.standing), None)


async def await_others(
    connection: Connection, run: str, publish: Publish | None, standing: Runtime | None = None
) -> None:
    """For a run that standing workers serve, one of which may be in this process."""
    async with _cancelling(connection, run):
        if publish:
            publish(Event("start", run))
            await follow(connection.client, run, publish, standing and standing.peek)
        await until_closed(connection.client, run)


async def _attend(
    connection: Connection,
    runtime: Runtime,
    run: str,
    queue: str,
    publish: Publish | None,
    begin: Callable[[], Awaitable[bool]] | None = None,
) -> bool:
    """Gives False if `begin` does."""

    def own(event: Event) -> None:
        if publish and (place_of(queue) or event.run == run or event.run.startswith(f"{run}.")):
            try:
                publish(event)
            except Exception:
                logger.exception("on_event raised")

    async with AsyncExitStack() as stack:
        await stack.enter_async_context(serve(connection, runtime, [queue], own))
        await stack.enter_async_context(_cancelling(connection, run))
        own(Event("start", run))
        if begin and not await begin():
            return False
        closed = asyncio.ensure_future(until_closed(connection.client, run))
        stack.callback(closed.cancel)
        while not (await asyncio.wait((closed,), timeout=2))[0]:
            await connection.revive()
        closed.result()
    return True


@asynccontextmanager
async def _cancelling(connection: Connection, run: str) -> AsyncGenerator[None]:
    """Whoever waits for a run and is cancelled takes the run along."""
    try:
        yield
    except asyncio.CancelledError:
        with suppress(Exception):
            async with asyncio.timeout(_WIND_UP_S):
                await connection.client.get_workflow_handle(run).cancel(reason="its caller was cancelled")
                await until_closed(connection.client, run)
        raise
