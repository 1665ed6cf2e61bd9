"""Whether redriving a dead letter would repeat a write that its run has made since."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from time import monotonic

from temporalio.client import Client

from ..core.journal import Ended
from ..core.protocol import FindRepeat
from .read import read_run
from .record import RunRecord, Write
from .sources import NotFoundError

_SIGNAL_S = 2
_UNKNOWN = "it can no longer be known whether this write was made since, as Temporal has dropped the history of {}"


async def find_repeat(client: Client, dead_letter: str, failed: FindRepeat) -> str:
    """The reason to think that the write has been made, or nothing if it has not.

    It looks at the run, at its forks, its callers and their sub-agents, and at the other dead letters of them all.
    """
    try:
        run = await _once_told(client, dead_letter, failed)
        letter = await read_run(client, dead_letter)
        forks = [*letter.failed_call.forks, *letter.last.forks]
        own = [write for write in run.writes if _is_in_call(write, failed) and write.began.tool == failed.tool]
        digests = {failed.digest}.union(*(write.digests for write in own))
        since = min([failed.since, *(write.at for write in own)])
        if reason := _by_a_fallback(run, failed) or _by_a_successor(run, failed):
            return reason
        async for record in _family(client, run, forks, failed.since):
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


async def dead_letters_behind(client: Client, record: RunRecord) -> set[str]:
    """The open dead letters whose writes a fork of this run may make: its own, its sub-agents' and its original's."""
    entries = set(record.state.dead_letters)
    linked = record.sub_runs
    if record.forked_from:
        linked.append(record.forked_from.run)
    for run_id in linked:
        with suppress(NotFoundError):
            entries |= await dead_letters_behind(client, await read_run(client, run_id))
    return entries


async def _once_told(client: Client, dead_letter: str, failed: FindRepeat) -> RunRecord:
    """The run, once the redrive's signal is in its history, and with it every call that the run made before that."""
    deadline = monotonic() + _SIGNAL_S
    while True:
        run = await _read_since(client, failed.run, failed.since)
        if not run.running or run.last.redriving.get(dead_letter) or monotonic() > deadline:
            return run
        await asyncio.sleep(0.05)


class _ExpiredError(Exception):
    """Its message is the ID of a run whose history is gone."""


async def _read_since(client: Client, run_id: str, since: int) -> RunRecord:
    try:
        record = await read_run(client, run_id, whole=False, since=since)
    except NotFoundError:
        raise _ExpiredError(run_id) from None
    first = record.executions[0]
    if first.started_at > since and first.start and first.start.origin and not record.forked_from:
        raise _ExpiredError(run_id)
    return record


async def _family(client: Client, run: RunRecord, forks: list[str], since: int) -> AsyncIterator[RunRecord]:
    """The run, its forks, and every run that is linked to those as a caller, a sub-agent or an original."""
    records = [run]
    seen = {run.id}
    for record in records:
        yield record
        first = record.executions[0].start
        linked = record.sub_runs
        if first and first.caller:
            linked.append(first.caller.run)
        if record.forked_from and record.forked_from.run not in seen:
            seen.add(record.forked_from.run)
            # An original that has expired has long been silent.
            with suppress(_ExpiredError):
                records.append(await _read_since(client, record.forked_from.run, since))
        for run_id in (*linked, *forks):
            if run_id not in seen:
                seen.add(run_id)
                records.append(await _read_since(client, run_id, since))


def _by_a_fallback(run: RunRecord, failed: FindRepeat) -> str:
    others = [write for write in run.writes if _is_in_call(write, failed) and write.began.tool != failed.tool]
    for write in others:
        if verb := _verb(write):
            return f"{write.began.tool} {verb} this write in its place, in step {write.step}"
    is_open = run.running and any(call.id == failed.call for call in run.open_calls)
    tools = run.opening.manifest.tools if run.opening else {}
    for receipt in run.receipts if is_open else ():
        fallback = tools.get(receipt.fallback or "")
        if receipt.tool_use_id == failed.call and fallback and fallback.policy.effect != "read":
            return f"its fallback {fallback.name} may be about to make this write"
    return ""


def _by_a_successor(run: RunRecord, failed: FindRepeat) -> str:
    """A deploy that takes a tool away and adds another may only have renamed it."""
    before = run.executions[0].opening
    if not before or not run.opening or failed.tool in run.opening.manifest.tools:
        return ""
    for write in run.writes:
        if write.began.tool not in before.manifest.tools and write.at >= failed.since and _verb(write):
            return f"{write.began.tool}, which is new, may have made this write in step {write.step}"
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
    if digests.intersection(_looked_for(record)):
        return f"the redrive of {dead_letter} may be about to make this write"
    return ""


def redrives_in_doubt(dead_letter: RunRecord) -> tuple[str, ...]:
    """The digests of the writes that a dead letter's redrives are about to make, or may have made."""
    made = {digest for write in dead_letter.writes if write.may_be_made for digest in write.digests}
    return tuple(sorted(made.union(_looked_for(dead_letter))))


def _looked_for(dead_letter: RunRecord) -> Iterator[str]:
    """The digest of the redrive that is under way, if one is."""
    for activity in reversed(dead_letter.last.activities.values()):
        request = activity.request
        if any(isinstance(entry, Ended) for entry in request.entries):
            break
        if isinstance(request.work, FindRepeat):
            yield request.work.digest


def _is_in_call(write: Write, failed: FindRepeat) -> bool:
    return write.step == failed.step and write.began.call == failed.call


def _verb(write: Write) -> str:
    """How to say that a write happened, or may have; nothing if it did not."""
    if write.receipt and write.receipt.result == "ok":
        return "has made"
    return "may have made" if write.may_be_made else ""
