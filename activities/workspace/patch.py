"""Changes as a patch, which git's own diff makes from copies of the files."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from ...core.errors import TimewardError
from .changes import Change, is_same
from .git import git
from .restore import restore
from .store import Entry, Store

_NO_SETTINGS = {"GIT_DIR": os.devnull, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def patch_of(store: Store, workspace: str, changes: Iterable[Change]) -> bytes:
    """A patch for `git apply`, from changes in the order that they were made."""
    rounds: list[dict[str, Change]] = []
    for change in (change for change in changes if change.is_saved):
        held = [one for one in rounds if change.path in one]
        if held and any(is_same(held[-1][change.path].after, entry) for entry in (change.before, change.after)):
            held[-1][change.path] = Change(change.path, held[-1][change.path].before, change.after)
            continue
        # Where a person has edited a file between two calls, each call's change is shown by itself.
        rounds += [{}] if len(held) == len(rounds) else []
        rounds[len(held)][change.path] = change
    return b"".join(_diff(store, workspace, list(one.values())) for one in rounds)


def _diff(store: Store, workspace: str, changes: list[Change]) -> bytes:
    with tempfile.TemporaryDirectory(dir=store.folder) as scratch:
        sides = {"a": {one.path: one.before for one in changes}, "b": {one.path: one.after for one in changes}}
        for side, entries in sides.items():
            os.mkdir(folder := os.path.realpath(f"{scratch}/{side}"))
            restore(store, folder, {path: _as_git_has_it(entry) for path, entry in entries.items() if entry})
        options = (
            "--no-index",
            "--no-prefix",
            "--binary",
            "--no-renames",
            "--no-ext-diff",
            "--no-textconv",
            "--no-color",
        )
        try:
            return git("diff", *options, "a", "b", cwd=Path(scratch), workspace=Path(workspace), env=_NO_SETTINGS)
        except FileNotFoundError:
            raise TimewardError("a patch needs git, which is not on the PATH; install it") from None


def _as_git_has_it(entry: Entry) -> Entry:
    return entry._replace(mode=0o755 if entry.kind == "folder" or entry.mode & 0o100 else 0o644)
