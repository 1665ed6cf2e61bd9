"""Commands that read history, and need no worker."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .acting import mention_missing_worker
from .options import AgentFile, AgentName, AsJson, Quiet, RunId, Since, choice_of, finish, moment_of
from .output import counted, save, say, say_json, tell

if TYPE_CHECKING:
    from ..core.receipt import Receipt

Output = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", description="By default, stdout.")]
_LOOK_FOR_WORKER_S = 3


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
    from ..core import wire
    from ..core.health import Confidence
    from ..core.outcome import Failure
    from ..core.state import StopReason
    from ..history.listing import Filter, Listed, list_runs
    from ..worker.connection import connect
    from .views import runs_table

    reason, failed = choice_of(stop_reason, StopReason, "stop reason"), choice_of(failure, Failure, "failure class")
    sure = choice_of(confidence, Confidence, "confidence")
    wanted = Filter(agent, reason, sure, failed_tool, failed, waiting, running, moment_of(since), moment_of(until))
    size = limit or (None if (quiet or as_json) and page == 1 else 50)

    async def work() -> None:
        connection, found = await connect(), list[Listed]()
        indexed = bool(wanted.facets) and await connection.indexed(register=False)
        async for listed in list_runs(connection.client, wanted, indexed, min(1000, size * page + 1) if size else 1000):
            if size and len(found) == size * page:
                tell(f"There are more; add --page {page + 1}.")
                break
            found.append(listed)
        found = found[(size or 0) * (page - 1) :]
        if as_json:
            say_json([{"id": listed.id, "time": listed.time, **wire.plain(listed.facets)} for listed in found])
        elif quiet:
            sys.stdout.writelines(f"{listed.id}\n" for listed in found)
        else:
            queues = {listed.queue for listed in found if not listed.facets.stop_reason}
            runs_table(found, {queue for queue in queues if not await connection.has_worker(queue)})

    finish(work())


def show(id: RunId, as_json: AsJson = False) -> None:
    """One run as it stands: its attempts, and where the time went."""
    from ..client.launch import start_of
    from ..history.reader import read_run
    from ..history.result import result_of
    from ..worker.connection import connect
    from .views import show_run

    async def work() -> None:
        connection = await connect()
        record = await read_run(connection.client, id)
        start_of(record)
        say_json(result_of(record).to_dict()) if as_json else show_run(record, connection.link(id))
        if record.running:
            await mention_missing_worker(id)

    finish(work())


def watch(id: RunId, as_json: AsJson = False) -> None:
    """Follow a run to its end. Ctrl-C leaves it running."""
    import asyncio

    from ..client.handle import RunHandle
    from ..client.launch import start_of
    from ..history.follow import follow
    from ..history.reader import read_run
    from ..worker.connection import connect
    from .progress import Progress

    async def work() -> int:
        connection, progress = await connect(), Progress()
        start_of(await read_run(connection.client, id, whole=False))
        following, told = asyncio.create_task(follow(connection.client, id, progress)), await mention_missing_worker(id)
        queue = (await connection.client.get_workflow_handle(id).describe()).task_queue
        while not (await asyncio.wait((following,), timeout=_LOOK_FOR_WORKER_S))[0]:
            told = not await connection.has_worker(queue) and (told or await mention_missing_worker(id))
        following.result()
        return progress.conclude(await RunHandle[Any](id).status(), as_json, connection.link(id))

    finish(work())


def export(
    id: RunId, output: Output = None, as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True
) -> None:
    """Write a whole run as one JSON document, which `replay` reads."""
    from ..history.export import export_run
    from ..worker.connection import connect

    async def work() -> None:
        document = json.dumps(await export_run((await connect()).client, id))
        save(output, f"{document}\n") if output else print(document)

    finish(work())


def replay(
    source: Annotated[
        str, typer.Argument(metavar="ID-OR-FILE", description="A run, an export, or a history from the Temporal UI.")
    ],
    break_at: Annotated[int | None, typer.Option(metavar="STEP", description="Open the debugger at this step.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run the workflow code over a recorded run. No model or tool runs. Exits 1 if code and record differ."""
    from ..client.operations import replay_run
    from ..history.result import result_of
    from .views import timeline

    async def work() -> int:
        replayed = await replay_run(source, break_at)
        record, step = replayed.record, replayed.diverged_at
        if as_json:
            say_json({**result_of(record).to_dict(), "diverged_at": step, "difference": replayed.difference})
        else:
            timeline([receipt for receipt in record.receipts if step is None or receipt.step < step])
            say(
                f"{record.id}: diverged at step {step}"
                if step
                else f"{record.id}: {counted(record.step, 'step')} replayed as recorded"
            )
        if step:
            tell(f"[warn] step {step} differs: {replayed.difference}")
        return int(bool(step))

    finish(work())


def report(id: RunId, output: Output = None) -> None:
    """Write a run as one HTML page: a waterfall of its attempts, and the conversation."""
    from ..analysis.report import render_report
    from ..history.reader import read_run
    from ..history.result import result_of
    from ..worker.connection import connect

    async def work() -> None:
        record = await read_run((await connect()).client, id)
        page = render_report(result_of(record).to_dict(), record.receipts)
        save(output, page) if output else say(page)

    finish(work())


def stats(since: Since = "7d", agent: AgentName = None, as_json: AsJson = False) -> None:
    """Durations, rates and common failures, by class and by tool."""
    from ..analysis.stats import stats_of
    from ..core import wire
    from .views import stats_tables

    async def work() -> None:
        found = stats_of(await _receipts(since, agent))
        say_json(wire.plain(found)) if as_json else stats_tables(found)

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
            return say_json({"proposals": [wire.plain(proposal) for proposal in proposals], "diff": diff})
        for p in proposals:
            change = f"-> {exact_duration(p.proposed_ms)}" if p.proposed_ms else "stays"
            by_hand = "; set it by hand, since this file does not spell the tool out" * (p.tool in missed)
            tell(f"{p.tool}: {exact_duration(p.soft_ms)} {change} ({p.samples} samples): {p.reason}{by_hand}")
        sys.stdout.buffer.write(diff.encode())
        return None

    finish(work())


async def _receipts(since: str | None, agent: str | None) -> "dict[str, list[Receipt]]":
    from ..history.listing import Filter, list_receipts
    from ..worker.connection import connect

    wanted = Filter(agent, since=moment_of(since))
    return await list_receipts((await connect()).client, wanted)
