"""Reading a run, across continue-as-new, resumption, forks and resets."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from time import monotonic, time

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryReverseRequest
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import RawValue
from temporalio.exceptions import TerminatedError
from temporalio.service import RPCError, RPCStatusCode

from ..core.errors import TimewardError
from .execution import MOVED, Execution, Reset
from .record import RunRecord
from .sources import NotFoundError, Source, begun_before, codec_for, fetch_events

OUTAGE = (
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.UNKNOWN,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.DEADLINE_EXCEEDED,
)
_MOVE_S = 30
_EVENTS_AT_ONCE = 500
_REMEMBERED_CHATS = 200
_REMEMBERED_BYTES = 50_000_000

_chats: OrderedDict[tuple[str, bool], RunRecord] = OrderedDict()
"""The records of runs that go on turn by turn, by their last execution and whether they are whole.

A closed execution never changes, so the next turn reads only itself.
"""


class UnreadableError(TimewardError):
    """The server has a workflow under this ID, but its payloads are not ours to read."""

    def __init__(self, run_id: str) -> None:
        cause = "is not a timeward run, or was not written with this machine's key"
        super().__init__(f'"{run_id}" {cause}; see docs/fleet.md. `timeward cancel` can still end a run')


async def read_run(
    source: Source,
    run_id: str,
    execution_id: str | None = None,
    *,
    whole: bool = True,
    before_step: int | None = None,
    since: int | None = None,
) -> RunRecord:
    """Read a run up to its latest execution, or up to the one named.

    Unless `whole`, it reads back only as far as the state and the conversation need, and at least to the time `since`.
    """
    executions: list[Execution] = []
    earlier = None
    may_be_a_chat = isinstance(source, Client) and before_step is None and since is None
    async with aclosing(histories(source, run_id, execution_id)) as newest_first:
        async for execution, _ in newest_first:
            executions.insert(0, execution)
            if not whole and _is_enough(execution, before_step, since):
                break
            origin = execution.start and execution.start.origin
            if origin and not origin.step and may_be_a_chat and not execution.held_by:
                earlier = _chats.get((origin.execution or "", whole))
            if earlier:
                break
    if earlier:
        record = earlier.extended(executions)
    else:
        original = await _original_of(source, executions[0]) if whole else None
        record = RunRecord(executions, before_step=before_step, original=original)
    if whole and before_step is None:
        await _add_what_was_taken_back(source, record, executions)
    if may_be_a_chat:
        _remember(record, whole)
    return record


async def histories(
    source: Source, run_id: str, execution_id: str | None = None
) -> AsyncGenerator[tuple[Execution, list[HistoryEvent]]]:
    """Each execution of a run that the source still keeps, with its events, newest first."""
    execution, events = await _fetch(source, run_id, execution_id)
    just_moved = execution.moved and time() - execution.last_event_at / 1000 < _MOVE_S and not execution_id
    if (
        just_moved
        and isinstance(source, Client)
        and (successor := await successor_of_moved(source, run_id, execution.id))
    ):
        execution, events = await _fetch(source, run_id, successor)
    while True:
        yield execution, events
        origin = execution.start and execution.start.origin
        try:
            if execution.held_by:
                execution, events = await _replaced_by(source, run_id, execution.held_by)
            elif origin and not origin.step:
                execution, events = await _fetch(source, run_id, origin.execution)
            else:
                return
        except NotFoundError:
            return


async def _replaced_by(source: Source, run_id: str, reset: Reset) -> tuple[Execution, list[HistoryEvent]]:
    """The execution that was a run's latest until a reset. The reset may have copied a much older one."""
    earlier = [one for one in await begun_before(source, run_id, reset.at) if one != reset.copy]
    # The base is missing from that list if it is too new for it, or has expired.
    for candidate in earlier[:1] if reset.base in earlier else [reset.base, *earlier[:1]]:
        with suppress(NotFoundError):
            execution, events = await _fetch(source, run_id, candidate)
            while execution.successor:
                execution, events = await _fetch(source, run_id, execution.successor)
            return execution, events
    raise NotFoundError(run_id)


async def _add_what_was_taken_back(source: Source, record: RunRecord, executions: list[Execution]) -> None:
    """Add the attempts that were made past the point of a reset that has gone on."""
    for reset in (reset for execution in executions for reset in execution.resets if reset.goes_on):
        with suppress(NotFoundError):
            replaced, _ = await _replaced_by(source, record.id, reset)
            record.take_back(await read_run(source, record.id, replaced.id), reset.step)


async def read_tail(client: Client, run_id: str, execution_id: str, from_activity: int | None) -> Execution:
    """One execution from an activity on. It reads backwards, so the cost does not grow with what came before."""
    events: list[HistoryEvent] = []
    request = GetWorkflowExecutionHistoryReverseRequest(
        namespace=client.namespace,
        execution=WorkflowExecution(workflow_id=run_id, run_id=execution_id),
        maximum_page_size=20 if from_activity else 1000,
    )
    found = False
    while not found:
        page = await client.workflow_service.get_workflow_execution_history_reverse(request, retry=True)
        for event in page.history.events:
            events.append(event)
            if found := event.activity_task_scheduled_event_attributes.activity_id == str(from_activity):
                break
        if not page.next_page_token:
            break
        request.next_page_token = page.next_page_token
    return await _fed(Execution(codec_for(client, run_id), execution_id), events[::-1])


async def until_closed(client: Client, run_id: str) -> None:
    """Wait for a run or a dead letter to close, however long the server is out of reach."""
    while True:
        try:
            await client.get_workflow_handle(run_id, result_type=RawValue).result()
            return
        except WorkflowFailureError as failure:
            moved = isinstance(failure.cause, TerminatedError) and failure.cause.message == MOVED
            # Reading a run that has just moved waits for its new execution.
            if not moved or (await read_run(client, run_id, whole=False)).last.moved:
                return
        except RPCError as error:
            await ride_out(error, run_id)


async def ride_out(error: RPCError, run_id: str) -> None:
    """For those who wait on a run: pause if the server is out of reach, and raise any other error."""
    if error.status == RPCStatusCode.NOT_FOUND:
        raise NotFoundError(run_id) from None
    if error.status not in OUTAGE:
        raise error
    await asyncio.sleep(1)


async def successor_of_moved(client: Client, run_id: str, execution_id: str) -> str | None:
    """The execution that takes a moved one's place, once it has started. None if whoever moved it died first."""
    deadline = monotonic() + _MOVE_S
    while monotonic() < deadline:
        if (latest := (await client.get_workflow_handle(run_id).describe()).run_id) != execution_id:
            return latest
        await asyncio.sleep(0.05)
    return None


async def _fetch(source: Source, run_id: str, execution_id: str | None) -> tuple[Execution, list[HistoryEvent]]:
    events = await fetch_events(source, run_id, execution_id)
    execution = await _fed(Execution(codec_for(source, run_id), execution_id or ""), events)
    execution.run_id = execution.run_id or run_id
    if not execution.start and not execution.failed_call:
        raise UnreadableError(run_id)
    return execution, events


async def _fed(execution: Execution, events: list[HistoryEvent]) -> Execution:
    # In pieces, so that a long history does not hold up a worker's heartbeats.
    for at in range(0, len(events), _EVENTS_AT_ONCE):
        await execution.feed(events[at : at + _EVENTS_AT_ONCE])
        await asyncio.sleep(0)
    return execution


def _is_enough(execution: Execution, before_step: int | None, since: int | None) -> bool:
    """Whether a record that begins with this execution has the state and the conversation that are asked for."""
    if not execution.start or not execution.opening or execution.opening.borrowed or execution.held_by:
        return False
    reaches_step = before_step is None or execution.start.state.step < before_step
    return reaches_step and (since is None or execution.started_at <= since)


async def _original_of(source: Source, first: Execution) -> RunRecord | None:
    """For a fork: its original, as the step of the fork found it, if the server still keeps that."""
    origin = first.start and first.start.origin
    if not origin or not origin.step or first.version1:
        return None
    with suppress(NotFoundError):
        original = await read_run(source, origin.run, origin.execution, before_step=origin.step)
        if original.state.step == origin.step - 1:
            return original
    return None


def _remember(record: RunRecord, whole: bool) -> None:
    start = record.last.start
    if record.stop_reason != "end_turn" or not start or not start.origin or not start.task:
        return
    _chats[record.last.id, whole] = record
    # The turn before is kept for a reader that still has this one to read. The one before that is not.
    if len(record.executions) > 2:
        _chats.pop((record.executions[-3].id, whole), None)
    while len(_chats) > _REMEMBERED_CHATS or sum(one.size for one in list(_chats.values())) > _REMEMBERED_BYTES:
        _chats.popitem(last=False)
