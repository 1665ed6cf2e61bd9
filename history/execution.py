"""One Temporal execution, as its events tell it."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import EventType, TimeoutType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client
from temporalio.converter import PayloadCodec, WorkflowSerializationContext

from ..core import wire
from ..core.attempt import Attempt
from ..core.journal import Entry, Verdict
from ..core.outcome import Json, Outcome
from ..core.protocol import (
    DEAD_LETTER_WORKFLOW,
    REJECTIONS,
    RUN_WORKFLOW,
    SIGNAL_NAMES,
    FailedCall,
    Forked,
    Open,
    Opening,
    Redrive,
    Redriving,
    Request,
    Response,
    Settlement,
    Start,
    as_fired,
)
from ..workflows.payloads import PAGE_SIGNAL, Pages
from .version1 import Version1, is_version1

Closing = Literal["completed", "failed", "canceled", "terminated", "timed_out", "continued"]
MOVED = "timeward moves this to a new execution, in its current format"
"""The reason with which an open execution in an older format is terminated."""
_CLOSINGS: dict[int, Closing] = {
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED: "completed",
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED: "failed",
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED: "canceled",
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED: "terminated",
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_TIMED_OUT: "timed_out",
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW: "continued",
}
_CHILD_CLOSINGS = {
    EventType.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_COMPLETED,
    EventType.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_FAILED,
    EventType.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_CANCELED,
    EventType.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_TERMINATED,
    EventType.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_TIMED_OUT,
}
_QUIET = {
    EventType.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED,
    EventType.EVENT_TYPE_WORKFLOW_TASK_STARTED,
    EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED,
    EventType.EVENT_TYPE_ACTIVITY_TASK_STARTED,
}


def codec_for(client: Client, run_id: str) -> PayloadCodec | None:
    return client.data_converter.with_context(WorkflowSerializationContext(client.namespace, run_id)).payload_codec


@dataclass
class Activity:
    """One activity of an execution."""

    request: Request
    queue: str
    scheduled_at: int
    response: Response | None = None
    never_began: bool = False
    """It has closed, and Temporal or a worker says that it did nothing."""

    @property
    def attempt(self) -> Attempt | None:
        """Its work, if that is to run a tool or a model."""
        work = self.request.work
        return work if isinstance(work, Attempt) and not work.check_only else None

    @property
    def outcome(self) -> Outcome | None:
        return self.response and self.response.outcome


@dataclass
class Child:
    """The run of a sub-agent."""

    after_activity: int
    execution: str
    closed: bool = False


@dataclass
class Execution:
    """What the events of one execution say. Feed it in order; it may start in the middle."""

    codec: PayloadCodec | None = None
    id: str = ""
    run_id: str = ""
    started_at: int = 0
    last_event_at: int = 0
    last_event_id: int = 0
    size: int = 0
    """The bytes of payload that were read."""

    start: Start | None = None
    failed_call: FailedCall | None = None
    """In place of `start`, for a dead letter."""
    version1: Version1 | None = None
    opening: Opening | None = None
    """The first."""
    activities: dict[int, Activity] = field(default_factory=dict[int, Activity])
    """By number, in the order of the journal."""
    open_activities: dict[int, Activity] = field(default_factory=dict[int, Activity])
    """By the event that scheduled each."""
    verdicts: dict[str, Verdict] = field(default_factory=dict[str, Verdict])
    """By token, the first answer to each approval. No worker may have seen it yet."""
    redrives: dict[int, Redrive] = field(default_factory=dict[int, Redrive])
    """By its turn, the first order for each redrive of a dead letter."""
    forks: list[str] = field(default_factory=list[str])
    """Of a dead letter's run."""
    redriving: dict[str, tuple[str, ...]] = field(default_factory=dict[str, tuple[str, ...]])
    """By dead letter, the writes that the run was last told a redrive may make."""
    children: dict[str, Child] = field(default_factory=dict[str, Child])

    cancel_requested: bool = False
    closed: Closing | None = None
    reason: str = ""
    """Why it was terminated, or has failed."""
    terminated_by_server: bool = False
    successor: str | None = None
    settlement: Settlement | None = None
    _pages: Pages = field(default_factory=Pages)

    @property
    def moved(self) -> bool:
        return self.reason == MOVED

    @property
    def entries(self) -> Iterator[Entry]:
        return (entry for activity in self.activities.values() for entry in activity.request.entries)

    @cached_property
    def attachments(self) -> tuple[Json, ...]:
        """The images and PDFs that came with its input. Read it only once no more of them can arrive."""
        parcel = self.start and self.start.attachments
        if not parcel or not self._pages.has(parcel.digest, parcel.pages):
            return ()
        return tuple(json.loads(self._pages.take(parcel.digest, parcel.pages)))

    async def feed(self, events: Iterable[HistoryEvent]) -> "Execution":
        for event in events:
            await self.take(event)
        return self

    async def take(self, event: HistoryEvent) -> Activity | None:
        """Take in one event. Returns the activity that it schedules or closes, if any."""
        self.last_event_id = event.event_id
        if event.event_type in _QUIET:
            return None
        self.last_event_at = event.event_time.ToMilliseconds()
        # Anyone who can reach the server can add a payload that does not verify. Workers ignore those too.
        with suppress(ValueError, LookupError, TypeError):
            return await self._take(event)
        return None

    async def _take(self, event: HistoryEvent) -> Activity | None:
        match event.event_type:
            case EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED:
                return await self._schedule(event)
            case EventType.EVENT_TYPE_ACTIVITY_TASK_COMPLETED:
                completed = event.activity_task_completed_event_attributes
                return await self._close_activity(completed.scheduled_event_id, completed.result.payloads)
            case EventType.EVENT_TYPE_ACTIVITY_TASK_FAILED:
                failed = event.activity_task_failed_event_attributes
                error = failed.failure.application_failure_info
                activity = await self._close_activity(failed.scheduled_event_id, error.details.payloads)
                activity.never_began |= error.type in REJECTIONS
                return activity
            case EventType.EVENT_TYPE_ACTIVITY_TASK_TIMED_OUT:
                return await self._time_out(event)
            case EventType.EVENT_TYPE_ACTIVITY_TASK_CANCELED:
                activity = await self._close_activity(event.activity_task_canceled_event_attributes.scheduled_event_id)
                activity.never_began = True
                return activity
            case EventType.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED:
                signal = event.workflow_execution_signaled_event_attributes
                self._signal(signal.signal_name, await self._decode(signal.input.payloads))
            case EventType.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED:
                await self._begin(event)
            case EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CANCEL_REQUESTED:
                self.cancel_requested = True
            case EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED:
                # Temporal's reset copies a history into a new execution.
                self.id = event.workflow_task_failed_event_attributes.new_run_id or self.id
            case EventType.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_STARTED:
                started = event.child_workflow_execution_started_event_attributes
                if started.workflow_type.name == RUN_WORKFLOW:
                    child = Child(max(self.activities, default=0), started.workflow_execution.run_id)
                    self.children[started.workflow_execution.workflow_id] = child
            case kind if kind in _CHILD_CLOSINGS:
                attributes = getattr(event, event.WhichOneof("attributes") or "")
                self.children[attributes.workflow_execution.workflow_id].closed = True
            case kind if kind in _CLOSINGS:
                await self._close(event)
            case _:
                pass
        return None

    async def _begin(self, event: HistoryEvent) -> None:
        started = event.workflow_execution_started_event_attributes
        self.run_id = started.workflow_id
        self.id = self.id or started.original_execution_run_id
        self.started_at = self.last_event_at
        data = (await self._decode(started.input.payloads)).data
        old = self.version1 = Version1(started.task_queue.name, self.started_at) if is_version1(data) else None
        if started.workflow_type.name == RUN_WORKFLOW:
            self.start = old.start(data) if old else as_fired(wire.load(Start, data), self.run_id, self.started_at)
        elif started.workflow_type.name == DEAD_LETTER_WORKFLOW:
            self.failed_call = old.failed_call(data) if old else wire.load(FailedCall, data)

    async def _schedule(self, event: HistoryEvent) -> Activity:
        scheduled = event.activity_task_scheduled_event_attributes
        data = (await self._decode(scheduled.input.payloads)).data
        request = self.version1.request(data) if self.version1 else wire.load(Request, data)
        activity = Activity(request, scheduled.task_queue.name, self.last_event_at)
        self.activities[request.number] = self.open_activities[event.event_id] = activity
        return activity

    async def _close_activity(self, scheduled: int, payloads: Sequence[Payload] = ()) -> Activity:
        activity = self.open_activities.pop(scheduled)
        request = activity.request
        if not payloads or not request.work:
            return activity
        with suppress(ValueError):
            data = self._pages.whole(await self._decode(payloads))
            response = self.version1.response(request, data) if self.version1 else wire.load(Response, data)
            if self.version1 or response.address == request.address:
                activity.response = response
                activity.never_began = bool(response.declined)
        if activity.response and isinstance(request.work, Open):
            self.opening = self.opening or activity.response.opening
        return activity

    async def _time_out(self, event: HistoryEvent) -> Activity:
        timed_out = event.activity_task_timed_out_event_attributes
        timeout = timed_out.failure.timeout_failure_info
        activity = await self._close_activity(timed_out.scheduled_event_id)
        unfenced = activity.attempt and activity.attempt.fenced and not timeout.last_heartbeat_details.payloads
        activity.never_began = bool(unfenced) or timeout.timeout_type == TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_START
        return activity

    def _signal(self, name: str, payload: Payload) -> None:
        if name == PAGE_SIGNAL:
            self._pages.add(payload)
        elif name == SIGNAL_NAMES[Verdict]:
            verdict = wire.load(Verdict, payload.data)
            self.verdicts.setdefault(verdict.token, verdict)
        elif name == SIGNAL_NAMES[Forked]:
            self.forks.append(wire.load(Forked, payload.data).run)
        elif name == SIGNAL_NAMES[Redriving]:
            redriving = wire.load(Redriving, payload.data)
            self.redriving[redriving.dead_letter] = redriving.digests
        elif self.version1:
            self.version1.signal(name, payload.data)
        elif name == SIGNAL_NAMES[Redrive]:
            order = wire.load(Redrive, payload.data)
            self.redrives.setdefault(order.seen, order)

    async def _close(self, event: HistoryEvent) -> None:
        self.closed = _CLOSINGS[event.event_type]
        self.successor = event.workflow_execution_continued_as_new_event_attributes.new_execution_run_id or None
        termination = event.workflow_execution_terminated_event_attributes
        self.reason = termination.reason or event.workflow_execution_failed_event_attributes.failure.message
        self.terminated_by_server = termination.identity == "history-service"
        if self.failed_call and self.closed == "completed":
            data = (await self._decode(event.workflow_execution_completed_event_attributes.result.payloads)).data
            self.settlement = self.version1.settlement(data) if self.version1 else wire.load(Settlement, data)

    async def _decode(self, payloads: Sequence[Payload]) -> Payload:
        payload = (await self.codec.decode(payloads))[0] if self.codec else payloads[0]
        self.size += payload.ByteSize()
        return payload
