"""Commands that read history, and need no worker."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..core.errors import TimewardError
from .acting import mention_missing_worker
from .options import AgentFile, AgentName, AsJson, Quiet, RunId, Since, Verbose, choice_of, finish, moment_of
from .output import counted, save, say, say_json, tell

if TYPE_CHECKING:
    from ..core.receipt import Receipt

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
    from ..client.runs import Runs
    from ..core import wire
    from ..core.health import Confidence
    from ..core.journal import StopReason
    from ..core.outcome import Failure
    from .views import runs_table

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
            connection = await runs.hosting.connect()
            queues = {summary.queue for summary in found if not summary.stop_reason}
            runs_table(found, unserved={queue for queue in queues if not await connection.has_worker(queue)})

    finish(work())


def show(id: RunId, as_json: AsJson = False) -> None:
    """One run as it stands: its attempts, where the time went, and what it waits for."""
    from ..client.runs import Runs
    from .views import show_run

    async def work() -> None:
        runs = Runs()
        record = await runs.read(id)
        _ = record.start
        result = await runs.result_of(record)
        if as_json:
            say_json(result.to_dict())
        else:
            show_run(result, record.receipts, (await runs.hosting.connect()).link(id))
        if record.running:
            await mention_missing_worker(runs, id)

    finish(work())


def watch(id: RunId, verbose: Verbose = False, as_json: AsJson = False) -> None:
    """Follow a run to its end. Ctrl-C leaves it running."""
    import asyncio

    from temporalio.service import RPCError

    from ..client.runs import Runs
    from ..core.tasks import alongside
    from .progress import Progress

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
    """Write a whole run as one JSON document, which `replay` reads."""
    from ..history.export import export_run
    from ..worker.connection import connect

    async def work() -> None:
        document = json.dumps(await export_run((await connect()).client, id))
        if output:
            save(output, f"{document}\n")
        else:
            print(document)

    finish(work())


def replay(
    source: Annotated[
        str, typer.Argument(metavar="ID-OR-FILE", description="A run, an export, or a history from the Temporal UI.")
    ],
    break_at: Annotated[int | None, typer.Option(metavar="STEP", description="Open the debugger at this step.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run the workflow code over a recorded run. No model or tool runs. Exits 1 if code and record differ."""
    from ..client.replaying import replay_run
    from ..history.result import result_of
    from .views import timeline

    async def work() -> int:
        replayed = await replay_run(source, break_at)
        record = replayed.record
        step = replayed.diverged_at
        if as_json:
            say_json({**result_of(record).to_dict(), "diverged_at": step, "difference": replayed.difference})
        else:
            timeline([receipt for receipt in record.receipts if step is None or receipt.step < step])
            whole = f"{counted(record.state.step, 'step')} replayed as recorded"
            say(f"{record.id}: diverged at step {step}" if step else f"{record.id}: {whole}")
        if replayed.only_read:
            tell("[warn] what an earlier release stored was read step by step, and not run through today's workflow")
        if step:
            tell(f"[warn] step {step} differs: {replayed.difference}")
        return int(bool(step))

    finish(work())


def report(id: RunId, output: Output = None) -> None:
    """Write a run as one HTML page: a waterfall of its attempts, and the conversation."""
    from ..analysis.report import render_report
    from ..client.runs import Runs

    async def work() -> None:
        runs = Runs()
        record = await runs.read(id)
        patch = b""
        with suppress(TimewardError):
            patch = await runs.diff(id)
        page = render_report((await runs.result_of(record)).to_dict(), record.receipts, patch)
        if output:
            save(output, page)
        else:
            say(page)

    finish(work())


def stats(since: Since = "7d", agent: AgentName = None, as_json: AsJson = False) -> None:
    """Durations, rates and common failures, by class and by tool."""
    from ..analysis.stats import stats_of
    from ..core import wire
    from .views import stats_tables

    async def work() -> None:
        found = stats_of(await _receipts(since, agent))
        if as_json:
            say_json(wire.plain(found))
        else:
            stats_tables(found)

    finish(work())


def tune(file: AgentFile, since: Since = "7d", as_json: AsJson = False) -> None:
    """Propose deadlines from past runs, as a diff for `patch`. The file is not changed."""
    from ..analysis.patch import diff_for
    from ..analysis.tune import propose
    from ..config.load import load_file
    from ..core import wire
    from ..core.duration import exact_duration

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


async def _receipts(since: str | None, agent: str | None) -> "dict[str, list[Receipt]]":
    from ..history.listing import Filter, list_receipts
    from ..worker.connection import connect

    wanted = Filter(agent=agent, since=moment_of(since))
    return await list_receipts((await connect()).client, wanted)
