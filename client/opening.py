"""Finding a run that is named by its ID, or by the file of its export."""

import os
from collections.abc import Awaitable, Callable
from os import PathLike
from pathlib import Path
from time import time

from temporalio.client import Client

from ..core.errors import TimewardError
from ..history.export import read_export
from ..history.read import UnreadableError, read_run
from ..history.record import RunRecord
from ..history.sources import Archive, Source
from ..worker.codec import data_converter

RunOrFile = str | PathLike[str]


async def open_run(name: RunOrFile, connect: Callable[[], Awaitable[Client]]) -> tuple[Source, RunRecord]:
    """A run, and where it is read from. An export needs no server."""
    path = Path(name)
    is_a_file = os.path.exists(name) and not os.path.isdir(name)
    if isinstance(name, str) and not is_a_file and path.suffix.lower() != ".json":
        client = await connect()
        return client, await read_run(client, name)
    try:
        archive, run_id = read_export(path, data_converter(accept_plain=True).payload_codec)
        return archive, await read_run(archive, run_id)
    except UnreadableError:
        problem = TimewardError(f"{path}: not the history of a timeward run, or encrypted with another key")
    except TimewardError as error:
        problem = error
    # A run may be named after a file, such as the ticket that it works on.
    try:
        client = await connect()
        return client, await read_run(client, str(name))
    except TimewardError:
        raise problem from None


def as_of(source: Source, record: RunRecord) -> int:
    """The time up to which a record tells of its run, in milliseconds."""
    return round(time() * 1000) if record.running and not isinstance(source, Archive) else record.last.last_event_at
