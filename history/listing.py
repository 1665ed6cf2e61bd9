"""Finding runs and dead letters. None of this needs a worker."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import TypeVar

from temporalio.client import Client, WorkflowExecution, WorkflowExecutionStatus

from ..core.errors import TimewardError
from ..core.outcome import Failure, Json
from ..core.protocol import DEAD_LETTER_WORKFLOW, RUN_WORKFLOW, Facets, Letter
from ..core.receipt import Receipt
from ..core.state import StopReason
from ..core.terminal import one_line
from ..workflows.display import ATTRIBUTES
from ..workflows.payloads import MEMO, unpack
from .events import codec_for
from .reader import read_run
from .record import Record

T = TypeVar("T")
R = TypeVar("R")
_AT_ONCE = 8
_PLAIN = re.compile(r"[\w./ -]+", re.ASCII)
_CLOSED_FROM_OUTSIDE: dict[WorkflowExecutionStatus | None, StopReason | None] = {
    WorkflowExecutionStatus.RUNNING: None,
    WorkflowExecutionStatus.TERMINATED: "cancelled",
    WorkflowExecutionStatus.CANCELED: "cancelled",
    WorkflowExecutionStatus.TIMED_OUT: "task_timeout",
}


@dataclass(frozen=True)
class Filter:
    agent: str | None = None
    stop_reason: str | None = None
    confidence: str | None = None
    failed_tools: str | None = None
    failure_classes: str | None = None
    waiting_for_approval: bool | None = None
    running: bool = False
    since: datetime | None = None
    until: datetime | None = None

    @property
    def facets(self) -> dict[str, str | bool]:
        return {name: value for name in ATTRIBUTES if (value := getattr(self, name))}

    def query(self, workflow: str, indexed: bool) -> str:
        """Narrows the search. `admits` has the last word, so a value that would need quoting is left to it."""
        terms = [
            f"WorkflowType = '{workflow}'",
            "ExecutionStatus " + ("= 'Running'" if self.running else "!= 'ContinuedAsNew'"),
        ]
        if self.since:
            since = self.since.astimezone(UTC).isoformat()
            terms.append(f"(CloseTime >= '{since}' OR ExecutionStatus = 'Running')")
        if self.until:
            terms.append(f"StartTime <= '{self.until.astimezone(UTC).isoformat()}'")
        for name, value in self.facets.items() if indexed else ():
            # A run that was terminated has set no stop reason. One from before the server had our attributes, or that
            # no worker has opened yet, has set none of them.
            if value != "cancelled" and _PLAIN.fullmatch(str(value)):
                spelled = "true" if value is True else f"'{value}'"
                terms.append(f"({ATTRIBUTES[name].name} = {spelled} OR {ATTRIBUTES['agent'].name} IS NULL)")
        return " AND ".join(terms)

    def admits(self, facets: Facets) -> bool:
        found = {name: getattr(facets, name) for name in self.facets}
        return all(
            v in found[name] if isinstance(found[name], tuple) else v == found[name] for name, v in self.facets.items()
        )


@dataclass(frozen=True)
class Listed:
    id: str
    time: str
    queue: str
    facets: Facets


@dataclass(frozen=True)
class DeadLetter:
    id: str
    run: str
    agent: str
    time: str
    tool: str
    input: Json
    failure: Failure | None
    outcome_unknown: bool
    error: str
    fallback: str | None
    """The tool that was called in its place, and may have done its work."""
    escalated: bool
    status: str
    receipts: tuple[Receipt, ...]


def iso(ms: int) -> str:
    return datetime.fromtimestamp(ms / 1000, UTC).isoformat(timespec="seconds")


async def each(items: Sequence[T], work: Callable[[T], Awaitable[R]]) -> list[R]:
    """A few at a time. What has expired since it was listed, or is another key's, is left out."""
    slots = asyncio.Semaphore(_AT_ONCE)

    async def one(item: T) -> list[R]:
        async with slots:
            with suppress(TimewardError):
                return [await work(item)]
            return []

    return [result for results in await asyncio.gather(*map(one, items)) for result in results]


async def list_runs(
    client: Client, wanted: Filter, indexed: bool = False, page_size: int = 1000
) -> AsyncIterator[Listed]:
    """Open runs first, then the most recently closed."""
    seen: set[str] = set()
    narrowed = (indexed and bool(wanted.facets)) or wanted.until
    async for execution in client.list_workflows(wanted.query(RUN_WORKFLOW, indexed), page_size=page_size):
        if execution.id in seen:
            continue
        seen.add(execution.id)
        facets = await _facets(client, execution)
        if not facets or not wanted.admits(facets):
            continue
        # A narrowed search can find an ending that a resumed run has left behind.
        if (
            narrowed
            and execution.close_time
            and (await client.get_workflow_handle(execution.id).describe()).run_id != execution.run_id
        ):
            continue
        yield Listed(execution.id, iso(round(execution.start_time.timestamp() * 1000)), execution.task_queue, facets)


async def _facets(client: Client, execution: WorkflowExecution) -> Facets | None:
    codec, memo = codec_for(client, execution.id), execution.raw_info.memo.fields
    if MEMO not in memo:
        return None
    try:
        facets = unpack(Facets, (await codec.decode([memo[MEMO]]))[0] if codec else memo[MEMO])
    except ValueError:
        return None
    reason = _CLOSED_FROM_OUTSIDE.get(execution.status, facets.stop_reason or "internal_error")
    return replace(facets, stop_reason=reason, waiting_for_approval=facets.waiting_for_approval and not reason)


async def list_receipts(client: Client, wanted: Filter) -> dict[str, list[Receipt]]:
    """By run, those of attempts since the filter's time. What a fork took over from its original counts only there."""
    since_ms = wanted.since.timestamp() * 1000 if wanted.since else 0

    async def own(listed: Listed) -> tuple[str, list[Receipt]]:
        record = await read_run(client, listed.id)
        first = record.forked_from and record.forked_from.step
        return listed.id, [r for r in record.receipts if r.started_at >= since_ms and r.step >= (first or 0)]

    return dict(await each([listed async for listed in list_runs(client, wanted)], own))


async def list_dead_letters(client: Client) -> list[DeadLetter]:
    query = Filter(running=True).query(DEAD_LETTER_WORKFLOW, False)
    records = await each(
        [found.id async for found in client.list_workflows(query)], lambda entry: read_run(client, entry)
    )
    return [dead_letter_of(record) for record in records if record.running]


def letter_of(record: Record) -> Letter:
    if not record.last.letter:
        raise TimewardError(f'"{record.id}" is a run, not a dead letter; `timeward dlq list` shows those')
    return record.last.letter


def dead_letter_of(record: Record) -> DeadLetter:
    """As its latest redrive left it. One that is under way, or lost its worker, may have had its effect."""
    letter, settlement = letter_of(record), record.last.settlement
    redrives = [receipt for receipt in record.receipts if receipt.role == "redrive"]
    failed = next((receipt for receipt in reversed(redrives) if receipt.failure), None)
    unfinished = record.last.openings > record.endings
    return DeadLetter(
        id=record.id,
        run=letter.run,
        agent="/".join(letter.agent),
        time=iso(record.last.started_at),
        tool=letter.call.name,
        input=letter.call.input,
        failure=failed.failure if failed else letter.failure,
        outcome_unknown=letter.outcome_unknown or unfinished or any(receipt.outcome_unknown for receipt in redrives),
        error=one_line(failed.last_line, 300) if failed else letter.error,
        fallback=letter.receipts[-1].fallback if letter.receipts else None,
        escalated=letter.escalated,
        status="open" if record.running else "redriven" if settlement and settlement.redriven else "discarded",
        receipts=(*letter.receipts, *record.receipts),
    )
