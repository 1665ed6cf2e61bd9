"""One Temporal execution: its journal, and the activities that carry the journal into history."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import exceptions, workflow
from temporalio.common import RawValue, RetryPolicy

from ..core import wire
from ..core.budget import PREPARATION_MS
from ..core.journal import Approval, Entry, Verdict
from ..core.manifest import Manifest
from ..core.outcome import TAIL_CHARS, Outcome
from ..core.protocol import (
    OPEN_ACTIVITY,
    RECORD_ACTIVITY,
    Attempt,
    Caller,
    Open,
    Opening,
    Pulse,
    Request,
    Signal,
    address_of,
)
from ..core.state import State
from .display import Display, attempt_summary
from .mailbox import Mailbox
from .payloads import pack

T = TypeVar("T")
TASK_TIMEOUT = timedelta(seconds=5)
"""How long a dead worker can hold on to a workflow task."""
_REQUEST_BYTES = 1_500_000
_ONCE = RetryPolicy(maximum_attempts=1)
_UNTIL_DONE = RetryPolicy(timedelta(milliseconds=200), maximum_interval=timedelta(seconds=2), maximum_attempts=20)


def now_ms() -> int:
    return workflow.time_ns() // 1_000_000


def cancel_requested() -> bool:
    return workflow.cancellation_reason() is not None


async def to_the_end(work: Coroutine[Any, Any, T]) -> T:
    """A cancel does not interrupt the work, which sees `cancel_requested` and winds up in good order."""
    task = asyncio.create_task(work)
    while True:
        try:
            await workflow.wait_condition(task.done)
            return task.result()
        except asyncio.CancelledError:
            if task.cancelled() or not cancel_requested():
                raise


async def tell(run: str, signal: Signal) -> None:
    """Signal another workflow, unless it has closed."""
    with suppress(exceptions.FailureError):
        await workflow.get_external_workflow_handle(run).signal(wire.kind_of(type(signal)), pack(signal))


class Execution:
    opening: Opening

    def __init__(
        self,
        agent: tuple[str, ...],
        state: State,
        context: Any = None,
        caller: Caller | None = None,
    ) -> None:
        self.id = workflow.info().workflow_id
        self.agent, self.state, self.context, self.caller = agent, state, context, caller
        self.mailbox = Mailbox()
        self.display = Display("/".join(agent), state)
        self.tool_queue = caller and caller.tool_queue
        self.approvals: set[str] = set()
        """The tokens of the approvals that are pending, here or in a sub-agent."""
        self.writing = asyncio.Lock()
        self._pending: list[tuple[Entry, int]] = []
        self._offset = self._activities = 0

    @property
    def manifest(self) -> Manifest:
        return self.opening.manifest

    @property
    def unrecorded(self) -> bool:
        return bool(self._pending)

    def note(self, entry: Entry) -> None:
        self._pending.append((entry, len(wire.dump(entry))))
        if isinstance(entry, Approval):
            self.approvals.add(entry.token)
        elif isinstance(entry, Verdict):
            self.approvals.discard(entry.token)

    async def open(self, work: Open) -> None:
        request = await self._request(work)
        result = await self._start(OPEN_ACTIVITY, request, 600_000, 5000, _UNTIL_DONE, "load the agent")
        self.opening = self.mailbox.pages.result(Opening, result.payload)
        if self.opening.address != request.address:
            raise ValueError("the answer to the first activity is another activity's")
        self.tool_queue = self.tool_queue or self.opening.tool_queue
        self.display.indexed = self.opening.indexed

    async def record(self) -> None:
        """Put the journal into history now, because no other activity is about to."""
        while self._pending:
            await self._start(RECORD_ACTIVITY, self._take(None), 5000, None, _UNTIL_DONE, "record decisions")

    async def pause(self, ms: int, why: str, stop: Callable[[], bool]) -> None:
        await self.record()
        self.display.waiting_for(why)
        with suppress(TimeoutError):
            await workflow.wait_condition(stop, timeout=ms / 1000, timeout_summary=why)

    async def attempt(
        self,
        name: str,
        work: Attempt,
        heartbeat_ms: int,
        stop: Callable[[], bool],
        *,
        queue: str | None = None,
        queues: bool = False,
    ) -> tuple[Outcome, str | None]:
        """Run one attempt as one activity. Gives its outcome, and the activity's ID if history holds that outcome."""
        request, began = await self._request(work), now_ms()
        timeout_ms = work.budget.hard_ms + PREPARATION_MS + (max(0, work.left.ms) if queues else 0)
        handle = self._start(name, request, timeout_ms, heartbeat_ms, _ONCE, attempt_summary(work), queue)
        await workflow.wait_condition(lambda: handle.done() or stop())
        if not handle.done():
            handle.cancel()
            await workflow.wait_condition(handle.done)
        pulse = None
        try:
            with suppress(ValueError):
                outcome = self.mailbox.pages.result(Outcome, handle.result().payload)
                if outcome.address == request.address:
                    return outcome, request.activity
        except exceptions.ActivityError as error:
            match error.cause:
                case exceptions.ApplicationError(details=[details]):
                    with suppress(ValueError):
                        if (outcome := wire.convert(Outcome, details)).address == request.address:
                            return outcome, request.activity
                case exceptions.CancelledError():
                    return Outcome("It was cancelled before it began.", cancelled=True, started_at=began), None
                case exceptions.TimeoutError(last_heartbeat_details=[details]):
                    with suppress(ValueError):
                        pulse = wire.convert(Pulse, details)
                case exceptions.TimeoutError() if work.fenced:
                    # The fence is a heartbeat, and the server has none.
                    return Outcome("Its worker was lost before it began.", "worker_lost", started_at=began), None
                case _:
                    pass
        except asyncio.CancelledError:
            if not handle.cancelled():
                raise
            return Outcome("It was cancelled before it began.", cancelled=True, started_at=began), None
        pulse = pulse or Pulse()
        lost = Outcome("Its worker was lost.", "worker_lost", killed=True, unknown=True, started_at=began)
        return replace(lost, duration_ms=pulse.elapsed_ms, tail=pulse.output[-TAIL_CHARS:]), None

    async def _request(self, work: Open | Attempt) -> Request:
        arguments = len(wire.dump(work.call)) if isinstance(work, Attempt) else 0
        if arguments + sum(size for _, size in self._pending) > _REQUEST_BYTES:
            await self.record()
        return self._take(work)

    def _take(self, work: Open | Attempt | None) -> Request:
        count = total = 0
        for _, size in self._pending:
            if count and (total := total + size) > _REQUEST_BYTES - self._pending[0][1]:
                break
            count += 1
        entries = tuple(entry for entry, _ in self._pending[:count])
        del self._pending[:count]
        self._offset += count
        self._activities += 1
        address = address_of(workflow.info().original_execution_run_id, str(self._activities))
        trace = f"{self.state.trace}-{self.state.span}"
        return Request(self.agent, address, work, self._offset - count, entries, trace)

    def _start(
        self,
        name: str,
        request: Request,
        timeout_ms: int,
        heartbeat_ms: int | None,
        retry: RetryPolicy,
        summary: str,
        queue: str | None = None,
    ) -> workflow.ActivityHandle[RawValue]:
        return workflow.start_activity(
            name,
            pack(request),
            activity_id=request.activity,
            result_type=RawValue,
            task_queue=queue,
            start_to_close_timeout=timedelta(milliseconds=timeout_ms),
            heartbeat_timeout=timedelta(milliseconds=heartbeat_ms) if heartbeat_ms else None,
            retry_policy=retry,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            summary=summary,
        )
