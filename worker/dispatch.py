"""The one activity function. It is dynamic, so that each activity can bear its tool's name.

An attempt goes from `perform` to `_attempt` (heartbeats, delivery), `_respond` (errors) and `_make` (deploys), and then
to `ModelCaller.attempt`, or to `Toolbox.attempt`, which checks the arguments and runs the tool.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from ..activities.deploy import Deployment
from ..activities.endings import failed_in_worker
from ..activities.open import Opener
from ..activities.running import RunningAttempt
from ..activities.tools.toolbox import Preparation
from ..activities.workspace.watcher import Family
from ..config.sandboxes import held_in_sandbox
from ..core.attempt import MODEL_ROLES, OWED_ROLES, Attempt
from ..core.budget import CLUSTER_HEARTBEAT_MS, EMBEDDED_HEARTBEAT_MS
from ..core.errors import TimewardError
from ..core.events import events_of
from ..core.outcome import NOT_BEGUN, Outcome
from ..core.protocol import (
    REJECTIONS,
    Declined,
    FindRepeat,
    JudgeReset,
    Open,
    Opening,
    Reopen,
    Request,
    Response,
    ShowRefusal,
    Unpack,
    execution_tag,
)
from ..core.tasks import alongside
from ..history import live
from ..history.read import read_tail
from ..history.repeats import find_repeat
from ..history.resets import judge_reset
from ..history.version1 import is_version1
from ..workflows.payloads import OrdinaryFailureError, unpack
from .claims import Claims, CopyError
from .codec import is_sealing
from .connection import Connection
from .delivery import Deliveries, send_pages
from .heartbeat import Heartbeat
from .logs import log_event
from .worker import AgentWorker, Member


@dataclass(frozen=True)
class Served:
    """The agent that a dispatcher serves."""

    worker: AgentWorker
    deployment: Deployment


@dataclass(kw_only=True)
class Dispatch:
    """Takes the activities of some queues, and hands each to the part of the worker that does its work."""

    connection: Connection
    agent: Served | None
    """Without one it can only record, which is enough to wind a cancelled run up."""
    claims: Claims | None
    winding_up: bool = False
    """Its one run is cancelled, though the workflow may not know yet."""
    only_for: set[str] | None = None
    """On a queue that others share: the runs that it was brought for. It declines the work of all others."""
    deliveries: Deliveries = field(default_factory=Deliveries)

    @activity.defn(dynamic=True)
    async def perform(self, arguments: Sequence[RawValue]) -> RawValue:
        request = _read(arguments)
        info = activity.info()
        address = f"{execution_tag(info.workflow_run_id or '')}/{info.activity_id}"
        if request.address == address:
            await self._observe(request)
        elif not isinstance(request.work, JudgeReset) or str(request.number) != info.activity_id:
            raise _rejection("reset")
        if request.work and not self._serves(request):
            return await send_pages(Response(request.address, declined=Declined("ask_another")))
        if isinstance(request.work, Attempt):
            return await self._attempt(request, request.work)
        if isinstance(request.work, ShowRefusal):
            raise OrdinaryFailureError(request.work.text, type=request.work.failure)
        if request.work is None:
            return await send_pages(Response(request.address))
        try:
            async with alongside(_keep_beating()):
                response = await self._other_work(request, request.work)
                return await send_pages(replace(response, address=request.address))
        except CopyError:
            raise _rejection("copy") from None
        except TimewardError as error:
            raise OrdinaryFailureError(str(error), type="TimewardError") from None

    def _serves(self, request: Request) -> bool:
        if self.only_for is None:
            return True
        run_id = activity.info().workflow_id or ""
        is_sub_agent = len(request.agent) > 1
        return any(run_id == own or (is_sub_agent and run_id.startswith(f"{own}.")) for own in self.only_for)

    async def _observe(self, request: Request) -> None:
        """Take note of the journal entries that an activity carries."""
        run_id = activity.info().workflow_id or ""
        worker = self.agent and self.agent.worker
        self.deliveries.confirm(request)
        if worker:
            worker.cache.observe(request)
        member = worker and worker.member(request.agent)
        for event in events_of(run_id, request):
            log_event(event)
            if worker and worker.telemetry:
                worker.telemetry.record(request, event, member.definition.file.providers if member else ())
            if event.ended and member:
                await member.toolbox.builtins.run_ended(run_id)

    async def _other_work(self, request: Request, work: Open | Reopen | FindRepeat | Unpack | JudgeReset) -> Response:
        info = activity.info()
        if isinstance(work, JudgeReset):
            # On a server with no login, anyone could have asked for the reset.
            execution = (info.workflow_id or "", info.workflow_run_id or "")
            return Response(ruling=await judge_reset(activity.client(), *execution, trusted=not self.claims))
        if isinstance(work, FindRepeat):
            return Response(outcome=Outcome(await find_repeat(activity.client(), info.workflow_id or "", work)))
        if not self.agent or not (member := self.agent.worker.member(request.agent)):
            queue = work.caller_queue if isinstance(work, Open) else None
            if queue and await self.connection.has_worker(queue, activities=True):
                # A rolling deploy has added this sub-agent, and this worker is one of the old.
                return Response(declined=Declined("find_your_tools", queue))
            raise TimewardError(_no_such_agent(request))
        cache = self.agent.worker.cache
        if isinstance(work, Unpack):
            execution = await read_tail(activity.client(), info.workflow_id or "", info.workflow_run_id or "", None)
            outcome = Outcome(images=execution.attachments)
            (await cache.of(request)).add_outcome(request.number, outcome)
            return Response(outcome=outcome)
        opener = Opener(
            definition=member.definition,
            root=self.agent.worker.definition,
            toolbox=member.toolbox,
            deployment=self.agent.deployment,
            indexed=await self.connection.indexed(),
            sealed=is_sealing(self.connection.client.data_converter),
            heartbeat_ms=EMBEDDED_HEARTBEAT_MS if self.connection.server else CLUSTER_HEARTBEAT_MS,
            retention_ms=await self.connection.retention_ms(),
        )
        if isinstance(work, Reopen):
            cached = await cache.of(request)
            if opening := await opener.reopen(work, cached.openings[request.opening]):
                cached.add_opening(request.number, opening)
            return Response(opening=opening)
        if self.claims:
            self.claims.claim_execution(work.nonce, info.workflow_run_id or "", age_ms=work.age_ms)
        if work.origin and work.origin.execution and not work.origin.step:
            cache.forget(work.origin.execution)
        opening, conversation = await opener.open(work)
        cache.opened(request, opening, work.context, conversation)
        return Response(opening=opening)

    async def _attempt(self, request: Request, attempt: Attempt) -> RawValue:
        info = activity.info()
        execution_id = info.workflow_run_id or ""
        running = RunningAttempt(info.workflow_id or "", attempt, partial(live.announce, execution_id, request.number))
        heartbeat = Heartbeat(running, billed=not self.connection.server)
        with heartbeat, live.offering(execution_id, request.number, lambda: running.snapshot):

            async def make_and_deliver() -> RawValue:
                response = await self._respond(request, running, heartbeat)
                return await self.deliveries.deliver(request, response, running)

            return await _uninterrupted(make_and_deliver(), running)

    async def _respond(self, request: Request, running: RunningAttempt, heartbeat: Heartbeat) -> Response:
        """Make an attempt, or decline it. Whatever goes wrong on the way is its outcome."""
        arrived = time.time()
        attempts = self.agent.worker.attempts if self.agent else set[RunningAttempt]()
        attempts.add(running)
        try:
            result = await self._make(request, running, heartbeat)
        except Exception as error:
            secrets = self.agent.worker.environment.known_secrets if self.agent else ()
            result = failed_in_worker(error, secrets, began=running.began is not None)
        finally:
            attempts.discard(running)
        if isinstance(result, Declined):
            return Response(request.address, declined=result)
        began = time.time() - (time.monotonic() - running.began) if running.began else arrived
        return Response(request.address, outcome=replace(result, started_at=round(began * 1000)))

    async def _make(self, request: Request, running: RunningAttempt, heartbeat: Heartbeat) -> Outcome | Declined:
        attempt = running.attempt
        if self.winding_up and attempt.role not in OWED_ROLES:
            # Gives the workflow time to learn of the cancel.
            await asyncio.sleep(0.2)
            return NOT_BEGUN
        if not self.agent:
            return Outcome(f"It did not run: {_no_such_agent(request)}.", "denied")
        deployment = self.agent.deployment
        member = self.agent.worker.member(request.agent)
        if not member:
            gone = Outcome(f"A deploy has removed or renamed the sub-agent {'/'.join(request.agent)}.", "permanent")
            return gone if attempt.stranded else Declined("find_your_tools")
        is_model = attempt.role in MODEL_ROLES
        cached = await self.agent.worker.cache.of(request, folded=is_model)
        opening = cached.openings[request.opening]
        if is_model:
            fits = attempt.retooled or not await _has_new_tools(member, deployment, opening)
            declined = await deployment.decline(opening, fits=fits, stranded=attempt.stranded)
            result = declined or await member.models.attempt(running, opening.manifest, cached)
        else:
            preparation = Preparation(
                fence=self._fence(request, heartbeat),
                run_context=cached.context,
                family=Family(request.trace, await self.connection.retention_ms()),
            )
            result = await _attempt_tool(member, deployment, opening, running, preparation)
        if isinstance(result, Outcome):
            cached.add_outcome(request.number, result)
        return result

    def _fence(self, request: Request, heartbeat: Heartbeat) -> Callable[[], Awaitable[None]]:
        """What a write must pass before it begins. It may be tried again, after a shortage."""
        claimed = False

        async def fence() -> None:
            nonlocal claimed
            if self.claims and not claimed:
                self.claims.claim_write(activity.info().workflow_run_id or "", request.number)
                claimed = True
            await heartbeat.fence()

        return fence


async def _has_new_tools(member: Member, deployment: Deployment, opening: Opening) -> bool:
    """Whether this worker has the run's own revision, and one of its MCP servers has changed its tools."""
    is_its_revision = deployment.revision.digest == opening.revision.digest
    return is_its_revision and await member.toolbox.has_changed_since(opening.listed_at)


async def _attempt_tool(
    member: Member, deployment: Deployment, opening: Opening, running: RunningAttempt, preparation: Preparation
) -> Outcome | Declined:
    """Run a tool, unless this worker's version of it is not one that the run may use."""
    tool = await member.toolbox.find(running)
    fits = deployment.fits(tool and tool.spec, opening)
    if declined := await deployment.decline(opening, fits=fits, stranded=running.attempt.stranded):
        return declined
    assert tool
    if opening.manifest.tools[tool.spec.name].confined:
        tool = held_in_sandbox(tool)
    return await member.toolbox.attempt(tool, running, preparation)


def _read(arguments: Sequence[RawValue]) -> Request:
    try:
        return unpack(Request, arguments[0].payload)
    except ValueError, IndexError:
        is_old = arguments and is_version1(arguments[0].payload.data)
        raise _rejection("old_format" if is_old else "wrong_key") from None


def _rejection(kind: str) -> ApplicationError:
    return OrdinaryFailureError(REJECTIONS[kind], type=kind)


def _no_such_agent(request: Request) -> str:
    return f"this worker has no agent {'/'.join(request.agent)}"


async def _uninterrupted[T](work: Coroutine[Any, Any, T], running: RunningAttempt) -> T:
    """Shield an attempt from the SDK's cancellations. It is told of each, and still gives an outcome."""
    task = asyncio.create_task(work)
    while not task.done():
        try:
            await asyncio.wait((task,))
        except asyncio.CancelledError:
            details = activity.cancellation_details()
            running.halt("cancelled" if details and details.cancel_requested else "worker_lost")
    return task.result()


async def _keep_beating() -> None:
    while True:
        await asyncio.sleep(1)
        activity.heartbeat()
