"""Commands on schedules."""

from typing import Annotated
lazy from dataclasses import asdict

import typer

from .help import WholeLines
from .options import AgentFile, AsJson, Context, Quiet, Task, finish, json_of, text_of
from .output import say, say_json, table, tell
lazy from ..client.runs import Runs
lazy from ..client.schedules import Schedule, Schedules
lazy from ..config.load import load_file

app = typer.Typer(
    cls=WholeLines, description="Runs on a schedule, on standing workers.", no_args_is_help=True, rich_markup_mode=None
)
ScheduleId = Annotated[str, typer.Argument(metavar="ID")]


@app.command()
def add(
    file: AgentFile,
    task: Task,
    cron: Annotated[str | None, typer.Option(metavar="LINE", description='Such as "0 9 * * *".')] = None,
    tz: Annotated[
        str | None, typer.Option(metavar="ZONE", description="For --cron; by default this machine's.")
    ] = None,
    every: Annotated[str | None, typer.Option(metavar="TIME", description="Such as 30m.")] = None,
    id: Annotated[str | None, typer.Option("--id", description="The schedule's ID; by default a new one.")] = None,
    context: Context = None,
    as_json: AsJson = False,
) -> None:
    """Run a task again and again. A firing is skipped while the last still runs."""
    agent = load_file(file)
    given = json_of(context, "--context")

    async def work() -> None:
        added = await _schedules().add(agent, text_of(task), cron=cron, every=every, tz=tz, id=id, context=given)
        if as_json:
            say_json(asdict(added))
        else:
            say("\n".join([added.id, *(f"  next at {at}" for at in added.next_times)]))
        _mention_missing_worker(added)

    finish(work())


@app.command("list")
def list_(quiet: Quiet = False, as_json: AsJson = False) -> None:
    """List the schedules."""

    async def work() -> None:
        found = await _schedules().list()
        if as_json:
            say_json([asdict(schedule) for schedule in found])
        elif quiet:
            for schedule in found:
                say(schedule.id)
        elif found:
            table(("ID", "AGENT", "WHEN", "NEXT", "LAST RUN", "TASK"), [_row_of(schedule) for schedule in found])
        else:
            tell("There are no schedules.")
        for schedule in (schedule for schedule in found if not schedule.paused):
            _mention_missing_worker(schedule)

    finish(work())


@app.command()
def pause(id: ScheduleId, as_json: AsJson = False) -> None:
    """Stop a schedule from firing. A run that has begun goes on."""
    finish(_change(id, "pause", "paused", as_json))


@app.command()
def unpause(id: ScheduleId, as_json: AsJson = False) -> None:
    """Let a schedule fire again."""
    finish(_change(id, "unpause", "unpaused", as_json))


@app.command()
def remove(id: ScheduleId, as_json: AsJson = False) -> None:
    """Remove a schedule. Its runs stay."""
    finish(_change(id, "remove", "removed", as_json))


@app.command()
def trigger(id: ScheduleId, as_json: AsJson = False) -> None:
    """Fire a schedule now, and print the run's ID."""

    async def work() -> None:
        schedules = _schedules()
        run_id = await schedules.trigger(id)
        if as_json:
            say_json({"id": id, "run": run_id})
        else:
            say(run_id)
        _mention_missing_worker(await schedules.get(id))

    finish(work())


async def _change(id: str, method: str, done: str, as_json: bool) -> None:
    await getattr(_schedules(), method)(id)
    if as_json:
        say_json({"id": id, done: True})
    else:
        say(f"{done} {id}")


def _schedules() -> Schedules:
    return Runs().schedules


def _row_of(schedule: Schedule) -> tuple[str, ...]:
    upcoming = "paused" if schedule.paused else "".join(schedule.next_times[:1])
    return schedule.id, schedule.agent, schedule.when, upcoming, "".join(schedule.recent_runs[-1:]), schedule.task[:60]


def _mention_missing_worker(schedule: Schedule) -> None:
    if not schedule.has_worker:
        remedy = f"the runs of {schedule.id} wait until you start `timeward worker FILE`"
        tell(f'[warn] no worker is listening for "{schedule.agent}"; {remedy}')
