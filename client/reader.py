"""Reading runs and dead letters. None of this needs a worker."""

from collections.abc import Generator, Iterable
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, get_args

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from ..config.definition import Definition
from ..core.errors import TimewardError, suggest
from ..core.events import OnEvent
from ..core.health import Confidence
from ..core.journal import StopReason
from ..core.outcome import Failure
from ..core.protocol import DEAD_LETTER_WORKFLOW, RUN_WORKFLOW
from ..core.receipt import Receipt
from ..history.dead_letters import DeadLetter, dead_letter_of, list_dead_letters
from ..history.family import read_family
from ..history.follow import Position, follow
from ..history.listing import Filter, RunSummary, each, list_runs, own_receipts
from ..history.read import read_run, until_closed
from ..history.record import RunRecord
from ..history.result import RunResult, Wait, result_of
from ..history.sources import Archive, Source
from .hosting import Hosting
from .missing import missing_workers
from .opening import RunOrFile, open_run

_MOST_REREAD = 50

_CHOICES = {"stop_reason": get_args(StopReason), "confidence": get_args(Confidence), "failure": get_args(Failure)}


class RunReader:
    """The part of `Runs` that only reads."""

    def __init__(self, client: Client | None = None) -> None:
        self.hosting = Hosting(client=client)

    async def read(self, run_id: str, *, whole: bool = True) -> RunRecord:
        return await read_run(await self._client(), run_id, whole=whole)

    async def open(self, run: RunOrFile) -> tuple[Source, RunRecord]:
        """A run by its ID, or by the file of its export, and where it is read from."""
        return await open_run(run, self._client)

    async def status(self, run_id: str) -> RunResult[Any]:
        """A run as it stands."""
        return await self.result_of(await self._client(), await self.read(run_id))

    async def result_of(self, source: Source, record: RunRecord) -> RunResult[Any]:
        return result_of(record, () if isinstance(source, Archive) else await self.missing_workers(record))

    async def receipts_of(self, runs: Iterable[RunOrFile]) -> dict[str, list[Receipt]]:
        """By run, the attempts of these runs and of their sub-agents, with the redrives of their dead letters."""
        found: dict[str, list[Receipt]] = {}
        for run in runs:
            for member in (await read_family(*await self.open(run))).members:
                found[member.record.id] = [*own_receipts(member.record), *member.redrives]
        return found

    async def missing_workers(self, record: RunRecord) -> list[Wait]:
        """The workers that a run waits for, and how to start each."""
        return await missing_workers(await self.hosting.connect(), record)

    async def until_ended(self, run_id: str) -> None:
        await until_closed(await self._client(), run_id)

    async def watch(self, run_id: str, on_event: OnEvent) -> None:
        """Give `on_event` the events of a run, from the start of its current execution until it ends."""
        record = await self.read(run_id, whole=False)
        await follow(await self._client(), run_id, Position(record.last.id), on_event)

    async def find(
        self,
        *,
        agent: str | None = None,
        stop_reason: str | None = None,
        confidence: str | None = None,
        failed_tool: str | None = None,
        failure: str | None = None,
        waiting: bool = False,
        running: bool = False,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int | None = None,
    ) -> list[RunSummary]:
        """The runs that match every filter given: open ones first, then the most recently ended.

        With `waiting`, a dead letter is among them if its redrive waits for approval.
        """
        _check_filters(stop_reason=stop_reason, confidence=confidence, failure=failure, since=since, until=until)
        if limit is not None and limit < 1:
            raise TimewardError("limit must be 1 or more")
        wanted = Filter(
            agent=agent,
            stop_reason=stop_reason,
            confidence=confidence,
            failed_tools=failed_tool,
            failure_classes=failure,
            waiting_for_approval=waiting,
            running=running,
            since=since,
            until=until,
            workflows=(RUN_WORKFLOW, DEAD_LETTER_WORKFLOW) if waiting else (RUN_WORKFLOW,),
        )
        connection = await self.hosting.connect()
        indexed = bool(wanted.on_memo) and await connection.indexed(register=False)
        found: list[RunSummary] = []
        async for summary in list_runs(connection.client, wanted, indexed=indexed, page_size=min(1000, limit or 1000)):
            found.append(summary)
            if len(found) == limit:
                break
        return await self._with_missing_workers(found)

    async def _with_missing_workers(self, found: list[RunSummary]) -> list[RunSummary]:
        """Mark the runs that have no worker. Their memos may be behind for good, so the first few are read."""
        connection = await self.hosting.connect()
        open_runs = [summary for summary in found if not summary.stop_reason]
        queues = list({summary.queue for summary in open_runs})
        served = dict(zip(queues, await each(queues, connection.has_worker), strict=True))
        stranded = [summary for summary in open_runs if not served[summary.queue]]
        marked = {summary.id: replace(summary, waiting_for_worker=True) for summary in stranded}
        for record in await each(list(marked)[:_MOST_REREAD], partial(self.read, whole=False)):
            state = record.state
            marked[record.id] = replace(marked[record.id], steps=state.step, usage=state.usage)
        return [marked.get(summary.id, summary) for summary in found]

    async def dead_letters(
        self,
        *,
        agent: str | None = None,
        tool: str | None = None,
        failure: str | None = None,
        run: str | None = None,
        since: datetime | None = None,
    ) -> list[DeadLetter]:
        """The open dead letters that match every filter given. `run` takes in those of its sub-agents."""
        _check_filters(failure=failure, since=since)
        wanted = {"agent": agent, "tool": tool, "failure": failure}
        return [
            found
            for found in await list_dead_letters(await self._client(), run)
            if all(value in (None, getattr(found, name)) for name, value in wanted.items())
            and (not since or datetime.fromisoformat(found.time).timestamp() >= int(since.timestamp()))
        ]

    async def dead_letter(self, entry: str) -> DeadLetter:
        """One dead letter, open or closed."""
        return dead_letter_of(await self.read(entry))

    async def _client(self) -> Client:
        return (await self.hosting.connect()).client

    async def exists(self, run_id: str) -> bool:
        """Whether the server has a run or a dead letter with this ID."""
        with suppress_if_closed():
            return bool(await (await self._client()).get_workflow_handle(run_id).describe())
        return False

    async def _resumable(self, run_id: str) -> RunRecord:
        """A run that is not a dead letter, nor another agent's."""
        record = await self.read(run_id, whole=False)
        if record.last.failed_call:
            raise TimewardError(f'"{run_id}" is a dead letter, not a run; see `timeward dlq --help`')
        self._check_owner(record)
        return record

    def _check_owner(self, record: RunRecord, agent: Definition | None = None) -> None:
        agent = agent or self.hosting.definition
        if agent and record.agent[0] != agent.name:
            mismatch = f'{record.id} belongs to the agent "{record.agent[0]}", not to "{agent.name}"'
            raise TimewardError(f"{mismatch}; if this is that agent, set agent.name")


def _check_filters(**filters: object) -> None:
    """Refuse a value that could match nothing, so that a typo does not pass for an empty list."""
    for name, value in filters.items():
        choices = _CHOICES.get(name)
        if value is not None and choices and value not in choices:
            raise TimewardError(f'no {name} "{value}"; {suggest(str(value), choices)}')
        if value is not None and not choices and not isinstance(value, datetime):
            raise TimewardError(f"{name} must be a datetime, such as datetime.now() - timedelta(hours=2)")


@contextmanager
def suppress_if_closed() -> Generator[None]:
    """Leave the block if the workflow that it addresses is not there, or has closed."""
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
