"""A conversation: one run, continued once for each message, so that each has the whole budget."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from ..core.events import OnEvent
from ..history.record import RunRecord
from ..history.result import RunResult
from ..history.sources import NotFoundError
from .agent import Agent
from .runs import Runs
from .starts import checked_id


@dataclass
class Chat:
    """One conversation with an agent."""

    agent: Agent[Any]
    id: str
    record: RunRecord | None = None
    """The conversation as it was when last looked at."""

    @staticmethod
    @asynccontextmanager
    async def open(agent: Agent[Any], id: str | None) -> AsyncGenerator[Chat]:
        """Begin a chat, or pick one up. Tools stay warm between messages, and background jobs last until it is left."""
        chat = Chat(agent, checked_id(id, agent.name))
        hosting = agent.hosting
        async with hosting.kept_warm(keeps_jobs=True), hosting.worker(agent.definition, None, models=True):
            await chat._look()
            yield chat

    async def say(self, message: str | None, on_event: OnEvent) -> RunResult[Any]:
        """Take one turn. With no message, finish the turn that was interrupted."""
        if not self.record:
            await self._look()
        if self.record or message is None:
            return await self.agent.resume(self.id, message, on_event=on_event)
        return await self.agent.run(message, id=self.id, on_event=on_event)

    async def _look(self) -> None:
        with suppress(NotFoundError):
            self.record = await Runs.on(self.agent.hosting).read(self.id, whole=False)
