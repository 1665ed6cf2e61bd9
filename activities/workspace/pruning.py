"""Keeping the store within its quota, and dropping the snapshots of runs that Temporal no longer keeps."""

import os
import time
from contextlib import suppress
from pathlib import Path

from .log import Log, Mark
from .store import Entry, PrunedError, Store, on_disk, root_of

QUOTA_VARIABLE = "TIMEWARD_SNAPSHOT_MB"
_QUOTA_MB = 5000
_KEPT_SHARE = 0.75
_EVERY_S = 86_400


def quota_bytes() -> int:
    given = os.environ.get(QUOTA_VARIABLE, "").strip()
    return (int(given) if given.isdecimal() else _QUOTA_MB) * 1_000_000


def is_due(store: Store) -> bool:
    return store.size > quota_bytes() or time.time() - float(store.noted("pruned") or 0) > _EVERY_S


def prune(store: Store, retention_s: float) -> None:
    """Keep the newest snapshots that fit, of the logs that were written to within the retention."""
    began = time.time()
    # The slow part leaves the store to running calls.
    with store.locked():
        if not is_due(store):
            return
        files = dict(store.objects())
        sizes = {name: on_disk(_size_of(path)) for name, path in files.items()}
        kept = _newest_that_fit(store, _marks(store, written_since=began - retention_s), sizes)
    with store.locked(alone=True):
        for mark in _marks(store, written_since=began - 1):
            with suppress(PrunedError):
                if mark.at >= began:
                    _collect(store, root_of(mark.snapshot), set(), kept)
        for file in (*(log.file for log in Log.all_in(store)), *(store.folder / "ends").glob("*")):
            if file.stat().st_mtime < began - retention_s:
                file.unlink()
        for note in (store.folder / "latest").glob("*"):
            if note.read_text().strip() not in kept:
                note.unlink()
        for name in files.keys() - kept:
            files[name].unlink(missing_ok=True)
        store.note("size", str(sum(sizes.get(name, 0) for name in kept)))
        store.note("pruned", str(time.time()))


def _marks(store: Store, *, written_since: float) -> list[Mark]:
    return [mark for log in Log.all_in(store) if log.written_at >= written_since for mark in log.marks()]


def _newest_that_fit(store: Store, marks: list[Mark], sizes: dict[str, int]) -> set[str]:
    """The objects of the snapshots that are to stay."""
    room = quota_bytes() * (_KEPT_SHARE if sum(sizes.values()) > quota_bytes() else 1)
    kept: set[str] = set()
    for mark in sorted(marks, key=lambda mark: -mark.at):
        more: set[str] = set()
        with suppress(PrunedError):
            _collect(store, root_of(mark.snapshot), kept, more)
            if (room := room - sum(sizes.get(name, 0) for name in more)) < 0:
                break
            kept |= more
    return kept


def _size_of(file: Path) -> int:
    """Nothing for a draft that has been given its name meanwhile."""
    with suppress(FileNotFoundError):
        return file.stat().st_size
    return 0


def _collect(store: Store, entry: Entry, kept: set[str], found: set[str]) -> None:
    """Add the objects behind an entry that are not kept already."""
    if entry.kind == "link" or not entry.content or entry.content in kept or entry.content in found:
        return
    if not store.has(entry.content):
        raise PrunedError
    found.add(entry.content)
    for inner in store.listing(entry).values():
        _collect(store, inner, kept, found)
