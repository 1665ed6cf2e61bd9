"""What a confined command may do, and from that the paths that it is allowed.

Landlock can only allow. So a path is hidden by allowing what lies beside it, and beside each folder above it.
"""

import os
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

from ...config.hidden import existing, is_within

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "dri", "kfd", "nvidia")
"""By the start of their names. Root could read a disk through most others."""


@dataclass(frozen=True, kw_only=True)
class Confinement:
    """One sandbox. All its paths but `hide` have no symbolic link in them."""

    write: tuple[str, ...]
    caches: tuple[str, ...]
    """Writable, except for what is hidden or read-only in them."""
    temp: tuple[str, ...]
    """Each is writable unless something hidden or read-only lies in it."""
    read_only: tuple[str, ...]
    hide: tuple[str, ...]
    read: tuple[str, ...]
    """Readable even inside something hidden."""
    closed_ports: tuple[int, ...]
    has_network: bool

    def state(self) -> object:
        """A value that changes whenever `readable` or `writable` may have."""
        hidden = existing(self.hide)
        above = {path[:end] or "/" for path in hidden for end in range(len(path)) if path[end] == "/"}
        listings = {folder: _facts(folder).st_mtime_ns for folder in above}
        return hidden, listings, [_facts(path).st_ino for path in (*self.write, *self.caches, *self.read)]

    def readable(self) -> Iterator[str]:
        yield from _around("/", [*existing(self.hide), "/dev"])
        yield from self.read

    def writable(self) -> Iterator[str]:
        hidden = existing(self.hide)
        holes = [*hidden, *self.read_only]
        for path in self.write:
            # A path that the file names is writable even inside one that is not.
            yield from _around(path, [hole for hole in holes if not is_within(path, hole)])
        for path in self.caches:
            yield from _around(path, holes)
        yield from (path for path in self.temp if not any(is_within(hole, path) for hole in holes))
        for name in os.listdir("/dev"):
            is_terminal = name.startswith("tty") and name != "tty"
            if name.startswith(_DEVICES) and not is_terminal:
                yield os.path.realpath(f"/dev/{name}")


def _around(root: str, holes: Collection[str]) -> Iterator[str]:
    """The fewest paths that cover all of `root` but the holes."""
    if any(is_within(root, hole) for hole in holes):
        return
    if not (inside := [hole for hole in holes if is_within(hole, root)]):
        yield root
        return
    names = {os.path.relpath(hole, root).partition("/")[0] for hole in inside}
    with suppress(OSError):
        names.update(os.listdir(root))
    for name in names:
        path = os.path.join(root, name)
        if not stat.S_ISLNK(_facts(path).st_mode):
            yield from _around(path, inside)


def _facts(path: str) -> os.stat_result:
    try:
        return os.lstat(path)
    except OSError:
        return os.stat_result((0,) * 10)
