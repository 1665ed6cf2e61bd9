"""What a worker does around a call that may write: it takes snapshots, and watches the agent's own files."""

import asyncio
import json
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf

from ...config.definition import Definition, Tool
from ...core.budget import Budget
from ...core.manifest import server_of
from ...core.outcome import Outcome
from ...core.terminal import one_line
from ..ladder import unless_halted
from ..running import RunningAttempt
from ..tools.environment import ToolEnvironment
from ..tools.work import Work
from .log import Mark
from .store import SNAPSHOTS

_BEFORE = Budget(soft_ms=14_000, grace_ms=500, hard_ms=15_000)
_AFTER = Budget(soft_ms=9000, grace_ms=500, hard_ms=10_000)
_PRUNING = Budget(soft_ms=600_000, grace_ms=500, hard_ms=601_000)
_REST_S = 300
"""After a snapshot has failed, none is tried for this long."""
_FENCE_S = 5


@dataclass(frozen=True)
class Family:
    """The run that a call belongs to, as the store knows it."""

    trace: str
    retention_ms: int


class Watcher:
    """Watches the workspace of one agent on one worker."""

    def __init__(self, definition: Definition, environment: ToolEnvironment) -> None:
        self._definition = definition
        self._environment = environment
        self._workspace = str(definition.workspace.resolve())
        self._own_output = [os.path.realpath(stream) for stream in ("/dev/stdout", "/dev/stderr")]
        """A log of this process's may lie in the workspace, and is no change of the run's."""
        self._rests_until = -inf
        self._problem = ""
        self._told: set[str] = set()
        self._pruning: asyncio.Task[Outcome] | None = None

    async def close(self) -> None:
        if self._pruning:
            self._pruning.cancel()

    async def around(self, work: Work, family: Family, run: Callable[[], Awaitable[Outcome]]) -> Outcome:
        """Make an attempt, and say in its outcome what it has changed."""
        if not self._may_write(work.tool):
            return await run()
        is_file_tool = work.tool.section.builtin not in (None, "bash")
        during = f"a call to {work.tool.spec.name}"
        watch = None if is_file_tool else self._environment.watch_own_files(during, work.running.run_id)
        try:
            takes_snapshots = self._definition.manifest.snapshots
            outcome = await self._between_snapshots(work, family, run) if takes_snapshots else await run()
        finally:
            changed = watch.end() if watch else []
        if not changed:
            return outcome
        notice = f"{work.tool.spec.name} has changed {', '.join(changed)}; it is not loaded until a person accepts that"
        return replace(outcome, notice=notice)

    async def aftermath(self, running: RunningAttempt, family: Family) -> Outcome:
        """What an attempt has changed whose worker was lost."""
        mark = replace(self._mark(running), is_after=True, ended_by=time.time())
        found = await self._snapshot(mark, family, _AFTER)
        return Outcome(changed=found.changed, changed_count=found.changed_count) if found else Outcome()

    def _may_write(self, tool: Tool) -> bool:
        spec = tool.spec
        is_remote = spec.kind == "http" or (spec.kind == "mcp" and self._definition.file.mcp[server_of(spec.name)].url)
        return not is_remote and (spec.policy.effect != "read" or tool.section.builtin in ("write_file", "edit_file"))

    async def _between_snapshots(self, work: Work, family: Family, run: Callable[[], Awaitable[Outcome]]) -> Outcome:
        running = work.running
        also = self._written_by(work)
        ended_by = time.time() + (_BEFORE.hard_ms + running.attempt.budget.hard_ms) / 1000 + _FENCE_S
        mark = replace(self._mark(running), ended_by=ended_by)
        taking = asyncio.ensure_future(self._snapshot(mark, family, _BEFORE, also=also))
        taken = await unless_halted(running, taking) and taking.result()
        if not taken:
            return self._with_notice(replace(await run(), snapshot_failed=not running.halted), running.run_id)
        facts = json.loads(taken.text)
        before = replace(mark, snapshot=facts["snapshot"], at=facts["at"])
        running.end_file = str(before.end_file(self._environment.home / SNAPSHOTS))
        found = None
        try:
            outcome = await run()
        finally:
            if running.halted != "worker_lost":
                after = replace(mark, is_after=True, ended_by=None)
                found = await self._snapshot(after, family, _AFTER, before=before, also=also)
        if facts["prune"] and (not self._pruning or self._pruning.done()):
            arguments = {"home": str(self._environment.home), "retention_s": family.retention_ms / 1000}
            self._pruning = asyncio.create_task(self._environment.call("prune", arguments, _PRUNING))
        if not found:
            return self._with_notice(outcome, running.run_id)
        return replace(outcome, changed=found.changed, changed_count=found.changed_count)

    def _mark(self, running: RunningAttempt) -> Mark:
        attempt = running.attempt
        parts = (running.run_id, attempt.step, attempt.call.id, attempt.call.name, attempt.role, attempt.number)
        steps: dict[str, float] = {**attempt.above, running.run_id: attempt.step}
        return Mark(attempt=" ".join(map(str, parts)), workspace=self._workspace, steps=steps)

    def _written_by(self, work: Work) -> list[str]:
        """The file that a file tool is to write, which is taken even if it is ignored."""
        if work.tool.section.builtin not in ("write_file", "edit_file") or "\0" in work.arguments["path"]:
            return []
        path = os.path.relpath(os.path.realpath(work.workspace / work.arguments["path"]), self._workspace)
        return [] if path.partition("/")[0] in (".", "..") else [path]

    async def _snapshot(
        self, mark: Mark, family: Family, budget: Budget, *, before: Mark | None = None, also: list[str] | None = None
    ) -> Outcome | None:
        """None if it has failed, or if snapshots are resting after a failure."""
        if time.monotonic() < self._rests_until:
            return None
        environment = self._environment
        arguments = {"home": str(environment.home), "trace": family.trace, "mark": mark, "before": before}
        outcome = Outcome("no process could be started for it", "unavailable")
        with suppress(OSError):
            more = {"also": also or [], "skip": [*environment.hidden_in(self._workspace), *self._own_output]}
            outcome = await environment.call("snapshot", arguments | more, budget)
        if outcome.ok:
            return outcome
        self._problem = "it took too long" if outcome.killed else one_line(outcome.text, 200)
        self._rests_until = time.monotonic() + _REST_S
        self._told.clear()
        return None

    def _with_notice(self, outcome: Outcome, run_id: str) -> Outcome:
        """Tell each run once that its changes cannot be undone."""
        if time.monotonic() >= self._rests_until or run_id in self._told:
            return outcome
        self._told.add(run_id)
        remedy = "list its large folders in .gitignore, or set agent.snapshots: false"
        return replace(outcome, notice=f"no snapshot of {self._workspace} ({self._problem}), so no undo; {remedy}")
