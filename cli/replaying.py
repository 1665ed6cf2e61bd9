"""`timeward replay`."""

from pathlib import Path
from typing import Annotated

import typer

from ..core.errors import TimewardError
from ..core.terminal import counted, exactly, one_line
from .options import AsJson, RunOrFile, finish
from .output import say, say_json, tell
lazy from ..client.replaying import replay_run
lazy from ..core import wire
lazy from ..history.record import RunRecord
lazy from ..history.result import result_of
lazy from ..testkit.recording import Recording
lazy from .views import timeline


def replay(
    run: RunOrFile,
    file: Annotated[
        Path | None, typer.Option("--file", description="Make the recorded calls to the tools of this agent file.")
    ] = None,
    live: Annotated[
        list[str] | None, typer.Option(metavar="TOOL", description="With --file: run this write too. Repeatable.")
    ] = None,
    break_at: Annotated[int | None, typer.Option(metavar="STEP", description="Open the debugger at this step.")] = None,
    as_json: AsJson = False,
) -> None:
    """Play a recorded run to your tools, or to the workflow code alone. Exits 1 if anything differs."""
    if live and not file:
        raise TimewardError("--live needs --file, the agent file whose tools are to run")
    if file and break_at is not None:
        raise TimewardError("give either --file or --break-at")
    finish(_to_the_tools(run, file, live or [], as_json) if file else _to_the_workflow(run, break_at, as_json))


async def _to_the_tools(run: str, file: Path, live: list[str], as_json: bool) -> int:
    playback = await Recording(run).play_async(file, live=live)
    if as_json:
        say_json({"id": playback.id, "calls": [wire.plain(one) | {"differs": one.differs} for one in playback.calls]})
        return int(bool(playback.differences))
    for one in playback.differences:
        whose = "" if one.run == playback.id else f" of {one.run}"
        say(f"step {one.step}{whose}: {one.tool} {one_line(exactly(one.input), 200)}\n{one.diff}\n")
    ran = sum(one.live for one in playback.calls)
    account = f"{counted(ran, 'call')} ran live, {len(playback.calls) - ran} from the record"
    say(f"{playback.id}: {account}; {len(playback.differences) or 'none'} differed")
    if playback.differences and ran < len(playback.calls):
        tell("A read can differ because a write before it was not made. `--live TOOL` makes that write.")
    return int(bool(playback.differences))


async def _to_the_workflow(run: str, break_at: int | None, as_json: bool) -> int:
    replayed = await replay_run(run, break_at)
    record = replayed.record
    step = replayed.diverged_at
    if as_json:
        say_json({**result_of(record).to_dict(), "diverged_at": step, "difference": replayed.difference})
    else:
        timeline([receipt for receipt in record.receipts if step is None or receipt.step < step], record)
        say(f"{record.id}: " + (f"diverged at step {step}" if step else f"{_steps_of(record)} replayed as recorded"))
    if replayed.only_read:
        tell("[warn] what an earlier release stored was read step by step, and not run through today's workflow")
    if step:
        tell(f"[warn] step {step} differs: {replayed.difference}")
    elif not as_json:
        tell("No tool ran. To test your tools against this run, add --file with the agent file.")
    return int(bool(step))


def _steps_of(record: RunRecord) -> str:
    """The steps that its own histories hold."""
    start = record.executions[0].start
    first = start.state.step + 1 if start else 1
    last = record.state.step
    if first == 1:
        return counted(last, "step")
    return f"steps {first} to {last}" if first < last else f"step {last}"
