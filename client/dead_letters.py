"""Redriving and discarding dead letters."""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from ..core.errors import TimewardError
from ..core.journal import Ended
from ..core.outcome import Json
from ..core.protocol import Discard, Redrive, Request
from ..core.queues import place_of
from ..core.typed import storable
from ..history.events import Facts, codec_for
from ..history.listing import DeadLetter, dead_letter_of, letter_of
from ..history.reader import read_run, until_closed
from ..history.record import Record
from ..worker.connection import Connection
from ..worker.places import own_host_queue
from ..worker.serve import serve
from .agent import Agent
from .handle import Publish, signal, whoami
from .operations import agent_of


class DeadLetters:
    """Settles dead letters, with one temporary worker for each queue that lacks one."""

    def __init__(
        self, connection: Connection, stack: AsyncExitStack, publish: Publish, source: Agent[Any] | Path | None
    ) -> None:
        self._connection, self._stack, self._publish, self._source = connection, stack, publish, source
        self._served: set[str] = set()
        self.deps: object = None

    async def redrive(self, entry: str, input: Json | None = None, by: str | None = None) -> tuple[DeadLetter, str]:
        """Gives the entry afterwards, which is still open if the tool failed again, and what the tool said."""
        client, record = self._connection.client, await self._open(entry)
        await self._serve(record, with_tools=True)
        await signal(self._connection, entry, Redrive(record.endings, by or whoami(), storable(input)))
        facts, endings = Facts(codec_for(client, entry)), list[Ended]()
        async for event in client.get_workflow_handle(entry).fetch_history_events(wait_new_event=True):
            if isinstance(request := await facts.take(event), Request):
                endings += [ended for ended in request.entries if isinstance(ended, Ended)]
            if len(endings) > record.endings and endings[-1].stop_reason != "end_turn" and not facts.open_activities:
                break
        record = await read_run(client, entry)
        return dead_letter_of(record), record.output

    async def discard(self, entry: str, note: str = "", by: str | None = None) -> DeadLetter:
        await self._serve(await self._open(entry), with_tools=False)
        await signal(self._connection, entry, Discard(by or whoami(), note[:10_000]))
        await until_closed(self._connection.client, entry)
        return dead_letter_of(await read_run(self._connection.client, entry))

    async def _open(self, entry: str) -> Record:
        record = await read_run(self._connection.client, entry)
        if (status := dead_letter_of(record).status) != "open":
            raise TimewardError(f"{entry} is already {status}")
        return record

    async def _serve(self, record: Record, with_tools: bool) -> None:
        connection, queue, tool_queue = self._connection, record.last.queue, letter_of(record).tool_queue
        if f"{queue} {tool_queue}" in self._served:
            return
        # The worker on a queue of one place is another command's, and leaves when that is done.
        others = not place_of(queue) and await connection.has_worker(queue, activities=with_tools)
        tools_elsewhere = not with_tools or not tool_queue or await connection.has_worker(tool_queue, activities=True)
        if not (others and tools_elsewhere) and queue not in self._served:
            runtime = None
            if with_tools:
                source = self._source
                agent = source if isinstance(source, Agent) else agent_of(connection, record, source)
                if not tools_elsewhere and own_host_queue(agent.definition) != tool_queue:
                    raise TimewardError(f"{record.id} must run where its files are; start a worker for {tool_queue}")
                runtime = (await self._stack.enter_async_context(agent.driver.runtime(self.deps, models=False))).runtime
            await self._stack.enter_async_context(serve(connection, runtime, [queue], self._publish))
            self._served.add(queue)
        self._served.add(f"{queue} {tool_queue}")


@asynccontextmanager
async def dead_letters(
    connection: Connection, source: Agent[Any] | Path | None = None, publish: Publish = lambda _: None
) -> AsyncGenerator[DeadLetters]:
    async with AsyncExitStack() as stack:
        yield DeadLetters(connection, stack, publish, source)
