"""The one source of a run's events: decisions from its history, and live output from its running attempts."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client
from temporalio.service import RPCError

from ..core.attempt import Attempt
from ..core.events import (
    ApprovalEvent,
    AttemptEvent,
    Event,
    OnEvent,
    OutputEvent,
    StartEvent,
    TextEvent,
    WaitEvent,
    events_of,
)
from ..core.outcome import Outcome
from ..core.protocol import Snapshot
from ..core.tasks import alongside
from ..workflows.payloads import unpack
from . import live
from .execution import Activity, Execution
from .read import ride_out, successor_of_moved
from .record import RunRecord
from .sources import codec_for

_ASK_SERVER_S = 0.25
_BETWEEN_POLLS_S = 0.02
"""A quick run's events come in fewer, larger pages so, which leaves the processor to the run."""
_CHILDREN_END_S = 2


@dataclass(frozen=True)
class Position:
    """A place in a run's history."""

    execution_id: str
    event_id: int = 0

    @staticmethod
    def end_of(record: RunRecord) -> Position:
        return Position(record.last.id, record.last.last_event_id)


async def follow(
    client: Client, run_id: str, position: Position, on_event: OnEvent, *, with_start: bool = False
) -> None:
    """Give each event of a run and its sub-agents to `on_event`, from a position until the run closes.

    Of what came before the position, it tells only what is still open: approvals, and running attempts. With
    `with_start`, a `start` event comes first.
    """

    def tell(event: Event) -> None:
        try:
            on_event(event)
        except Exception:
            logging.getLogger("timeward").exception("on_event raised")

    if with_start:
        tell(StartEvent(run=run_id))
    await _follow(client, run_id, position, tell)


async def _follow(client: Client, run_id: str, position: Position, tell: OnEvent) -> None:
    told: set[str] = set()

    def once(event: Event) -> None:
        # An execution that takes a moved one's place asks for its approvals again.
        if event.approval and event.approval.token in told:
            return
        if event.approval:
            told.add(event.approval.token)
        tell(event)

    while True:
        execution = await _Follower(client, run_id, position, once).to_the_end()
        successor = execution.successor
        if execution.moved:
            successor = await successor_of_moved(client, run_id, execution.id)
        if not successor:
            return
        position = Position(successor)


class _Shown:
    """What has been told of one running attempt."""

    def __init__(self, run_id: str, attempt: Attempt, tell: OnEvent) -> None:
        self._text = partial(TextEvent, run=run_id, attempt=attempt)
        self._output = partial(OutputEvent, run=run_id, attempt=attempt)
        self._is_reply = attempt.role == "model"
        self._tell = tell
        self._chars = 0
        self._line = ""
        self._signals: list[str] = []

    def update(self, snapshot: Snapshot) -> None:
        end = snapshot.offset + len(snapshot.output)
        if self._is_reply and snapshot.offset <= self._chars < end:
            self._tell(self._text(type="text", text=snapshot.output[self._chars - snapshot.offset :]))
            self._chars = end
        elif not self._is_reply and snapshot.output != self._line:
            self._line = snapshot.output
            self._tell(self._output(type="output", text=snapshot.output))
        for signal in snapshot.signals:
            if signal not in self._signals:
                self._signals.append(signal)
                self._tell(self._output(type="signal", text=signal))

    def end(self, outcome: Outcome | None) -> None:
        if outcome and outcome.signal:
            self.update(Snapshot(output=self._line, signals=(outcome.signal,)))
        if self._is_reply and outcome and outcome.reply and outcome.reply.stop != "cut_off":
            # What is left of the text, which is all of it for a follower that saw none.
            self.update(Snapshot(output=outcome.reply.text))
            self._tell(self._text(type="reply", text=outcome.reply.text))
        elif self._chars:
            self._tell(self._text(type="retract"))


class _Follower:
    """Follows one execution."""

    def __init__(self, client: Client, run_id: str, position: Position, tell: OnEvent) -> None:
        self._client = client
        self._run_id = run_id
        self._past = position.event_id
        self._tell = tell
        self._handle = client.get_workflow_handle(run_id, run_id=position.execution_id)
        self._execution = Execution(codec_for(client, run_id), position.execution_id)
        self._shown: dict[int, _Shown] = {}
        self._local: set[int] = set()
        """The attempts that this process has been seen to make, whose heartbeats would be stale."""
        """By activity."""
        self._children: dict[str, asyncio.Task[None]] = {}

    async def to_the_end(self) -> Execution:
        execution = self._execution
        with live.listening(execution.id, self._show_local_output):
            async with alongside(self._show_remote_output()) as group:
                async for event in self._events():
                    activity = await execution.take(event)
                    if event.event_id == self._past:
                        self._tell_what_is_open()
                    elif activity and event.event_id > self._past:
                        self._tell_of(activity, scheduled=event.event_id in execution.open_activities)
                    if event.event_id >= self._past:
                        self._follow_children(group, from_now=event.event_id == self._past)
                if self._children:
                    await asyncio.wait(self._children.values(), timeout=_CHILDREN_END_S)
                for child in self._children.values():
                    child.cancel()
        for shown in self._shown.values():
            shown.end(None)
        return execution

    async def _events(self) -> AsyncIterator[HistoryEvent]:
        pages = self._handle.fetch_history_events(wait_new_event=True)
        while True:
            try:
                await pages.fetch_next_page()
            except RPCError as error:
                await ride_out(error, self._run_id)
                continue
            for event in pages.current_page or ():
                yield event
            if not pages.next_page_token:
                return
            await asyncio.sleep(_BETWEEN_POLLS_S)

    def _tell_what_is_open(self) -> None:
        execution = self._execution
        record = RunRecord([execution])
        if record.waiting:
            self._tell(WaitEvent(run=self._run_id, waiting=record.waiting))
        for approval in record.pending_approvals:
            self._tell(ApprovalEvent(run=self._run_id, approval=approval))
        for activity in execution.open_activities.values():
            if activity.attempt:
                self._tell(AttemptEvent(run=self._run_id, attempt=activity.attempt))
                self._begin_to_show(activity)

    def _tell_of(self, activity: Activity, *, scheduled: bool) -> None:
        if scheduled:
            for event in events_of(self._run_id, activity.request):
                self._tell(event)
            self._begin_to_show(activity)
        elif shown := self._shown.pop(activity.request.number, None):
            shown.end(activity.outcome)

    def _begin_to_show(self, activity: Activity) -> None:
        if activity.attempt:
            self._shown[activity.request.number] = _Shown(self._run_id, activity.attempt, self._tell)
            self._show_local_output(activity.request.number)

    def _follow_children(self, group: asyncio.TaskGroup, *, from_now: bool) -> None:
        for run_id, child in self._execution.children.items():
            if run_id not in self._children and not child.closed:
                self._children[run_id] = group.create_task(self._follow_child(run_id, child.execution, from_now))

    async def _follow_child(self, run_id: str, execution_id: str, from_now: bool) -> None:
        def tell(event: Event) -> None:
            # Its caller tells of its approvals.
            if not event.approval and not event.verdict:
                self._tell(event)

        position = Position(execution_id)
        with suppress(RPCError):
            if from_now:
                latest = await self._client.get_workflow_handle(run_id).describe()
                position = Position(latest.run_id, latest.history_length)
        await _follow(self._client, run_id, position, tell)

    def _show_local_output(self, number: int) -> None:
        if number in self._shown and (snapshot := live.snapshot_of(self._execution.id, number)):
            self._local.add(number)
            self._shown[number].update(snapshot)

    async def _show_remote_output(self) -> None:
        """Ask the server for the heartbeats of the attempts that run in other processes."""
        codec = self._execution.codec
        while True:
            await asyncio.sleep(_ASK_SERVER_S)
            remote = self._shown.keys() - self._local
            if not remote:
                continue
            with suppress(RPCError, ValueError):
                for pending in (await self._handle.describe()).raw_description.pending_activities:
                    number = int(pending.activity_id)
                    if number in remote and (payloads := pending.heartbeat_details.payloads):
                        snapshot = unpack(Snapshot, (await codec.decode(payloads))[0] if codec else payloads[0])
                        if number in self._shown:
                            self._shown[number].update(snapshot)
