"""Whether a run that Temporal has reset may go on, and what a person is told if it may not."""

import shlex

from temporalio.client import Client

from ..core.digest import ID_CHARS, digest
from ..core.protocol import ResetRuling, execution_tag
from ..core.terminal import listed
from .read import read_run
from .record import RunRecord


async def judge_reset(client: Client, run_id: str, execution_id: str, *, trusted: bool) -> ResetRuling:
    """A reset may go on if it has taken back no write. One that is not `trusted` could be anybody's, and may not."""
    record = await read_run(client, run_id, execution_id)
    if not record.reset:
        return ResetRuling(objection="a worker was handed an activity of another execution; resume the run")
    if trusted and not _danger(record):
        return ResetRuling(execution=execution_tag(execution_id))
    return ResetRuling(objection=account_of_reset(record), state=record.state)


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
    why = _danger(record) or "on a server with no login, a reset needs a person's word"
    if record.last.failed_call:
        return f"it was reset, and has not run again: {why}"
    remedy = f"`timeward resume {shlex.quote(record.id)}` forks it at that step"
    return f"it was reset to step {step}, and has not run again: {why}. {remedy}"


def _danger(record: RunRecord) -> str:
    """What the steps from the reset on have done that taking them again could repeat."""
    assert record.reset
    step = record.reset.step
    if not record.steps_are_known:
        return "what it did after that point is no longer known"
    if writes := record.writes_from(step):
        return f"it may repeat {listed(writes)}"
    filed = [receipt.dead_letter for receipt in record.receipts if receipt.dead_letter and receipt.step >= step]
    return f"it has filed {listed(filed)} since" if filed else ""
