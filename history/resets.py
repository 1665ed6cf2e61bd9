"""Whether a run that Temporal has reset may go on, and what a person is told if it may not."""

import shlex
from contextlib import suppress

from temporalio.client import Client
from temporalio.service import RPCError

from ..core.digest import ID_CHARS, digest
from ..core.protocol import ResetRuling, execution_tag
from ..core.terminal import listed
from .dead_letters import status_of
from .read import read_run
from .record import RunRecord


async def judge_reset(client: Client, run_id: str, execution_id: str, *, trusted: bool) -> ResetRuling:
    """A reset may go on if it has taken back no write. One that is not `trusted` could be anybody's, and may not."""
    record = await read_run(client, run_id, execution_id)
    if not record.reset:
        return ResetRuling(objection="a worker was handed an activity of another execution; resume the run")
    goes_on = trusted and not _danger(record, record.reset.step)
    for orphan in orphans_of_reset(record, goes_on=goes_on):
        with suppress(RPCError):
            await client.get_workflow_handle(orphan).cancel(reason="its caller was reset")
    if goes_on:
        return ResetRuling(execution=execution_tag(execution_id))
    stays_open = bool(record.last.failed_call) and status_of(record) == "open"
    return ResetRuling(objection=account_of_reset(record), state=record.state, stays_open=stays_open)


def orphans_of_reset(record: RunRecord, *, goes_on: bool = False) -> set[str]:
    """The sub-agents that were at work when their caller was reset, and that nobody waits for now."""
    at_work = {run_id for one in record.executions for run_id, child in one.children.items() if not child.closed}
    return at_work - record.last.children.keys() if goes_on else at_work


def step_of_reset(record: RunRecord) -> int:
    """The step at which `resume` forks a run that a reset has stopped."""
    assert record.reset
    return max(1, min(record.reset.step, record.state.step))


def fork_of_reset(record: RunRecord) -> str:
    """The ID of that fork. It is always the same, so that a second `resume` does not take the steps a third time."""
    return f"{record.id[: ID_CHARS - 20]}-reset-{digest(record.id, record.last.id, length=6)}"


def account_of_reset(record: RunRecord) -> str:
    """Why a run, or a dead letter, does not go on from its reset, and what to do."""
    step = step_of_reset(record)
    why = _danger(record, step) or "on a server with no login, a reset needs a person's word"
    if record.last.failed_call:
        remedy = ". Settle it with `timeward dlq` or `timeward ui`" if status_of(record) == "open" else ""
        return f"it was reset, and has not run again: {why}{remedy}"
    return f"it was reset to step {step}, and has not run again: {why}. {remedy_of_reset(record)}"


def remedy_of_reset(record: RunRecord) -> str:
    if record.start.serves:
        return "Its MCP client has to connect again"
    if record.start.call:
        return "`timeward exec` makes its call again"
    return f"`timeward resume {shlex.quote(record.id)}` forks it at that step"


def _danger(record: RunRecord, step: int) -> str:
    """What the steps from this one on have done that taking them again could repeat."""
    if not record.steps_are_known:
        return "what it did after that point is no longer known"
    if writes := record.writes_from(step, with_on_end=True):
        return f"it may repeat {listed(writes)}"
    if record.last.start and record.last.start.caller:
        return "a sub-agent cannot go back without its caller"
    filed = [receipt.dead_letter for receipt in record.receipts if receipt.dead_letter and receipt.step >= step]
    return f"it has filed {listed(filed)} since" if filed else ""
