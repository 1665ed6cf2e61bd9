"""Reading a run from the server, across continue-as-new and resumption."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from ..core.errors import TimewardError
from .events import Facts, codec_for
from .record import Record

_OUTAGE = (RPCStatusCode.UNAVAILABLE, RPCStatusCode.UNKNOWN, RPCStatusCode.CANCELLED, RPCStatusCode.DEADLINE_EXCEEDED)


class NotFoundError(TimewardError):
    def __init__(self, run: str) -> None:
        super().__init__(f'nothing has the ID "{run}"; `timeward runs` and `timeward dlq list` show what there is')


async def ride_out(error: RPCError, run: str) -> None:
    """For those who wait on a run: pauses if the server is out of reach, and raises any other error."""
    if error.status == RPCStatusCode.NOT_FOUND:
        raise NotFoundError(run) from None
    if error.status not in _OUTAGE:
        raise error
    await asyncio.sleep(1)


async def until_closed(client: Client, run: str) -> None:
    while True:
        try:
            with suppress(WorkflowFailureError):
                await client.get_workflow_handle(run, result_type=RawValue).result()
            return
        except RPCError as error:
            await ride_out(error, run)


async def histories(
    client: Client, run: str, execution: str | None = None
) -> AsyncIterator[tuple[Facts, list[HistoryEvent]]]:
    """Each execution that the server still keeps, newest first."""
    newest = True
    while True:
        try:
            history = await client.get_workflow_handle(run, run_id=execution).fetch_history()
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND and run:
                raise
            if newest:
                raise NotFoundError(run) from None
            return
        facts = await Facts(codec_for(client, run), execution=execution or "").feed(history.events)
        if not facts.start and not facts.letter:
            raise TimewardError(
                f'"{run}" is not a timeward run, or was not written with this machine\'s key; see docs/fleet.md'
            )
        yield facts, list(history.events)
        origin = facts.start and facts.start.origin
        if not origin or origin.step:
            return
        execution, newest = origin.execution, False


async def read_run(
    client: Client, run: str, execution: str | None = None, *, whole: bool = True, before_step: int | None = None
) -> Record:
    """Unless `whole`, it reads back only as far as the run's state and context need."""
    executions: list[Facts] = []
    async for facts, _ in histories(client, run, execution):
        executions.append(facts)
        if not whole and facts.opening:
            break
    return Record(executions[::-1], before_step)
