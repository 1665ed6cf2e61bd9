"""Commands on the files that a run has changed: diff and undo."""

import sys
from typing import Annotated
lazy from dataclasses import asdict

import typer

from ..core.errors import TimewardError
from ..core.terminal import counted
from .options import AsJson, Force, RunId, finish
from .output import say, say_json, tell
lazy from ..client.files import Undo
lazy from ..client.runs import Runs
lazy from .console import Console, interactive

_NEVER_UNDONE = "Undo leaves commits, ignored files, and all that the run did beyond its workspace."


def diff(id: RunId, step: Annotated[int | None, typer.Option(description="Only this step's.")] = None) -> None:
    """Print what a run has changed in its workspace, as a patch."""

    async def work() -> None:
        patch = await Runs().diff(id, step)
        if not patch:
            tell("No file was changed.")
        elif sys.stdout.isatty():
            say(patch.decode(errors="replace").removesuffix("\n"))
        else:
            sys.stdout.buffer.write(patch)

    finish(work())


def undo(
    id: RunId,
    to: Annotated[int | None, typer.Option(metavar="STEP", description="As this step found them.")] = None,
    redo: Annotated[bool, typer.Option("--redo", description="Take the last undo back.")] = False,
    force: Force = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", description="Do not ask.")] = False,
    as_json: AsJson = False,
) -> None:
    """Put the files that a run has changed back as they were. What that replaces is saved."""

    async def work() -> None:
        runs = Runs()
        done = plan = await runs.undo(id, to=to, redo=redo, dry_run=True)
        tell(account_of(plan))
        if plan.restored or plan.removed:
            is_refused = plan.conflicts and not force
            if not (is_refused or yes or (interactive() and await Console().confirm("Go ahead?"))):
                raise TimewardError("nothing was undone; pass --yes to go ahead")
            done = await runs.undo(id, to=to, redo=redo, force=force)
        for path in done.not_undone.keys() - plan.not_undone.keys():
            tell(f"  left     {path}: {done.not_undone[path]}")
        if as_json:
            say_json(asdict(done))
        elif count := len(done.restored) + len(done.removed):
            say(f"Put back {counted(count, 'path')}. `timeward undo {id} --redo` takes this back.")
        else:
            say("There is nothing to put back.")

    finish(work())


def account_of(plan: Undo) -> str:
    """A line for each path of an undo."""
    lines = [
        f"  {verb:<8} {path}" + (" (someone else has changed it)" if path in plan.conflicts else "")
        for verb, paths in (("restore", plan.restored), ("remove", plan.removed))
        for path in paths
    ]
    lines += [f"  leave    {path}: {why}" for path, why in plan.not_undone.items()]
    lines += [f"  leave    all that step {step} changed: its snapshot had failed" for step in plan.steps_not_undone]
    return "\n".join([*lines, _NEVER_UNDONE])
