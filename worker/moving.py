"""Moving an open run or dead letter from an older format to a new execution, since today's code cannot replay it."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from time import time_ns
from typing import Any
from uuid import uuid4

from temporalio import workflow
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import (
    ExecuteWorkflowInput,
    Interceptor,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
)

from ..core.journal import Asked, Attempted
from ..core.messages import open_calls
from ..core.protocol import FORMAT_VERSION, FailedCall, Origin, Start
from ..core.revision import Terms
from ..history.dead_letters import dead_letter_of, status_of
from ..history.execution import MOVED
from ..history.read import read_run, successor_of_moved
from ..history.record import RunRecord
from ..history.sources import NotFoundError
from ..history.unfinished import closing_entries
from ..history.version1 import is_version1
from .claims import Claims, CopyError
from .logs import logger
from .starting import start_execution


async def move(client: Client, run_id: str, execution_id: str, claims: Claims | None) -> None:
    """Close an execution in an older format, or a dead letter that was reset, and go on from it in a new one.

    Several processes may try at once.
    """
    record = await read_run(client, run_id, execution_id, whole=False)
    # A write that a worker has taken is left to finish, or to time out.
    while (
        record.running
        and not record.reset
        and any(one.attempt and one.attempt.fenced for one in record.last.open_activities.values())
    ):
        await asyncio.sleep(0.5)
        record = await read_run(client, run_id, execution_id, whole=False)
    reason = _why_not_go_on(record, claims) or MOVED
    try:
        await client.get_workflow_handle(run_id, run_id=execution_id).terminate(reason=reason)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
    # Read again, since only now can no more signals come.
    record = await read_run(client, run_id, execution_id, whole=False)
    if not record.last.moved:
        return
    successor = await _next_failed_call(client, record) if record.last.failed_call else _next_start(record)
    if not await start_execution(client, run_id, successor, after=execution_id, title=record.task):
        await successor_of_moved(client, run_id, execution_id)


class Mover(Interceptor):
    """Moves each execution in an older format that one of this worker's workflow tasks is for."""

    def __init__(self, client: Client, claims: Claims | None) -> None:
        self._client = client
        self._claims = claims
        self._loop = asyncio.get_running_loop()
        self._moving: dict[str, asyncio.Task[None]] = {}

    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> type[WorkflowInboundInterceptor]:
        mover = self

        class Inbound(WorkflowInboundInterceptor):
            """Holds an old execution still while it is moved."""

            async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:
                if input.args and is_version1(input.args[0].payload.data):
                    info = workflow.info()
                    mover._loop.call_soon_threadsafe(mover._begin, info.workflow_id, info.run_id)
                    await workflow.wait_condition(lambda: False)
                return await super().execute_workflow(input)

        return Inbound

    async def close(self) -> None:
        """Wait for the moves that are under way, since a run that is half moved has no execution."""
        if self._moving:
            await asyncio.wait(self._moving.values(), timeout=10)

    def _begin(self, run_id: str, execution_id: str) -> None:
        if execution_id not in self._moving:
            self._moving[execution_id] = asyncio.create_task(self._move(run_id, execution_id))

    async def _move(self, run_id: str, execution_id: str) -> None:
        try:
            await move(self._client, run_id, execution_id, self._claims)
        except Exception:
            logger.exception("could not move %s to the current format", run_id)
        finally:
            del self._moving[execution_id]


def _why_not_go_on(record: RunRecord, claims: Claims | None) -> str:
    execution = record.last
    if execution.cancel_requested:
        return "it was cancelled"
    start = execution.start
    if record.reset and (start or status_of(record) != "open"):
        return "it was reset"
    if start and record.ended:
        return "it had ended"
    if start and _destructive_call_failed(record):
        return "timeward was upgraded as a destructive call failed; see what it did, and then resume the run"
    if start and start.caller:
        return "its caller has moved to timeward's current format"
    if start and start.call and any(one.attempt and not one.never_began for one in execution.activities.values()):
        return "timeward was upgraded while its one call ran"
    try:
        if claims and (subject := start or execution.failed_call):
            claims.claim_execution(subject.nonce, record.executions[0].id if record.reset else execution.id, age_ms=0)
    except CopyError:
        return "its input is a copy"
    return ""


def _destructive_call_failed(record: RunRecord) -> bool:
    """Whether the old workflow, had it gone on, might have escalated."""
    if not record.opening:
        return False
    entries = closing_entries(record.last, open_calls(record.conversation.messages), record.opening.manifest)
    receipts = [entry.receipt for entry in entries if isinstance(entry, Attempted)]
    return any(receipt.effect == "destructive" and receipt.result != "ok" for receipt in receipts)


def _next_start(record: RunRecord) -> Start:
    last = record.last
    assert last.version1
    start = replace(record.start, version=FORMAT_VERSION, nonce=uuid4().hex, issued_at=time_ns() // 1_000_000)
    start = replace(start, messages=tuple(last.version1.messages), settlements=tuple(last.version1.settlements))
    if not last.opening:
        # It had not begun, so it begins now.
        return start
    calls = {call.id for call in ([start.call] if start.call else open_calls(record.conversation.messages))}
    approvals = [entry.approval for entry in last.entries if isinstance(entry, Asked) and entry.approval.call in calls]
    # The limits are granted in the activity after the first, which may never have been scheduled.
    has_limits = start.rollover or len(last.activities) > 1
    return replace(
        start,
        task="",
        origin=Origin(record.id, last.id),
        state=replace(record.state, step=0) if start.call else record.state,
        rollover=has_limits,
        approvals=tuple(approvals),
        verdicts=tuple(last.verdicts[one.token] for one in approvals if one.token in last.verdicts),
    )


async def _next_failed_call(client: Client, record: RunRecord) -> FailedCall:
    dead_letter = dead_letter_of(record)
    failed = record.failed_call
    # The old format does not say whether a person approved the call, or a check did. Its run's manifest does.
    spec = None
    with suppress(NotFoundError):
        opening = (await read_run(client, failed.run, whole=False, before_step=failed.step)).opening
        spec = opening and opening.manifest.tools.get(failed.call.name)
    by_a_person = spec and all(gate.by != "tool" for gate in spec.gates)
    if not record.last.version1:
        # It moves because of a reset, which may have come in the middle of a redrive.
        failed = replace(failed, in_doubt=failed.in_doubt or any(write.may_be_made for write in record.writes))
        spec = None
        by_a_person = True
    return replace(
        failed,
        terms=Terms.of(spec) if spec else failed.terms,
        approved_by=failed.approved_by if by_a_person else None,
        version=FORMAT_VERSION,
        nonce=uuid4().hex,
        issued_at=time_ns() // 1_000_000,
        receipts=dead_letter.receipts,
        forks=tuple(record.last.forks),
    )
