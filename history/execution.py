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
from temporalio.converter import PayloadCodec

from ..core import wire
from ..core.attempt import Attempt
from ..core.journal import Ended, Entry, Verdict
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
    Parcel,
    Redriving,
    Request,
    Response,
    Settlement,
    Start,
    as_fired,
)
from ..core.signals import REPLIES, Approvals, Redrive, check_call, read_signal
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
class Reset:
    """Temporal has copied an execution up to some point, and has made the copy the run's latest."""

    base: str
    """The execution that was copied."""
    copy: str
    at: int
    step: int
    """The first step that the copy would take again, whole or in part."""
    goes_on: bool = False
    """The copy has been let go on. Until then it does nothing, and the run is what it was before."""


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
    resets: list[Reset] = field(default_factory=list[Reset])

    cancel_requested: bool = False
    closed: Closing | None = None
    reason: str = ""
    """Why it was terminated, or has failed."""
    terminated_by_server: bool = False
    successor: str | None = None
    settlement: Settlement | None = None
    _pages: Pages = field(default_factory=Pages)
    _approvals: Approvals = field(default_factory=Approvals)

    @property
    def moved(self) -> bool:
        return self.reason == MOVED

    @property
    def held_by(self) -> Reset | None:
        """The reset that keeps it from doing anything, if one does."""
        return self.resets[-1] if self.resets and not self.resets[-1].goes_on else None

    @property
    def last_step(self) -> list[Activity]:
        """The activities from the last call to the model that had an outcome."""
        activities = list(self.activities.values())
        for index in reversed(range(len(activities))):
            if (attempt := activities[index].attempt) and attempt.role == "model" and activities[index].outcome:
                return activities[index:]
        return activities

    @property
    def entries(self) -> Iterator[Entry]:
        return (entry for activity in self.activities.values() for entry in activity.request.entries)

    @cached_property
    def attachments(self) -> tuple[Json, ...]:
        """The images and PDFs that came with its input. Read it only once no more of them can arrive."""
        data = self._parcel(self.start and self.start.attachments)
        return tuple(json.loads(data)) if data else ()

    @cached_property
    def imported(self) -> Opening | None:
        """For the fork of an export, what came with its input. Read it only once all of that has arrived."""
        data = self._parcel(self.start and self.start.imported)
        return wire.load(Opening, data) if data else None

    def _parcel(self, parcel: Parcel | None) -> bytes:
        has_come = parcel and self._pages.has(parcel.digest, parcel.pages)
        return self._pages.take(parcel.digest, parcel.pages) if parcel and has_come else b""

    async def feed(self, events: Iterable[HistoryEvent]) -> Execution:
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
                if len(signal.input.payloads) == 1:
                    self._signal(signal.signal_name, await self._decode(signal.input.payloads))
            case EventType.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED:
                await self._begin(event)
            case EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CANCEL_REQUESTED:
                self.cancel_requested = True
            case EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED if event.workflow_task_failed_event_attributes.new_run_id:
                reset = event.workflow_task_failed_event_attributes
                step = self.held_by.step if self.held_by else self._step_to_take_again()
                self.resets.append(Reset(reset.base_run_id, reset.new_run_id, self.last_event_at, step))
                self.id = reset.new_run_id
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
        for entry in request.entries:
            self._approvals.apply(entry)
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
        if self.held_by and (response := activity.response):
            # The first release went on from a reset without asking anyone.
            goes_on = response.outcome if self.version1 else response.ruling and not response.ruling.objection
            self.held_by.goes_on = bool(goes_on)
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
        elif name in REPLIES:
            reply = read_signal(REPLIES[name], payload.data)
            verdict = self._approvals.verdict_of(reply, may_correct=not self.failed_call)
            self.verdicts.setdefault(verdict.token, verdict)
        elif name == SIGNAL_NAMES[Redrive] and self.failed_call:
            order = read_signal(Redrive, payload.data)
            check_call(order, self.failed_call.call.id)
            ended = sum(isinstance(entry, Ended) for entry in self.entries)
            self.redrives.setdefault(ended if order.seen is None else order.seen, order)

    def _step_to_take_again(self) -> int:
        """The step that is under way, or the next one if each call of the model's last reply has succeeded."""
        if not self.start:
            return self.failed_call.step if self.failed_call else 0
        attempts = [(one.attempt, one.outcome) for one in self.last_step if one.attempt]
        if not attempts:
            # An execution may begin with calls that the one before has left open.
            return self.start.state.step + (not self.start.rollover)
        asked, replied = attempts[0]
        calls = {call.id for call in replied.reply.calls} if replied and replied.reply else set[str]()
        acting = [(attempt, outcome) for attempt, outcome in attempts if attempt.role in ("call", "fallback")]
        succeeded = {attempt.call.id for attempt, outcome in acting if outcome and outcome.ok}
        return max(attempts[-1][0].step, asked.step + bool(calls and calls <= succeeded))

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
