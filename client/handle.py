"""The handle of a run."""

import asyncio
import getpass
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import replace
from typing import Any, Generic
from uuid import uuid4

from temporalio.service import RPCError, RPCStatusCode

from ..core import wire
from ..core.conversation import blocks_of
from ..core.errors import TimewardError
from ..core.events import Event
from ..core.journal import Approval, Verdict
from ..core.protocol import CancelCall, Send, Signal
from ..history.follow import follow
from ..history.reader import read_run, until_closed
from ..history.record import Record
from ..history.result import Output, RunResult, result_of
from ..worker.connection import Connection, connect
from ..workflows.payloads import pack
from .launch import checked_text, start_of

Publish = Callable[[Event], None]


class RunHandle(Generic[Output]):
    """A run, from any process. Everything here works while the run has no worker, and takes effect once it has one."""

    def __init__(
        self,
        id: str,
        connect: Callable[[], Awaitable[Connection]] = connect,
        parse: Callable[[Any], Output] | None = None,
    ) -> None:
        self.id, self._connect, self._parse = id, connect, parse

    def __repr__(self) -> str:
        return f"RunHandle({self.id!r})"

    async def result(self) -> RunResult[Output]:
        """Wait for the run to end, however it ends."""
        await until_closed((await self._connect()).client, self.id)
        return await self.status()

    async def status(self) -> RunResult[Output]:
        """The run as it stands."""
        record = await read_run((await self._connect()).client, self.id)
        typed = self._parse and record.stop_reason == "end_turn" and not start_of(record).call
        result = result_of(record)
        return replace(result, output=self._parse(result.output)) if typed and self._parse else result

    def events(self) -> AsyncGenerator[Event]:
        """Follow the run to its end. The last event has the result."""

        async def watch(publish: Publish) -> RunResult[Output]:
            await follow((await self._connect()).client, self.id, publish)
            return await self.status()

        return stream_of(watch)

    async def send(self, text: str) -> None:
        """The model reads this before its next step."""
        remedy = f"; to go on, use `timeward resume {self.id} --message TEXT`"
        await signal(await self._connect(), self.id, Send(uuid4().hex, checked_text(text, "message")), remedy)

    async def cancel(self, call: str | None = None) -> None:
        """Cancel the run, or only one of its calls. Cancelling a run that has ended does nothing."""
        connection = await self._connect()
        record = await read_run(connection.client, self.id, whole=False)
        if call is not None:
            if call not in (calls := _open_calls(record)):
                raise TimewardError(f'{self.id} has no open call "{call}"; open now: {", ".join(calls) or "none"}')
            await signal(connection, self.id, CancelCall(call))
        elif record.running:
            await connection.client.get_workflow_handle(self.id).cancel(reason=f"cancelled by {whoami()}")

    async def approve(self, call: str | Approval | None = None, *, by: str | None = None, note: str = "") -> Approval:
        """Let a pending call run. `call` is its ID, and may be left out when only one is pending."""
        return await self._answer(call, True, by, note)

    async def deny(self, call: str | Approval | None = None, *, by: str | None = None, note: str = "") -> Approval:
        """Refuse a pending call. The model reads the note."""
        return await self._answer(call, False, by, note)

    async def _answer(self, call: str | Approval | None, approved: bool, by: str | None, note: str) -> Approval:
        connection = await self._connect()
        pending = (await read_run(connection.client, self.id, whole=False)).pending_approvals
        meant = [approval for approval in pending if call in (None, approval, approval.call)]
        if len(meant) != 1:
            calls = ", ".join(f"{approval.call} ({approval.tool}, in {approval.run})" for approval in pending)
            problem = "several calls wait for approval; pick one" if meant else "no such call waits for approval"
            raise TimewardError(f"{self.id}: {problem}" + (f". Pending: {calls}" if calls else ""))
        [approval] = meant
        await signal(connection, approval.run, Verdict(approval.token, approved, by or whoami(), note[:10_000]))
        # The server holds a signal back from history while a workflow task runs.
        while approval in (record := await read_run(connection.client, approval.run, whole=False)).pending_approvals:
            await asyncio.sleep(0.05)
        if (first := record.last.verdicts.get(approval.token)) and first.approved != approved:
            raise TimewardError(f"{self.id}: {first.by} has just {'denied' if approved else 'approved'} this call")
        return approval


def whoami() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "operator"


async def signal(connection: Connection, workflow: str, message: Signal, remedy: str = "") -> None:
    try:
        await connection.client.get_workflow_handle(workflow).signal(wire.kind_of(type(message)), pack(message))
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        await read_run(connection.client, workflow, whole=False)
        raise TimewardError(f"{workflow} has ended{remedy}") from None


async def stream_of(work: Callable[[Publish], Awaitable[RunResult[Any]]]) -> AsyncGenerator[Event]:
    """The events that the work publishes, then one with its result. Leaving early cancels the work."""
    events: asyncio.Queue[Event | None] = asyncio.Queue()
    task = asyncio.ensure_future(work(events.put_nowait))
    task.add_done_callback(lambda _: events.put_nowait(None))
    ended = None
    try:
        while event := await events.get():
            if event.ended:
                ended = event.ended
            else:
                yield event
        yield Event("end", task.result().id, ended=ended, result=task.result())
    finally:
        task.cancel()
        await asyncio.wait((task,))


def _open_calls(record: Record) -> list[str]:
    if not record.running:
        return []
    if call := start_of(record).call:
        return [call.id]
    answered = {block["tool_use_id"] for block in blocks_of(record.messages[-1:], "tool_result")}
    return [block["id"] for block in blocks_of(record.messages[-2:], "tool_use") if block["id"] not in answered]
