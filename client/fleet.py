"""A process that does nothing but serve agents."""

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from datetime import timedelta
from time import monotonic
from typing import Any

from temporalio.service import RPCError

from ..core.errors import TimewardError
from ..core.tasks import alongside
from ..worker.connection import Connection
from ..worker.endpoints import health_endpoint
from ..worker.logs import logger
from .agent import Agent

_CHECK_EVERY_S = 2
_UNHEALTHY_AFTER_S = 10


class _Health:
    def __init__(self, stop: asyncio.Event) -> None:
        self._stop = stop
        self._reached_at: float | None = None

    def status(self) -> str:
        if self._stop.is_set():
            return "draining"
        if self._reached_at is None:
            return "starting"
        return "cannot reach Temporal" if monotonic() - self._reached_at > _UNHEALTHY_AFTER_S else "ok"

    async def keep_checking(self, connection: Connection) -> None:
        while True:
            with suppress(RPCError, TimeoutError):
                await connection.client.service_client.check_health(timeout=timedelta(seconds=_CHECK_EVERY_S))
                self._reached_at = monotonic()
            await asyncio.sleep(_CHECK_EVERY_S)


async def serve_until(
    stop: asyncio.Event, agents: Sequence[Agent[Any]], health_address: tuple[str, int] | None
) -> None:
    """Serve agents until `stop` is set, then let their running calls finish."""
    names = [agent.name for agent in agents]
    if len(set(names)) < len(names):
        raise TimewardError(f"two of these agents have one name ({', '.join(names)}); set agent.name in each file")
    health = _Health(stop)

    async def serve(agent: Agent[Any], ready: asyncio.Event) -> None:
        async with agent.worker():
            ready.set()
            await stop.wait()

    with ExitStack() as stack:
        port = health_address and stack.enter_context(health_endpoint(*health_address, health.status))
        connection = await agents[0].hosting.connect()
        # Each in a task of its own, so that all drain at once.
        async with alongside() as group:
            for agent in agents:
                ready = asyncio.Event()
                group.create_task(serve(agent, ready))
                await ready.wait()
            logger.info("serving", extra={"agents": names, "port": port})
            async with alongside(health.keep_checking(connection)):
                await stop.wait()
            logger.info("draining")
