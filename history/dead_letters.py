"""Dead letters as users see them."""

from dataclasses import dataclass
from typing import Literal

from temporalio.client import Client

from ..core.outcome import Failure, Json
from ..core.protocol import DEAD_LETTER_WORKFLOW
from ..core.receipt import Receipt
from ..core.terminal import one_line
from .listing import Filter, each, iso
from .read import read_run
from .record import RunRecord

Status = Literal["open", "redriven", "discarded", "cancelled"]


@dataclass(frozen=True)
class DeadLetter:
    """A call that failed in a way that needs a person, as its latest redrive left it."""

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
    status: Status
    receipts: tuple[Receipt, ...]


async def list_dead_letters(client: Client, run: str | None = None) -> list[DeadLetter]:
    """The open ones, or only those of one run and its sub-agents."""
    query = Filter(running=True, workflows=(DEAD_LETTER_WORKFLOW,)).query(indexed=False)
    ids = [found.id async for found in client.list_workflows(query) if not run or found.id.startswith(f"{run}.")]
    records = await each(list(dict.fromkeys(ids)), lambda dead_letter: read_run(client, dead_letter))
    return [
        dead_letter_of(record)
        for record in records
        if status_of(record) == "open" and (not run or run in (record.failed_call.run, *record.failed_call.above))
    ]


def status_of(record: RunRecord) -> Status:
    """A dead letter that is cancelled counts as closed at once, though its workflow needs a worker to close."""
    settlement = next(filter(None, (execution.settlement for execution in record.executions)), None)
    if settlement:
        return "redriven" if settlement.redriven else "discarded"
    under_way = any(not write.receipt for write in record.writes)
    succeeded = any(receipt.role == "redrive" and receipt.result == "ok" for receipt in record.receipts)
    if record.running and not (record.reset and succeeded) and (under_way or not record.last.cancel_requested):
        return "open"
    return "redriven" if succeeded else "cancelled"


def dead_letter_of(record: RunRecord) -> DeadLetter:
    failed = record.failed_call
    receipts = (*failed.receipts, *record.receipts)
    redrives = [receipt for receipt in receipts if receipt.role == "redrive"]
    last_failure = next((receipt for receipt in reversed(redrives) if receipt.failure), None)
    under_way = any(not write.receipt for write in record.writes)
    return DeadLetter(
        id=record.id,
        run=failed.run,
        agent="/".join(failed.agent),
        time=iso(failed.filed_at),
        tool=failed.call.name,
        input=failed.call.input,
        failure=last_failure.failure if last_failure else failed.failure,
        outcome_unknown=failed.outcome_unknown or under_way or any(receipt.outcome_unknown for receipt in redrives),
        error=one_line(last_failure.last_line, 300) if last_failure else failed.error,
        fallback=next((receipt.fallback for receipt in failed.receipts if receipt.fallback), None),
        escalated=failed.escalated,
        status=status_of(record),
        receipts=receipts,
    )
