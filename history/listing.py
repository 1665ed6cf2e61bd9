"""Finding runs. None of this needs a worker."""

import asyncio
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from temporalio.client import Client, WorkflowExecution, WorkflowExecutionStatus, WorkflowHistoryEventFilterType

from ..core.errors import TimewardError
from ..core.health import telling
from ..core.journal import StopReason
from ..core.protocol import DEAD_LETTER_WORKFLOW, RUN_WORKFLOW, Memo
from ..core.receipt import Receipt
from ..workflows.display import ATTRIBUTES
from ..workflows.payloads import MEMO, unpack
from .execution import Execution
from .read import read_run
from .record import RunRecord, stop_reason_from_outside
from .sources import codec_for

_AT_ONCE = 8
_PLAIN = re.compile(r"[\w./ -]+", re.ASCII)


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Which runs to list. Each field that is set must match."""

    agent: str | None = None
    stop_reason: str | None = None
    confidence: str | None = None
    failed_tools: str | None = None
    failure_classes: str | None = None
    waiting_for_approval: bool | None = None
    running: bool = False
    since: datetime | None = None
    until: datetime | None = None
    workflows: tuple[str, ...] = (RUN_WORKFLOW,)
    failed: bool = False
    """Only those whose workflow has failed or timed out."""

    @property
    def on_memo(self) -> dict[str, str | bool]:
        """The conditions on fields of a run's memo."""
        return {name: value for name in ATTRIBUTES if (value := getattr(self, name))}

    def query(self, *, indexed: bool) -> str:
        """A query that narrows the search. `admits` has the last word, so a value that needs quoting is left to it."""
        status = "= 'Running'" if self.running or self.waiting_for_approval else "!= 'ContinuedAsNew'"
        status = "IN ('Failed', 'TimedOut')" if self.failed else status
        terms = [f"WorkflowType IN ({', '.join(map(repr, self.workflows))})", f"ExecutionStatus {status}"]
        if self.since:
            since = self.since.astimezone(UTC).isoformat()
            terms.append(f"(CloseTime >= '{since}' OR ExecutionStatus = 'Running')")
        if self.until:
            terms.append(f"StartTime <= '{self.until.astimezone(UTC).isoformat()}'")
        for name, value in self.on_memo.items() if indexed else ():
            # A run that was terminated has set no stop reason. One from before the server had our attributes, or that
            # no worker has opened yet, has set none of them.
            if value not in ("cancelled", "internal_error") and _PLAIN.fullmatch(str(value)):
                spelled = "true" if value is True else f"'{value}'"
                terms.append(f"({ATTRIBUTES[name].name} = {spelled} OR {ATTRIBUTES['agent'].name} IS NULL)")
        return " AND ".join(terms)

    def admits(self, memo: Memo) -> bool:
        if self.confidence and not telling(memo.confidence, memo.stop_reason):
            return False
        return all(_holds(getattr(memo, name), value) for name, value in self.on_memo.items())


@dataclass(frozen=True, kw_only=True)
class RunSummary(Memo):
    """One line of `runs`."""

    id: str
    time: str
    """When its latest execution started."""
    queue: str
    execution: str = ""
    """Temporal's run ID of that execution."""
    waiting_for_worker: bool = False
    unreadable: bool = False
    """It was written with a key that this machine lacks, so only its ID, its time and how it closed are known."""


def iso(ms: int) -> str:
    return datetime.fromtimestamp(ms / 1000, UTC).isoformat(timespec="seconds")


async def each[T, R](items: Sequence[T], work: Callable[[T], Awaitable[R]]) -> list[R]:
    """Read a few items at a time. What has expired since it was listed, or is another key's, is left out."""
    slots = asyncio.Semaphore(_AT_ONCE)

    async def one(item: T) -> list[R]:
        async with slots:
            with suppress(TimewardError):
                return [await work(item)]
            return []

    return [result for results in await asyncio.gather(*map(one, items)) for result in results]


async def list_runs(
    client: Client, wanted: Filter, *, indexed: bool = False, page_size: int = 1000
) -> AsyncGenerator[RunSummary]:
    """The runs that match: open ones first, then the most recently closed."""
    seen: set[str] = set()
    narrowed = (indexed and bool(wanted.on_memo)) or wanted.until or wanted.failed
    async for execution in client.list_workflows(wanted.query(indexed=indexed), page_size=page_size):
        if execution.id in seen:
            continue
        seen.add(execution.id)
        summary = await _summary(client, execution)
        if not wanted.admits(summary):
            continue
        # A narrowed search can find an ending that a resumed run has left behind.
        if narrowed and execution.close_time:
            latest = await client.get_workflow_handle(execution.id).describe()
            if latest.run_id != execution.run_id:
                continue
        yield summary


async def list_receipts(client: Client, wanted: Filter) -> dict[str, list[Receipt]]:
    """By run, those of attempts since the filter's time, with the redrives of its dead letters."""
    since_ms = wanted.since.timestamp() * 1000 if wanted.since else 0

    async def own(summary: RunSummary) -> tuple[str, list[Receipt]]:
        record = await read_run(client, summary.id)
        run_id = record.last.failed_call.run if record.last.failed_call else record.id
        return run_id, [receipt for receipt in own_receipts(record) if receipt.started_at >= since_ms]

    with_dead_letters = replace(wanted, workflows=(RUN_WORKFLOW, DEAD_LETTER_WORKFLOW))
    found: dict[str, list[Receipt]] = {}
    for run_id, receipts in await each([summary async for summary in list_runs(client, with_dead_letters)], own):
        # A run that has heard of a redrive has its receipts too.
        found[run_id] = list(dict.fromkeys((*found.get(run_id, ()), *receipts)))
    return found


def own_receipts(record: RunRecord) -> list[Receipt]:
    """A run's receipts, without those that a fork took over from its original."""
    return [receipt for receipt in record.receipts if receipt.step >= record.first_own_step]


def _holds(found: object, wanted: object) -> bool:
    return wanted in found if isinstance(found, tuple) else wanted == found


async def _summary(client: Client, execution: WorkflowExecution) -> RunSummary:
    codec = codec_for(client, execution.id)
    fields = execution.raw_info.memo.fields
    memo = None
    with suppress(ValueError):
        if MEMO in fields:
            memo = unpack(Memo, (await codec.decode([fields[MEMO]]))[0] if codec else fields[MEMO])
    summary = RunSummary(
        **vars(memo or Memo(agent="")),
        id=execution.id,
        time=iso(round(execution.start_time.timestamp() * 1000)),
        queue=execution.task_queue,
        execution=execution.run_id,
        unreadable=not memo,
    )
    stop_reason = await _stop_reason(client, execution, summary.stop_reason)
    return replace(
        summary, stop_reason=stop_reason, waiting_for_approval=summary.waiting_for_approval and not stop_reason
    )


async def _stop_reason(client: Client, execution: WorkflowExecution, in_memo: StopReason | None) -> StopReason | None:
    match execution.status:
        case WorkflowExecutionStatus.RUNNING:
            return None
        case WorkflowExecutionStatus.COMPLETED:
            return "end_turn"
        case WorkflowExecutionStatus.CANCELED:
            return "cancelled"
        case WorkflowExecutionStatus.FAILED:
            return in_memo or "internal_error"
        case _:
            handle = client.get_workflow_handle(execution.id, run_id=execution.run_id)
            closing = await handle.fetch_history(event_filter_type=WorkflowHistoryEventFilterType.CLOSE_EVENT)
            return stop_reason_from_outside(await Execution().feed(closing.events))
