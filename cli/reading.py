"""Commands that read history, and need no worker."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated
lazy import asyncio

import typer
lazy from temporalio.service import RPCError

from ..core.errors import TimewardError
from .acting import mention_missing_worker
from .options import AgentFile, AgentName, AsJson, Quiet, RunId, RunOrFile, Since, Verbose, choice_of, finish, moment_of
from .output import save, say, say_json, tell
lazy from ..analysis.patch import diff_for
lazy from ..analysis.stats import stats_of
lazy from ..analysis.tune import propose
lazy from ..client.opening import as_of
lazy from ..client.runs import Runs
lazy from ..config.load import load_file
lazy from ..core import wire
lazy from ..core.duration import exact_duration
lazy from ..core.health import Confidence
lazy from ..core.journal import StopReason
lazy from ..core.outcome import Failure
lazy from ..core.receipt import Receipt
lazy from ..core.tasks import alongside
lazy from ..history.export import export_run
lazy from ..history.listing import Filter, list_receipts
lazy from ..history.sources import Archive
lazy from ..worker.connection import connect
lazy from .progress import Progress
lazy from .views import runs_table, show_run, stats_tables

Output = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", description="By default, stdout.")]
_LOOK_FOR_WORKER_S = 3
_PAGE = 50


def runs(
    agent: AgentName = None,
    stop_reason: Annotated[str | None, typer.Option(description="Such as end_turn or escalated.")] = None,
    confidence: Annotated[str | None, typer.Option(description="high, medium or low.")] = None,
    failed_tool: Annotated[str | None, typer.Option(description="Only runs in which this tool failed.")] = None,
    failure: Annotated[
        str | None, typer.Option("--failure", "--failure-class", description="Only runs with a failure of this class.")
    ] = None,
    waiting: Annotated[bool, typer.Option("--waiting", description="Only runs that wait for an approval.")] = False,
    running: Annotated[bool, typer.Option("--running", description="Only runs that have not ended.")] = False,
    since: Since = None,
    until: Since = None,
    limit: Annotated[int | None, typer.Option(ge=1, description="Runs on a page: 50 in a table, else all.")] = None,
    page: Annotated[int, typer.Option(ge=1)] = 1,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    size = limit or (None if (quiet or as_json) and page == 1 else _PAGE)

    async def work() -> None:
        runs = Runs()
        found = await runs.find(
            agent=agent,
            stop_reason=choice_of(stop_reason, StopReason, "stop reason"),
            confidence=choice_of(confidence, Confidence, "confidence"),
            failed_tool=failed_tool,
            failure=choice_of(failure, Failure, "failure class"),
            waiting=waiting,
            running=running,
            since=moment_of(since),
            until=moment_of(until),
            limit=size and size * page + 1,
        )
        if size and len(found) > size * page:
            tell(f"There are more; add --page {page + 1}.")
        if size:
            found = found[size * (page - 1) : size * page]
        if as_json:
            say_json([wire.plain(summary) for summary in found])
        elif quiet:
            sys.stdout.writelines(f"{summary.id}\n" for summary in found)
        else:
            runs_table(found)

    finish(work())


def show(run: RunOrFile, as_json: AsJson = False) -> None:
    """One run as it stands: its attempts, where the time went, and what it waits for."""

    async def work() -> None:
        runs = Runs()
        source, record = await runs.open(run)
        _ = record.start
        result = await runs.result_of(source, record)
        on_server = not isinstance(source, Archive)
        if as_json:
            say_json(result.to_dict())
        else:
            link = (await runs.hosting.connect()).link(record.id) if on_server else None
            show_run(result, record, as_of(source, record), link)
        if record.running and on_server:
            await mention_missing_worker(runs, record.id)

    finish(work())


def watch(id: RunId, verbose: Verbose = False, as_json: AsJson = False) -> None:
    """Follow a run to its end. Ctrl-C leaves it running."""
    runs = Runs()

    async def look_for_worker(queue: str) -> None:
        """Say so each time that the run's worker is gone."""
        connection = await runs.hosting.connect()
        told = await mention_missing_worker(runs, id)
        while True:
            await asyncio.sleep(_LOOK_FOR_WORKER_S)
            with suppress(RPCError):
                told = not await connection.has_worker(queue) and (told or await mention_missing_worker(runs, id))

    async def work() -> int:
        progress = Progress(verbose=verbose)
        start = (await runs.read(id, whole=False)).start
        async with alongside(look_for_worker(start.placement.queue)):
            await runs.watch(id, progress)
        return progress.conclude(await runs.status(id), as_json, (await runs.hosting.connect()).link(id))

    finish(work())


def export(
    id: RunId, output: Output = None, as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True
) -> None:
    """Write a whole run as one JSON document, which goes wherever its ID does."""

    async def work() -> None:
        document = json.dumps(await export_run((await connect()).client, id))
        if output:
            save(output, f"{document}\n")
        else:
            print(document)

    finish(work())


def report(run: RunOrFile, output: Output = None) -> None:
    """Write a run as one HTML page: how it ended, what failed, and each step."""

    async def work() -> None:
        page = await Runs().report(run)
        if output:
            save(output, page)
        else:
            say(page)

    finish(work())


def stats(
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[ID-OR-FILE]...", description="By default, all recent runs.")
    ] = None,
    since: Annotated[str | None, typer.Option(description="A time ago, or a date and time; by default 7d.")] = None,
    agent: AgentName = None,
    as_json: AsJson = False,
) -> None:
    """Durations, rates and common failures, by class and by tool."""

    async def work() -> None:
        if runs and (since or agent):
            raise TimewardError("give either runs, or --since and --agent")
        found = stats_of(await Runs().receipts_of(runs) if runs else await _receipts(since or "7d", agent))
        if as_json:
            say_json(wire.plain(found))
        else:
            stats_tables(found)

    finish(work())


def tune(file: AgentFile, since: Since = "7d", as_json: AsJson = False) -> None:
    """Propose deadlines from past runs, as a diff for `patch`. The file is not changed."""
    definition = load_file(file)

    async def work() -> None:
        # A plain budget manifest serves any agent that extends it.
        found = await _receipts(since, definition.name if definition.tools or definition.file.mcp else None)
        proposals = propose(definition, [receipt for receipts in found.values() for receipt in receipts])
        diff, missed = diff_for(file, definition, proposals)
        if as_json:
            say_json({"proposals": [wire.plain(proposal) for proposal in proposals], "diff": diff})
            return
        for one in proposals:
            change = f"-> {exact_duration(one.proposed_ms)}" if one.proposed_ms else "stays"
            by_hand = "; set it by hand, since this file does not spell the tool out" if one.tool in missed else ""
            tell(f"{one.tool}: {exact_duration(one.soft_ms)} {change} ({one.samples} samples): {one.reason}{by_hand}")
        sys.stdout.buffer.write(diff.encode())

    finish(work())


async def _receipts(since: str | None, agent: str | None) -> dict[str, list[Receipt]]:
    wanted = Filter(agent=agent, since=moment_of(since))
    return await list_receipts((await connect()).client, wanted)
