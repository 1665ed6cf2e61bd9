"""Replaying a run's workflow, from a file or from the server."""

from ..history.replay import Replay, replay
from ..history.sources import Archive
from ..worker.codec import data_converter
from ..worker.connection import sdk_runtime
from .reader import RunReader


async def replay_run(name: str, break_at: int | None = None) -> Replay:
    """Replay a file, which needs no server, or else the run with this ID."""
    source, record = await RunReader().open(name)
    archive = source if isinstance(source, Archive) else Archive(client=source)
    return await replay(archive, record.id, data_converter(accept_plain=True), sdk_runtime(), break_at)
