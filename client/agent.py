"""`Agent`: what users build, run and serve."""

import asyncio
import json
from collections.abc import AsyncGenerator, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter, ValidationError
from temporalio.client import Client

from ..config.code import Code, SubAgent, ToolLike
from ..config.definition import Definition
from ..config.load import load_code, load_file
from ..core.errors import TimewardError, suggest
from ..core.events import Event
from ..core.manifest import server_of
from ..core.outcome import Call, Json
from ..core.queues import agent_queue
from ..core.typed import storable
from ..history.listing import DeadLetter
from ..history.reader import read_run
from ..history.record import Record
from ..history.result import Output, RunResult
from ..worker.logs import logger
from .dead_letters import DeadLetters
from .driver import Driver
from .handle import Publish, RunHandle, stream_of
from .launch import checked_id, checked_text, fork_start, new_start, start_of, start_run, taken, writes_from

T = TypeVar("T")
_SECTIONS = ("defaults", "classes", "failures", "mcp", "extends")


class Agent(Generic[Output]):
    """An agent: a model, its tools and their budgets.

    `keys` are those under `agent` in an agent file, such as `model`, `system` and `max_steps`, and its sections
    `defaults`, `classes`, `failures`, `mcp` and `extends`. With `output_type`, the result's `output` is of that type.
    `client` is a Temporal client of your own; by default the environment decides the server.
    """

    def __init__(
        self,
        tools: "Iterable[ToolLike | Agent[Any]]" = (),
        *,
        file: str | PathLike[str] | None = None,
        output_type: type[Output] | None = None,
        client: Client | None = None,
        **keys: Any,
    ) -> None:
        self._adapter = None if output_type is None else TypeAdapter(output_type)
        if self._adapter:
            keys["output_schema"] = self._adapter.json_schema()
        code = Code(tool.as_tool() if isinstance(tool, Agent) else tool for tool in tools)
        if file and not keys and not code.entries:
            definition = load_file(Path(file))
        else:
            keys = {key: str(value) if isinstance(value, Path) else value for key, value in keys.items()}  # pyright: ignore
            sections = {name: keys.pop(name) for name in _SECTIONS if name in keys}
            document = {"agent": code.link(keys, "on_dead_letter", "on_approval"), **sections}
            # A command cannot rebuild from the file alone what code has added to it.
            definition = replace(load_code(document, code, Path(file) if file else None), path=None)
        self.driver = Driver(replace(definition, check_output=self._problems) if self._adapter else definition, client)

    @classmethod
    def from_file(cls, path: str | PathLike[str], **keys: Any) -> "Agent[Any]":
        """The agent that a file defines. `keys` are those of `Agent()`, and beat the file's."""
        return cls(file=path, **keys)

    @classmethod
    def of(cls, definition: Definition) -> "Agent[Any]":
        agent: Agent[Any] = cls.__new__(cls)
        agent._adapter, agent.driver = None, Driver(definition)
        return agent

    @property
    def definition(self) -> Definition:
        return self.driver.definition

    @property
    def name(self) -> str:
        return self.definition.name

    def as_tool(self, **keys: Any) -> SubAgent:
        """This agent as another's tool. `keys` are a tool's, such as `description`, `timeout` and `name`."""
        return SubAgent(self.definition, keys)

    async def run(
        self,
        task: str,
        *,
        id: str | None = None,
        context: Any = None,
        deps: Any = None,
        on_event: Publish | None = None,
    ) -> RunResult[Output]:
        """Run to the end. A known `id` picks that run up, or gives its result. Cancelling this cancels the run."""
        start = new_start(self.name, context, task)
        run = checked_id(id, self.name)
        record = await taken((await self.driver.connect()).client, run, start) if id else None
        if not record:
            await self.driver.begin(run, start, on_event, deps)
        elif record.running:
            await self.driver.resume(record, None, on_event, deps)
        return await self.get(run).status()

    def run_sync(self, task: str, **options: Any) -> RunResult[Output]:
        """`run` for a script or a notebook."""
        return block_on(self.run(task, **options))

    def stream(self, task: str, **options: Any) -> AsyncGenerator[Event]:
        """`run`, as its events. The last one has the result. Closing the stream early cancels the run."""
        return stream_of(lambda publish: self.run(task, on_event=publish, **options))

    async def resume(
        self, id: str, message: str | None = None, *, deps: Any = None, on_event: Publish | None = None
    ) -> RunResult[Output]:
        """Pick up an interrupted run, or continue one that has stopped, with fresh limits and perhaps a new message."""
        record = await read_run((await self.driver.connect()).client, id, whole=False)
        start_of(record)
        if record.running and message is not None:
            await self.get(id).send(message)
        if record.stop_reason != "end_turn" or message is not None:
            await self.driver.resume(
                record, message if message is None else checked_text(message, "message"), on_event, deps
            )
        return await self.get(id).status()

    async def fork(
        self,
        id: str,
        *,
        at: int,
        new_id: str | None = None,
        repeat_writes: bool = False,
        deps: Any = None,
        on_event: Publish | None = None,
    ) -> RunResult[Output]:
        """A new run that keeps all before step `at` and goes on live. Writes from there on need `repeat_writes`."""
        record = await read_run((await self.driver.connect()).client, id)
        start, run = fork_start(record, at, self.name), checked_id(new_id, self.name)
        if (writes := writes_from(record, at)) and not repeat_writes:
            raise TimewardError(
                f"{id} made writes that a fork may repeat: {', '.join(writes)}; pass repeat_writes=True to go ahead"
            )
        await self.driver.begin(run, start, on_event, deps, record.task)
        return await self.get(run).status()

    async def exec(
        self,
        tool: str,
        input: Json | None = None,
        *,
        id: str | None = None,
        context: Any = None,
        deps: Any = None,
        on_event: Publish | None = None,
    ) -> RunResult[str]:
        """One tool through its approval, budget, retries and fallback, with no model."""
        definition = self.definition
        if tool not in definition.tools and server_of(tool) not in definition.file.mcp:
            raise TimewardError(f'{self.name} has no tool "{tool}" to run; {suggest(tool, definition.tools)}')
        start, run = (
            replace(new_start(self.name, context), call=Call("exec", tool, storable(input or {}))),
            checked_id(id, self.name),
        )
        await self.driver.begin(run, start, on_event, deps, tool)
        return await RunHandle[str](run, self.driver.connect).status()

    async def redrive(
        self, entry: str, input: Json | None = None, *, by: str | None = None, deps: Any = None
    ) -> DeadLetter:
        """Run a dead letter's call again, perhaps with corrected input. Its `status` stays "open" if that fails."""
        async with DeadLetters(await self.driver.connect(), self._driver_of, deps=deps) as letters:
            return (await letters.redrive(entry, input, by))[0]

    async def discard(self, entry: str, note: str = "", *, by: str | None = None) -> DeadLetter:
        """Close a dead letter without running its call. The model reads the note."""
        async with DeadLetters(await self.driver.connect(), self._driver_of) as letters:
            return await letters.discard(entry, note, by)

    def worker(self, *, deps: Any = None) -> AbstractAsyncContextManager[None]:
        """Serve this agent's runs on the caller's event loop. On leaving, running calls finish first."""
        return self.driver.standing(deps)

    async def start(self, task: str, *, id: str | None = None, context: Any = None) -> RunHandle[Output]:
        """Start a run on this agent's standing workers. Starting it again with the same `id` does no harm."""
        start = new_start(self.name, context, task)
        run = checked_id(id, self.name)
        connection = await self.driver.connect()
        await start_run(connection.client, run, start)
        if not self.driver.standing_runtime() and not await connection.has_worker(agent_queue(self.name)):
            logger.warning('no worker is listening for "%s"; the run begins once one serves it', self.name)
        return self.get(run)

    def get(self, id: str) -> RunHandle[Output]:
        return RunHandle(id, self.driver.connect, self._parse if self._adapter else None)

    def _driver_of(self, record: Record) -> Driver:
        self.driver.must_own(record)
        return self.driver

    def _parse(self, value: object) -> Output:
        assert self._adapter
        return self._adapter.validate_json(json.dumps(value))

    def _problems(self, value: object) -> str:
        try:
            self._parse(value)
        except ValidationError as invalid:
            return "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}".lstrip(": ") for e in invalid.errors()[:5])
        except Exception as error:
            return f"checking it raised {error!r:.300}"
        return ""


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """On a thread of its own, since a notebook's already has a loop. An interrupt cancels the work and waits for it."""
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner, ThreadPoolExecutor(1) as thread:
        loop = runner.get_loop()
        task = loop.create_task(work)
        finished = thread.submit(loop.run_until_complete, task)
        try:
            return finished.result()
        finally:
            loop.call_soon_threadsafe(task.cancel)
            with suppress(Exception, asyncio.CancelledError):
                finished.result()
            thread.submit(runner.close).result()
