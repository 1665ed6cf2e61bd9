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
    status: Literal["open", "redriven", "discarded"]
    receipts: tuple[Receipt, ...]


async def list_dead_letters(client: Client) -> list[DeadLetter]:
    """The open ones."""
    query = Filter(running=True).query(DEAD_LETTER_WORKFLOW, indexed=False)
    ids = dict.fromkeys([found.id async for found in client.list_workflows(query)])
    records = await each(list(ids), lambda dead_letter: read_run(client, dead_letter))
    return [dead_letter_of(record) for record in records if record.running]


def dead_letter_of(record: RunRecord) -> DeadLetter:
    failed = record.failed_call
    receipts = (*failed.receipts, *record.receipts)
    redrives = [receipt for receipt in receipts if receipt.role == "redrive"]
    last_failure = next((receipt for receipt in reversed(redrives) if receipt.failure), None)
    under_way = any(not write.receipt for write in record.writes)
    settlement = record.last.settlement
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
        status="open" if record.running else "redriven" if settlement and settlement.redriven else "discarded",
        receipts=receipts,
    )
