"""Finding what needs a person now. The cost depends on what is shown, and not on how many runs there are."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

from ..client.runs import Runs
from ..core.journal import Approval
from ..core.protocol import DEAD_LETTER_WORKFLOW, RUN_WORKFLOW
from ..history.dead_letters import DeadLetter, dead_letter_of
from ..history.listing import Filter, RunSummary, each, list_runs
from ..history.resets import fork_of_reset, step_of_reset
from ..history.result import Wait

_MOST_WAITING = 30
_MOST_COUNTED = 1000
_MOST_DEAD_LETTERS = 20
_MOST_STOPPED = 20
_STOPPED_SINCE = timedelta(days=7)


@dataclass(frozen=True)
class Asking:
    """An approval or a question, with what its run is about."""

    approval: Approval
    task: str
    missing_workers: list[Wait]


@dataclass(frozen=True, kw_only=True)
class Cause:
    """The open dead letters of one tool and failure class."""

    agent: str
    tool: str
    failure: str
    count: int
    shown: list[tuple[DeadLetter, int]]
    """The newest, each with the number of its redrives so far."""


@dataclass(frozen=True)
class Stopped:
    """A run that can be resumed."""

    run: RunSummary
    reset_to: int = 0
    """The step, if a reset has stopped it."""
    writes: Sequence[str] = ()
    """Those that its fork at that step may repeat."""


@dataclass(frozen=True, kw_only=True)
class Needs:
    """All that the page shows. Each `more_` says that a list is cut short."""

    approvals: list[Asking]
    questions: list[Asking]
    causes: list[Cause]
    stopped: list[Stopped]
    more_waiting: bool
    more_dead_letters: bool
    more_stopped: bool

    @property
    def count(self) -> int:
        return len(self.approvals) + len(self.questions) + len(self.stopped) + sum(one.count for one in self.causes)


async def find_needs(runs: Runs) -> Needs:
    waiting, dead_letters, failed = await asyncio.gather(
        _first(runs, Filter(waiting_for_approval=True, workflows=(RUN_WORKFLOW, DEAD_LETTER_WORKFLOW)), _MOST_WAITING),
        _first(runs, Filter(running=True, workflows=(DEAD_LETTER_WORKFLOW,)), _MOST_COUNTED),
        _first(runs, Filter(failed=True, since=datetime.now(UTC) - _STOPPED_SINCE), _MOST_STOPPED),
    )
    asking, causes, stopped = await asyncio.gather(
        _asking(runs, waiting[:_MOST_WAITING]),
        _causes(runs, dead_letters[:_MOST_COUNTED]),
        each(failed[:_MOST_STOPPED], partial(_stopped, runs)),
    )
    return Needs(
        approvals=[one for one in asking if not one.approval.question],
        questions=[one for one in asking if one.approval.question],
        causes=causes,
        stopped=[one for one in stopped if one],
        more_waiting=len(waiting) > _MOST_WAITING,
        more_dead_letters=len(dead_letters) > _MOST_COUNTED,
        more_stopped=len(failed) > _MOST_STOPPED,
    )


async def _first(runs: Runs, wanted: Filter, most: int) -> list[RunSummary]:
    """The first that match, and one more if there is one."""
    connection = await runs.hosting.connect()
    indexed = bool(wanted.on_memo) and await connection.indexed(register=False)
    # Without an index the server gives every open run, and most are passed over here.
    page_size = 1000 if wanted.on_memo and not indexed else 2 * most
    found: list[RunSummary] = []
    async with aclosing(list_runs(connection.client, wanted, indexed=indexed, page_size=page_size)) as listed:
        async for summary in listed:
            if not summary.unreadable and (not wanted.failed or _can_be_resumed(summary)):
                found.append(summary)
            if len(found) > most:
                break
    return found


def _can_be_resumed(run: RunSummary) -> bool:
    """A sub-agent's caller has gone on without it, and an `exec` has no conversation."""
    return "/" not in run.agent and run.stop_reason != "tool_failed"


async def _asking(runs: Runs, waiting: list[RunSummary]) -> list[Asking]:
    """Soonest deadline first. A sub-agent's approval is pending in its callers too, and is shown once."""

    async def of(summary: RunSummary) -> list[Asking]:
        record = await runs.read(summary.id, whole=False)
        missing = await runs.missing_workers(record)
        return [Asking(approval, summary.task, missing) for approval in record.pending_approvals]

    by_token = {one.approval.token: one for found in await each(waiting, of) for one in found}
    return sorted(by_token.values(), key=lambda one: one.approval.expires_at)


async def _causes(runs: Runs, dead_letters: list[RunSummary]) -> list[Cause]:
    """The most frequent first. Each has at least one of its dead letters shown."""
    groups: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    for one in dead_letters:
        groups[one.agent, "".join(one.failed_tools[:1]), "".join(one.failure_classes[:1])].append(one.id)
    share = max(1, _MOST_DEAD_LETTERS // max(1, len(groups)))

    async def cause_of(key: tuple[str, str, str]) -> Cause:
        entries = groups[key]
        records = await each(entries[:share], runs.read)
        read = [(dead_letter_of(record), record.endings) for record in records]
        shown = [(one, seen) for one, seen in read if one.status == "open"]
        agent, tool, failure = key
        return Cause(agent=agent, tool=tool, failure=failure, count=len(entries[share:]) + len(shown), shown=shown)

    return sorted((one for one in await each(list(groups), cause_of) if one.count), key=lambda one: -one.count)


async def _stopped(runs: Runs, run: RunSummary) -> Stopped | None:
    """None if the run was reset, and has been forked since."""
    if run.stop_reason != "escalated":
        return Stopped(run)
    if not (await runs.read(run.id, whole=False)).reset:
        return Stopped(run)
    record = await runs.read(run.id)
    if await runs.exists(fork_of_reset(record)):
        return None
    step = step_of_reset(record)
    return Stopped(run, step, await runs.writes_of_fork((await runs.hosting.connect()).client, record, step))
