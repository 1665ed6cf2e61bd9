"""Keeping a run from changing its own rules: an agent's file that a call has changed is not loaded until accepted.

A watch is a small file that says what the agent's files held before a call. It is removed if the call leaves them as
they were. So it also stands if the worker dies during the call.
"""

import hashlib
import json
import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from uuid import uuid4

from ..core.errors import TimewardError
from .home import home, private_folder

_FOLDER = "watches"
_MOST_BYTES = 5_000_000


class ChangedFileError(TimewardError):
    """A call has changed one of an agent's own files, and nobody has confirmed that."""

    def __init__(self, path: str, by: str) -> None:
        remedy = f"read it and accept it with `timeward check {shlex.quote(path)} --accept`, or use `timeward undo`"
        super().__init__(f"{path} was changed during {by}, and so is not loaded; {remedy}")
        self.path = path
        self.by = by


@dataclass(frozen=True)
class Watch:
    """What some files held before a call."""

    file: str
    by: str
    pid: int
    digests: dict[str, str | None]
    """By path. None is a file that was not there."""

    @staticmethod
    def begin(timeward_home: Path, paths: Iterable[str], by: str) -> Watch:
        file = private_folder(timeward_home, _FOLDER) / f"{uuid4().hex}.json"
        watch = Watch(str(file), by, os.getpid(), {path: _digest_of(path) for path in paths})
        watch.save()
        return watch

    def changed(self) -> list[str]:
        return [path for path, digest in self.digests.items() if _digest_of(path) != digest]

    def end(self) -> list[str]:
        """Keep the watch only for the files that have changed, and return those."""
        # A person may have accepted a change meanwhile.
        stored = next(_read([Path(self.file)]), self)
        changed = stored.changed()
        # The first watch that caught a file knows what it is to be put back to.
        caught = (
            {path for other in _watches() if not other.pid and other.file != self.file for path in other.digests}
            if changed
            else ()
        )
        replace(stored, pid=0, digests={path: stored.digests[path] for path in changed if path not in caught}).save()
        return changed

    def save(self) -> None:
        if not self.digests:
            Path(self.file).unlink(missing_ok=True)
            return
        draft = Path(f"{self.file}.{os.getpid()}")
        draft.write_text(json.dumps(asdict(self)))
        draft.replace(self.file)


def with_copies(files: Iterable[str], workspace: Path) -> Iterator[str]:
    """The files, and the copies of them that `fork --into` has put in a workspace."""
    for file in files:
        yield file
        parts = Path(file).parts
        copies = (str(workspace.joinpath(*parts[start:])) for start in range(1, len(parts)))
        yield from (copy for copy in copies if os.path.isfile(copy) and _digest_of(copy) == _digest_of(file))


def check_unchanged(path: str | os.PathLike[str]) -> None:
    """Raise `ChangedFileError` if a call has changed this file."""
    for watch in _watches():
        if any(os.path.realpath(changed) == os.path.realpath(path) for changed in watch.changed()):
            raise ChangedFileError(os.path.abspath(path), watch.by)
        if not _is_alive(watch.pid) if watch.pid else len(watch.changed()) < len(watch.digests):
            watch.end()


def accept(path: str) -> None:
    """Let a file be loaded as it is now."""
    for watch in _watches():
        rest = {one: digest for one, digest in watch.digests.items() if os.path.realpath(one) != os.path.realpath(path)}
        if rest != watch.digests:
            # A call that is still running may change it again.
            accepted = {one: _digest_of(one) for one in watch.digests if one not in rest and watch.pid}
            replace(watch, digests=rest | accepted).save()


def _watches() -> Iterator[Watch]:
    with suppress(OSError):
        return _read(list((home() / _FOLDER).glob("*.json")))
    return iter(())


def _read(files: list[Path]) -> Iterator[Watch]:
    for file in files:
        with suppress(FileNotFoundError, PermissionError):
            yield replace(Watch(**json.loads(file.read_bytes())), file=str(file))


def _digest_of(path: str) -> str | None:
    try:
        # Without waiting, since a call may have put a pipe in the file's place.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return hashlib.sha256(file.read(_MOST_BYTES) or b"").hexdigest()
    except OSError:
        return None


def _is_alive(pid: int) -> bool:
    with suppress(OSError):
        os.kill(pid, 0)
        return True
    return False
