"""Where snapshots are kept: each file's content, and each folder's listing, once under its digest.

It is apart from any repository of the user's, and runs no git. It keeps what git does not: modes and empty folders.
"""

import fcntl
import hashlib
import json
import os
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from ...config.home import private_folder
from ...core.digest import digest
from ...core.errors import TimewardError

Stamp = tuple[int, int, int, int]
"""A file's mode, size, and two times of change. While it stays the same, so does the file.

A folder's has its inode in place of a size, and stands for the names in it.
"""
SNAPSHOTS = "snapshots"
_NOTE_CHARS = 40


class Entry(NamedTuple):
    """One name in a folder.

    `ignored` and `unsaved` say only that something is there: the second is too large, or cannot be read. An ignored
    folder lists those of its files that were taken all the same, with `absent` for one that is not there.
    """

    kind: Literal["file", "link", "folder", "ignored", "unsaved", "absent"]
    mode: int = 0
    content: str = ""
    """A file's digest, a link's target, or the digest of a folder's listing."""
    stamp: Stamp | None = None
    changed_ns: int = 0


class Listing(dict[str, Entry]):
    """What is in a folder, by name."""

    @cached_property
    def files(self) -> list[str]:
        """The names of those of its files that have a stamp."""
        return [name for name, entry in self.items() if entry.kind == "file" and entry.stamp]

    @cached_property
    def changed_at(self) -> list[int]:
        """When each of `files` was last changed."""
        return [self[name].changed_ns for name in self.files]


class PrunedError(TimewardError):
    """A snapshot is no longer in the store."""

    def __init__(self) -> None:
        super().__init__("those snapshots were pruned to keep the store within its quota; try a later step")


class Store:
    """The snapshots of one timeward home. Only its owner can read it."""

    def __init__(self, home: Path) -> None:
        self.folder = private_folder(home, SNAPSHOTS)
        self._objects = f"{self.folder}/objects"
        self._added = 0

    @contextmanager
    def locked(self, *, alone: bool = False) -> Generator[None]:
        """Hold the store. Many may use it at once, but it is pruned alone."""
        with (self.folder / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
            try:
                yield
            finally:
                if self._added:
                    self.note("size", str(self.size + self._added))
                    self._added = 0

    @property
    def size(self) -> int:
        """About how many bytes it takes on disk."""
        return int(self.noted("size") or 0)

    def noted(self, name: str) -> str | None:
        with suppress(FileNotFoundError):
            return (self.folder / name).read_text().strip()
        return None

    def note(self, name: str, text: str) -> None:
        # In place, since some file systems flush a file that replaces another.
        with open(_created(f"{self.folder}/{name}"), "wb") as file:
            file.write(text.ljust(_NOTE_CHARS).encode())

    def put(self, data: bytes) -> str:
        name = hashlib.sha256(data).hexdigest()[:40]
        if not self.has(name):
            packed = zlib.compress(data, 1)
            _write(self._path(name), packed)
            self._added += on_disk(len(packed))
        return name

    def has(self, name: str) -> bool:
        # A power cut can leave an empty file.
        with suppress(FileNotFoundError):
            return os.path.getsize(self._path(name)) > 0
        return False

    def get(self, name: str) -> bytes:
        return _read(self._path(name))

    def put_listing(self, listing: dict[str, Entry]) -> str:
        return self.put(json.dumps(listing, sort_keys=True).encode())

    def listing(self, entry: Entry | None) -> Listing:
        """What is in a folder; nothing for any other entry. The caller does not change it."""
        has_listing = entry and entry.kind in ("folder", "ignored") and entry.content
        return _listing(self._path(entry.content)) if entry and has_listing else Listing()

    def objects(self) -> Iterator[tuple[str, Path]]:
        return ((path.parent.name + path.name, path) for path in Path(self._objects).glob("*/*"))

    def _path(self, name: str) -> str:
        return f"{self._objects}/{name[:2]}/{name[2:]}"


def latest_of(workspace: str) -> str:
    """The name of the note that holds a workspace's last snapshot."""
    return f"latest/{digest(workspace)}"


def root_of(snapshot: str) -> Entry:
    return Entry("folder", content=snapshot)


def on_disk(size: int) -> int:
    return -(-size // 4096) * 4096


@lru_cache(maxsize=40_000)
def _listing(path: str) -> Listing:
    fields = json.loads(_read(path)).items()
    return Listing(
        (name, Entry(kind, mode, content, stamp and tuple(stamp), at))
        for name, (kind, mode, content, stamp, at) in fields
    )


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return zlib.decompress(file.read())
    except FileNotFoundError, zlib.error:
        raise PrunedError from None


def _write(path: str, data: bytes) -> None:
    draft = f"{path}.{os.urandom(4).hex()}"
    with open(_created(draft), "wb") as file:
        file.write(data)
    os.replace(draft, path)


def _created(path: str) -> int:
    try:
        return os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        return os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
