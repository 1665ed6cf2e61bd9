"""Which snapshots lie around which call. A run shares one log with its sub-agents and dead letters."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from ...core.digest import digest
from .changes import Change, changes_between
from .store import Store


@dataclass(frozen=True, kw_only=True)
class Mark:
    """One line of a log: the snapshot before or after an attempt, or an undo."""

    attempt: str
    workspace: str
    steps: dict[str, float] = field(default_factory=dict[str, float])
    """By run, the step that this belongs to. An undo stands half a step after the last."""
    is_after: bool = False
    is_undo: bool = False
    ended_by: float | None = None
    """Before an attempt, the time by which it must have ended. After one, it is set if the snapshot is late."""
    snapshot: str = ""
    at: float = 0

    def end_file(self, store_folder: Path) -> Path:
        """The file that the attempt's supervisor makes if the worker is lost."""
        return store_folder / "ends" / digest(self.attempt, self.snapshot, str(self.at))


@dataclass(frozen=True)
class Span:
    """The workspace before and after one attempt."""

    before: Mark
    after: Mark | None
    """None until some snapshot has followed."""

    @property
    def is_late(self) -> bool:
        """Whether the later snapshot was not taken at once, as when the worker was lost."""
        after = self.after
        return bool(after and (after.attempt != self.before.attempt or after.ended_by is not None))

    def ended_at(self, store: Store) -> float | None:
        """When its supervisor saw the attempt die, if that is known."""
        with suppress(OSError):
            return self.before.end_file(store.folder).stat().st_mtime_ns / 1e9
        return None

    def changes(self, store: Store) -> Iterator[Change]:
        if not self.after:
            return
        ended_by = self.is_late and (self.ended_at(store) or self.before.ended_by)
        for change in changes_between(store, self.before.snapshot, self.after.snapshot):
            changed_at = change.after.changed_ns / 1e9 if change.after else 0
            # What has changed since the attempt's end was somebody else's doing.
            if not (ended_by and changed_at > ended_by):
                yield change


class Log:
    """The marks of one run's family, oldest first."""

    def __init__(self, store: Store, trace: str) -> None:
        self.file = store.folder / "logs" / trace

    @staticmethod
    def all_in(store: Store) -> list[Log]:
        return [Log(store, file.name) for file in (store.folder / "logs").glob("*")]

    @property
    def written_at(self) -> float:
        with suppress(FileNotFoundError):
            return self.file.stat().st_mtime
        return 0

    def add(self, mark: Mark, snapshot: str) -> Mark:
        mark = replace(mark, snapshot=snapshot, at=time.time())
        self.file.parent.mkdir(0o700, exist_ok=True)
        with open(os.open(self.file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "w") as log:
            log.write(f"\n{json.dumps(asdict(mark))}")
        return mark

    def marks(self) -> list[Mark]:
        marks: list[Mark] = []
        for line in _lines(self.file):
            # A crash may have cut a line short.
            with suppress(ValueError):
                marks.append(Mark(**json.loads(line)))
        return marks

    def spans(self) -> list[Span]:
        """Each attempt with its own later snapshot, or failing that with the next of its workspace."""
        spans: list[Span] = []
        own: dict[str, Mark] = {}
        following: dict[str, Mark] = {}
        for mark in reversed(self.marks()):
            if mark.is_after:
                own[mark.attempt] = mark
            else:
                spans.append(Span(mark, own.pop(mark.attempt, None) or following.get(mark.workspace)))
            following[mark.workspace] = mark
        return spans[::-1]


def _lines(file: Path) -> list[str]:
    with suppress(FileNotFoundError):
        return file.read_text().split("\n")
    return []
