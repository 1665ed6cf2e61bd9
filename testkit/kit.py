"""An agent under test: a scripted model, stand-ins, and a Temporal server of its own."""

import asyncio
import copy
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

from ..activities.live import Live
from ..client.agent import Agent
from ..client.driver import Driver
from ..config.definition import Definition
from ..config.functions import ToolContext
from ..config.prices import split_model
from ..config.tools import mcp_tool
from ..core.errors import TimewardError, suggest
from ..core.manifest import server_of
from ..core.policy import DEFAULT_TREATMENTS, Policy
from .model import ScriptedModel
from .script import Script
from .stand_ins import Hang, standing_in

_PATIENCE_S = 30


class Kit:
    """Use it in a `with` block, or as the pytest fixture `timeward_kit`. Its server and data live in `home`."""

    model: ScriptedModel
    """The model of the latest agent."""

    def __init__(self, home: Path) -> None:
        self.home, self._stack = home, ExitStack()
        self._drivers: list[Driver] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def agent(
        self,
        agent: Agent[Any] | str | PathLike[str],
        script: Script | ScriptedModel = (),
        stand_ins: Mapping[str, object] | None = None,
        *,
        backoff: bool = False,
    ) -> Agent[Any]:
        """A copy of an agent, or of an agent file's, that talks to a scripted model. Tools without a stand-in are real.

        A stand-in is a value to return, an exception to raise, a function, `TIMEOUT`, a `Hang`, or a list of these.
        Retries follow at once, unless `backoff` is set.
        """
        tested = copy.copy(agent) if isinstance(agent, Agent) else Agent.from_file(agent)
        self.model = self._stack.enter_context(script if isinstance(script, ScriptedModel) else ScriptedModel(script))
        names = {name for member in tested.definition.family for name in member.tools}
        servers = {name for member in tested.definition.family for name in member.file.mcp}
        for name, stand_in in (stand_ins or {}).items():
            if name not in names and server_of(name) not in servers:
                raise TimewardError(f'{tested.name} has no tool "{name}" to stand in for; {suggest(name, names)}')
            for item in stand_in if isinstance(stand_in, list) else [stand_in]:  # pyright: ignore[reportUnknownVariableType]
                if isinstance(item, Hang):
                    self._stack.callback(item.release)
        definition = self._scripted(
            tested.definition, stand_ins or {}, (lambda policy: policy) if backoff else _at_once
        )
        tested.driver = Driver(definition, private_home=self.home)
        self._drivers.append(tested.driver)
        return tested

    async def running(self, tool: str) -> Live:
        """Wait until an attempt of this tool, or of this model, has begun."""
        async with asyncio.timeout(_PATIENCE_S):
            while not (lives := [live for live in self._lives() if live.attempt.call.name == tool and live.began]):
                await asyncio.sleep(0.005)
        return lives[0]

    async def fire_deadline(self, tool: str) -> None:
        """Wait until an attempt of this tool has begun, and let its soft deadline pass now."""
        (await self.running(tool)).halt("timeout")

    def _lives(self) -> list[Live]:
        return [live for driver in self._drivers for live in driver.lives if not live.stop.done()]

    def _time_out(self, call: ToolContext) -> None:
        for live in self._lives():
            if (live.run, live.attempt.call.id) == (call.run_id, call.call_id):
                live.stop.get_loop().call_soon_threadsafe(live.halt, "timeout")
        while not call.cancelled:
            time.sleep(0.002)

    def _scripted(
        self, definition: Definition, stand_ins: Mapping[str, object], adjust: Callable[[Policy], Policy]
    ) -> Definition:
        file = definition.file
        served = {name: mcp_tool(file, name, definition.folder) for name in stand_ins if server_of(name) in file.mcp}
        tools = {
            name: standing_in(tool, stand_ins[name], self._time_out) if name in stand_ins else tool
            for name, tool in (served | definition.tools).items()
        }
        manifest = replace(
            definition.manifest,
            models=tuple(m if split_model(m)[0] == "openai" else split_model(m)[1] for m in definition.manifest.models),
            model_policy=adjust(definition.manifest.model_policy),
            tools={name: replace(tool.spec, policy=adjust(tool.spec.policy)) for name, tool in tools.items()},
        )
        agents = {name: self._scripted(agent, stand_ins, adjust) for name, agent in definition.agents.items()}
        return replace(
            definition, manifest=manifest, tools=tools, agents=agents, client_options=self.model.client_options
        )


def _at_once(policy: Policy) -> Policy:
    return replace(
        policy, failures={failure: replace(policy.treatment(failure), backoff_ms=0) for failure in DEFAULT_TREATMENTS}
    )
