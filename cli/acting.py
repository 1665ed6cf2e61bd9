"""Commands that act on a live run: approve, deny, answer, cancel and send."""

from typing import Annotated, Any
lazy import asyncio

import typer

from ..core.errors import TimewardError
from ..core.terminal import exactly
from .options import AsJson, By, RunId, RunIds, arguments_of, finish, text_of
from .output import fail, say, say_json, tell
lazy from ..client.runs import Runs
lazy from ..core import wire

Call = Annotated[str | None, typer.Option("--call", metavar="CALL", description="The ID of one call.")]
Note = Annotated[str, typer.Option(description="Recorded with the answer. The model reads it.")]


def approve(
    id: RunId,
    call: Call = None,
    by: By = None,
    note: Note = "",
    input: Annotated[str | None, typer.Option(metavar="JSON", description="Arguments in place of the model's.")] = None,
    as_json: AsJson = False,
) -> None:
    """Let the call that waits for approval run."""
    finish(_answer(id, call, as_json, approved=True, by=by, note=note, input=arguments_of(input)))


def deny(id: RunId, call: Call = None, by: By = None, note: Note = "", as_json: AsJson = False) -> None:
    """Refuse the call that waits for approval. The run goes on without it."""
    finish(_answer(id, call, as_json, approved=False, by=by, note=note))


def answer(
    id: RunId,
    text: Annotated[str, typer.Argument(metavar="TEXT")],
    call: Call = None,
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Answer the question that an agent has asked."""

    async def work() -> None:
        runs = Runs()
        given = text_of(text)
        asked = await runs.answer(id, given, call, by=by)
        if as_json:
            say_json({**wire.plain(asked), "answer": given})
        else:
            say(f"answered: {asked.question}")
        await mention_missing_worker(runs, id)

    finish(work())


def cancel(ids: RunIds, call: Call = None, as_json: AsJson = False) -> None:
    """Cancel runs and their tools, or with --call only one hung call."""
    runs = Runs()

    async def one(id: str) -> dict[str, Any] | None:
        try:
            if not call:
                return {"id": id, "stop_reason": await runs.cancel(id)}
            await runs.cancel_call(id, call)
        except TimewardError as error:
            fail(str(error))
            return None
        return {"id": id, "call": call, "stop_reason": None}

    async def work() -> int:
        await runs.hosting.connect()
        results = await asyncio.gather(*map(one, dict.fromkeys(ids)))
        cancelled = [result for result in results if result]
        if as_json:
            say_json(cancelled)
        else:
            not_yet = f"{call} is being cancelled" if call else "it ends once it has a worker"
            for result in cancelled:
                say(f"{result['id']}: {result['stop_reason'] or not_yet}")
        return 0 if all(results) else 2

    finish(work())


def send(id: RunId, text: Annotated[str, typer.Argument(metavar="TEXT")], as_json: AsJson = False) -> None:
    """Say something to an agent. This ends its wait, and continues a run that has ended in end_turn."""

    async def work() -> None:
        runs = Runs()
        await runs.send(id, text_of(text))
        if as_json:
            say_json({"id": id, "sent": True})
        else:
            say(f"sent to {id}")
        await mention_missing_worker(runs, id)

    finish(work())


async def _answer(id: str, call: str | None, as_json: bool, *, approved: bool, **verdict: Any) -> None:
    runs = Runs()
    approval = await runs.decide(id, call, approved=approved, **verdict)
    if as_json:
        say_json({**wire.plain(approval), "approved": approved})
    else:
        say(f"{'approved' if approved else 'denied'} {approval.tool} {exactly(approval.input)}")
    await mention_missing_worker(runs, id)


async def mention_missing_worker(runs: Runs, id: str) -> bool:
    """Warn if a run lacks a worker, and return whether it does."""
    waits = await runs.missing_workers(await runs.read(id, whole=False))
    for wait in waits:
        tell(f"[warn] {id} is waiting for {wait.what}; {wait.remedy}")
    return bool(waits)
