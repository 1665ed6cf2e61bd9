"""The work on snapshots that a worker hands to a supervised process, since a disk can hang."""

import json
from pathlib import Path
from typing import Any

from ...core.errors import TimewardError, ToolError
from ...core.outcome import Outcome
from ...core.terminal import encodable
from . import pruning
from .git import tracked_though_ignored
from .log import Log, Span
from .scan import take_snapshot
from .store import Store

_MOST_PATHS = 100
_PATH_CHARS = 300


def snapshot(home: str, trace: str, mark: Any, before: Any, also: Any, skip: Any) -> Outcome:
    """Take a snapshot and log it. After an attempt, the outcome lists what has changed; its text is JSON."""
    store = Store(Path(home))
    log = Log(store, trace)
    if mark.is_after and not before:
        before = next((one for one in reversed(log.marks()) if one.attempt == mark.attempt and not one.is_after), None)
        if not before:
            return Outcome("{}")
    if not log.written_at:
        also = [*also, *tracked_though_ignored(Path(mark.workspace), Path(mark.workspace))]
    try:
        with store.locked():
            taken = log.add(mark, take_snapshot(store, mark.workspace, also=also, skip=skip))
            changes = Span(before, taken).changes(store) if before else ()
            paths = [encodable(change.path)[:_PATH_CHARS] for change in changes if change.is_of_a_file]
    except TimewardError as error:
        raise ToolError(str(error)) from None
    facts = {"snapshot": taken.snapshot, "at": taken.at, "prune": pruning.is_due(store)}
    return Outcome(json.dumps(facts), changed=tuple(paths[:_MOST_PATHS]), changed_count=len(paths))


def prune(home: str, retention_s: float) -> None:
    pruning.prune(Store(Path(home)), retention_s)
