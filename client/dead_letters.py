"""Redriving and discarding dead letters."""

from collections.abc import Callable
from contextlib import AsyncExitStack

from ..core.conversation import blocks_of
from ..core.errors import TimewardError
from ..core.journal import Ended
from ..core.outcome import Json
from ..core.protocol import Discard, Letter, Redrive, Request
from ..core.queues import place_of
from ..core.typed import storable
from ..history.events import Facts, codec_for
from ..history.listing import DeadLetter, dead_letter_of, letter_of
from ..history.reader import NotFoundError, read_run, until_closed
from ..history.record import Record
from ..worker.connection import Connection
from ..worker.places import own_host_queue
from ..worker.serve import serve
from .driver import Driver
from .handle import Publish, signal, whoami


class DeadLetters(AsyncExitStack):
    """Settles dead letters, with one temporary worker for each queue that lacks one."""

    def __init__(
        self,
        connection: Connection,
        driver_of: Callable[[Record], Driver],
        publish: Publish = lambda _: None,
        deps: object = None,
    ) -> None:
        super().__init__()
        self._connection, self._driver_of, self._publish, self._deps = connection, driver_of, publish, deps
        self._served: set[str] = set()

    async def redrive(self, entry: str, input: Json | None = None, by: str | None = None) -> tuple[DeadLetter, str]:
        """Gives the entry afterwards, which is still open if the tool failed again, and what the tool said."""
        record = await self._open(entry)
        if input is None and (step := await self._made_since(letter_of(record))):
            raise TimewardError(
                f"{entry}: its run has since made this write, in step {step}; discard it, or repeat it with --input"
            )
        record = await self._carry_out(record, Redrive(record.endings, by or whoami(), storable(input)))
        return dead_letter_of(record), record.output

    async def discard(self, entry: str, note: str = "", by: str | None = None) -> DeadLetter:
        return dead_letter_of(await self._carry_out(await self._open(entry), Discard(by or whoami(), note[:10_000])))

    async def _open(self, entry: str) -> Record:
        record = await read_run(self._connection.client, entry)
        if (status := dead_letter_of(record).status) != "open":
            raise TimewardError(f"{entry} is already {status}")
        return record

    async def _made_since(self, letter: Letter) -> int | None:
        """The step in which the model asked for the same write again, and got it."""
        try:
            run = await read_run(self._connection.client, letter.run)
        except NotFoundError:
            return None
        same = {block["id"] for block in blocks_of(run.messages, "tool_use") if block["input"] == letter.call.input}
        done = (r for r in run.receipts if r.result == "ok" and r.effect in ("write", "destructive"))
        return next(
            (r.step for r in done if r.step > letter.step and r.tool == letter.call.name and r.tool_use_id in same),
            None,
        )

    async def _carry_out(self, record: Record, order: Redrive | Discard) -> Record:
        connection, queue, with_tools = self._connection, record.last.queue, isinstance(order, Redrive)
        # The worker on a queue of one place is another command's, and leaves when that is done.
        others = not place_of(queue) and await connection.has_worker(queue, activities=with_tools)
        if not others or (with_tools and not await self._tools_are_served(record)):
            await self._serve(record, with_tools)
        await signal(connection, record.id, order)
        done = self._redriven(record) if with_tools else until_closed(connection.client, record.id)
        await connection.attend(record.id, done, lambda: self._serve(record, with_tools))
        return await read_run(connection.client, record.id)

    async def _redriven(self, record: Record) -> None:
        client = self._connection.client
        facts, endings = Facts(codec_for(client, record.id)), list[Ended]()
        async for event in client.get_workflow_handle(record.id).fetch_history_events(wait_new_event=True):
            if isinstance(request := await facts.take(event), Request):
                endings += [ended for ended in request.entries if isinstance(ended, Ended)]
            if len(endings) > record.endings and endings[-1].stop_reason != "end_turn" and not facts.open_activities:
                return

    async def _tools_are_served(self, record: Record) -> bool:
        queue = letter_of(record).tool_queue
        return not queue or await self._connection.has_worker(queue, activities=True)

    async def _serve(self, record: Record, with_tools: bool) -> None:
        runtime, tool_queue = None, letter_of(record).tool_queue
        if with_tools and not (record.last.queue in self._served and await self._tools_are_served(record)):
            driver = self._driver_of(record)
            if own_host_queue(driver.definition) != tool_queue and not await self._tools_are_served(record):
                raise TimewardError(f"{record.id} must run where its files are; start a worker for {tool_queue}")
            runtime = (await self.enter_async_context(driver.runtime(self._deps, models=False))).runtime
        if record.last.queue not in self._served:
            await self.enter_async_context(serve(self._connection, runtime, [record.last.queue], self._publish))
            self._served.add(record.last.queue)
