"""All that one agent needs in a worker process: its tools, its models and their warm processes."""

import asyncio
import gc
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..activities.live import Live
from ..activities.models.lane import ModelLane
from ..activities.tools.shared import Shared
from ..activities.tools.toolbox import Toolbox
from ..activities.transcripts import Transcripts
from ..config.definition import Definition
from ..core.mask import Mask
from ..core.protocol import Pulse
from .telemetry import Telemetry, telemetry


@dataclass(frozen=True)
class Member:
    """The agent, or one of its sub-agents."""

    definition: Definition
    toolbox: Toolbox
    models: ModelLane


class Runtime:
    def __init__(self, definition: Definition, home: Path, deps: object = None, *, keeps_jobs: bool = False) -> None:
        self.definition = definition
        self.shared = shared = Shared(home, definition.secret_names, deps, keeps_jobs)
        mask = Mask(shared.keeping().secrets)
        self.members = {
            path: Member(agent, Toolbox(agent, shared), ModelLane(agent, mask))
            for path, agent in _family(definition, ())
        }
        """By the sub-agent tools that lead to each."""
        self.transcripts = Transcripts()
        self.lives: dict[tuple[str, str], Live] = {}
        """By run and activity."""
        self.telemetry: Telemetry | None = None
        self._tools_ready = self._models_ready = False
        self._preparing = asyncio.Lock()

    async def prepare(self, *, models: bool = True) -> None:
        """Without `models` it needs no API key."""
        async with self._preparing:
            with _collector_paused():
                await asyncio.to_thread(self._prepare, models)

    def peek(self, run: str, activity: str) -> Pulse | None:
        live = self.lives.get((run, activity))
        return live and live.pulse

    async def close(self) -> None:
        members = self.members.values()
        await asyncio.gather(
            *(member.toolbox.close() for member in members), *(member.models.close() for member in members)
        )
        await self.shared.pool.close()
        if self.telemetry:
            await asyncio.to_thread(self.telemetry.flush)

    def _prepare(self, models: bool) -> None:
        if not self._tools_ready:
            for member in self.members.values():
                member.toolbox.prepare()
            self.telemetry, self._tools_ready = telemetry(), True
        if models and not self._models_ready:
            for member in self.members.values():
                member.models.prepare()
            self._models_ready = True


@contextmanager
def _collector_paused() -> Generator[None]:
    """Importing a model's SDK takes a quarter less time so."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _family(definition: Definition, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Definition]]:
    yield path, definition
    for name, agent in definition.agents.items():
        yield from _family(agent, (*path, name))
