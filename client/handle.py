"""The handle of a run."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import replace
from typing import Any

from ..core.events import EndEvent, Event, OnEvent
from ..core.journal import Approval
from ..core.outcome import Json
from ..history.result import RunResult
from .runs import Runs


class RunHandle[Output = Any]:
    """A run, from any process. Everything here works while the run has no worker, and takes effect once it has one."""

    def __init__(self, id: str, runs: Runs | None = None, parse: Callable[[Any], Output] | None = None) -> None:
        self.id = id
        self._runs = runs or Runs()
        self._parse = parse

    def __repr__(self) -> str:
        return f"RunHandle({self.id!r})"

    async def result(self) -> RunResult[Output]:
        """Wait for the run to end, however it ends."""
        await self._runs.until_ended(self.id)
        return await self.status()

    async def status(self) -> RunResult[Output]:
        """The run as it stands."""
        return typed(await self._runs.status(self.id), self._parse)

    def events(self) -> AsyncGenerator[Event]:
        """Follow the run to its end. The last event has the result."""

        async def watch(on_event: OnEvent) -> RunResult[Output]:
            await self._runs.watch(self.id, on_event)
            return await self.status()

        return stream_of(watch)

    async def send(self, text: str) -> None:
        """Say something to the model. This ends a `wait`, and continues a run that has ended in `end_turn`.

        Args:
            text: The message.
        """
        await self._runs.send(self.id, text)

    async def answer(self, text: str, call: str | Approval | None = None, *, by: str | None = None) -> Approval:
        """Answer a pending question.

        Args:
            text: The answer.
            call: The question, or its call's ID. It may be left out when only one is pending.
            by: Who answers. By default the user's login.
        """
        return await self._runs.answer(self.id, text, call, by=by)

    async def cancel(self, call: str | None = None) -> None:
        """Cancel the run. Cancelling a run that has ended does nothing.

        Args:
            call: The ID of one call to cancel, after which the run goes on.
        """
        if call is None:
            await self._runs.request_cancel(self.id)
        else:
            await self._runs.cancel_call(self.id, call)

    async def approve(
        self, call: str | Approval | None = None, *, by: str | None = None, note: str = "", input: Json | None = None
    ) -> Approval:
        """Let a pending call run.

        Args:
            call: The approval, or its call's ID. It may be left out when only one is pending.
            by: Who approves. By default the user's login.
            note: The model reads this.
            input: Arguments in place of the model's.
        """
        return await self._runs.decide(self.id, call, approved=True, by=by, note=note, input=input)

    async def deny(self, call: str | Approval | None = None, *, by: str | None = None, note: str = "") -> Approval:
        """Refuse a pending call, or decline a question.

        Args:
            call: The approval, or its call's ID. It may be left out when only one is pending.
            by: Who refuses. By default the user's login.
            note: The model reads this.
        """
        return await self._runs.decide(self.id, call, approved=False, by=by, note=note)


def typed[Output](result: RunResult[Any], parse: Callable[[Any], Output] | None) -> RunResult[Output]:
    """The result with its output as a value of the agent's output type, if the model has given its answer."""
    if parse and result.stop_reason == "end_turn" and result.messages:
        return replace(result, output=parse(result.output))
    return result


async def stream_of(work: Callable[[OnEvent], Awaitable[RunResult[Any]]]) -> AsyncGenerator[Event]:
    """The events that the work tells of, then one with its result. Leaving early cancels the work."""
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
        yield EndEvent(run=task.result().id, ended=ended, result=task.result())
    finally:
        task.cancel()
        await asyncio.wait((task,))
