"""Where runs began on this machine, so that a later command can start a worker for one."""

import json
import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..config.definition import Definition
from ..config.home import private_folder
from ..core.digest import digest
from ..core.queues import host_queue, place_of


@dataclass(frozen=True)
class Place:
    file: Path | None
    """None for an agent that Python code defines."""
    workspace: Path


def _host() -> str:
    return os.environ.get("TIMEWARD_HOST") or socket.gethostname()


def place_id(definition: Definition) -> str:
    return digest(_host(), str(definition.workspace), str(definition.path), length=16)


def own_host_queue(definition: Definition) -> str | None:
    """For a standing worker whose tools use local files."""
    site = f"{_host()}-{digest(str(definition.workspace), length=8)}"
    return host_queue(definition.name, site) if definition.uses_local_files else None


def remember(home: Path, definition: Definition, *queues: str | None) -> None:
    content = json.dumps({"file": definition.path and str(definition.path), "workspace": str(definition.workspace)})
    for queue in filter(None, queues):
        file = private_folder(home, "places") / _name(queue)
        draft = file.with_suffix(f".{os.urandom(4).hex()}")
        draft.write_text(content)
        draft.replace(file)


def recall(home: Path, queue: str) -> Place | None:
    with suppress(OSError, ValueError):
        found = json.loads((home / "places" / _name(queue)).read_bytes())
        return Place(found["file"] and Path(found["file"]), Path(found["workspace"]))
    return None


def _name(queue: str) -> str:
    return f"{place_of(queue) or digest(queue)}.json"
