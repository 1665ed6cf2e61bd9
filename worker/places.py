"""Where an agent is on this machine, and the memory of that, with which a later command can start a worker."""

import json
import os
import socket
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..config.definition import Definition
from ..config.home import private_folder
from ..core.digest import digest
from ..core.placement import Placement, Project, host_queue, project_placement, shared_placement


@dataclass(frozen=True)
class Place:
    """An agent's file and its workspace."""

    file: Path | None
    """None for an agent that Python code defines."""
    workspace: Path

    @property
    def project(self) -> Project:
        folder = self.file.parent if self.file else self.workspace
        return Project(digest(_host(), length=8), digest(str(folder), length=12))


def place_id(definition: Definition) -> str:
    return digest(_host(), str(definition.workspace), str(definition.path), length=16)


def project_of(definition: Definition) -> Project | None:
    """None for an agent that sets its name. That name says which agent it is, in whatever folder."""
    return None if definition.file.agent.name else Place(definition.path, definition.workspace).project


def standing_placements(definition: Definition) -> list[Placement]:
    """Where the standing workers of an agent listen: for its project if it has one, and under its name."""
    place = place_id(definition)
    project = project_of(definition)
    shared = shared_placement(definition.name, place=place, project=project)
    return [project_placement(definition.name, project, place=place), shared] if project else [shared]


def own_host_queue(definition: Definition) -> str:
    return host_queue(definition.name, _host(), digest(str(definition.workspace), length=8))


def remember(home: Path, definition: Definition, *queues: str | None) -> None:
    """Note where an agent is, under its place's ID and under each queue that is served from there."""
    content = json.dumps({"file": definition.path and str(definition.path), "workspace": str(definition.workspace)})
    folder = private_folder(home, "places")
    for name in (place_id(definition), *(digest(queue) for queue in queues if queue)):
        file = folder / f"{name}.json"
        with suppress(OSError):
            if file.read_text() == content:
                continue
        with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as draft:
            draft.write(content)
        os.replace(draft.name, file)


def recall(home: Path, *, place: str | None = None, queue: str | None = None) -> Place | None:
    """What `remember` has noted under a place's ID, or under a queue."""
    name = digest(queue) if queue else place
    with suppress(OSError, ValueError):
        if name and name.isalnum():
            found = json.loads((home / "places" / f"{name}.json").read_bytes())
            return Place(found["file"] and Path(found["file"]), Path(found["workspace"]))
    return None


def _host() -> str:
    return os.environ.get("TIMEWARD_HOST") or socket.gethostname()
