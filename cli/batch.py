"""`timeward batch`."""

import sys
from contextlib import aclosing, suppress
from pathlib import Path
from time import monotonic
from typing import Annotated
lazy import asyncio

import typer
lazy from rich import console, progress
lazy from temporalio.service import RPCError

from ..core.duration import format_duration
from ..core.terminal import counted, dollars, listed, one_line
from .options import AgentFile, AsJson, finish
from .output import fail, say_json, tell
lazy from ..client.agent import Agent
lazy from ..client.batch.running import Batch, BatchStoppedError, Tally
lazy from ..core import wire
lazy from ..core.tasks import alongside
lazy from .console import Console

_TICK_S = 0.25
_LINE_EVERY_S = 10


def batch(
    file: AgentFile,
    tasks: Annotated[Path, typer.Argument(metavar="TASKS.jsonl", description="One JSON object on each line.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.jsonl", description="One line for each task.")],
    concurrency: Annotated[int, typer.Option(metavar="N", description="Tasks at once.")] = 8,
    max_cost: Annotated[float | None, typer.Option(metavar="USD", description="The most for all tasks.")] = None,
    max_pause: Annotated[str, typer.Option(metavar="TIME", description="How long to wait out an outage.")] = "15m",
    as_json: AsJson = False,
) -> None:
    """Run an agent on many tasks. Run again, it picks up where it was. Exits 1 unless each task has ended well."""
    agent = Agent.from_file(file)
    running = Batch(agent.hosting, concurrency=concurrency, max_cost=max_cost, max_pause=max_pause)
    tally = running.tally

    async def see_through() -> bool:
        """Returns whether each task has its line."""
        try:
            async with (
                alongside(_show_progress(tally), _mention_waiting_runs(agent)),
                aclosing(running.results(tasks, output)) as results,
            ):
                async for result in results:
                    if not result.ok:
                        lacked = f", without {listed(result.lacked)}" if result.lacked else ""
                        tell(f"[warn] {one_line(str(result.id), 80)}: {result.stop_reason}{lacked} (run {result.run})")
        except BatchStoppedError as stopped:
            fail(str(stopped))
            return False
        return True

    async def work() -> int:
        notice = "[warn] cancelling the runs that are under way; the same command picks them up again"
        is_whole = await Console(asks=False).until_interrupted(see_through(), notice)
        tell(f"[summary] {_account(tally)}")
        if as_json:
            say_json(wire.plain(tally))
        return int(not is_whole or bool(tally.failed))

    finish(work())


def _account(tally: Tally) -> str:
    return f"{tally.done:,} of {counted(tally.total, 'task')} done, {tally.failed:,} failed, {dollars(tally.cost_usd)}"


async def _show_progress(tally: Tally) -> None:
    """Show a bar on a terminal, and elsewhere a line now and then."""
    columns = (progress.BarColumn(bar_width=20), progress.TextColumn("{task.description}", markup=False))
    is_terminal = sys.stderr.isatty()
    with progress.Progress(
        *columns, console=console.Console(stderr=True), transient=True, disable=not is_terminal
    ) as bar:
        row = bar.add_task("", total=None)
        began = monotonic()
        told_at = began
        paused_for: tuple[str, ...] = ()
        while True:
            await asyncio.sleep(_TICK_S)
            status = _account(tally)
            if tally.paused_for:
                status += f"; paused until {listed(tally.paused_for)} answers"
            elif new := tally.done - tally.picked_up:
                left_ms = (monotonic() - began) / new * (tally.total - tally.done) * 1000
                status += f", about {format_duration(round(left_ms, -3))} left"
            bar.update(row, total=tally.total or None, completed=tally.done, description=status)
            if not is_terminal and (tally.paused_for != paused_for or monotonic() - told_at > _LINE_EVERY_S):
                tell(f"[batch] {status}")
                told_at = monotonic()
            paused_for = tally.paused_for


async def _mention_waiting_runs(agent: Agent[object]) -> None:
    """Say so whenever more of the agent's runs wait for a person, since the batch itself asks nobody."""
    known = 0
    while True:
        await asyncio.sleep(_LINE_EVERY_S)
        with suppress(RPCError):
            count = len(await agent.runs(waiting=True, limit=100))
            if count > known:
                tell(f"[warn] {counted(count, 'run')} waiting for a person; see `timeward ui`")
            known = count
