"""`timeward dlq`."""

import sys
from collections.abc import Awaitable, Callable
from typing import Annotated

import typer

from ..core.errors import TimewardError
from ..core.terminal import exactly
from .help import WholeLines
from .options import AgentName, AsJson, By, OtherFile, Quiet, Since, arguments_of, choice_of, finish, moment_of
from .output import fail, say, say_json, tell
lazy from ..client.runs import Runs
lazy from ..core import wire
lazy from ..core.events import Event
lazy from ..core.outcome import Failure
lazy from ..history.dead_letters import DeadLetter
lazy from .console import Console
lazy from .views import dead_letters_table, timeline

app = typer.Typer(
    cls=WholeLines,
    description="List, read, redrive and discard dead letters.",
    no_args_is_help=True,
    rich_markup_mode=None,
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
    failure = choice_of(failure, Failure, "failure class")
    after = moment_of(since)

    async def work() -> None:
        found = await Runs().dead_letters(agent=agent, tool=tool, failure=failure, run=run, since=after)
        if as_json:
            say_json([{name: value for name, value in wire.plain(one).items() if name != "receipts"} for one in found])
        elif quiet:
            sys.stdout.writelines(f"{entry.id}\n" for entry in found)
        elif found:
            dead_letters_table(found)
        else:
            tell("No dead letters match.")

    finish(work())


@app.command()
def show(entries: Entries, as_json: AsJson = False) -> None:
    """An entry's run, input and receipts."""

    async def one(runs: Runs, id: str) -> DeadLetter:
        entry = await runs.dead_letter(id)
        if not as_json:
            say(f"{entry.id}: {entry.status}\nrun    {entry.run}\ncall   {entry.tool} {exactly(entry.input)}")
            say(f"error  {entry.failure}{_doubt(entry)}: {entry.error}\n")
            timeline(entry.receipts)
            say(f"\n{entry.receipts[-1].captured_tail}\n" if entry.receipts else "")
        return entry

    finish(_for_each(entries, one, as_json=as_json, settles=False))


@app.command()
def redrive(
    entries: Entries,
    input: Annotated[str | None, typer.Option(metavar="JSON", description="Corrected arguments.")] = None,
    force: Annotated[bool, typer.Option("--force", description="Go ahead although a write may be repeated.")] = False,
    by: By = None,
    file: OtherFile = None,
    as_json: AsJson = False,
) -> None:
    """Run the failed call again. Success closes the entry; exits 1 if one stays open."""
    arguments = arguments_of(input)
    console = Console(many=len(entries) > 1)

    async def one(runs: Runs, id: str) -> DeadLetter:
        said: list[str] = []

        def on_event(event: Event) -> None:
            console(event)
            if event.ended and event.run == id:
                said.append(event.ended.output)

        entry = await runs.redrive(id, arguments, force=force, by=by, file=file, on_event=on_event)
        if not as_json:
            status = f"failed again, and stays open{_doubt(entry)}" if entry.status == "open" else entry.status
            say("\n".join([f"{id}: {status}", *said]).rstrip())
        return entry

    finish(_for_each(entries, one, as_json=as_json))


@app.command()
def discard(
    entries: Entries,
    note: Annotated[str, typer.Option(description="The model reads this when its run goes on.")] = "",
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Close an entry without running its call."""

    async def one(runs: Runs, id: str) -> DeadLetter:
        entry = await runs.discard(id, note, by=by)
        if not as_json:
            say(f"{id}: {entry.status}")
        return entry

    finish(_for_each(entries, one, as_json=as_json))


def _doubt(entry: DeadLetter) -> str:
    return "; it may have had its effect" if entry.outcome_unknown else ""


async def _for_each(
    ids: list[str], act: Callable[[Runs, str], Awaitable[DeadLetter]], *, as_json: bool, settles: bool = True
) -> int:
    """Act on each entry, and return the exit code. One bad entry does not stop the others."""
    runs = Runs()
    code = 0
    await runs.hosting.connect()
    async with runs.hosting.kept_warm():
        for id in dict.fromkeys(ids):
            try:
                entry = await act(runs, id)
            except TimewardError as error:
                fail(str(error))
                code = 2
                continue
            if settles and entry.status == "open":
                code = max(code, 1)
            if as_json:
                say_json(wire.plain(entry))
    return code
