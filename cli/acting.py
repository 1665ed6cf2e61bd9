"""Commands that act on a live run: approve, deny, cancel and send."""

from typing import Annotated, Any

import typer

from ..core.errors import TimewardError
from .options import AsJson, By, RunId, RunIds, finish, text_of
from .output import exactly, fail, say, say_json, tell

Call = Annotated[str | None, typer.Option("--call", metavar="CALL", description="The ID of one call.")]
Note = Annotated[str, typer.Option(description="Recorded with the answer. The model reads that of a denial.")]


def approve(id: RunId, call: Call = None, by: By = None, note: Note = "", as_json: AsJson = False) -> None:
    """Let the call that waits for approval run."""
    finish(_answer(id, call, True, by, note, as_json))


def deny(id: RunId, call: Call = None, by: By = None, note: Note = "", as_json: AsJson = False) -> None:
    """Refuse the call that waits for approval. The run goes on without it."""
    finish(_answer(id, call, False, by, note, as_json))


def cancel(ids: RunIds, call: Call = None, as_json: AsJson = False) -> None:
    """Cancel runs and their tools, or with --call only one hung call."""
    import asyncio

    from ..client.handle import RunHandle
    from ..client.operations import cancel_run
    from ..worker.connection import connect

    async def one(id: str) -> dict[str, Any] | None:
        try:
            if call:
                await RunHandle[Any](id).cancel(call)
                return {"id": id, "call": call, "stop_reason": None}
            return {"id": id, "stop_reason": await cancel_run(await connect(), id)}
        except TimewardError as error:
            return fail(str(error))

    async def work() -> int:
        await connect()
        results = await asyncio.gather(*map(one, dict.fromkeys(ids)))
        if as_json:
            say_json([result for result in results if result])
        for result in filter(None, () if as_json else results):
            say(
                f"{result['id']}: "
                + (result["stop_reason"] or (f"{call} is being cancelled" if call else "it ends once it has a worker"))
            )
        return 0 if all(results) else 2

    finish(work())


def send(id: RunId, text: Annotated[str, typer.Argument(metavar="TEXT")], as_json: AsJson = False) -> None:
    """Say something to a running agent. It reads that before its next step."""
    from ..client.handle import RunHandle

    async def work() -> None:
        await RunHandle[Any](id).send(text_of(text))
        say_json({"id": id, "sent": True}) if as_json else say(f"sent to {id}")
        await mention_missing_worker(id)

    finish(work())


async def _answer(id: str, call: str | None, approved: bool, by: str | None, note: str, as_json: bool) -> None:
    from ..client.handle import RunHandle
    from ..core import wire

    handle = RunHandle[Any](id)
    approval = await (handle.approve if approved else handle.deny)(call, by=by, note=note)
    if as_json:
        say_json({**wire.plain(approval), "approved": approved})
    else:
        say(f"{'approved' if approved else 'denied'} {approval.tool} {exactly(approval.input)}")
    await mention_missing_worker(id)


async def mention_missing_worker(id: str) -> bool:
    from ..client.operations import lacks_worker
    from ..core.queues import place_of
    from ..history.reader import read_run
    from ..worker.connection import connect

    connection = await connect()
    record = await read_run(connection.client, id, whole=False)
    if lacking := await lacks_worker(connection, record):
        remedy = f"timeward resume {id}" if place_of(record.last.queue) else "timeward worker FILE"
        tell(f"[warn] {id} is waiting for a worker: no worker is listening; start one with `{remedy}`")
    return lacking
