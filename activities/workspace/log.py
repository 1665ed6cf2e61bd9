"""Which snapshots lie around which call. A run shares one log with its sub-agents and dead letters."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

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


@dataclass(frozen=True)
class Span:
    """The workspace before and after one attempt."""

    before: Mark
    after: Mark | None
    """None until some snapshot has followed."""

    def changes(self, store: Store) -> Iterator[Change]:
        if not self.after:
            return
        is_late = self.after.attempt != self.before.attempt or self.after.ended_by is not None
        for change in changes_between(store, self.before.snapshot, self.after.snapshot):
            changed_at = change.after.changed_ns / 1e9 if change.after else 0
            # With the worker lost, what has changed since the attempt's deadline was somebody else's doing.
            if not (is_late and self.before.ended_by and changed_at > self.before.ended_by):
                yield change


class Log:
    """The marks of one run's family, oldest first."""

    def __init__(self, store: Store, trace: str) -> None:
        self.file = store.folder / "logs" / trace

    @staticmethod
    def all_in(store: Store) -> list["Log"]:
        return [Log(store, file.name) for file in (store.folder / "logs").glob("*")]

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
