"""What differs between two snapshots."""

from collections.abc import Iterator
from dataclasses import dataclass

from .store import Entry, Store, root_of

_SAVED = ("file", "link", "folder")
_IGNORED = Entry("ignored")


@dataclass(frozen=True)
class Change:
    """One path before and after. None is nothing there."""

    path: str
    before: Entry | None
    after: Entry | None

    @property
    def is_saved(self) -> bool:
        """Whether both sides are in the store, so that it can be undone."""
        return all(entry.kind in _SAVED for entry in (self.before, self.after) if entry)

    @property
    def is_of_a_file(self) -> bool:
        """Whether people would call it a changed file. Folders and what is ignored are not."""
        kinds = {entry.kind for entry in (self.before, self.after) if entry}
        return kinds != {"folder"} and "ignored" not in kinds


def changes_between(store: Store, before: str, after: str) -> Iterator[Change]:
    """In the order of their paths, so that a folder comes before what it holds."""
    return _inside(store, "", root_of(before), root_of(after))


def everything_in(store: Store, snapshot: str) -> Iterator[Change]:
    """The changes that make a snapshot of an empty folder."""
    return _inside(store, "", None, root_of(snapshot))


def entry_at(store: Store, snapshot: str, path: str) -> Entry | None:
    entry: Entry | None = root_of(snapshot)
    for name in path.split("/"):
        entry = _child(store, entry, name)
    return entry


def is_same(one: Entry | None, other: Entry | None) -> bool:
    """Whether two entries stand for the same thing at one path, whatever is below that."""
    if not one or not other:
        return one is other
    if one.kind in ("ignored", "unsaved"):
        return (one.kind, one.stamp) == (other.kind, other.stamp)
    return (one.kind, one.mode) == (other.kind, other.mode) and (one.kind == "folder" or one.content == other.content)


def _inside(store: Store, prefix: str, before: Entry | None, after: Entry | None) -> Iterator[Change]:
    if before and after and before.content == after.content:
        return
    old_names = store.listing(before)
    new_names = store.listing(after)
    differing = [name for name in {*old_names, *new_names} if old_names.get(name) != new_names.get(name)]
    for name in sorted(differing):
        old = _child(store, before, name)
        new = _child(store, after, name)
        if not is_same(old, new):
            yield Change(prefix + name, old, new)
        yield from _inside(store, f"{prefix}{name}/", old, new)


def _child(store: Store, folder: Entry | None, name: str) -> Entry | None:
    # What is not listed in a folder that was not read may well be there.
    is_unread = folder is not None and folder.kind in ("ignored", "unsaved")
    entry = store.listing(folder).get(name, _IGNORED if is_unread else None)
    return None if entry and entry.kind == "absent" else entry
