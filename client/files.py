"""The files of one run, by the snapshots on this machine: what it changed, and putting that back."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from uuid import uuid4

from temporalio.client import Client

from ..activities.workspace.changes import Change, entry_at, everything_in, is_same
from ..activities.workspace.log import Log, Mark, Span
from ..activities.workspace.patch import patch_of
from ..activities.workspace.restore import restore
from ..activities.workspace.scan import take_snapshot
from ..activities.workspace.store import Entry, PrunedError, Store
from ..config.hidden import existing, hidden_paths
from ..core.errors import TimewardError
from ..core.terminal import encodable, listed
from ..history.read import read_run
from ..history.record import RunRecord
from ..history.sources import NotFoundError
from ..worker.logs import logger

_MOST_NEIGHBOURS = 50


@dataclass(frozen=True)
class Undo:
    """What an undo does, or would do. Paths are relative to the run's workspace."""

    restored: list[str] = field(default_factory=list[str])
    removed: list[str] = field(default_factory=list[str])
    conflicts: list[str] = field(default_factory=list[str])
    """Those of the above that someone else has changed."""
    not_undone: dict[str, str] = field(default_factory=dict[str, str])
    """By path, why it stays as it is."""
    steps_not_undone: list[int] = field(default_factory=list[int])
    """Those whose snapshot had failed."""


@dataclass
class _Way:
    """The way back for one path."""

    target: Entry | None
    last: Entry | None
    """As the run has left it."""
    is_edited: bool = False
    """Someone else has changed it between two of the run's calls, or may have after one whose end is not known."""


class RunFiles:
    """One run's snapshots. Its methods block."""

    def __init__(self, record: RunRecord, home: Path, gaps: Collection[int] = ()) -> None:
        """`gaps` are the steps whose snapshot has failed."""
        self._record = record
        self._gaps = sorted(gaps)
        self._home = home
        self._store = Store(home)
        self._log = Log(self._store, record.state.trace)
        self._first = next((mark for mark in self._log.marks() if record.id in mark.steps), None)
        self._undo_id = uuid4().hex

    @property
    def has_snapshots(self) -> bool:
        """Whether any was taken, or was meant to be."""
        return self._first is not None or bool(self._gaps)

    @property
    def are_elsewhere(self) -> bool:
        """Whether the run has changed files of which this machine has no snapshot."""
        changed = any(receipt.changed for receipt in self._record.receipts if receipt.step >= self._first_step)
        return changed and not self._first

    def neighbours(self) -> list[str]:
        """The other runs that have written in this run's workspace since it began, the latest first."""
        if not (first := self._first):
            return []
        logs = [log for log in Log.all_in(self._store) if log.file != self._log.file]
        recent = sorted((log for log in logs if log.written_at > first.at), key=lambda log: -log.written_at)
        marks = (mark for log in recent[:_MOST_NEIGHBOURS] for mark in log.marks() if not mark.is_undo)
        return list(dict.fromkeys(run for mark in marks if mark.workspace == first.workspace for run in mark.steps))

    def diff(self, step: int | None = None) -> bytes:
        """What the run, or one step, has changed, as a patch."""
        if step is not None:
            self._check_step(step)
        with self._store.locked():
            spans = [span for span in self._spans() if step in (None, self._step_of(span))]
            # An undo counts only if the run has gone on from it.
            while spans and spans[-1].before.is_undo:
                spans.pop()
            if gaps := [str(gap) for gap in self._gaps if step in (None, gap)]:
                logger.warning("the patch lacks these steps, whose snapshots had failed: %s", listed(gaps))
            workspaces = dict.fromkeys(span.before.workspace for span in spans)
            return b"".join(patch_of(self._store, one, self._changes(spans, one)) for one in workspaces)

    def undo(self, to: int | None = None, *, redo: bool = False, force: bool = False, dry_run: bool = False) -> Undo:
        """Put files back as step `to` found them, or as the run did. With `redo`, take the last undo back."""
        with self._store.locked():
            ways = self._ways_back(self._last_undo() if redo else self._spans_from(to))
            done = Undo(steps_not_undone=[] if redo else [gap for gap in self._gaps if gap >= (to or 0)])
            plans = {workspace: self._plan(workspace, its, done) for workspace, its in ways.items()}
            if dry_run:
                return done
            if done.conflicts and not force:
                remedy = "pass --force, or force=True, to put them back all the same"
                raise TimewardError(f"nothing was undone: someone else has changed {listed(done.conflicts)}; {remedy}")
            for workspace, (now, targets) in plans.items():
                if targets:
                    self._carry_out(workspace, now, targets, done)
        return done

    def copy_into(self, folder: Path, step: int, workspace: Path) -> None:
        """Fill a new folder with the workspace as a step found it."""
        source = str(workspace.resolve())
        with self._store.locked():
            spans = [span for span in self._spans() if span.before.workspace == source]
            earlier = [span.after for span in spans if self._step_of(span) < step and span.after]
            later = [span for span in spans if self._step_of(span) >= step]
            has_own = later and self._step_of(later[0]) == step
            if step in self._gaps or (self._gaps and not has_own):
                raise TimewardError(f"the files of step {step} are not known, since a snapshot of the run had failed")
            if has_own or (later and not earlier):
                snapshot = later[0].before.snapshot
            else:
                snapshot = earlier[-1].snapshot if earlier else self._snapshot(source)
            entries = {one.path: one.after for one in everything_in(self._store, snapshot) if one.is_saved}
            folder.mkdir(parents=True, exist_ok=True)
            if problems := restore(self._store, str(folder.resolve()), entries):
                path, why = next(iter(problems.items()))
                raise TimewardError(f"cannot write {folder / path}: {why}")

    def _spans(self) -> list[Span]:
        """The run's own. Raises `TimewardError` if it has written without snapshots here."""
        spans = [span for span in self._log.spans() if self._record.id in span.before.steps]
        opening = self._record.opening
        is_elsewhere = self.are_elsewhere
        if not spans and self._gaps:
            raise TimewardError(f"{self._record.id} has no snapshots: they failed, as its notice says")
        if not spans and (is_elsewhere or not (opening and opening.manifest.snapshots)):
            cause = "they are on the host that ran it, or were pruned" if is_elsewhere else "agent.snapshots was off"
            raise TimewardError(f"{self._record.id} has no snapshots here: {cause}")
        # The last attempt of a run that was ended from outside has no later snapshot yet.
        return [span if span.after or self._record.running else self._closed(span) for span in spans]

    @property
    def _first_step(self) -> int:
        origin = self._record.forked_from
        return origin.step if origin and origin.step else 1

    def _closed(self, span: Span) -> Span:
        mark = replace(span.before, is_after=True)
        return Span(span.before, self._log.add(mark, self._snapshot(mark.workspace)))

    def _step_of(self, span: Span) -> float:
        return span.before.steps[self._record.id]

    def _changes(self, spans: list[Span], workspace: str) -> Iterator[Change]:
        return (change for span in spans if span.before.workspace == workspace for change in span.changes(self._store))

    def _spans_from(self, step: int | None) -> list[Span]:
        if step is not None:
            self._check_step(step)
        return [span for span in self._spans() if self._step_of(span) >= (step or 0)]

    def _last_undo(self) -> list[Span]:
        if not (undos := [span for span in self._spans() if span.before.is_undo]):
            raise TimewardError(f"{self._record.id} has had no undo to take back")
        return [span for span in undos if span.before.attempt == undos[-1].before.attempt]

    def _ways_back(self, spans: list[Span]) -> dict[str, dict[str, _Way]]:
        """By workspace and path."""
        ways: dict[str, dict[str, _Way]] = {span.before.workspace: {} for span in spans}
        for span in spans:
            its = ways[span.before.workspace]
            is_doubtful = span.is_late and not span.ended_at(self._store)
            for change in span.changes(self._store):
                way = its.setdefault(change.path, _Way(target=change.before, last=change.before))
                # Calls that overlap each see the same change.
                way.is_edited |= is_doubtful or not (
                    is_same(way.last, change.before) or is_same(way.last, change.after)
                )
                way.last = change.after
        return ways

    def _plan(self, workspace: str, ways: dict[str, _Way], undo: Undo) -> tuple[str, dict[str, Entry | None]]:
        """A snapshot of a workspace as it is, and what each path is to become. The lists in `undo` are added to."""
        saved = [path for path, way in ways.items() if Change(path, way.target, way.last).is_saved]
        now = self._snapshot(workspace, saved)
        targets: dict[str, Entry | None] = {}
        moved = _moved_and_not_saved(workspace, ways)
        for path, way in sorted(ways.items()):
            change = Change(path, entry_at(self._store, now, path), way.target)
            shown = self._shown(workspace, change)
            if is_same(change.before, change.after):
                continue
            if not change.is_saved:
                kinds = {entry.kind for entry in (change.before, change.after) if entry}
                undo.not_undone[shown] = "it is ignored" if "ignored" in kinds else "it is over 20 MB, or unreadable"
                continue
            if f"{path}/".startswith(moved):
                undo.not_undone[shown] = "it was moved here from a place that has no snapshot"
                continue
            targets[path] = way.target
            (undo.restored if way.target else undo.removed).append(shown)
            if way.is_edited or not is_same(change.before, way.last):
                undo.conflicts.append(shown)
        return now, targets

    def _carry_out(self, workspace: str, now: str, targets: dict[str, Entry | None], undo: Undo) -> None:
        record = self._record
        assert self._first
        steps = {run: step for run, step in self._first.steps.items() if record.id.startswith(f"{run}.")}
        steps[record.id] = record.state.step + 0.5
        mark = Mark(attempt=f"{record.last.id} {self._undo_id}", workspace=workspace, steps=steps, is_undo=True)
        self._log.add(mark, now)
        problems = restore(self._store, workspace, targets)
        self._log.add(replace(mark, is_after=True), self._snapshot(workspace, list(targets)))
        for path, why in problems.items():
            shown = self._shown(workspace, Change(path, entry_at(self._store, now, path), targets[path]))
            (undo.restored if targets[path] else undo.removed).remove(shown)
            undo.not_undone[shown] = "it holds other files" if why == "Directory not empty" else why

    def _snapshot(self, workspace: str, also: list[str] | None = None) -> str:
        try:
            return take_snapshot(self._store, workspace, also=also or (), skip=existing(hidden_paths(self._home)))
        except OSError as error:
            raise TimewardError(f"cannot save {workspace}: {error.strerror}") from None
        except TimewardError as error:
            raise TimewardError(f"cannot save {workspace}: {error}") from None

    def _shown(self, workspace: str, change: Change) -> str:
        """A path for people: relative to the run's first workspace, and with a slash if it is only a folder's."""
        own = self._first.workspace if self._first else workspace
        is_folder = {entry.kind for entry in (change.before, change.after) if entry} == {"folder"}
        return encodable(os.path.relpath(f"{workspace}/{change.path}", own)) + ("/" if is_folder else "")

    def _check_step(self, step: int) -> None:
        last = self._record.state.step
        if not self._first_step <= step <= last:
            raise TimewardError(
                f"{self._record.id} has steps {self._first_step} to {last} of its own, and no step {step}"
            )


def _moved_and_not_saved(workspace: str, ways: dict[str, _Way]) -> tuple[str, ...]:
    """The paths, each with a slash, to which the run has moved something ignored. They hold its only copy."""
    gone = [way.target for way in ways.values() if way.target and way.target.kind in ("ignored", "unsaved")]
    sizes_and_times = {entry.stamp[1:3] for entry in gone if entry.stamp}
    found: list[str] = []
    for path in ways if sizes_and_times else ():
        with suppress(OSError):
            facts = os.lstat(f"{workspace}/{path}")
            found += [f"{path}/"] if (facts.st_size, facts.st_mtime_ns) in sizes_and_times else []
    return tuple(found)


def account_of_undos(record: RunRecord, home: Path) -> str:
    """What the model is to be told of the undos since the run's latest execution began."""
    store = Store(home)
    spans = [span for span in Log(store, record.state.trace).spans() if span.before.attempt.startswith(record.last.id)]
    try:
        with store.locked():
            changes = [change for span in spans for change in span.changes(store) if change.is_of_a_file]
    except PrunedError:
        return "A person has put files back as they were earlier. Read a file before you rely on it."
    paths = sorted({encodable(change.path) for change in changes})
    return f"A person has used undo on these files, so read them again: {listed(paths)}." if paths else ""


async def gaps_of(client: Client, record: RunRecord) -> set[int]:
    """The steps of a run in which a snapshot has failed, for a call of its own or of a sub-agent's."""
    gaps = {receipt.step for receipt in record.receipts if receipt.snapshot_failed}
    for run_id in record.sub_runs:
        with suppress(NotFoundError):
            sub_run = await read_run(client, run_id)
            caller = sub_run.start.caller
            if caller and record.id in caller.steps and await gaps_of(client, sub_run):
                gaps.add(caller.steps[record.id])
    return gaps
