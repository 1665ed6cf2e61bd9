"""Heartbeats that the server acknowledges. The SDK's own are sent blind, so they cannot prove a lease."""

import asyncio
from collections.abc import Callable
from contextvars import copy_context
from datetime import timedelta
from functools import partial
from time import monotonic
from typing import ClassVar, Self

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError, AsyncActivityHandle
from temporalio.converter import WorkflowSerializationContext
from temporalio.service import RPCError, RPCStatusCode

from ..activities.running import RunningAttempt
from ..workflows.nearby import listeners
from ..workflows.payloads import pack

_QUICKEST_S = 0.3
"""Heartbeats also carry live output out and a cancel in."""
_BEATS_A_SECOND = 50
_BILLED_S = 4
"""A cluster bills each heartbeat. This is as seldom as lets a cancel from elsewhere arrive within 5 s."""
_AFTER_A_MISS_S = 0.5
_HURRIED_S = 0.1
_HURRIED_BEATS = 20
_SDK_PATIENCE_S = 2
"""Beyond the timeout. The SDK cancels an activity that never tells it of a heartbeat."""
_LONGEST_TRY_S = 2
"""The SDK's own retries back off for longer, and would miss a server that is back just before the lease ends."""


def own_handle() -> AsyncActivityHandle:
    """The current activity, as a client addresses it."""
    info = activity.info()
    context = WorkflowSerializationContext(info.namespace, info.workflow_id or "")
    return activity.client().get_async_activity_handle(task_token=info.task_token).with_context(context)


class Heartbeat:
    """Keeps an attempt's lease, for as long as its `with` block runs."""

    _beating: ClassVar[int] = 0

    def __init__(self, running: RunningAttempt, *, billed: bool) -> None:
        info = activity.info()
        self._key = (info.workflow_run_id or "", info.activity_id)
        self._context = copy_context()
        self._billed = billed
        self._hurried_beats = 0
        self._in_flight: set[asyncio.Task[bool]] = set()
        self._running = running
        self._timeout_s = (info.heartbeat_timeout or timedelta(seconds=5)).total_seconds()
        self._told_sdk_at = monotonic()
        running.renew(monotonic() + self._timeout_s)

    def __enter__(self) -> Self:
        Heartbeat._beating += 1
        loop = asyncio.get_running_loop()
        self._cancel: Callable[[], object] = loop.call_later(self._interval(), self._start).cancel
        listeners[self._key] = partial(loop.call_soon_threadsafe, self._hurry, context=self._context)
        return self

    def __exit__(self, *_: object) -> None:
        Heartbeat._beating -= 1
        listeners.pop(self._key, None)
        for beat in self._in_flight:
            beat.cancel()
        self._cancel()

    async def fence(self) -> None:
        """Wait until the server has said that this attempt still counts, or the attempt is halted."""
        while not self._running.halted and not await self._beat():
            await asyncio.sleep(0.05)

    def _interval(self) -> float:
        if self._hurried_beats and not self._running.halted:
            self._hurried_beats -= 1
            return _HURRIED_S
        wanted = _BILLED_S if self._billed else max(_QUICKEST_S, Heartbeat._beating / _BEATS_A_SECOND)
        return min(self._timeout_s / 3, wanted)

    def _hurry(self, _: object) -> None:
        """Beat quickly for a while, since the server is about to have a cancel for this attempt."""
        if self._key in listeners:
            self._hurried_beats = _HURRIED_BEATS
            self._cancel()
            self._start()

    def _start(self) -> None:
        self._cancel = asyncio.create_task(self._keep_beating()).cancel

    async def _keep_beating(self) -> None:
        while self._running.halted != "worker_lost":
            due = monotonic() + self._interval()
            if not await self._beat():
                due = min(due, monotonic() + _AFTER_A_MISS_S)
            if monotonic() - self._told_sdk_at > self._timeout_s * 2 / 3 + _SDK_PATIENCE_S:
                self._told_sdk_at = monotonic()
                activity.heartbeat(pack(self._running.snapshot))
            await asyncio.sleep(due - monotonic())
        self._running.halt("worker_lost")

    async def _beat(self) -> bool:
        """Send one heartbeat, and return whether the server acknowledged it soon. A late answer still renews."""
        beat = asyncio.create_task(self._send())
        self._in_flight.add(beat)
        beat.add_done_callback(self._in_flight.discard)
        await asyncio.wait([beat], timeout=_LONGEST_TRY_S)
        return beat.done() and not beat.cancelled() and beat.result()

    async def _send(self) -> bool:
        running = self._running
        sent = monotonic()
        try:
            async with asyncio.timeout(running.lease - sent):
                await own_handle().heartbeat(pack(running.snapshot))
        except AsyncActivityCancelledError:
            running.halt("cancelled")
        except TimeoutError:
            return False
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                running.lease = 0
                running.halt("worker_lost")
            return False
        running.renew(sent + self._timeout_s)
        return True
