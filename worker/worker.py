"""All that one agent needs in a worker process: its tools, its models and their warm processes."""

import asyncio
import gc
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import time_ns

from ..activities.admission import Admission
from ..activities.execution_cache import ExecutionCache
from ..activities.models.caller import ModelCaller
from ..activities.running import RunningAttempt
from ..activities.tools.environment import ToolEnvironment
from ..activities.tools.toolbox import Toolbox
from ..config.definition import Definition
from .telemetry import Telemetry, telemetry


@dataclass(frozen=True)
class Member:
    """The agent, or one of its sub-agents."""

    definition: Definition
    toolbox: Toolbox
    models: ModelCaller


class AgentWorker:
    """What serves one agent in this process, on however many queues."""

    def __init__(
        self,
        definition: Definition,
        home: Path,
        *,
        deps: object,
        admission: Admission,
        keeps_jobs: bool,
        ports: set[int],
    ) -> None:
        self.definition = definition
        self.started_at = time_ns() // 1_000_000
        self.environment = ToolEnvironment(home, definition, deps=deps, admission=admission, ports=ports)
        self.cache = ExecutionCache()
        self.attempts: set[RunningAttempt] = set()
        self.telemetry: Telemetry | None = None
        self._members = {
            id(agent): Member(
                agent, Toolbox(agent, self.environment, keeps_jobs=keeps_jobs), ModelCaller(agent, self.environment)
            )
            for agent in definition.family
        }
        self._tools_ready = False
        self._models_ready = False
        self._preparing = asyncio.Lock()

    def member(self, agent: tuple[str, ...]) -> Member | None:
        """The agent that a run names: this one, or the one at the end of a path of sub-agent tools."""
        definition = self.definition
        for tool in agent[1:]:
            if tool not in definition.agents:
                return None
            definition = definition.agents[tool]
        return self._members[id(definition)]

    async def prepare(self, *, models: bool) -> None:
        """Do all that would slow the first call down. Without `models` it needs no API key."""
        async with self._preparing:
            if not self._tools_ready or (models and not self._models_ready):
                with _collector_paused():
                    await asyncio.to_thread(self._prepare, models)

    async def close(self) -> None:
        members = self._members.values()
        await asyncio.gather(*(one.toolbox.close() for one in members), *(one.models.close() for one in members))
        await self.environment.pool.close()
        if self.telemetry:
            await asyncio.to_thread(self.telemetry.flush)

    def _prepare(self, models: bool) -> None:
        if not self._tools_ready:
            for member in self._members.values():
                member.toolbox.prepare()
            self.telemetry = telemetry()
            self._tools_ready = True
        if models and not self._models_ready:
            for member in self._members.values():
                member.models.prepare()
            self._models_ready = True


@contextmanager
def _collector_paused() -> Generator[None]:
    """Pause the garbage collector. Importing a model's SDK takes a quarter less time so."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
