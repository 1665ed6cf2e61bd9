"""For teams that already run a Temporal worker."""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from temporalio.plugin import SimplePlugin
from temporalio.worker import WorkerConfig

from .agent import Agent
from .hosting import Hosting


class AgentPlugin(SimplePlugin):
    """Serves agents for as long as your worker runs, with its client: `Worker(…, plugins=[AgentPlugin(agent)])`.

    The agents keep task queues of their own, so your worker's slots, sandbox and activity names stay as they are.
    Your workflows call one with `call_agent`.
    """

    def __init__(self, *agents: Agent[Any], deps: Any = None) -> None:
        super().__init__("timeward", run_context=self._serve)  # pyright: ignore[reportUnknownMemberType]
        self._agents: list[Agent[Any]] = list(agents)
        self._deps = deps

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        client = config.get("client")  # pyright: ignore[reportUnknownMemberType]
        self._agents = [agent.hosted(Hosting(agent.definition, client=client)) for agent in self._agents]
        return super().configure_worker(config)

    @asynccontextmanager
    async def _serve(self) -> AsyncGenerator[None]:
        async with AsyncExitStack() as stack:
            for agent in self._agents:
                await stack.enter_async_context(agent.worker(deps=self._deps))
            yield
