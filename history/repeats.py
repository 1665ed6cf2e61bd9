"""Whether redriving a dead letter would repeat a write that its run has made since."""

from collections.abc import AsyncIterator

from temporalio.client import Client

from ..core.journal import Ended
from ..core.messages import open_calls
from ..core.protocol import FindRepeat
from .read import NotFoundError, read_run
from .record import RunRecord, Write

_UNKNOWN = "it can no longer be known whether this write was made since, as Temporal has dropped the history of {}"


async def find_repeat(client: Client, dead_letter: str, failed: FindRepeat) -> str:
    """The reason to think that the write has been made, or nothing if it has not.

    It looks at the run, at its callers and their sub-agents, and at the other dead letters of them all.
    """
    try:
        run = await _read_since(client, failed.run, failed.since)
        own = [write for write in run.writes if _is_in_call(write, failed) and write.began.tool == failed.tool]
        digests = {failed.digest}.union(*(write.digests for write in own))
        since = min([failed.since, *(write.at for write in own)])
        if reason := _by_a_fallback(run, failed):
            return reason
        async for record in _family(client, run, failed.since):
            for write in record.writes:
                is_own = record is run and _is_in_call(write, failed)
                if not is_own and write.at >= since and write.digests & digests and (verb := _verb(write)):
                    who = "its run" if record is run else f"the run {record.id}"
                    return f"{who} {verb} this write since, in step {write.step}"
            for other in sorted(record.dead_letters - {dead_letter}):
                if reason := await _by_a_redrive(client, other, digests, since):
                    return reason
    except _ExpiredError as expired:
        return _UNKNOWN.format(expired)
    return ""


class _ExpiredError(Exception):
    """Its message is the ID of a run whose history is gone."""


async def _read_since(client: Client, run_id: str, since: int) -> RunRecord:
    try:
        record = await read_run(client, run_id, whole=False, since=since)
    except NotFoundError:
        raise _ExpiredError(run_id) from None
    first = record.executions[0]
    if first.started_at > since and first.start and first.start.origin:
        raise _ExpiredError(run_id)
    return record


async def _family(client: Client, run: RunRecord, since: int) -> AsyncIterator[RunRecord]:
    """The run, and every run that is linked to it by calls to sub-agents."""
    records = [run]
    seen = {run.id}
    for record in records:
        yield record
        first = record.executions[0].start
        linked = [child for execution in record.executions for child in execution.children]
        if first and first.caller:
            linked.append(first.caller.run)
        for run_id in linked:
            if run_id not in seen:
                seen.add(run_id)
                records.append(await _read_since(client, run_id, since))


def _by_a_fallback(run: RunRecord, failed: FindRepeat) -> str:
    others = [write for write in run.writes if _is_in_call(write, failed) and write.began.tool != failed.tool]
    for write in others:
        if verb := _verb(write):
            return f"{write.began.tool} {verb} this write in its place, in step {write.step}"
    is_open = run.running and any(call.id == failed.call for call in open_calls(run.conversation.messages))
    tools = run.opening.manifest.tools if run.opening else {}
    for receipt in run.receipts if is_open else ():
        fallback = tools.get(receipt.fallback or "")
        if receipt.tool_use_id == failed.call and fallback and fallback.policy.effect != "read":
            return f"its fallback {fallback.name} may be about to make this write"
    return ""


async def _by_a_redrive(client: Client, dead_letter: str, digests: set[str], since: int) -> str:
    try:
        record = await read_run(client, dead_letter)
    except NotFoundError:
        return ""
    for write in record.writes:
        if write.at >= since and write.digests & digests and (verb := _verb(write)):
            return f"the redrive of {dead_letter} {verb} this write"
    # Each redrive says what it looks for before it looks, so of two at once at least one sees the other.
    for activity in reversed(record.last.activities.values()):
        request = activity.request
        if any(isinstance(entry, Ended) for entry in request.entries):
            break
        if isinstance(request.work, FindRepeat) and request.work.digest in digests:
            return f"the redrive of {dead_letter} may be about to make this write"
    return ""


def _is_in_call(write: Write, failed: FindRepeat) -> bool:
    return write.step == failed.step and write.began.call == failed.call


def _verb(write: Write) -> str:
    """How to say that a write happened, or may have; nothing if it did not."""
    if write.receipt and write.receipt.result == "ok":
        return "has made"
    return "may have made" if not write.receipt or write.receipt.outcome_unknown else ""
