"""Taking a snapshot. Only the files whose stamp differs from that in the last snapshot are read."""

import os
import stat
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from ...core.errors import TimewardError
from .store import Entry, Listing, PrunedError, Store, latest_of, root_of

MOST_FILES = 100_000
MOST_NEW_BYTES = 1_000_000_000
MOST_FILE_BYTES = 20_000_000
_TICK_NS = 20_000_000
"""A file that was changed as lately as this could change again and keep its stamp."""
_COARSE_TICK_NS = 2_000_000_000
_stamp_of = attrgetter("st_mode", "st_size", "st_mtime_ns", "st_ctime_ns")
_Names = dict[str, "_Names"]
"""Paths as a tree of their parts."""


class TooLargeError(TimewardError):
    """The workspace is past a limit."""


def take_snapshot(store: Store, workspace: str, *, also: Iterable[str] = (), skip: Collection[str] = ()) -> str:
    """Save a workspace, and return the snapshot's name. The caller holds the store's lock.

    `also` names files to take even if they are ignored, and `skip` absolute paths to leave out.
    """
    wanted: _Names = {}
    for path in also:
        names = wanted
        for part in path.split("/"):
            names = names.setdefault(part, {})
    last = store.noted(latest_of(workspace))
    try:
        snapshot = _Scan(store, skip).run(workspace, root_of(last) if last else None, wanted)
    except PrunedError, TooLargeError:
        if not last:
            raise
        # Afresh, which also leaves out what was taken before it came to be ignored.
        snapshot = _Scan(store, skip).run(workspace, None, wanted)
    if snapshot != last:
        store.note(latest_of(workspace), snapshot)
    return snapshot


@dataclass(frozen=True)
class _Ignores:
    """The ignore files that hold in one folder."""

    folder: str
    above: _Ignores | None
    files: tuple[str, ...] = (".git/info/exclude", ".gitignore")

    @staticmethod
    def around(workspace: str) -> _Ignores:
        """The user's own, and those of a repository that holds the workspace and does not ignore it whole."""
        config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        ignores = users = _Ignores(workspace, None, (f"{config}/git/ignore",))
        folders = [workspace, *map(str, Path(workspace).parents)]
        root = next((depth for depth, folder in enumerate(folders) if os.path.lexists(f"{folder}/.git")), 0)
        for depth in range(root, 0, -1):
            ignores = _Ignores(folders[depth].rstrip("/"), ignores)
            if ignores.ignore(f"{folders[depth - 1]}/"):
                return users
        return ignores

    @cached_property
    def _own(self) -> GitIgnoreSpec | None:
        texts = [_text_of(os.path.join(self.folder or "/", name)) for name in self.files]
        return _spec_of("\n".join(texts)) if any(texts) else None

    def ignore(self, path: str) -> bool:
        """Whether an absolute path is ignored. That of a folder ends in a slash."""
        verdict = self._own.check_file(path[len(self.folder) + 1 :]).include if self._own else None
        return bool(self.above and self.above.ignore(path)) if verdict is None else verdict


@dataclass(frozen=True)
class _Unread:
    """A file whose content is still to be saved."""

    path: str


@dataclass(frozen=True)
class _Unsaved:
    """A folder whose listing is still to be saved."""

    entry: Entry
    parts: dict[str, Any]


class _Scan:
    """Looks at everything first, so that a workspace that is too large is refused before anything is stored."""

    def __init__(self, store: Store, skip: Collection[str]) -> None:
        self._store = store
        self._skip = skip
        self._began_ns = time.time_ns()
        self._files = 0
        self._new_bytes = 0

    def run(self, workspace: str, last: Entry | None, wanted: _Names) -> str:
        return self._saved(self._folder(workspace, Entry("folder"), last, _Ignores.around(workspace), wanted)).content

    def _folder(self, path: str, entry: Entry, last: Entry | None, above: _Ignores | None, wanted: _Names) -> Any:
        known = self._store.listing(last)
        parts: dict[str, Any] = {}
        is_whole = entry.kind == "folder"
        ignores = _Ignores(path, above) if is_whole else None
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            has_same_names = last and last.kind == "folder" and entry.stamp and entry.stamp == last.stamp
            names = known.keys() if has_same_names else os.listdir(descriptor) if is_whole else {*known, *wanted}
            self._count(len(names))
            if has_same_names and _has_same_files(descriptor, known):
                if len(known.files) == len(known):
                    return last
                parts = dict(known)
                names = known.keys() - known.files
            for name in names:
                try:
                    facts = os.lstat(name, dir_fd=descriptor)
                except FileNotFoundError:
                    parts.pop(name, None)
                    parts |= {} if is_whole else {name: Entry("absent")}
                    continue
                old = known.get(name)
                if old and old.kind == "file" and old.stamp == _stamp_of(facts):
                    parts[name] = old
                elif part := self._part(f"{path}/{name}", facts, old, ignores, wanted.get(name)):
                    parts[name] = part
        finally:
            os.close(descriptor)
        return entry._replace(content=last.content) if last and parts == known and known else _Unsaved(entry, parts)

    def _part(
        self, path: str, facts: os.stat_result, old: Entry | None, ignores: _Ignores | None, wanted: _Names | None
    ) -> Any:
        """What stands for one name. Without `ignores`, it is one that was taken from an ignored folder."""
        mode = stat.S_IMODE(facts.st_mode)
        marker = Entry("ignored", stamp=_stamp_of(facts), changed_ns=facts.st_ctime_ns)
        if path.endswith("/.git") or path in self._skip:
            return Entry("ignored")
        # As in git, what has been taken once is not ignored later.
        was_taken = old is not None and old.kind != "ignored"
        if stat.S_ISDIR(facts.st_mode):
            is_ignored = not ignores or (not was_taken and ignores.ignore(f"{path}/"))
            if is_ignored and not wanted and not (old and old.content):
                return marker
            stamp = (facts.st_mode, facts.st_ino, facts.st_mtime_ns, facts.st_ctime_ns)
            entry = marker if is_ignored else Entry("folder", mode, stamp=stamp if self._is_settled(facts) else None)
            try:
                return self._folder(path, entry, old, ignores, wanted or {})
            except PermissionError, FileNotFoundError, NotADirectoryError:
                return marker._replace(kind="unsaved")
        if not was_taken and wanted is None and (not ignores or ignores.ignore(path)):
            return marker
        if stat.S_ISLNK(facts.st_mode):
            with suppress(OSError):
                return Entry("link", content=os.readlink(path), changed_ns=facts.st_ctime_ns)
        if not stat.S_ISREG(facts.st_mode):
            return None
        if facts.st_size > MOST_FILE_BYTES:
            return marker._replace(kind="unsaved")
        self._new_bytes += facts.st_size
        if self._new_bytes > MOST_NEW_BYTES:
            raise TooLargeError("it has over 1 GB to save")
        return _Unread(path)

    def _count(self, files: int) -> None:
        self._files += files
        if self._files > MOST_FILES:
            raise TooLargeError(f"it has over {MOST_FILES:,} files")

    def _is_settled(self, facts: os.stat_result) -> bool:
        tick_ns = _TICK_NS if facts.st_ctime_ns % 10**9 else _COARSE_TICK_NS
        return facts.st_ctime_ns < self._began_ns - tick_ns

    def _saved(self, part: Any) -> Entry:
        if isinstance(part, _Unsaved):
            listing = {name: self._saved(inner) for name, inner in part.parts.items()}
            return part.entry._replace(content=self._store.put_listing(listing))
        return self._read(part.path) if isinstance(part, _Unread) else part

    def _read(self, path: str) -> Entry:
        try:
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                facts = os.fstat(file.fileno())
                data = file.read(min(facts.st_size, MOST_FILE_BYTES)) or b""
        except OSError:
            return Entry("unsaved")
        stamp = _stamp_of(facts) if self._is_settled(facts) else None
        return Entry("file", stat.S_IMODE(facts.st_mode), self._store.put(data), stamp, facts.st_ctime_ns)


def _has_same_files(folder: int, known: Listing) -> bool:
    """Whether no file that has a stamp has changed. This is most of a snapshot's time.

    Under the same names they are the same files, so one time tells: any change to a file moves it.
    """
    lstat = os.lstat
    with suppress(FileNotFoundError):
        return [lstat(name, dir_fd=folder).st_ctime_ns for name in known.files] == known.changed_at
    return False


def _text_of(path: str) -> str:
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return (file.read(1_000_000) or b"").decode("utf-8-sig", errors="surrogateescape")
    return ""


@lru_cache(maxsize=1000)
def _spec_of(text: str) -> GitIgnoreSpec:
    valid: list[str] = []
    for line in text.splitlines():
        # Git passes over a line that it cannot read.
        with suppress(ValueError):
            GitIgnoreSpec.from_lines([line])
            valid.append(line)
    return GitIgnoreSpec.from_lines(valid)
