"""What an operator does with only an ID. Where that needs a worker and none listens, a temporary one is started."""

import asyncio
import os
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

from temporalio.client import WorkflowHistory

from ..config.load import load_file
from ..core.errors import TimewardError
from ..core.queues import place_of
from ..core.state import StopReason
from ..history.export import read_export
from ..history.reader import histories, read_run, until_closed
from ..history.record import Record
from ..history.replay import Replay, replay
from ..history.result import RunResult
from ..worker.codec import data_converter
from ..worker.connection import Connection, connect, sdk_runtime
from ..worker.places import recall
from ..worker.serve import serve
from .agent import Agent
from .driver import await_others
from .handle import Publish, RunHandle
from .launch import continuation, launch, start_of

_WIND_UP_S = 120


def agent_of(connection: Connection, record: Record, file: Path | None = None) -> Agent[Any]:
    """From the given or the remembered file, in the workspace where the run began."""
    tool_queue = record.last.letter.tool_queue if record.last.letter else record.opening and record.opening.tool_queue
    place = recall(connection.home, tool_queue or record.last.queue)
    if not (file := file or (place and place.file)):
        remedy = (
            "its agent is defined in Python, so do this from that program"
            if place
            else "pass its agent file with --file"
        )
        raise TimewardError(f"{record.id} needs a worker, and this machine has no file for it; {remedy}")
    definition = load_file(file, place and place.workspace)
    return Agent.of(definition.moved(place.workspace) if place else definition)


async def lacks_worker(connection: Connection, record: Record) -> bool:
    if not record.running:
        return False
    tool_queue = record.opening and record.opening.tool_queue
    tools_stuck = tool_queue and not await connection.has_worker(tool_queue, activities=True)
    return bool(tools_stuck) or not await connection.has_worker(record.last.queue)


async def resume_run(
    connection: Connection, run: str, message: str | None, file: Path | None, publish: Publish
) -> RunResult[Any]:
    """Needs no agent file for a run that is done, or that standing workers serve."""
    record, handle = await read_run(connection.client, run, whole=False), RunHandle[Any](run, connection.itself)
    start_of(record)
    if record.stop_reason == "end_turn" and message is None:
        return await handle.status()
    client, queue = connection.client, record.last.queue
    try:
        agent = agent_of(connection, record, file)
    except TimewardError:
        if file or place_of(queue) or not await connection.has_worker(queue):
            raise
    else:
        return await agent.resume(run, message, on_event=publish)
    start = None if record.running else await continuation(client, record, message)
    if not (start and await launch(client, run, start, queue, record.task)) and message is not None:
        await handle.send(message)
    await await_others(connection, run, publish)
    return await handle.status()


async def replay_run(source: str, break_at: int | None) -> Replay:
    """`source` is a file, which needs no server, or else an ID."""
    if (os.path.exists(source) and not os.path.isdir(source)) or source.endswith(".json"):
        return await replay(read_export(Path(source)), data_converter(accept_plain=True), sdk_runtime(), break_at)
    client = (await connect()).client
    found = [WorkflowHistory(source, events) async for _, events in histories(client, source)]
    return await replay(found[::-1], client.data_converter, sdk_runtime(), break_at)


async def cancel_run(connection: Connection, run: str) -> StopReason | None:
    """Gives how the run ended. One on a standing queue with no worker ends only once it has one."""
    await RunHandle(run, connection.itself).cancel()
    record = await read_run(connection.client, run, whole=False)
    async with AsyncExitStack() as stack:
        if record.running and not await connection.has_worker(record.last.queue):
            if not place_of(record.last.queue):
                return None
            runtime = None
            with suppress(TimewardError):
                runtime = (
                    await stack.enter_async_context(agent_of(connection, record).driver.runtime(models=False))
                ).runtime
            await stack.enter_async_context(serve(connection, runtime, [record.last.queue], winding_up=True))
        with suppress(TimeoutError):
            await asyncio.wait_for(until_closed(connection.client, run), _WIND_UP_S)
    return (await read_run(connection.client, run, whole=False)).stop_reason
