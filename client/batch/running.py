"""Running a batch: a few tasks at a time, none while a dependency is down, and each to one result."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine, Iterable
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Any
from uuid import uuid4

from ...config.definition import Definition
from ...config.prices import has_price
from ...core.duration import format_duration, parse_duration
from ...core.errors import TimewardError
from ...core.terminal import dollars, listed
from ..hosting import Hosting
from ..starts import id_prefix
from .jobs import Job, TaskRuns
from .outages import Outages, Sample
from .results import ResultFile, TaskResult
from .tasks import TaskLike, TaskStore

CONCURRENCY = 8
MAX_PAUSE = "15m"
_MOST_AT_ONCE = 1000
_TICK_S = 0.1
_LOOK_EVERY_S = 10
_FIRST_DOUBT_S = 90
_DOUBT_EVERY_S = 300
_FIRST_PROBE_S = 1
_PROBE_A_CALL_S = 15
_PROBE_A_TASK_S = 60
"""The longest waits between two probes of each kind. One that is a task costs tokens."""

_Work = Coroutine[Any, Any, TaskResult[Any] | None]
_Running = asyncio.Task[TaskResult[Any] | None]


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


@dataclass(kw_only=True)
class _Pause:
    """One wait for dependencies that are down."""

    began_at: float
    probe_at: float
    probes: int = 0
    new_tasks: int = 0
    probe: _Running | None = None
    job: Job | None = None
    """The task that the latest probe runs, if it is one."""

    @property
    def is_probing(self) -> bool:
        return bool(self.probe and not self.probe.done())


class Batch:
    """The tasks of one agent. Each has a run whose ID follows from the task, so none is started twice."""

    def __init__(
        self, hosting: Hosting, *, concurrency: int, max_cost: float | None, max_pause: str, deps: object = None
    ) -> None:
        assert hosting.definition
        self.tally = Tally()
        self._agent = hosting.definition
        _check_limits(self._agent, concurrency, max_cost)
        self._task_runs = TaskRuns(hosting.sibling(), deps)
        self._concurrency = concurrency
        self._max_cost = max_cost
        try:
            self._max_pause_s = parse_duration(str(max_pause)) / 1000
        except ValueError as error:
            raise TimewardError(f"the longest pause: {error}") from None
        self._outages = Outages()
        self._waiting: list[Job] = []
        """Those whose last run lacked a dependency."""
        self._running: set[_Running] = set()
        self._pause: _Pause | None = None
        self._retrying: list[str] = []
        """The dependencies that all the runs under way were last seen to retry."""
        self._look_at = monotonic() + min(_LOOK_EVERY_S, self._max_pause_s)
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
                new_id = f"{id_prefix(self._agent.name)}-{uuid4().hex[:8]}"
                await stack.enter_async_context(self._task_runs.served(file.batch_id(new_id) if file else new_id))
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
            if task.digest != result.task_digest:
                remedy = "give each task an id that stays, remove that line, or name another output"
                raise TimewardError(f'{file.path} has a result of another task with the id "{result.id}"; {remedy}')
            self._count(result)
            self.tally.picked_up += 1
            self.tally.cost_usd += result.cost_usd or 0

    def _count(self, result: TaskResult[Any]) -> None:
        self.tally.done += 1
        self.tally.failed += not result.ok

    async def _cancel(self) -> None:
        for running in self._running:
            running.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    # What is started, and when.

    def _start_what_may(self) -> bool:
        """Returns False once the batch is over."""
        while not self._outages.down and self._has_room() and (job := self._next_job()):
            self._pause = None
            self._start(self._run(job))
        if awaited := self._awaited():
            self._pause = self._pause or _Pause(began_at=monotonic(), probe_at=monotonic() + _FIRST_PROBE_S)
            self._sit_out(self._pause, awaited)
        else:
            self._pause = None
        self.tally.paused_for = tuple(awaited or self._retrying)
        return bool(self._running or (awaited and not self._stop))

    def _start(self, work: _Work) -> _Running:
        task = asyncio.create_task(work)
        self._running.add(task)
        return task

    async def _finished(self) -> list[TaskResult[Any]]:
        """Wait a moment for runs to end."""
        if not self._running:
            await asyncio.sleep(_TICK_S)
            return []
        ended, self._running = await asyncio.wait(self._running, timeout=_TICK_S, return_when=asyncio.FIRST_COMPLETED)
        for task in ended:
            # The other runs may finish first, since to cancel them would waste their work.
            self._stop = self._stop or task.exception()
        if ended:
            self._retrying = []
            self._look_at = monotonic() + min(_LOOK_EVERY_S, self._max_pause_s)
        elif monotonic() > self._look_at:
            await self._look_at_runs()
        return [result for task in ended if not task.exception() and (result := task.result())]

    async def _look_at_runs(self) -> None:
        """A run may retry for an hour before it ends. While all do, the batch is paused just the same."""
        retrying = await self._task_runs.retrying()
        self._retrying = list(retrying)
        self._look_at = monotonic() + min(_LOOK_EVERY_S, max(1, self._max_pause_s))
        if retrying and min(retrying.values()) / 1000 > self._max_pause_s:
            raise self._too_long(self._retrying)

    def _too_long(self, awaited: list[str]) -> BatchStoppedError:
        down = f"{listed(awaited)} has not answered for {format_duration(self._max_pause_s * 1000)}"
        return BatchStoppedError(f"{down}; run the batch again once that is back")

    def _has_room(self) -> bool:
        """Whether one more run may start. Each that is under way is expected to cost the mean so far."""
        tally = self.tally
        if self._stop or len(self._running) >= self._concurrency or not (self._next_task or self._waiting):
            return False
        if self._max_cost is None:
            return True
        # Until one has ended, nothing is known of what a task costs.
        ended = tally.done + len(self._waiting)
        expected = tally.cost_usd / max(1, ended) * (len(self._running) + 1)
        if tally.cost_usd + expected <= self._max_cost and (ended or not self._running):
            return True
        if not self._running:
            spent = f"{dollars(tally.cost_usd)} is spent, and one more task would pass {dollars(self._max_cost)}"
            self._stop = BatchStoppedError(f"{spent}; run it again with a higher limit to go on")
        return False

    def _next_job(self) -> Job | None:
        """One whose dependencies are back, or else a new one."""
        for job in self._waiting:
            if not self._lacked_by(job):
                self._waiting.remove(job)
                return replace(job, fair_tries=job.fair_tries + 1)
        return self._new_job()

    def _new_job(self) -> Job | None:
        if not (task := self._next_task):
            return None
        self._next_task = next(self._pending, None)
        return Job(task)

    async def _run(self, job: Job) -> TaskResult[Any] | None:
        """Give a task its next run. Returns None if it is to have another, once its dependencies are back."""
        after, result = await self._task_runs.advance(job)
        self.tally.cost_usd += (after.cost_usd or 0) - (job.cost_usd or 0)
        self._outages.learn(str(job.task.id), job.task.context, after.findings)
        if result:
            return result
        self._waiting.append(after)
        return None

    def _lacked_by(self, job: Job) -> list[str]:
        """The dependencies that have answered nobody since they failed this one."""
        unanswered = job.findings.unanswered
        return [name for name, one in unanswered.items() if not self._outages.has_answered_since(name, one.at)]

    def _awaited(self) -> list[str]:
        """The dependencies that keep the batch from going on."""
        if self._next_task:
            return self._outages.down
        probing = self._pause.job if self._pause and self._pause.is_probing else None
        waiting = [*self._waiting, *filter(None, [probing])]
        lacked = [name for job in waiting for name in self._lacked_by(job)]
        return list(dict.fromkeys((*self._outages.down, *lacked))) if waiting else []

    # During a pause.

    def _sit_out(self, pause: _Pause, awaited: list[str]) -> None:
        if pause.is_probing:
            return
        if monotonic() - pause.began_at > self._max_pause_s:
            self._stop = self._stop or self._too_long(awaited)
        elif monotonic() >= pause.probe_at and self._has_room():
            pause.probes += 1
            self._probe(pause, awaited[pause.probes % len(awaited)])

    def _probe(self, pause: _Pause, name: str) -> None:
        """Find out whether a dependency is back: by one call if that is harmless, and otherwise by one task."""
        waiting = [job for job in self._waiting if name in job.findings.unanswered]
        fair = self._outages.answered_before.get(name)
        failed = [Sample(call, job.task.context) for job in waiting if (call := job.findings.unanswered[name].call)]
        sample = (fair or next(iter(failed), None)) if _only_reads(self._agent, name) else None
        has_doubts = not (fair and sample) and self._doubts_the_outage(pause, name)
        longest_s = _PROBE_A_TASK_S
        pause.job = None
        if (has_doubts or not (sample or waiting)) and (new := self._new_job()):
            pause.new_tasks += 1
            pause.job = new
            pause.probe = self._start(self._probe_with(new, name))
        elif sample:
            pause.probe = self._start(self._call(sample))
            longest_s = _PROBE_A_CALL_S
        elif job := next(iter(waiting or self._waiting), None):
            self._waiting.remove(job)
            pause.job = job
            pause.probe = self._start(self._run(job))
        wait_s = min(_FIRST_PROBE_S * 2 ** min(pause.probes, 10), longest_s, max(1, self._max_pause_s / 4))
        pause.probe_at = monotonic() + wait_s

    def _doubts_the_outage(self, pause: _Pause, name: str) -> bool:
        """Whether it is time for a new task to show if those that wait have only their own inputs to blame."""
        if self._outages.may_be_the_inputs(name):
            return pause.probes % 3 == 0
        due_s = min(_FIRST_DOUBT_S, self._max_pause_s / 2) + pause.new_tasks * _DOUBT_EVERY_S
        return monotonic() - pause.began_at > due_s

    async def _probe_with(self, job: Job, name: str) -> TaskResult[Any] | None:
        result = await self._run(job)
        if result and result.ok:
            # Whether or not that dependency is back, other tasks can do without it.
            self._outages.forget(name)
        return result

    async def _call(self, sample: Sample) -> None:
        self._outages.learn("probe", sample.context, await self._task_runs.call(sample))


def _only_reads(agent: Definition, name: str) -> bool:
    """Whether a tool and its fallbacks can be called with no write, and with nobody being asked."""
    specs = agent.manifest.with_fallbacks(name)
    return bool(specs) and all(spec.policy.effect == "read" and not spec.gates for spec in specs)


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
