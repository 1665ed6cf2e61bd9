"""A process that does nothing but serve agents."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from datetime import timedelta
from time import monotonic
from typing import Any

from temporalio.service import RPCError

from ..core.errors import TimewardError
from ..worker.endpoints import health_endpoint
from ..worker.logs import logger
from .agent import Agent

_CHECK_EVERY_S = 2
_UNHEALTHY_AFTER_S = 10


async def serve_until(stop: asyncio.Event, agents: Sequence[Agent[Any]], health: tuple[str, int] | None) -> None:
    names, reached_at = [agent.name for agent in agents], 0.0
    if len(set(names)) < len(names):
        raise TimewardError(f"two of these agents have one name ({', '.join(names)}); set agent.name in each file")

    def status() -> str:
        lost = monotonic() - reached_at > _UNHEALTHY_AFTER_S
        return (
            "draining" if stop.is_set() else "starting" if not reached_at else "cannot reach Temporal" if lost else "ok"
        )

    async def serve(agent: Agent[Any], ready: asyncio.Event) -> None:
        async with agent.worker():
            ready.set()
            await stop.wait()

    async with AsyncExitStack() as stack:
        port = health and stack.enter_context(health_endpoint(*health, status))
        connection = await agents[0].driver.connect()
        serving: list[asyncio.Task[None]] = []
        for agent in agents:
            ready = asyncio.Event()
            serving.append(asyncio.create_task(serve(agent, ready)))
            serving[-1].add_done_callback(lambda _, ready=ready: (ready.set(), stop.set()))
            await ready.wait()
        if not stop.is_set():
            logger.info("serving", extra={"agents": names, "port": port})
        while not stop.is_set():
            with suppress(RPCError, TimeoutError):
                await connection.client.service_client.check_health(timeout=timedelta(seconds=_CHECK_EVERY_S))
                reached_at = monotonic()
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), _CHECK_EVERY_S)
        logger.info("draining")
        for ended in await asyncio.gather(*serving, return_exceptions=True):
            if isinstance(ended, BaseException):
                raise ended
