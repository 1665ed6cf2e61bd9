"""For teams that already run a Temporal worker."""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any

from temporalio.plugin import SimplePlugin
from temporalio.worker import WorkerConfig

from .agent import Agent


class AgentPlugin(SimplePlugin):
    """Serves agents for as long as your worker runs, with its client: `Worker(…, plugins=[AgentPlugin(agent)])`.

    The agents keep task queues of their own, so your worker's slots, sandbox and activity names stay as they are.
    Your workflows call one with `call_agent`.
    """

    def __init__(self, *agents: Agent[Any], deps: Any = None) -> None:
        super().__init__("timeward", run_context=self._serve)  # pyright: ignore[reportUnknownMemberType]
        self._drivers, self._deps = [agent.driver for agent in agents], deps

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        client = config.get("client")  # pyright: ignore[reportUnknownMemberType]
        self._drivers = [replace(driver, client=client, _connection=None, _lent={}) for driver in self._drivers]
        return super().configure_worker(config)

    @asynccontextmanager
    async def _serve(self) -> AsyncGenerator[None]:
        async with AsyncExitStack() as stack:
            for driver in self._drivers:
                await stack.enter_async_context(driver.standing(self._deps))
            yield
