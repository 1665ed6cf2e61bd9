"""Replaying a run from a file or from the server."""

import os
from pathlib import Path

from ..history.export import fetch_stored, read_export
from ..history.replay import Replay, replay
from ..worker.codec import data_converter
from ..worker.connection import connect, sdk_runtime


async def replay_run(source: str, break_at: int | None = None) -> Replay:
    """Replay a file, which needs no server, or else the run with this ID."""
    if (os.path.exists(source) and not os.path.isdir(source)) or source.endswith(".json"):
        return await replay(read_export(Path(source)), data_converter(accept_plain=True), sdk_runtime(), break_at)
    stored = await fetch_stored((await connect()).client, source)
    return await replay(stored, data_converter(accept_plain=True), sdk_runtime(), break_at)
