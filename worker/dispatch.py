"""The one activity function. It is dynamic, so that each activity can bear its tool's name."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from ..activities.endings import never_began
from ..activities.live import Live
from ..activities.opening import open_execution
from ..core.errors import TimewardError
from ..core.events import Event, events_of
from ..core.outcome import Outcome
from ..core.protocol import Attempt, Open, Opening, Request
from ..core.receipt import MODEL_ROLES
from ..workflows.payloads import PAGE_SIGNAL, OrdinaryFailureError, pack, paginate, unpack
from .claims import Claims
from .heartbeat import Heartbeat
from .logs import log_event
from .runtime import Member, Runtime

T = TypeVar("T")
_MESSAGE_CHARS = 600


logging.getLogger("temporalio.activity").addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], OrdinaryFailureError))
)


@dataclass
class Dispatch:
    runtime: Runtime | None
    """Without one it can only record, which is enough to wind a cancelled run up."""
    dead_letter_queue: str
    tool_queue: str | None
    indexed: Callable[[], Awaitable[bool]]
    claims: Claims | None
    publish: Callable[[Event], None]
    winding_up: bool = False
    """The run is cancelled, though its workflow may not know yet."""

    @activity.defn(dynamic=True)
    async def perform(self, arguments: Sequence[RawValue]) -> RawValue:
        info = activity.info()
        try:
            request = unpack(Request, arguments[0].payload)
        except (ValueError, IndexError):
            raise ApplicationError("this request was not written with this worker's key", non_retryable=True) from None
        if self.claims and not self.claims.admit(request, info.workflow_run_id or "", info.activity_id):
            raise ApplicationError(
                "this request is a copy; to go back in a run, use `timeward fork`", non_retryable=True
            )
        await self._tell(info.workflow_id or "", request)
        if request.work is None:
            return pack(Outcome())
        if isinstance(request.work, Open):
            return await _hand_over(await _beating(self._open(request, request.work)), request)
        outcome = await self._attempt(info.workflow_id or "", request, request.work)
        if outcome.ok:
            return await _hand_over(outcome, request)
        message = outcome.text.partition("\n")[0][:_MESSAGE_CHARS]
        if outcome.tail and outcome.tail != message:
            message += f"\n{outcome.tail[-_MESSAGE_CHARS:]}"
        raise OrdinaryFailureError(message, pack(outcome), type=outcome.failure or "cancelled")

    async def _tell(self, run: str, request: Request) -> None:
        runtime = self.runtime
        member = runtime and runtime.members.get(request.agent[1:])
        if runtime:
            runtime.transcripts.note(request)
        for event in events_of(run, request):
            self.publish(event)
            log_event(event)
            if runtime and runtime.telemetry:
                runtime.telemetry.record(request, event)
            if event.ended and runtime and member and not runtime.shared.keeps_jobs:
                await member.toolbox.builtins.end_jobs(run)

    def _member(self, request: Request) -> tuple[Runtime, Member]:
        if not self.runtime or request.agent[1:] not in self.runtime.members:
            raise ApplicationError(f"this worker has no agent {'/'.join(request.agent)}", non_retryable=True)
        return self.runtime, self.runtime.members[request.agent[1:]]

    async def _open(self, request: Request, work: Open) -> Opening:
        runtime, member = self._member(request)
        manifest, indexed = member.definition.manifest, await self.indexed()
        blank = Opening(manifest, self.dead_letter_queue, self.tool_queue, indexed, address=request.address)
        if work.origin and work.origin.execution:
            runtime.transcripts.forget(work.origin.execution)
        try:
            opening = await open_execution(work, member.toolbox, blank)
        except TimewardError as error:
            raise ApplicationError(str(error), non_retryable=True) from None
        for server, problem in opening.problems.items():
            self.publish(Event("notice", activity.info().workflow_id or "", f"{server}: {problem}"))
        runtime.transcripts.opened(opening, request)
        return opening

    async def _attempt(self, run: str, request: Request, attempt: Attempt) -> Outcome:
        arrived = time.time()
        if self.winding_up and attempt.role not in ("reset", "notice"):
            await asyncio.sleep(0.2)
            return replace(never_began("cancelled"), address=request.address)
        (runtime, member), live = self._member(request), Live(run, attempt, self.publish)

        async def work(heartbeat: Heartbeat) -> Outcome:
            if attempt.role in MODEL_ROLES:
                return await member.models.attempt(live, await runtime.transcripts.current(request))
            return await member.toolbox.attempt(live, heartbeat.fence)

        runtime.lives[run, request.activity] = live
        try:
            with Heartbeat(live) as heartbeat:
                outcome = await _uninterrupted(work(heartbeat), live)
        finally:
            runtime.lives.pop((run, request.activity), None)
        began = time.time() - (time.monotonic() - live.began) if live.began else arrived
        outcome = replace(outcome, started_at=round(began * 1000), address=request.address)
        runtime.transcripts.keep(outcome)
        return outcome


async def _uninterrupted(work: Coroutine[Any, Any, T], live: Live) -> T:
    """The SDK cancels an activity for many reasons. The attempt is told which, and still gives an outcome."""
    task = asyncio.create_task(work)
    while not task.done():
        try:
            await asyncio.wait((task,))
        except asyncio.CancelledError:
            details = activity.cancellation_details()
            live.halt("cancelled" if details and details.cancel_requested else "worker_lost")
    return task.result()


async def _beating(work: Coroutine[Any, Any, T]) -> T:
    task = asyncio.create_task(work)
    try:
        while not (await asyncio.wait((task,), timeout=1))[0]:
            activity.heartbeat()
        return task.result()
    finally:
        task.cancel()


async def _hand_over(result: Outcome | Opening, request: Request) -> RawValue:
    *pages, last = paginate(result, request.address)
    info = activity.info()
    for page in pages:
        activity.heartbeat()
        await (
            activity.client()
            .get_workflow_handle(info.workflow_id or "", run_id=info.workflow_run_id)
            .signal(PAGE_SIGNAL, page)
        )
    return last
