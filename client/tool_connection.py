"""A run whose calls come from another agent. Its worker is this process, which hears of each result at once."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from ..config.definition import Definition
from ..core import wire
from ..core.errors import TimewardError
from ..core.journal import Approval, Asked, Decided, Said
from ..core.manifest import Manifest
from ..core.outcome import Call, Json
from ..core.placement import Placement
from ..core.protocol import MAX_TEXT_BYTES, CallRequest, CancelCall, HangUp, Opening
from ..worker.starting import start_execution
from ..workflows import nearby
from ..workflows.call import CallResult
from . import starts
from .runs import Runs
from .service import Need, serving
from .waiting import WIND_UP_S

_TITLE = "Serve tools to an MCP client."


@dataclass(frozen=True)
class Told:
    """What the other agent is told of a call."""

    text: str
    is_error: bool
    media: tuple[Json, ...] = ()
    news: tuple[str, ...] = ()
    """What has come from operators since the last result. It is no part of the tool's output."""


@asynccontextmanager
async def connection_to(runs: Runs, agent: Definition, context: object = None) -> AsyncGenerator[ToolConnection]:
    """Start such a run, and serve it for as long as the block runs. Leaving cancels its open calls, and ends it."""
    run_id = starts.checked_id(None, agent.name)
    placement: Placement = await runs.hosting.placement_for(agent, None)
    start = replace(starts.new_start(agent.name, placement, task=_TITLE, context=context), serves=True)
    connection = ToolConnection(runs, run_id)

    async def definition() -> Definition:
        return agent

    need = Need(run_id=run_id, placement=placement, definition=definition, models=bool(agent.agents))
    async with serving(runs.hosting, need) as service:
        nearby.listeners[run_id] = partial(asyncio.get_running_loop().call_soon_threadsafe, connection.hear)
        await start_execution(service.client, run_id, start)
        connection.ending = asyncio.create_task(service.wait_for(runs.until_ended(run_id)))
        try:
            await connection.unless_ended(connection.opened)
            yield connection
        finally:
            with suppress(TimeoutError):
                async with asyncio.timeout(WIND_UP_S):
                    await runs.signal(run_id, HangUp())
                    await connection.ending
            del nearby.listeners[run_id]


class ToolConnection:
    """The calls of one client."""

    manifest: Manifest
    ending: asyncio.Task[None]

    def __init__(self, runs: Runs, run_id: str) -> None:
        self.id = run_id
        self.opened: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.on_approval: Callable[[Approval], object] = lambda _: None
        self.on_new_tools: Callable[[], object] = lambda: None
        self._runs = runs
        self._count = 0
        self._sending = asyncio.Lock()
        self._results: dict[str, asyncio.Future[CallResult]] = {}
        self._approvals: dict[str, Approval] = {}
        self._remarks: list[str] = []
        """What a model would have been told since the last result."""
        self._cancels: set[asyncio.Task[None]] = set()

    def hear(self, news: object) -> None:
        """Take in what the run's workflow mentions."""
        match news:
            case Opening():
                is_new = self.opened.done() and news.manifest.tools != self.manifest.tools
                self.manifest = news.manifest
                if is_new:
                    self.on_new_tools()
                elif not self.opened.done():
                    self.opened.set_result(None)
            case CallResult() if (waiter := self._results.get(news.answer.call)) and not waiter.done():
                waiter.set_result(news)
            case Said() if news.text != _TITLE and news.text not in self._remarks:
                self._remarks.append(news.text)
            case Asked():
                self._approvals[news.approval.token] = news.approval
                self.on_approval(news.approval)
            case Decided():
                self._approvals.pop(news.verdict.token, None)
            case _:
                pass

    async def call(self, tool: str, arguments: Json, on_begin: Callable[[str], object] = str) -> Told:
        """Make a call, and give `on_begin` its ID. Cancelling this cancels the call."""
        arguments = starts.checked_arguments(arguments)
        if len(wire.dump(Call("", tool, arguments))) > MAX_TEXT_BYTES:
            raise TimewardError("the arguments are over the limit of 1 MB; split the work into smaller calls")
        self._count += 1
        call = Call(f"call_{self._count}", tool, arguments)
        waiter = self._results[call.id] = asyncio.get_running_loop().create_future()
        on_begin(call.id)
        # A task, so that a cancel cannot leave it open whether the call was sent.
        sending = asyncio.create_task(self._send(CallRequest(call_number=self._count, call=call)))
        try:
            await asyncio.shield(sending)
            result = await self.unless_ended(waiter)
        except asyncio.CancelledError:
            cancel = asyncio.create_task(self._send(CancelCall(call.id)))
            self._cancels.add(cancel)
            cancel.add_done_callback(self._cancels.discard)
            raise
        finally:
            del self._results[call.id]
        answer = result.answer
        parts = [answer.text, result.outcome.text if answer.source else "", answer.remark]
        news = tuple(self._remarks)
        self._remarks = []
        media = result.outcome.images if answer.source else ()
        return Told("\n".join(filter(None, parts)), answer.is_error, media, news)

    def status_of(self, call: str) -> str:
        """A line on a call that is under way: whom it waits for, or its tool's latest output."""
        for approval in self._approvals.values():
            if approval.call == call or approval.run != self.id:
                return self.how_to_answer(approval)
        own = (one for one in self._runs.hosting.attempts if (one.run_id, one.attempt.call.id) == (self.id, call))
        return next((running.snapshot.output for running in own), "")

    def how_to_answer(self, approval: Approval) -> str:
        command = f"answer {self.id} TEXT" if approval.question else f"approve {self.id}"
        return f"{approval.tool} waits for a person: `timeward {command} --call {approval.call}`, or `timeward ui`"

    async def unless_ended[T](self, future: asyncio.Future[T]) -> T:
        """Await a future. Raises `TimewardError` if the run ends first."""
        await asyncio.wait((future, self.ending), return_when=asyncio.FIRST_COMPLETED)
        if future.done():
            return future.result()
        self.ending.result()
        ended = await self._runs.status(self.id)
        why = f": {ended.error}" if ended.error else ""
        doubt = "A call that had begun may have had its effect. Connect again to go on"
        raise TimewardError(f"the run {self.id} has ended with {ended.stop_reason}{why}. {doubt}")

    async def _send(self, signal: CallRequest | CancelCall) -> None:
        # One at a time, since a call counts only if its number is the highest so far.
        async with self._sending:
            await self._runs.signal(self.id, signal)
