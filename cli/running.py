"""Commands that see a run through: run, resume, chat, exec and fork."""

from collections.abc import Awaitable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated
lazy import asyncio

import typer

from ..core.errors import TimewardError
from .files import account_of
from .options import (
    AgentFile,
    AsJson,
    Attach,
    Context,
    Detach,
    Force,
    NewId,
    OtherFile,
    RunIds,
    RunOrFile,
    Task,
    Verbose,
    Yes,
    arguments_of,
    finish,
    json_of,
    text_of,
)
from .output import fail, say, say_json, tell
lazy from ..client.agent import Agent
lazy from ..client.chat import Chat
lazy from ..client.detached import resume_detached, run_detached
lazy from ..client.forking import RepeatsWritesError
lazy from ..client.runs import Runs
lazy from .console import Console, interactive

_RESUMED_AT_ONCE = 8


def run(
    file: AgentFile,
    task: Task,
    id: NewId = None,
    context: Context = None,
    attach: Attach = None,
    detach: Detach = False,
    verbose: Verbose = False,
    as_json: AsJson = False,
) -> None:
    """Run an agent, with a worker in this process. A known ID picks that run up, or prints its result."""
    agent = Agent.from_file(file)
    text = text_of(task)
    given = json_of(context, "--context")
    if detach:
        detached = run_detached(file, agent.name, text, id=id, context=given, attachments=attach or ())
        finish(_print_ids([detached], as_json))
    console = Console(verbose=verbose)
    finish(console.drive(agent.run(text, id=id, context=given, attachments=attach, on_event=console), as_json))


def resume(
    ids: RunIds,
    message: Annotated[
        str | None, typer.Option(description="Say this to the agent; a run that is done then goes on too.")
    ] = None,
    attach: Attach = None,
    file: OtherFile = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", description="After a reset, repeat its writes.")] = False,
    detach: Detach = False,
    verbose: Verbose = False,
    as_json: AsJson = False,
) -> None:
    """Pick up interrupted runs, or continue those that stopped short, with fresh limits."""
    message = message and text_of(message)
    if detach:
        detach_one = partial(resume_detached, message=message, file=file, attachments=attach or (), repeat_writes=yes)
        finish(_print_ids(map(detach_one, dict.fromkeys(ids)), as_json))
    runs = Runs()
    console = Console(many=len(ids) > 1, verbose=verbose)
    slots = asyncio.Semaphore(_RESUMED_AT_ONCE)

    resume_one = partial(
        runs.resume, message=message, attachments=attach, file=file, repeat_writes=yes, on_event=console
    )

    async def one_of_many(id: str) -> int:
        async with slots:
            try:
                return console.progress.conclude(await resume_one(id), as_json)
            except TimewardError as error:
                fail(str(error))
                return 2

    async def many() -> int:
        # An error must not cancel the other runs, as it would in a task group.
        endings = await asyncio.gather(*map(one_of_many, dict.fromkeys(ids)), return_exceptions=True)
        if error := next((ending for ending in endings if isinstance(ending, BaseException)), None):
            raise error
        return max(ending for ending in endings if isinstance(ending, int))

    async def work() -> int:
        if len(ids) == 1:
            try:
                return await console.drive(resume_one(ids[0]), as_json)
            except RepeatsWritesError as error:
                await _confirm_repeats(console, error, "none")
                return await console.drive(resume_one(ids[0], repeat_writes=True), as_json)
        code = await console.until_interrupted(many(), "[warn] cancelling")
        return 1 if code is None else code

    finish(work())


async def _confirm_repeats(console: Console, repeats: RepeatsWritesError, undone: str, *, yes: bool = False) -> None:
    """List the writes that a fork may repeat. Raises `TimewardError` unless the person agrees."""
    made = f"From step {repeats.step} on, {repeats.run} made these writes."
    tell(f"{made} The fork undoes {undone}, and may repeat them:")
    tell("\n".join(f"  {write}" for write in repeats.writes))
    if not (yes or (interactive() and await console.confirm("Fork?"))):
        raise TimewardError("nothing was started; pass --yes to go ahead")


async def _print_ids(detached: Iterable[Awaitable[str]], as_json: bool) -> int:
    """Print the ID of each run once it has begun, and return the exit code."""
    code = 0
    for one in detached:
        try:
            run_id = await one
        except TimewardError as error:
            fail(str(error))
            code = 2
            continue
        if as_json:
            say_json({"id": run_id})
        else:
            say(run_id)
    return code


def exec_(
    file: AgentFile,
    tool: Annotated[str, typer.Argument(metavar="TOOL")],
    input: Annotated[str | None, typer.Option(metavar="JSON", description="The tool's arguments.")] = None,
    id: NewId = None,
    context: Context = None,
    verbose: Verbose = False,
    as_json: AsJson = False,
) -> None:
    """Run one tool through its budget, retries and fallback, with no model."""
    agent = Agent.from_file(file)
    arguments = arguments_of(input)
    given = json_of(context, "--context")
    console = Console(verbose=verbose)
    finish(console.drive(agent.exec(tool, arguments, id=id, context=given, on_event=console), as_json))


def fork(
    run: RunOrFile,
    at: Annotated[int, typer.Option(metavar="STEP", description="The first step that runs anew.")],
    file: OtherFile = None,
    id: NewId = None,
    yes: Yes = False,
    into: Annotated[
        Path | None, typer.Option(metavar="DIR", description="Work in a new folder, as that step found the workspace.")
    ] = None,
    rewind: Annotated[bool, typer.Option("--rewind", description="First undo the later steps in place.")] = False,
    force: Force = False,
    verbose: Verbose = False,
    as_json: AsJson = False,
) -> None:
    """Start a new run that keeps all before a step, and goes on live from there."""

    async def work() -> int:
        runs = Runs()
        console = Console(verbose=verbose)
        source, record = await runs.original(run)
        if writes := await runs.writes_of_fork(source, record, at):
            undone = "only their changes to the workspace" if into or rewind else "none"
            await _confirm_repeats(console, RepeatsWritesError(record.id, at, writes), undone, yes=yes)
        rewinds = rewind or (not into and not yes and interactive() and await offer_rewind(runs, console))
        forking = runs.fork(
            run,
            at=at,
            new_id=id,
            repeat_writes=bool(writes),
            into=into,
            rewind=rewinds,
            force=force,
            file=file,
            on_event=console,
        )
        return await console.drive(forking, as_json)

    async def offer_rewind(runs: Runs, console: Console) -> bool:
        with suppress(TimewardError):
            plan = await runs.undo(run, to=at, dry_run=True)
            if (plan.restored or plan.removed) and (force or not plan.conflicts):
                tell(f"These files are ahead of step {at}:\n{account_of(plan)}")
                return await console.confirm("Put them back first?")
        return False

    finish(work())


def chat(
    file: AgentFile,
    id: Annotated[str | None, typer.Option("--id", description="A conversation to pick up.")] = None,
    verbose: Verbose = False,
    as_json: AsJson = False,
) -> None:
    """Talk with an agent. Ctrl-C stops a reply, Ctrl-D leaves, and --id picks the conversation up again."""

    async def work() -> int:
        console = Console(verbose=verbose)
        prompt = "> " if interactive() else ""
        code = 0
        async with Chat.open(Agent.from_file(file), id) as talk:
            tell(f"[run] {talk.id}; pick it up later with `timeward chat {file} --id {talk.id}`")
            if talk.record and talk.record.running:
                code = await console.drive(talk.say(None, console), as_json)
            elif talk.record and interactive():
                say(talk.record.output)
            while (line := await console.until_interrupted(console.read_line(prompt))) is not None:
                if not line.strip():
                    continue
                try:
                    code = await console.drive(talk.say(line, console), as_json)
                except TimewardError as error:
                    fail(str(error))
                    code = 1
        return code

    finish(work())
