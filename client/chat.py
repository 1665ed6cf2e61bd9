"""A conversation: one run, continued once for each message, so that each has the whole budget."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from ..history.reader import NotFoundError, read_run
from ..history.record import Record
from ..history.result import RunResult
from .agent import Agent
from .handle import Publish
from .launch import checked_id


@dataclass
class Chat:
    agent: Agent[Any]
    id: str
    record: Record | None = None
    """The conversation as it was when last looked at."""

    @staticmethod
    @asynccontextmanager
    async def open(agent: Agent[Any], id: str | None) -> AsyncGenerator["Chat"]:
        """Tools stay warm between messages, and background jobs last until the chat is left."""
        chat = Chat(agent, checked_id(id, agent.name))
        async with agent.driver.runtime(keeps_jobs=True):
            await chat._look()
            yield chat

    async def say(self, message: str | None, publish: Publish) -> RunResult[Any]:
        """With no message, finish the turn that was interrupted."""
        if not self.record:
            await self._look()
        if self.record or message is None:
            return await self.agent.resume(self.id, message, on_event=publish)
        return await self.agent.run(message, id=self.id, on_event=publish)

    async def _look(self) -> None:
        with suppress(NotFoundError):
            self.record = await read_run((await self.agent.driver.connect()).client, self.id, whole=False)
