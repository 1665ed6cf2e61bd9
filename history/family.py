"""A run together with the runs of its sub-agents, and with its dead letters."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..core.receipt import Receipt
from .listing import each
from .read import read_run
from .record import RunRecord
from .sources import Source


@dataclass(frozen=True)
class Family:
    """A run, and those of its sub-agents' runs and dead letters that the source still has."""

    record: RunRecord
    sub_runs: list[Family]
    dead_letters: dict[str, RunRecord]

    @property
    def members(self) -> Iterator[Family]:
        """This one, and all below it."""
        yield self
        for sub_run in self.sub_runs:
            yield from sub_run.members

    @property
    def redrives(self) -> list[Receipt]:
        """The attempts of its dead letters that the run has not heard of, as when they came after its end."""
        known = set(self.record.receipts)
        return [one for its in self.dead_letters.values() for one in its.receipts if one not in known]


async def read_family(source: Source, record: RunRecord) -> Family:
    """Read all that belongs to a run."""

    async def sub_run(run_id: str) -> Family:
        return await read_family(source, await read_run(source, run_id))

    filed = dict.fromkeys(receipt.dead_letter for receipt in record.receipts if receipt.dead_letter)
    dead_letters = await each([entry for entry in filed if entry != record.id], lambda entry: read_run(source, entry))
    return Family(record, await each(record.sub_runs, sub_run), {its.id: its for its in dead_letters})
