"""The runs of a batch's tasks. A run's ID follows from its task's, so that none is started twice."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from time import time
from typing import Any
from uuid import uuid4

from temporalio.service import RPCError

from ...core.digest import digest
from ...core.errors import TimewardError
from ...core.outcome import Call
from ...core.placement import Placement
from ...history.dead_letters import status_of
from ...history.family import Family, read_family
from ...history.result import result_of
from ...history.sources import NotFoundError
from ..hosting import Hosting
from ..runs import Runs
from ..service import has_standing_worker
from ..starts import OtherRunError
from .findings import Findings, findings_of, retrying_for
from .outages import Sample
from .results import TaskResult
from .tasks import Task

_FAIR_TRIES = 2
"""How often a task is run again after its tool has answered others, before the failure counts as the task's own."""
_INTERRUPTED = "You were interrupted, and can go on now. A call that was cancelled may still have to be made."


@dataclass(frozen=True)
class Job:
    """A task, and the runs that it has had."""

    task: Task
    runs: int = 0
    cost_usd: float | None = None
    fair_tries: int = 0
    findings: Findings = field(default_factory=Findings)
    """Of its last run."""


class TaskRuns:
    """Starts, picks up and reads the runs of one batch."""

    def __init__(self, hosting: Hosting, deps: object) -> None:
        assert hosting.definition
        self._agent = hosting.definition
        self._runs = Runs.on(hosting)
        self._deps = deps
        self._began_at = round(time() * 1000)
        self._batch_id = ""
        self._placement: Placement | None = None
        self._under_way: list[str] = []

    @asynccontextmanager
    async def served(self, batch_id: str) -> AsyncGenerator[None]:
        """Have workers for as long as the block runs: the agent's standing ones, or else one of this process."""
        hosting = self._runs.hosting
        self._batch_id = batch_id
        async with hosting.kept_warm():
            standing = await hosting.standing_placement_for(self._agent)
            if self._deps is None and await has_standing_worker(hosting, standing):
                self._placement = standing
            yield

    async def advance(self, job: Job) -> tuple[Job, TaskResult[Any] | None]:
        """Give a task its next run. There is no result yet if it is to have another."""
        if job.runs and (family := await self._retire(job)):
            job = replace(job, findings=findings_of(family))
            return job, _result(job, family)
        while True:
            run_id = self._run_id(job.task, job.runs + 1)
            family = await self._see_through(job.task, run_id)
            was_interrupted = self._was_cancelled_before(family)
            if was_interrupted and findings_of(family).has_written:
                await self._runs.resume(run_id, _INTERRUPTED, deps=self._deps)
                family = await self._read(run_id)
                was_interrupted = False
            job = _after(job, family)
            if was_interrupted:
                await self._discard_dead_letters(family)
            # Before the batch was killed, it may have run this task again.
            elif not (job.findings.unanswered and await self._runs.exists(self._run_id(job.task, job.runs + 1))):
                break
        is_final = family.record.stop_reason in ("cancelled", "escalated") or job.fair_tries >= _FAIR_TRIES
        may_run_again = job.findings.unanswered and not (is_final or job.findings.has_written)
        return job, None if may_run_again else _result(job, family)

    async def call(self, sample: Sample) -> Findings:
        """Make one call, with no model."""
        family = await self._run(sample.call, f"{self._batch_id}-probe-{uuid4().hex[:8]}", sample.context)
        await self._discard_dead_letters(family)
        return findings_of(family)

    async def retrying(self) -> dict[str, int]:
        """If each run under way is retrying a dependency: by dependency, for how many ms all of them have been."""
        times: dict[str, int] = {}
        now_ms = round(time() * 1000)
        for run_id in list(self._under_way):
            found = None
            with suppress(NotFoundError, RPCError):
                found = retrying_for(await self._read(run_id), now_ms)
            if not found:
                return {}
            name, ms = found
            times[name] = min(times.get(name, now_ms - self._began_at), ms)
        return times

    def _run_id(self, task: Task, number: int) -> str:
        first = f"{self._batch_id}-{digest(str(task.id), length=12)}"
        return first if number == 1 else f"{first}-{number}"

    def _was_cancelled_before(self, family: Family) -> bool:
        """Whether a run was cancelled with an earlier batch, and not by a person during this one."""
        return family.record.stop_reason == "cancelled" and family.record.last.last_event_at < self._began_at

    async def _see_through(self, task: Task, run_id: str) -> Family:
        try:
            return await self._run(task.text, run_id, task.context)
        except OtherRunError:
            remedy = "put that back as it was, or give the task another id"
            raise TimewardError(
                f'the task "{task.id}" or its agent has changed since {run_id} began; {remedy}'
            ) from None

    async def _run(self, work: str | Call, run_id: str, context: object) -> Family:
        self._under_way.append(run_id)
        try:
            await self._runs.see_through(
                self._agent, work, id=run_id, context=context, deps=self._deps, placement=self._placement
            )
        finally:
            self._under_way.remove(run_id)
        return await self._read(run_id)

    async def _read(self, run_id: str) -> Family:
        return await read_family((await self._runs.hosting.connect()).client, await self._runs.read(run_id))

    async def _retire(self, job: Job) -> Family | None:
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


def _after(job: Job, family: Family) -> Job:
    """A task with one more run."""
    cost = family.record.state.usage.cost_usd
    cost = job.cost_usd if cost is None else round(cost + (job.cost_usd or 0), 9)
    return replace(job, runs=job.runs + 1, cost_usd=cost, findings=findings_of(family))


def _result(job: Job, family: Family) -> TaskResult[Any]:
    run = result_of(family.record)
    return TaskResult(
        id=job.task.id,
        run=run.id,
        stop_reason=run.stop_reason or "internal_error",
        confidence=run.confidence,
        output=run.output,
        cost_usd=job.cost_usd,
        error=run.error,
        lacked=tuple(dict.fromkeys((*job.findings.unanswered, *job.findings.refused))),
        task_digest=job.task.digest,
    )
