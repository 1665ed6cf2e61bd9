"""The tasks of a batch, checked and kept on disk, so that memory does not grow with their number."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, cast

from ...core.digest import digest
from ...core.errors import TimewardError, suggest
from ...core.terminal import encodable, one_line
from ..starts import checked_context, checked_text

TaskLike = str | Mapping[str, Any]
"""A task's text, or a mapping with `task`, and perhaps `id` and `context`."""
_KEYS = ("task", "id", "context")
_LINE_CHARS = 8_000_000
_ID_CHARS = 1000
_FORM = 'each line is one JSON object, such as {"task": "Summarise ticket 17"}'


@dataclass(frozen=True)
class Task:
    """One task of a batch."""

    id: str | int
    text: str
    context: Any = None

    @property
    def digest(self) -> str:
        return digest(str(self.id), self.text, json.dumps(self.context, sort_keys=True), length=12)


class TaskStore:
    """All the tasks, in order, in a temporary database."""

    def __init__(self, tasks: Path | Iterable[TaskLike]) -> None:
        """Raises `TimewardError`, with its place, for the first task that is wrong."""
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("CREATE TABLE tasks (id TEXT UNIQUE, place TEXT, task TEXT, done INT DEFAULT 0)")
        self.total = 0
        given = _lines_of(tasks) if isinstance(tasks, Path) else ((f"task {n}", one) for n, one in enumerate(tasks, 1))
        try:
            for place, one in given:
                self._add(place, one)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()

    def pending(self) -> Iterator[Task]:
        for (task,) in self._db.execute("SELECT task FROM tasks WHERE NOT done ORDER BY rowid"):
            yield Task(*json.loads(task))

    def mark_done(self, task_id: object) -> Task | None:
        """Returns the task with this ID, if there is one and it was not done before."""
        query = "UPDATE tasks SET done = 1 WHERE id = ? AND NOT done RETURNING task"
        found = self._db.execute(query, (encodable(str(task_id)),)).fetchall()
        return Task(*json.loads(found[0][0])) if found else None

    def _add(self, place: str, given: object) -> None:
        self.total += 1
        try:
            task = _task_of(given, default_id=self.total)
        except TimewardError as error:
            raise TimewardError(f"{place}: {error}") from None
        stored = json.dumps([task.id, task.text, task.context])
        try:
            self._db.execute("INSERT INTO tasks (id, place, task) VALUES (?, ?, ?)", (str(task.id), place, stored))
        except sqlite3.IntegrityError:
            [(first,)] = self._db.execute("SELECT place FROM tasks WHERE id = ?", (str(task.id),))
            remedy = "a task with no id has its number as one"
            raise TimewardError(f'{place}: the id "{task.id}" is also that of {first}; {remedy}') from None


def _task_of(given: object, *, default_id: int) -> Task:
    if isinstance(given, str):
        given = {"task": given}
    if not isinstance(given, Mapping):
        raise TimewardError(f"this is not a task; {_FORM}")
    pairs = cast(Mapping[object, object], given).items()
    keys = {str(key).strip().lower(): value for key, value in pairs}
    if len(keys) < len(pairs):
        raise TimewardError("it has a key twice")
    for key in sorted(keys.keys() - _KEYS):
        raise TimewardError(f'no key "{one_line(key, 40)}"; {suggest(key, _KEYS)}. Other data goes under "context"')
    if "task" not in keys:
        raise TimewardError(f'it has no "task"; {_FORM}')
    task_id = default_id if keys.get("id") is None else keys["id"]
    if isinstance(task_id, bool) or not isinstance(task_id, str | int) or not 0 < len(str(task_id)) <= _ID_CHARS:
        raise TimewardError(f"its id must be a whole number, or text of 1 to {_ID_CHARS:,} characters")
    task_id = encodable(task_id) if isinstance(task_id, str) else task_id
    return Task(task_id, checked_text(keys["task"], "task"), checked_context(keys.get("context")))


def _lines_of(path: Path) -> Iterator[tuple[str, object]]:
    """The value on each line that is not blank, with its place."""
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            for number in count(1):
                if not (line := file.readline(_LINE_CHARS)):
                    return
                if line.strip():
                    yield f"{path}:{number}", _value_of(line, f"{path}:{number}")
    except OSError as error:
        raise TimewardError(f"cannot read {path}: {error.strerror}") from None


def _value_of(line: str, place: str) -> object:
    if len(line) == _LINE_CHARS:
        raise TimewardError(f"{place}: the line is over the limit of 8 MB; {_FORM}")
    if "\0" in line or encodable(line) != line:
        raise TimewardError(f"{place}: this is not UTF-8; save the file as UTF-8")
    try:
        return json.loads(line, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise TimewardError(f"{place}: not JSON ({getattr(error, 'msg', error)}); {_FORM}") from None


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("an object has a key twice")
    return found
