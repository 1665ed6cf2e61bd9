"""`Agent`: what users build, run and serve."""

import asyncio
import copy
import json
from collections.abc import AsyncGenerator, Coroutine, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Unpack, cast

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from temporalio.client import Client

from ..config.code import Code, SubAgent, ToolLike
from ..config.definition import Definition
from ..config.home import home
from ..config.keywords import AgentKeys, ToolKeys
from ..config.load import load_code, load_file
from ..config.schema import AgentFile
from ..core.errors import TimewardError
from ..core.events import Event
from ..core.outcome import Call, Json
from ..core.tasks import alongside
from ..history.dead_letters import DeadLetter
from ..history.listing import RunSummary
from ..history.result import RunResult
from .attachments import Attachment
from .batch.results import TaskResult
from .batch.running import CONCURRENCY, MAX_PAUSE, Batch
from .batch.tasks import TaskLike
from .checking import Check, check
from .detached import resume_detached, run_detached
from .files import Undo
from .handle import RunHandle, stream_of, typed
from .hosting import Hosting
from .options import (
    DeadLetterFilters,
    DetachOptions,
    ExecOptions,
    RunFilters,
    RunOptions,
    StartOptions,
    StreamOptions,
    Watching,
)
from .runs import Runs
from .schedules import Schedule, Schedules


class Agent[Output = Any]:
    """An agent: a model, its tools and their budgets.

    Args:
        tools: Functions, built-in tools and other agents.
        file: An agent file to start from.
        output_type: The type of the answer, which is then the type of a result's `output`.
        client: A Temporal client of your own. By default the environment decides the server.
        keys: Those under `agent` in an agent file, such as `model`, and the file's other sections.
    """

    def __init__(
        self,
        tools: Iterable[ToolLike | Agent[Any]] = (),
        *,
        file: str | PathLike[str] | None = None,
        output_type: type[Output] | None = None,
        client: Client | None = None,
        **keys: Unpack[AgentKeys],
    ) -> None:
        given: Json = {key: str(value) if isinstance(value, Path) else value for key, value in keys.items()}
        self._adapter = None
        if output_type is not None:
            self._adapter, given["output_schema"] = _json_form(output_type)
        if isinstance(tools, str) or not isinstance(cast(object, tools), Iterable):
            raise TimewardError(
                f"the first argument is the list of tools, not a {type(tools).__name__}; write Agent([…])"
            )
        code = Code(tool.as_tool() if isinstance(tool, Agent) else tool for tool in tools)
        if file and not given and not code.entries:
            definition = load_file(Path(file))
        else:
            sections = {name: given.pop(name) for name in AgentFile.model_fields if name in given and name != "agent"}
            document = {"agent": code.link(given, "on_dead_letter", "on_approval", "on_end", "done_when"), **sections}
            # A command cannot rebuild from the file alone what code has added to it.
            definition = replace(load_code(document, code, Path(file) if file else None), path=None)
        if self._adapter:
            definition = replace(definition, check_output=self._problems)
        self._host(Hosting(definition, client=client))

    @classmethod
    def from_file[Answer = Any](
        cls,
        path: str | PathLike[str],
        *,
        tools: Iterable[ToolLike | Agent[Any]] = (),
        output_type: type[Answer] | None = None,
        client: Client | None = None,
        **keys: Unpack[AgentKeys],
    ) -> Agent[Answer]:
        """The agent that a file defines.

        Args:
            path: The agent file.
            tools: More tools.
            output_type: The type of the answer.
            client: A Temporal client of your own.
            keys: As for `Agent()`. They beat the file's.
        """
        return cast(type[Agent[Answer]], cls)(tools, file=path, output_type=output_type, client=client, **keys)

    @classmethod
    def of(cls, definition: Definition) -> Agent[Any]:
        """The agent of a definition that is already loaded."""
        agent: Agent[Any] = cls.__new__(cls)
        agent._adapter = None
        agent._host(Hosting(definition))
        return agent

    def hosted(self, hosting: Hosting) -> Agent[Output]:
        """A copy of this agent with other workers, or on another server."""
        agent = copy.copy(self)
        agent._host(hosting)
        return agent

    def _host(self, hosting: Hosting) -> None:
        assert hosting.definition
        self.hosting = hosting
        self.definition = hosting.definition
        self._runs = Runs.on(hosting)

    @property
    def name(self) -> str:
        """Names its runs and task queues."""
        return self.definition.name

    def as_tool(self, **keys: Unpack[ToolKeys]) -> SubAgent:
        """This agent as another's tool.

        Args:
            keys: Those of a tool, such as `description`, `timeout` and `name`.
        """
        return SubAgent(self.definition, dict(keys))

    async def check(self, *, connect: bool = False) -> Check:
        """Each tool's budget, and what looks wrong.

        Args:
            connect: Start the MCP servers, and ask them too.
        """
        return await check(self.definition, connect=connect)

    async def run(self, task: str, **options: Unpack[RunOptions]) -> RunResult[Output]:
        """Run to the end. A run that stops short does not raise. Cancelling this cancels the run.

        Args:
            task: What the agent is to do.
        """
        return self._typed(await self._runs.run(self.definition, task, **options))

    def run_sync(self, task: str, **options: Unpack[RunOptions]) -> RunResult[Output]:
        """`run` for a script or a notebook.

        Args:
            task: What the agent is to do.
        """
        return block_on(self.run(task, **options))

    def stream(self, task: str, **options: Unpack[StreamOptions]) -> AsyncGenerator[Event]:
        """`run`, as its events. The last one has the result. Closing the stream early cancels the run.

        Args:
            task: What the agent is to do.
        """
        return stream_of(lambda on_event: self.run(task, on_event=on_event, **options))

    async def map(
        self,
        tasks: Iterable[TaskLike] | str | PathLike[str],
        *,
        output: str | PathLike[str] | None = None,
        concurrency: int = CONCURRENCY,
        max_cost: float | None = None,
        max_pause: str = MAX_PAUSE,
        deps: Any = None,
    ) -> AsyncGenerator[TaskResult[Output]]:
        """Run many tasks, and give each result as it comes. Raises `BatchStoppedError` if it stops before the last.

        Args:
            tasks: Texts, or mappings with `task` and perhaps `id` and `context`, or the path of a JSONL file of them.
            output: A JSONL file for the results. Given again, the batch picks up, and gives only the new results.
            concurrency: How many tasks run at once.
            max_cost: In US dollars. No task starts that is expected to pass it.
            max_pause: How long to wait for a tool or a model that is down.
            deps: Live objects for inline tools.
        """
        batch = Batch(self.hosting, concurrency=concurrency, max_cost=max_cost, max_pause=max_pause, deps=deps)
        given = Path(tasks) if isinstance(tasks, str | PathLike) else tasks
        async with aclosing(batch.results(given, Path(output) if output else None)) as results:
            async for result in results:
                is_typed = self._adapter and result.stop_reason == "end_turn"
                yield replace(result, output=self._parse(result.output)) if is_typed else result

    async def resume(
        self,
        id: str,
        message: str | None = None,
        *,
        attachments: Sequence[Attachment] | None = None,
        loosen: bool = False,
        repeat_writes: bool = False,
        **options: Unpack[Watching],
    ) -> RunResult[Output]:
        """Pick up an interrupted run, or continue one that has stopped, with fresh limits. This is also how to chat.

        Args:
            id: The run.
            message: Something more to say to the model.
            attachments: Images and PDFs that go with the message.
            loosen: Take up this agent's effects and approvals even where the run's are stricter.
            repeat_writes: Agree that the fork of a run that was reset may repeat its writes.
        """
        result = await self._runs.resume(
            id, message, attachments=attachments, loosen=loosen, repeat_writes=repeat_writes, **options
        )
        return self._typed(result)

    async def fork(
        self,
        id: str | PathLike[str],
        *,
        at: int,
        new_id: str | None = None,
        repeat_writes: bool = False,
        into: str | PathLike[str] | None = None,
        rewind: bool = False,
        force: bool = False,
        loosen: bool = False,
        **options: Unpack[Watching],
    ) -> RunResult[Output]:
        """A new run that keeps all before a step, and goes on live from there.

        Args:
            id: The run, or the file of its export.
            at: The first step that runs anew.
            new_id: The ID of the fork.
            repeat_writes: Agree that the writes from that step on may be repeated.
            into: A new folder to work in, which is made as that step found the workspace.
            rewind: First undo the later steps in place.
            force: Rewind even a file that someone else has changed.
            loosen: Take up this agent's effects and approvals even where the run's are stricter.
        """
        result = await self._runs.fork(
            id,
            at=at,
            new_id=new_id,
            repeat_writes=repeat_writes,
            into=into,
            rewind=rewind,
            force=force,
            loosen=loosen,
            **options,
        )
        return self._typed(result)

    async def diff(self, id: str, step: int | None = None) -> bytes:
        """What a run has changed in its workspace, as a patch.

        Args:
            id: The run.
            step: Only what this step has changed.
        """
        return await self._runs.diff(id, step)

    async def undo(
        self, id: str, *, to: int | None = None, redo: bool = False, force: bool = False, dry_run: bool = False
    ) -> Undo:
        """Put the files that a run has changed back as it found them.

        Args:
            id: The run.
            to: Put them back as this step found them.
            redo: Take the last undo back.
            force: Put a file back even if someone else has changed it.
            dry_run: Only say what would be done.
        """
        return await self._runs.undo(id, to=to, redo=redo, force=force, dry_run=dry_run)

    async def exec(self, tool: str, input: Json | None = None, **options: Unpack[ExecOptions]) -> RunResult[str]:
        """Run one tool through its approval, budget, retries and fallback, with no model.

        Args:
            tool: Its name.
            input: Its arguments.
        """
        return await self._runs.run(self.definition, Call("exec", tool, input or {}), **options)

    async def runs(self, **filters: Unpack[RunFilters]) -> list[RunSummary]:
        """This agent's runs: open ones first, then the most recently ended."""
        return await self._runs.find(agent=self.name, **filters)

    async def dead_letters(self, **filters: Unpack[DeadLetterFilters]) -> list[DeadLetter]:
        """The open dead letters of this agent and its sub-agents."""
        found = await self._runs.dead_letters(**filters)
        return [dead_letter for dead_letter in found if f"{dead_letter.agent}/".startswith(f"{self.name}/")]

    async def redrive(
        self,
        entry: str,
        input: Json | None = None,
        *,
        force: bool = False,
        by: str | None = None,
        loosen: bool = False,
        **options: Unpack[Watching],
    ) -> DeadLetter:
        """Run a dead letter's call again. Its `status` stays "open" if that fails.

        Args:
            entry: The dead letter.
            input: Corrected arguments.
            force: Go ahead although the write has been made since, or may have been.
            by: Who does this. By default the user's login.
            loosen: Take up this agent's effects and approvals even where the run's were stricter.
        """
        return await self._runs.redrive(entry, input, force=force, by=by, loosen=loosen, **options)

    async def discard(self, entry: str, note: str = "", *, by: str | None = None) -> DeadLetter:
        """Close a dead letter without running its call.

        Args:
            entry: The dead letter.
            note: The model reads this when its run goes on.
            by: Who does this. By default the user's login.
        """
        return await self._runs.discard(entry, note, by=by)

    @asynccontextmanager
    async def worker(self, *, deps: Any = None) -> AsyncGenerator[None]:
        """Serve this agent's runs on the caller's event loop. On leaving, running calls finish first.

        If the worker meets a fatal error, the block raises `TimewardError`, and its runs stay open.

        Args:
            deps: Live objects for inline tools, such as a connection pool.
        """
        async with self.hosting.standing(deps) as polling, alongside(polling.until_failed()):
            yield

    async def start(self, task: str, **options: Unpack[StartOptions]) -> RunHandle[Output]:
        """Start a run on this agent's standing workers. Starting it again with the same `id` does no harm.

        Args:
            task: What the agent is to do.
        """
        return self.get(await self._runs.start(self.definition, task, **options))

    async def detach(self, task: str, **options: Unpack[DetachOptions]) -> RunHandle[Output]:
        """Start a run with a worker in a process of its own, which outlasts this one and ends with the run.

        Args:
            task: What the agent is to do.
        """
        return self.get(await run_detached(self._own_file(), self.name, task, **options))

    async def resume_detached(self, id: str, message: str | None = None) -> RunHandle[Output]:
        """`resume`, with a worker in a process of its own.

        Args:
            id: The run.
            message: Something more to say to the model.
        """
        self._own_file()
        return self.get(await resume_detached(id, message))

    def _own_file(self) -> Path:
        if not self.definition.path or self.hosting.home != home():
            raise TimewardError("another process can run only an agent that its file defines; use worker() and start()")
        return self.definition.path

    async def schedule(
        self,
        task: str,
        *,
        cron: str | None = None,
        every: str | None = None,
        tz: str | None = None,
        id: str | None = None,
        context: Any = None,
    ) -> Schedule:
        """Run a task on this agent's standing workers, again and again.

        Args:
            task: What the agent is to do each time.
            cron: When, as the five fields of a cron line.
            every: In place of `cron`: a time such as `30m`.
            tz: The time zone of `cron`. By default this machine's.
            id: The schedule's ID.
            context: JSON for the tools of each run.
        """
        return await self.schedules.add(self.definition, task, cron=cron, every=every, tz=tz, id=id, context=context)

    @property
    def schedules(self) -> Schedules:
        """Those on this agent's server, to list, pause, trigger and remove."""
        return self._runs.schedules

    def get(self, id: str) -> RunHandle[Output]:
        """The handle of a run.

        Args:
            id: The run.
        """
        return RunHandle(id, self._runs, self._parse if self._adapter else None)

    def _typed(self, result: RunResult[Any]) -> RunResult[Output]:
        return typed(result, self._parse if self._adapter else None)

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


def _json_form[T](output_type: type[T]) -> tuple[TypeAdapter[T], Json]:
    try:
        adapter = TypeAdapter(output_type)
        return adapter, adapter.json_schema()
    except PydanticUserError:
        raise TimewardError(f"output_type {output_type!r:.80} has no JSON form; use plain types or a model") from None


def block_on[T](work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on a thread of its own, since a notebook's has a loop. An interrupt cancels it, and waits."""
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
