"""`timeward dlq`."""

import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..core.errors import TimewardError
from .options import AgentName, AsJson, By, OtherFile, Quiet, Since, arguments_of, choice_of, finish, moment_of
from .output import exactly, fail, say, say_json, table, tell

if TYPE_CHECKING:
    from ..client.dead_letters import DeadLetters
    from ..history.listing import DeadLetter

app = typer.Typer(
    description="List, read, redrive and discard dead letters.", no_args_is_help=True, rich_markup_mode=None
)
Entries = Annotated[list[str], typer.Argument(metavar="ENTRY...")]


@app.command("list")
def list_(
    agent: AgentName = None,
    tool: Annotated[str | None, typer.Option(description="Only this tool's.")] = None,
    failure: Annotated[str | None, typer.Option(description="Only of this failure class.")] = None,
    run: Annotated[str | None, typer.Option(description="Only this run's and its sub-agents'.")] = None,
    since: Since = None,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """List the open dead letters."""
    from ..core import wire
    from ..core.outcome import Failure
    from ..history.listing import list_dead_letters
    from ..worker.connection import connect

    wanted, after = (
        {"agent": agent, "tool": tool, "failure": choice_of(failure, Failure, "failure class")},
        moment_of(since),
    )

    async def work() -> None:
        found = [
            entry
            for entry in await list_dead_letters((await connect()).client)
            if all(value in (None, getattr(entry, name)) for name, value in wanted.items())
            and (not run or f"{entry.run}.".startswith(f"{run}."))
            and (not after or entry.time >= after.isoformat(timespec="seconds"))
        ]
        if as_json:
            say_json(
                [{name: value for name, value in wire.plain(entry).items() if name != "receipts"} for entry in found]
            )
        elif quiet:
            sys.stdout.writelines(f"{entry.id}\n" for entry in found)
        elif found:
            rows = [
                (
                    e.id,
                    e.time,
                    e.tool,
                    f"{e.failure}{' (outcome unknown)' * e.outcome_unknown}",
                    e.fallback,
                    e.error[:80],
                )
                for e in found
            ]
            table(("ENTRY", "FILED", "TOOL", "FAILURE", "FELL BACK TO", "ERROR"), rows)
        else:
            tell("No dead letters match.")

    finish(work())


@app.command()
def show(entries: Entries, as_json: AsJson = False) -> None:
    """An entry's run, input and receipts."""
    from ..history.listing import dead_letter_of
    from ..history.reader import read_run
    from ..worker.connection import connect
    from .views import timeline

    async def one(_: "DeadLetters", id: str) -> "DeadLetter":
        entry = dead_letter_of(await read_run((await connect()).client, id))
        if not as_json:
            doubt = "; it may have had its effect" * entry.outcome_unknown
            say(f"{entry.id}: {entry.status}\nrun    {entry.run}\ncall   {entry.tool} {exactly(entry.input)}")
            say(f"error  {entry.failure}{doubt}: {entry.error}\n")
            timeline(entry.receipts)
            say(f"\n{entry.receipts[-1].captured_tail}\n" if entry.receipts else "")
        return entry

    finish(_for_each(entries, one, None, as_json, settles=False))


@app.command()
def redrive(
    entries: Entries,
    input: Annotated[str | None, typer.Option(metavar="JSON", description="Corrected arguments.")] = None,
    by: By = None,
    file: OtherFile = None,
    as_json: AsJson = False,
) -> None:
    """Run the failed call again. Success closes the entry; exits 1 if one stays open."""
    arguments = arguments_of(input)

    async def one(letters: "DeadLetters", id: str) -> "DeadLetter":
        entry, said = await letters.redrive(id, arguments, by)
        if not as_json:
            failed = "failed again, and stays open" + "; it may have had its effect" * entry.outcome_unknown
            say(f"{id}: {failed if entry.status == 'open' else entry.status}\n{said}".rstrip())
        return entry

    finish(_for_each(entries, one, file, as_json))


@app.command()
def discard(
    entries: Entries,
    note: Annotated[str, typer.Option(description="The model reads this when its run goes on.")] = "",
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Close an entry without running its call."""

    async def one(letters: "DeadLetters", id: str) -> "DeadLetter":
        entry = await letters.discard(id, note, by)
        if not as_json:
            say(f"{id}: {entry.status}")
        return entry

    finish(_for_each(entries, one, None, as_json))


async def _for_each(
    ids: list[str],
    act: "Callable[[DeadLetters, str], Awaitable[DeadLetter]]",
    file: Path | None,
    as_json: bool,
    settles: bool = True,
) -> int:
    """One bad entry does not stop the others. JSON is one object a line."""
    from ..client.dead_letters import DeadLetters
    from ..client.operations import agent_of
    from ..core import wire
    from ..worker.connection import connect
    from .console import Console

    code, connection, console = 0, await connect(), Console(many=len(ids) > 1)
    async with DeadLetters(connection, lambda record: agent_of(connection, record, file).driver, console) as letters:
        for id in dict.fromkeys(ids):
            try:
                entry = await act(letters, id)
            except TimewardError as error:
                fail(str(error))
                code = 2
                continue
            code = max(code, int(settles and entry.status == "open"))
            if as_json:
                say_json(wire.plain(entry))
    return code
