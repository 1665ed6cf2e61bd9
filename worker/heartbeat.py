"""Heartbeats that the server acknowledges. The SDK's own are sent blind, so they cannot prove a lease."""

import asyncio
from collections.abc import Callable
from datetime import timedelta
from time import monotonic
from types import TracebackType
from typing import ClassVar, Self

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError
from temporalio.converter import WorkflowSerializationContext
from temporalio.service import RPCError, RPCStatusCode

from ..activities.live import Live
from ..workflows.payloads import pack

_QUICKEST_S = 0.3
"""Heartbeats also carry live output out and a cancel in."""
_BEATS_A_SECOND = 50
_SDK_PATIENCE_S = 2
"""Beyond the timeout. The SDK cancels an activity that never tells it of a heartbeat."""


class Heartbeat:
    _beating: ClassVar[int] = 0

    def __init__(self, live: Live) -> None:
        self._live, self._info = live, activity.info()
        self._timeout_s = (self._info.heartbeat_timeout or timedelta(seconds=5)).total_seconds()
        self._told_sdk_at = monotonic()
        live.renew(monotonic() + self._timeout_s)

    def __enter__(self) -> Self:
        Heartbeat._beating += 1
        self._cancel: Callable[[], object] = asyncio.get_running_loop().call_later(self._interval(), self._start).cancel
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        Heartbeat._beating -= 1
        self._cancel()

    async def fence(self) -> None:
        """Returns once the server has said that this attempt still counts, or the attempt is halted."""
        while not self._live.halted and not await self._beat():
            await asyncio.sleep(0.05)

    def _interval(self) -> float:
        return min(self._timeout_s / 3, max(_QUICKEST_S, Heartbeat._beating / _BEATS_A_SECOND))

    def _start(self) -> None:
        self._cancel = asyncio.create_task(self._keep_beating()).cancel

    async def _keep_beating(self) -> None:
        while self._live.halted != "worker_lost":
            due = monotonic() + self._interval()
            await self._beat()
            if monotonic() - self._told_sdk_at > self._timeout_s * 2 / 3 + _SDK_PATIENCE_S:
                self._told_sdk_at = monotonic()
                activity.heartbeat(pack(self._live.pulse))
            await asyncio.sleep(due - monotonic())
        self._live.halt("worker_lost")

    async def _beat(self) -> bool:
        info, sent = self._info, monotonic()
        context = WorkflowSerializationContext(info.namespace, info.workflow_id or "")
        handle = activity.client().get_async_activity_handle(task_token=info.task_token).with_context(context)
        try:
            async with asyncio.timeout(self._live.lease - sent):
                await handle.heartbeat(pack(self._live.pulse))
        except AsyncActivityCancelledError:
            self._live.halt("cancelled")
        except TimeoutError:
            return False
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                self._live.lease = 0
                self._live.halt("worker_lost")
            return False
        self._live.renew(sent + self._timeout_s)
        return True
