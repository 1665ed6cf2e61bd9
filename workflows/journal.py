"""The workflow's end of the journal: the entries that wait, and the activities that carry them into history."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from temporalio import exceptions, workflow
from temporalio.common import RawValue, RetryPolicy

from ..core import wire
from ..core.attempt import Attempt
from ..core.journal import Entry
from ..core.protocol import (
    CHECK_ACTIVITY,
    RECORD_ACTIVITY,
    JudgeReset,
    Request,
    ResetRuling,
    Response,
    Span,
    Work,
    execution_tag,
)
from .clock import cancel_requested, sleep_unless
from .nearby import mention
from .payloads import Pages, pack

ONCE = RetryPolicy(maximum_attempts=1)
UNTIL_DONE = RetryPolicy(timedelta(milliseconds=200), maximum_interval=timedelta(seconds=2), maximum_attempts=20)
_LONG_WAIT_MS = 5000
_REQUEST_BYTES = 1_500_000
"""Temporal takes a payload of 2 MB."""
_TASK_BYTES = 2_500_000
"""Temporal takes 4 MB of commands from one workflow task, and terminates a workflow that sends more."""


@dataclass(frozen=True, kw_only=True)
class ActivityOptions:
    """How Temporal is to run one activity."""

    name: str
    summary: str
    timeout_ms: int
    heartbeat_ms: int | None = None
    retry: RetryPolicy
    queue: str | None = None
    pickup_ms: int | None = None
    """How long it may lie on its queue."""


@dataclass(frozen=True)
class Sent:
    """What came of an activity: the worker's response, or else Temporal's reason why there is none."""

    number: int = 0
    response: Response | None = None
    error: BaseException | None = None

    @property
    def predates_reset(self) -> bool:
        """Whether it was scheduled before a reset, so that its worker did nothing."""
        return isinstance(self.error, exceptions.ApplicationError) and self.error.type == "reset"

    @property
    def never_picked_up(self) -> bool:
        """Whether no worker that serves this run took it from its queue in time."""
        if self.response:
            return self.response.turned_away
        error = self.error
        return isinstance(error, exceptions.TimeoutError) and error.type == exceptions.TimeoutType.SCHEDULE_TO_START


_RECORD = ActivityOptions(name=RECORD_ACTIVITY, summary="record decisions", timeout_ms=5000, retry=UNTIL_DONE)
_JUDGE_RESET = ActivityOptions(
    name=CHECK_ACTIVITY,
    summary="look at what the reset took back",
    timeout_ms=600_000,
    heartbeat_ms=5000,
    retry=UNTIL_DONE,
)
_NOT_JUDGED = ResetRuling(objection="it was reset, and what had happened since that point could not be read")


class Journal:
    """Keeps each entry until an activity that carries it is sure to be in history."""

    def __init__(self, agent: tuple[str, ...], trace: str, span: Span, pages: Pages) -> None:
        self.span = span
        self.opening: tuple[int, str] = (0, "")
        """The number of the activity whose `Opening` holds, and the digest of its revision."""
        self._agent = agent
        self._trace = trace
        self._pages = pages
        self._pending: deque[tuple[Entry, int]] = deque()
        """Each with its size."""
        self._pending_bytes = 0
        self._activities = 0
        self._task = 0
        self._task_bytes = 0
        self._execution = execution_tag(workflow.info().original_execution_run_id)
        self._resets = 0
        self._resets_passed = 0
        # Temporal gives an execution a new seed at the very point of a reset, also in a replay.
        workflow.register_random_seed_callback(lambda _: self._note_reset())

    @property
    def is_held(self) -> bool:
        """Whether Temporal has reset this execution, and no worker has let it go on. Nothing is started meanwhile."""
        return self._resets_passed < self._resets

    async def judge_reset(self) -> ResetRuling:
        """Have a worker rule on a reset, and go on if it has no objection."""
        resets = self._resets
        sent = await self.send(JudgeReset(), _JUDGE_RESET)
        ruling = (sent.response and sent.response.ruling) or _NOT_JUDGED
        if not ruling.objection:
            self._execution = ruling.execution
            self._resets_passed = resets
        return ruling

    def add(self, entry: Entry) -> None:
        size = len(wire.dump(entry))
        self._pending.append((entry, size))
        self._pending_bytes += size

    async def flush(self) -> None:
        """Put the entries so far into history, because no other activity is about to. A flood of them needs `drain`.

        It runs an activity even if none wait. So a release that notes one more entry still replays older histories.
        """
        await self.send(None, _RECORD)
        while self._pending_bytes > _REQUEST_BYTES:
            await self.send(None, _RECORD)

    async def drain(self) -> None:
        """Flush until nothing waits, as before the execution closes."""
        await self.flush()
        while self._pending:
            await self.flush()

    async def send(self, work: Work | None, options: ActivityOptions, stop: Callable[[], bool] = lambda: False) -> Sent:
        """Have a worker do some work, such as an attempt at a tool. It is cancelled once `stop` holds.

        A worker that is there for other runs declines the work, which is then offered again.
        """
        opening = self.opening
        waited_ms = 0
        while True:
            execution = self._execution
            sent = await self._run_activity(work, options, opening, stop)
            if sent.predates_reset and not isinstance(work, JudgeReset):
                # A reset to the first task comes before the workflow could ask to be told of one.
                if execution == self._execution and not self.is_held:
                    self._note_reset()
                continue
            turned_away = sent.response and sent.response.turned_away
            if not turned_away or (options.pickup_ms and waited_ms > options.pickup_ms):
                return sent
            # The waits grow without end, so that days of this add little to history.
            wait_ms = max(min(waited_ms // 2 + 10, _LONG_WAIT_MS), waited_ms // 20)
            waited_ms += wait_ms
            await sleep_unless(lambda: stop() or cancel_requested(), wait_ms, "a worker for this run")
            if stop() or (cancel_requested() and waited_ms > _LONG_WAIT_MS):
                return Sent(error=exceptions.CancelledError())

    async def _run_activity(
        self, work: Work | None, options: ActivityOptions, opening: tuple[int, str], stop: Callable[[], bool]
    ) -> Sent:
        """Run one activity, with the waiting entries in its input."""
        work_bytes = len(wire.dump(work.call if isinstance(work, Attempt) else work)) if work else 0
        if not isinstance(work, JudgeReset):
            while work and self._pending and work_bytes + self._pending_bytes > _REQUEST_BYTES:
                await self.send(None, _RECORD)
            await self.make_room(min(work_bytes + self._pending_bytes, _REQUEST_BYTES))
        if stop():
            return Sent(error=exceptions.CancelledError())
        request = self._request(work, opening, room=_REQUEST_BYTES - work_bytes)
        handle = _start(request, options)
        scheduled_in = _current_task()
        await workflow.wait_condition(lambda: handle.done() or stop())
        if not handle.done() and _current_task() == scheduled_in:
            # The SDK drops an activity that is cancelled in the task that scheduled it, and its entries with it.
            await _next_task()
        if not handle.done():
            handle.cancel()
            mention((workflow.info().run_id, str(request.number)))
            await workflow.wait_condition(handle.done)
        return self._result(request, handle)

    async def make_room(self, size: int) -> None:
        """Wait until a command of this size may be sent. Every activity and child workflow starts after this."""
        while True:
            if self.is_held:
                await workflow.wait_condition(lambda: not self.is_held)
            if self._task != _current_task():
                self._task = _current_task()
                self._task_bytes = 0
            if not self._task_bytes or self._task_bytes + size <= _TASK_BYTES:
                self._task_bytes += size
                return
            await _next_task()

    def _note_reset(self) -> None:
        self._resets += 1

    def _request(self, work: Work | None, opening: tuple[int, str], room: int) -> Request:
        entries: list[Entry] = []
        while self._pending and (self._pending[0][1] <= room or not (entries or work)):
            entry, size = self._pending.popleft()
            entries.append(entry)
            self._pending_bytes -= size
            room -= size
        self._activities += 1
        return Request(
            agent=self._agent,
            execution=self._execution,
            number=self._activities,
            opening=opening[0],
            revision=opening[1],
            work=work,
            entries=tuple(entries),
            trace=self._trace,
            span=self.span,
        )

    def _result(self, request: Request, handle: workflow.ActivityHandle[RawValue]) -> Sent:
        if handle.cancelled():
            return Sent(request.number, error=exceptions.CancelledError())
        failure = handle.exception()
        cause = failure.cause if isinstance(failure, exceptions.ActivityError) else failure
        try:
            if not failure:
                response = wire.load(Response, self._pages.whole(handle.result().payload))
            elif isinstance(cause, exceptions.ApplicationError) and cause.details:
                # A failed attempt fails its activity, so that it is red in the UI.
                response = wire.convert(Response, cause.details[0])
            else:
                return Sent(request.number, error=cause)
        except ValueError:
            response = Response()
        if response.address != request.address:
            return Sent(request.number, error=ValueError("its result was not written with this worker's key"))
        return Sent(request.number, response)


def _start(request: Request, options: ActivityOptions) -> workflow.ActivityHandle[RawValue]:
    return workflow.start_activity(
        options.name,
        pack(request),
        activity_id=str(request.number),
        result_type=RawValue,
        task_queue=options.queue,
        schedule_to_start_timeout=_duration(options.pickup_ms),
        start_to_close_timeout=_duration(options.timeout_ms),
        heartbeat_timeout=_duration(options.heartbeat_ms),
        retry_policy=options.retry,
        cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        summary=options.summary,
    )


def _duration(ms: int | None) -> timedelta | None:
    return timedelta(milliseconds=ms) if ms else None


def _current_task() -> int:
    """A number that differs from one workflow task to the next."""
    return workflow.info().get_current_history_length()


async def _next_task() -> None:
    await workflow.sleep(0.001, summary="let Temporal take what is scheduled")
