"""Commands that see a run through: run, resume, chat, exec and fork."""

from collections.abc import Awaitable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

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
    RunId,
    RunIds,
    Task,
    Verbose,
    arguments_of,
    finish,
    json_of,
    text_of,
)
from .output import fail, say, say_json, tell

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
    from ..client.agent import Agent
    from ..client.detached import run_detached
    from .console import Console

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
    detach: Detach = False,
    verbose: Verbose = False,
    as_json: AsJson = False,
) -> None:
    """Pick up interrupted runs, or continue those that stopped short, with fresh limits."""
    import asyncio

    from ..client.detached import resume_detached
    from ..client.runs import Runs
    from .console import Console

    message = message and text_of(message)
    if detach:
        detached = [resume_detached(id, message, file=file, attachments=attach or ()) for id in dict.fromkeys(ids)]
        finish(_print_ids(detached, as_json))
    runs = Runs()
    console = Console(many=len(ids) > 1, verbose=verbose)
    slots = asyncio.Semaphore(_RESUMED_AT_ONCE)

    resume_one = partial(runs.resume, message=message, attachments=attach, file=file, on_event=console)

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
            return await console.drive(resume_one(ids[0]), as_json)
        code = await console.until_interrupted(many(), "[warn] cancelling")
        return 1 if code is None else code

    finish(work())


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
    from ..client.agent import Agent
    from .console import Console

    agent = Agent.from_file(file)
    arguments = arguments_of(input)
    given = json_of(context, "--context")
    console = Console(verbose=verbose)
    finish(console.drive(agent.exec(tool, arguments, id=id, context=given, on_event=console), as_json))


def fork(
    run: RunId,
    at: Annotated[int, typer.Option(metavar="STEP", description="The first step that runs anew.")],
    file: OtherFile = None,
    id: NewId = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", description="Go ahead although writes may be repeated.")] = False,
    into: Annotated[
        Path | None, typer.Option(metavar="DIR", description="Work in a new folder, as that step found the workspace.")
    ] = None,
    rewind: Annotated[bool, typer.Option("--rewind", description="First undo the later steps in place.")] = False,
    force: Force = False,
    verbose: Verbose = False,
    as_json: AsJson = False,
) -> None:
    """Start a new run that keeps all before a step, and goes on live from there."""
    from ..client.runs import Runs
    from .console import Console, interactive

    async def work() -> int:
        runs = Runs()
        console = Console(verbose=verbose)
        if writes := await runs.writes_of_fork(await runs.read(run), at):
            undone = "only their changes to the workspace" if into or rewind else "none"
            tell(f"From step {at} on, {run} made these writes. The fork undoes {undone}, and may repeat them:")
            tell("\n".join(f"  {write}" for write in writes))
            if not (yes or (interactive() and await console.confirm("Fork?"))):
                raise TimewardError("nothing was started; pass --yes to go ahead")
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
    from ..client.agent import Agent
    from ..client.chat import Chat
    from .console import Console, interactive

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
