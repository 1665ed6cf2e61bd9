"""Fetching Temporal's events, and finding in them what our workflows and activities sent."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from temporalio.api.common.v1 import Payload, WorkflowExecution
from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryReverseRequest
from temporalio.client import Client
from temporalio.converter import PayloadCodec, WorkflowSerializationContext

from ..core.journal import Entry, Verdict
from ..core.outcome import Outcome
from ..core.protocol import (
    DEAD_LETTER_WORKFLOW,
    OPEN_ACTIVITY,
    RECORD_ACTIVITY,
    RUN_WORKFLOW,
    Letter,
    Opening,
    Request,
    Settlement,
    Start,
)
from ..workflows.payloads import PAGE_SIGNAL, Pages, unpack

CLOSINGS = {
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED: "completed",
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED: "failed",
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED: "canceled",
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED: "terminated",
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_TIMED_OUT: "timed_out",
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW: "continued",
}


def codec_for(client: Client, run: str) -> PayloadCodec | None:
    return client.data_converter.with_context(WorkflowSerializationContext(client.namespace, run)).payload_codec


async def fetch_since(client: Client, run: str, execution: str, activity: str | None) -> list[HistoryEvent]:
    """The events from an activity on. It reads backwards, so the cost does not grow with what came before."""
    events: list[HistoryEvent] = []
    request = GetWorkflowExecutionHistoryReverseRequest(
        namespace=client.namespace,
        execution=WorkflowExecution(workflow_id=run, run_id=execution),
        maximum_page_size=20 if activity else 1000,
    )
    while True:
        page = await client.workflow_service.get_workflow_execution_history_reverse(request, retry=True)
        for event in page.history.events:
            events.append(event)
            if activity and event.activity_task_scheduled_event_attributes.activity_id == activity:
                return events[::-1]
        if not page.next_page_token:
            return events[::-1]
        request.next_page_token = page.next_page_token


@dataclass
class Facts:
    """What the events of one execution say. Feed it in order; it may start in the middle."""

    codec: PayloadCodec | None = None
    run: str = ""
    execution: str = ""
    queue: str = ""
    started_at: int = 0
    last_event_at: int = 0
    start: Start | None = None
    letter: Letter | None = None
    opening: Opening | None = None
    openings: int = 0
    """A dead letter has one for each redrive."""
    batches: dict[int, tuple[Entry, ...]] = field(default_factory=dict[int, tuple[Entry, ...]])
    """The journal, by each batch's offset in it."""
    outcomes: dict[str, Outcome] = field(default_factory=dict[str, Outcome])
    open_activities: dict[int, tuple[str, str, Request]] = field(default_factory=dict[int, tuple[str, str, Request]])
    """By scheduling event: the activity's ID, type and input."""
    verdicts: dict[str, Verdict] = field(default_factory=dict[str, Verdict])
    """By token, the first answer to each approval. No worker may have seen it yet."""
    children: list[str] = field(default_factory=list[str])
    settlement: Settlement | None = None
    closed: str | None = None
    successor: str | None = None
    _pages: Pages = field(default_factory=Pages)

    @property
    def entries(self) -> list[Entry]:
        return [entry for offset in sorted(self.batches) for entry in self.batches[offset]]

    async def feed(self, events: Sequence[HistoryEvent]) -> "Facts":
        for event in events:
            await self.take(event)
        return self

    async def take(self, event: HistoryEvent) -> Request | Outcome | None:
        """Gives an activity's input or outcome, if the event holds one."""
        if event.event_type in _QUIET:
            return None
        self.last_event_at = event.event_time.ToMilliseconds()
        # Anyone who can reach the server can add a payload that does not verify. Workers ignore those too.
        with suppress(ValueError, IndexError):
            return await self._take(event)
        return None

    async def _take(self, event: HistoryEvent) -> Request | Outcome | None:
        match event.event_type:
            case EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED:
                scheduled = event.activity_task_scheduled_event_attributes
                request = unpack(Request, await self._decode(scheduled.input.payloads))
                self.open_activities[event.event_id] = scheduled.activity_id, scheduled.activity_type.name, request
                if request.entries:
                    self.batches[request.offset] = request.entries
                return request
            case EventType.EVENT_TYPE_ACTIVITY_TASK_COMPLETED:
                completed = event.activity_task_completed_event_attributes
                return await self._finish(completed.scheduled_event_id, completed.result.payloads)
            case EventType.EVENT_TYPE_ACTIVITY_TASK_FAILED:
                failed = event.activity_task_failed_event_attributes
                return await self._finish(
                    failed.scheduled_event_id, failed.failure.application_failure_info.details.payloads
                )
            case EventType.EVENT_TYPE_ACTIVITY_TASK_TIMED_OUT:
                await self._finish(event.activity_task_timed_out_event_attributes.scheduled_event_id, ())
            case EventType.EVENT_TYPE_ACTIVITY_TASK_CANCELED:
                await self._finish(event.activity_task_canceled_event_attributes.scheduled_event_id, ())
            case EventType.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED:
                signal = event.workflow_execution_signaled_event_attributes
                await self._signal(signal.signal_name, signal.input.payloads)
            case EventType.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED:
                await self._begin(event)
            case EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED:
                # Temporal's reset copies a history into a new execution.
                self.execution = event.workflow_task_failed_event_attributes.new_run_id or self.execution
            case EventType.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_STARTED:
                child = event.child_workflow_execution_started_event_attributes
                if child.workflow_type.name == RUN_WORKFLOW:
                    self.children.append(child.workflow_execution.workflow_id)
            case kind if kind in CLOSINGS:
                self.closed = CLOSINGS[kind]
                self.successor = event.workflow_execution_continued_as_new_event_attributes.new_execution_run_id or None
                if self.letter and self.closed == "completed":
                    result = event.workflow_execution_completed_event_attributes.result
                    self.settlement = unpack(Settlement, await self._decode(result.payloads))
            case _:
                pass
        return None

    async def _begin(self, event: HistoryEvent) -> None:
        started = event.workflow_execution_started_event_attributes
        self.run, self.queue, self.started_at = started.workflow_id, started.task_queue.name, self.last_event_at
        self.execution = self.execution or started.original_execution_run_id
        if started.workflow_type.name == RUN_WORKFLOW:
            self.start = unpack(Start, await self._decode(started.input.payloads))
        elif started.workflow_type.name == DEAD_LETTER_WORKFLOW:
            self.letter = unpack(Letter, await self._decode(started.input.payloads))

    async def _finish(self, scheduled: int, payloads: Sequence[Payload]) -> Outcome | None:
        activity, name, _ = self.open_activities.pop(scheduled, ("", RECORD_ACTIVITY, None))
        if name == RECORD_ACTIVITY or not payloads:
            return None
        if name == OPEN_ACTIVITY:
            self.opening = self._pages.result(Opening, await self._decode(payloads))
            self.openings += 1
            return None
        self.outcomes[activity] = self._pages.result(Outcome, await self._decode(payloads))
        return self.outcomes[activity]

    async def _signal(self, name: str, payloads: Sequence[Payload]) -> None:
        if name == PAGE_SIGNAL:
            self._pages.add(await self._decode(payloads))
        elif name == "verdict":
            verdict = unpack(Verdict, await self._decode(payloads))
            self.verdicts.setdefault(verdict.token, verdict)

    async def _decode(self, payloads: Sequence[Payload]) -> Payload:
        return (await self.codec.decode(payloads))[0] if self.codec else payloads[0]


_QUIET = frozenset(
    {
        EventType.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED,
        EventType.EVENT_TYPE_WORKFLOW_TASK_STARTED,
        EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED,
        EventType.EVENT_TYPE_ACTIVITY_TASK_STARTED,
    }
)
