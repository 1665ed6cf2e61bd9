"""Running a batch: a few tasks at a time, none while a dependency is down, and each to one result."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine, Iterable
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from time import monotonic, time
from typing import Any

from ...config.definition import Definition
from ...config.prices import has_price
from ...core.duration import format_duration, parse_duration
from ...core.errors import TimewardError
from ...core.placement import Placement
from ...core.terminal import dollars, listed
from ...history.dead_letters import status_of
from ...history.family import Family, read_family
from ...history.result import result_of
from ..hosting import Hosting
from ..runs import Runs
from ..service import has_standing_worker
from ..starts import id_prefix
from .findings import Findings, findings_of
from .outages import Outages, Sample
from .results import ResultFile, TaskResult, new_batch_id
from .tasks import Task, TaskLike, TaskStore

CONCURRENCY = 8
MAX_PAUSE = "15m"
_MOST_AT_ONCE = 1000
_FAIR_TRIES = 2
"""How often a task is run again after its tool has answered others, before the failure counts as the task's own."""
_FIRST_PROBE_S = 1
_PROBE_A_CALL_S = 15
_PROBE_A_TASK_S = 60
"""The longest waits between two probes of each kind. One that is a task costs tokens."""

_Work = Coroutine[Any, Any, TaskResult[Any] | None]


class BatchStoppedError(TimewardError):
    """A batch has stopped before each task had a result. Run again with the same output, it picks up from there."""


@dataclass
class Tally:
    """How far a batch has come, with the results from before it was picked up."""

    total: int = 0
    done: int = 0
    picked_up: int = 0
    """Those of `done` that had their result before."""
    failed: int = 0
    cost_usd: float = 0
    paused_for: tuple[str, ...] = ()
    """The dependencies that it waits for."""


@dataclass(frozen=True)
class _Job:
    """A task, and the runs that it has had."""

    task: Task
    runs: int = 0
    cost_usd: float | None = None
    fair_tries: int = 0
    findings: Findings | None = None
    """Of its last run."""


class Batch:
    """The tasks of one agent. Each has a run whose ID follows from the task, so none is started twice."""

    def __init__(
        self, hosting: Hosting, *, concurrency: int, max_cost: float | None, max_pause: str, deps: object = None
    ) -> None:
        assert hosting.definition
        self.tally = Tally()
        self._agent = hosting.definition
        _check_limits(self._agent, concurrency, max_cost)
        self._runs = Runs.on(hosting.sibling())
        self._concurrency = concurrency
        self._max_cost = max_cost
        try:
            self._max_pause_s = parse_duration(str(max_pause)) / 1000
        except ValueError as error:
            raise TimewardError(f"the longest pause: {error}") from None
        self._deps = deps
        self._id = new_batch_id()
        self._began_at = round(time() * 1000)
        self._placement: Placement | None = None
        self._outages = Outages()
        self._waiting: list[_Job] = []
        """Those whose last run lacked a dependency."""
        self._running: set[asyncio.Task[TaskResult[Any] | None]] = set()
        self._paused_at: float | None = None
        self._probe: asyncio.Task[TaskResult[Any] | None] | None = None
        self._probes = 0
        self._probe_at = 0.0
        self._stop: BaseException | None = None
        """Why no more is started."""

    async def results(self, tasks: Path | Iterable[TaskLike], output: Path | None) -> AsyncGenerator[TaskResult[Any]]:
        """Each new result as it comes. Closing this early cancels the runs that are under way."""
        async with AsyncExitStack() as stack:
            store = stack.enter_context(closing(await asyncio.to_thread(TaskStore, tasks)))
            self.tally.total = store.total
            file = stack.enter_context(ResultFile(output)) if output else None
            if file:
                await asyncio.to_thread(self._pick_up, store, file)
            self._pending = store.pending()
            self._next_task = next(self._pending, None)
            if self._next_task:
                self._id = file.batch_id() if file else self._id
                await self._find_workers(stack)
            stack.push_async_callback(self._cancel)
            while self._start_what_may():
                for result in await self._finished():
                    if file:
                        file.add(result)
                    self._count(result)
                    yield result
            if self._stop:
                raise self._stop
            if file:
                file.finish()

    def _pick_up(self, store: TaskStore, file: ResultFile) -> None:
        for result in file.earlier():
            if not (task := store.mark_done(result.id)):
                continue
            if task.digest not in result.run:
                remedy = "give each task an id that stays, remove that line, or name another output"
                raise TimewardError(f'{file.path} has a result of another task with the id "{result.id}"; {remedy}')
            self._count(result)
            self.tally.picked_up += 1
            self.tally.cost_usd += result.cost_usd or 0

    def _count(self, result: TaskResult[Any]) -> None:
        self.tally.done += 1
        self.tally.failed += not result.ok

    async def _find_workers(self, stack: AsyncExitStack) -> None:
        hosting = self._runs.hosting
        await stack.enter_async_context(hosting.kept_warm())
        standing = await hosting.standing_placement_for(self._agent)
        if self._deps is None and await has_standing_worker(hosting, standing):
            self._placement = standing

    async def _cancel(self) -> None:
        for running in self._running:
            running.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    # What is started, and when.

    def _start_what_may(self) -> bool:
        """Returns False once the batch is over."""
        while not self._outages.down and self._has_room() and (job := self._next_job()):
            self._paused_at = None
            self._start(self._run(job))
        awaited = self._awaited()
        self.tally.paused_for = tuple(awaited)
        if awaited:
            self._pause(awaited)
        else:
            self._paused_at = None
        return bool(self._running or (awaited and not self._stop))

    def _start(self, work: _Work) -> asyncio.Task[TaskResult[Any] | None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        return task

    async def _finished(self) -> list[TaskResult[Any]]:
        """Wait for a run to end, but during a pause only briefly."""
        if not self._running:
            await asyncio.sleep(0.1)
            return []
        timeout = 0.1 if self._paused_at else None
        ended, self._running = await asyncio.wait(self._running, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        for task in ended:
            # The other runs may finish first, since to cancel them would waste their work.
            self._stop = self._stop or task.exception()
        return [result for task in ended if not task.exception() and (result := task.result())]

    def _has_room(self) -> bool:
        """Whether one more run may start. Each that is under way is expected to cost the mean so far."""
        tally = self.tally
        if self._stop or len(self._running) >= self._concurrency or not (self._next_task or self._waiting):
            return False
        if self._max_cost is None:
            return True
        # Until one has ended, nothing is known of what a task costs.
        is_known = tally.done or self._waiting
        expected = tally.cost_usd / max(1, tally.done + len(self._waiting)) * (len(self._running) + 1)
        if tally.cost_usd + expected <= self._max_cost and (is_known or not self._running):
            return True
        if not self._running:
            spent = f"{dollars(tally.cost_usd)} is spent, and one more task would pass {dollars(self._max_cost)}"
            self._stop = BatchStoppedError(f"{spent}; run it again with a higher limit to go on")
        return False

    def _next_job(self) -> _Job | None:
        """One whose dependencies are back, or else a new one."""
        for job in self._waiting:
            if not self._lacked_by(job):
                self._waiting.remove(job)
                return replace(job, fair_tries=job.fair_tries + 1)
        return self._new_job()

    def _new_job(self) -> _Job | None:
        if not (task := self._next_task):
            return None
        self._next_task = next(self._pending, None)
        return _Job(task)

    def _lacked_by(self, job: _Job) -> list[str]:
        """The dependencies that have answered nobody since they failed this one."""
        unanswered = job.findings.unanswered if job.findings else {}
        return [name for name, one in unanswered.items() if not self._outages.has_answered_since(name, one.at)]

    def _awaited(self) -> list[str]:
        """The dependencies that keep the batch from going on."""
        if self._next_task:
            return self._outages.down
        lacked = [name for job in self._waiting for name in self._lacked_by(job)]
        return list(dict.fromkeys((*self._outages.down, *lacked))) if self._waiting else []

    # During a pause.

    def _pause(self, awaited: list[str]) -> None:
        now = monotonic()
        if self._paused_at is None:
            self._paused_at = now
            self._probes = 0
            self._probe_at = now + _FIRST_PROBE_S
        elif self._probe and not self._probe.done():
            return
        elif now - self._paused_at > self._max_pause_s:
            down = f"{listed(awaited)} has not answered for {format_duration(self._max_pause_s * 1000)}"
            self._stop = self._stop or BatchStoppedError(f"{down}; run the batch again once that is back")
        elif now >= self._probe_at and self._has_room():
            self._probes += 1
            self._start_probe(awaited[self._probes % len(awaited)])

    def _start_probe(self, name: str) -> None:
        """Find out whether a dependency is back: by one call if that is harmless, and otherwise by one task."""
        waiting = [job for job in self._waiting if job.findings and name in job.findings.unanswered]
        fair = self._outages.answered_before.get(name)
        calls = [
            Sample(call, job.task.context)
            for job in waiting
            if (call := job.findings and job.findings.unanswered[name].call)
        ]
        sample = fair or next(iter(calls), None)
        is_a_call = sample is not None and _only_reads(self._agent, name)
        # A new task shows whether those that wait have only themselves to blame.
        doubts = self._outages.may_be_the_inputs(name) and not (fair and is_a_call) and self._probes % 3 == 0
        new = self._new_job() if doubts or not (is_a_call or waiting) else None
        longest_s = _PROBE_A_TASK_S
        if new:
            self._probe = self._start(self._run(new))
        elif sample and is_a_call:
            self._probe = self._start(self._call(sample))
            longest_s = _PROBE_A_CALL_S
        elif job := next(iter(waiting or self._waiting), None):
            self._waiting.remove(job)
            self._probe = self._start(self._run(job))
        self._probe_at = monotonic() + min(_FIRST_PROBE_S * 2 ** min(self._probes, 10), longest_s)

    async def _call(self, sample: Sample) -> None:
        run_id = f"{id_prefix(self._agent.name)}-{self._id}-probe-{new_batch_id()}"
        await self._runs.see_through(
            self._agent, sample.call, id=run_id, context=sample.context, deps=self._deps, placement=self._placement
        )
        family = await self._read(run_id)
        self._outages.learn("probe", sample.context, findings_of(family))
        await self._discard_dead_letters(family)

    # One task.

    async def _run(self, job: _Job) -> TaskResult[Any] | None:
        """Give a task its next run. Returns None if it is to have another, once its dependencies are back."""
        task = job.task
        if job.runs and (family := await self._retire(job)):
            return self._result(job, family, findings_of(family))
        for number in count(job.runs + 1):
            family = await self._see_through(task, self._run_id(task, number))
            findings = findings_of(family)
            cost = family.record.state.usage.cost_usd
            self.tally.cost_usd += cost or 0
            cost = job.cost_usd if cost is None else cost + (job.cost_usd or 0)
            job = replace(job, runs=number, cost_usd=cost, findings=findings)
            # Before the batch was killed, it may have run this task again.
            if findings.unanswered and await self._runs.exists(self._run_id(task, number + 1)):
                continue
            self._outages.learn(str(task.id), task.context, findings)
            is_final = family.record.stop_reason in ("cancelled", "escalated") or job.fair_tries >= _FAIR_TRIES
            if is_final or findings.has_written or not findings.unanswered:
                return self._result(job, family, findings)
            break
        self._waiting.append(job)
        return None

    def _run_id(self, task: Task, number: int) -> str:
        first = f"{id_prefix(self._agent.name)}-{self._id}-{task.digest}"
        return first if number == 1 else f"{first}-{number}"

    async def _see_through(self, task: Task, run_id: str) -> Family:
        await self._runs.see_through(
            self._agent, task.text, id=run_id, context=task.context, deps=self._deps, placement=self._placement
        )
        family = await self._read(run_id)
        if family.record.stop_reason == "cancelled" and family.record.last.started_at < self._began_at:
            # It was cancelled with the batch.
            with suppress(TimewardError):
                await self._runs.resume(run_id, deps=self._deps)
            return await self._read(run_id)
        return family

    async def _read(self, run_id: str) -> Family:
        return await read_family((await self._runs.hosting.connect()).client, await self._runs.read(run_id))

    async def _retire(self, job: _Job) -> Family | None:
        """Make sure that a task's last run makes no write from now on. Returns that run if it has made one since."""
        run_id = self._run_id(job.task, job.runs)
        family = await self._read(run_id)
        if await self._discard_dead_letters(family):
            family = await self._read(run_id)
        if family.record.running:
            # Somebody has resumed it.
            return await self._see_through(job.task, run_id)
        return family if findings_of(family).has_written else None

    async def _discard_dead_letters(self, family: Family) -> bool:
        entries = [its.id for one in family.members for its in one.dead_letters.values() if status_of(its) == "open"]
        for entry in entries:
            with suppress(TimewardError):
                await self._runs.discard(entry, "Its batch has made the call again.", by="batch")
        return bool(entries)

    def _result(self, job: _Job, family: Family, findings: Findings) -> TaskResult[Any]:
        run = result_of(family.record)
        return TaskResult(
            id=job.task.id,
            run=run.id,
            stop_reason=run.stop_reason or "internal_error",
            confidence=run.confidence,
            output=run.output,
            cost_usd=job.cost_usd and round(job.cost_usd, 9),
            error=run.error,
            lacked=(*findings.unanswered, *findings.refused),
        )


def _only_reads(agent: Definition, name: str | None) -> bool:
    """Whether a tool and its fallbacks can be called with no write, and with nobody being asked."""
    if name is None:
        return True
    spec = agent.manifest.tools.get(name)
    return bool(spec and spec.policy.effect == "read" and not spec.gates and _only_reads(agent, spec.fallback))


def _check_limits(agent: Definition, concurrency: int, max_cost: float | None) -> None:
    if not 1 <= concurrency <= _MOST_AT_ONCE:
        raise TimewardError(f"concurrency must be from 1 to {_MOST_AT_ONCE:,}")
    if max_cost is None:
        return
    if not max_cost > 0:
        raise TimewardError("the most that a batch may cost must be above 0")
    for member in agent.family:
        for model in member.manifest.models:
            if not has_price(model, member.manifest.spec_of(model), member.file):
                raise TimewardError(f"a limit on cost needs the price of {model}; give it under agent.prices")
