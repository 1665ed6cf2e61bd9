"""An agent under test: a scripted model, stand-ins, and a Temporal server of its own."""

import asyncio
import time
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self, cast

from ..activities.running import RunningAttempt
from ..client.agent import Agent
from ..client.hosting import Hosting
from ..config.definition import Definition
from ..config.functions import ToolContext
from ..config.sandboxes import without_asking
from ..config.tools import mcp_tool
from ..core.errors import TimewardError, suggest
from ..core.manifest import Manifest, server_of
from ..core.models import ModelSpec, has_no_tools_in_chat
from ..core.policy import DEFAULT_TREATMENTS, Policy
from ..worker.server import running_server, stop_server
from .model import ScriptedModel
from .script import Script
from .stand_ins import Hang, standing_in

_PATIENCE_S = 30


class Kit:
    """Makes agents to test. Use it in a `with` block, or as the pytest fixture `timeward_kit`.

    Its server and data live in `home`. A server that it has started stops with the block, unless `keep_server` is set.
    """

    model: ScriptedModel
    """The model of the latest agent."""

    def __init__(self, home: str | PathLike[str], *, keep_server: bool = False) -> None:
        self.home = Path(home).absolute()
        self._stack = ExitStack()
        self._hostings: list[Hosting] = []
        if not keep_server and not running_server(self.home):
            self._stack.callback(stop_server, self.home)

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
        original = agent if isinstance(agent, Agent) else Agent.from_file(agent)
        self.model = self._stack.enter_context(script if isinstance(script, ScriptedModel) else ScriptedModel(script))
        family = original.definition.family
        names = {name for member in family for name in member.tools}
        servers = {name for member in family for name in member.file.mcp}
        for name, stand_in in (stand_ins or {}).items():
            if name not in names and server_of(name) not in servers:
                raise TimewardError(f'{original.name} has no tool "{name}" to stand in for; {suggest(name, names)}')
            for item in cast(list[object], stand_in) if isinstance(stand_in, list) else [stand_in]:
                if isinstance(item, Hang):
                    self._stack.callback(item.release)
        definition = original.definition.transformed(
            partial(self._scripted, stand_ins=stand_ins or {}, backoff=backoff)
        )
        self._hostings.append(Hosting(definition, private_home=self.home))
        return original.hosted(self._hostings[-1])

    async def running(self, tool: str) -> RunningAttempt:
        """Wait until an attempt of this tool, or of this model, has begun."""
        async with asyncio.timeout(_PATIENCE_S):
            while True:
                for running in self._attempts():
                    if running.attempt.call.name == tool and running.began:
                        return running
                await asyncio.sleep(0.005)

    async def fire_deadline(self, tool: str) -> None:
        """Wait until an attempt of this tool has begun, and let its soft deadline pass now."""
        (await self.running(tool)).halt("timeout")

    def _attempts(self) -> list[RunningAttempt]:
        return [running for hosting in self._hostings for running in hosting.attempts if not running.stop.done()]

    def _time_out(self, call: ToolContext) -> None:
        for running in self._attempts():
            if running.run_id == call.run_id and running.attempt.call.id == call.call_id:
                running.stop.get_loop().call_soon_threadsafe(running.halt, "timeout")
        while not call.cancelled:
            time.sleep(0.002)

    def _scripted(self, definition: Definition, *, stand_ins: Mapping[str, object], backoff: bool) -> Definition:
        file = definition.file
        served = {name: mcp_tool(file, name, definition.folder) for name in stand_ins if server_of(name) in file.mcp}
        tools = {
            name: standing_in(tool, stand_ins[name], self._time_out) if name in stand_ins else tool
            for name, tool in (served | {name: without_asking(one) for name, one in definition.tools.items()}).items()
        }

        def adjusted(policy: Policy) -> Policy:
            return policy if backoff else _without_backoff(policy)

        manifest = replace(
            _on_the_scripted_server(definition.manifest, file.providers),
            model_policy=adjusted(definition.manifest.model_policy),
            tools={name: replace(tool.spec, policy=adjusted(tool.spec.policy)) for name, tool in tools.items()},
        )
        options = self.model.client_options
        options |= {name: options[provider.api] for name, provider in file.providers.items()}
        return replace(definition, manifest=manifest, tools=tools, client_options=options)


def _on_the_scripted_server(manifest: Manifest, declared: Collection[str]) -> Manifest:
    """The manifest, with each model on the API that the scripted server is to speak for it."""
    specs: dict[str, ModelSpec] = {}
    for model in manifest.models:
        spec = manifest.spec_of(model)
        if spec.provider in declared:
            specs[model] = spec
        elif spec.provider == "openai":
            # As with OPENAI_BASE_URL set, unless the model could then have no tools.
            api = "openai-responses" if has_no_tools_in_chat(spec.name) else "openai-chat"
            specs[model] = replace(spec, provider=api)
        elif spec.provider in ("bedrock", "vertex"):
            specs[spec.name] = replace(spec, provider="anthropic")
        else:
            specs[model] = spec
    return replace(manifest, models=tuple(specs), model_specs=specs)


def _without_backoff(policy: Policy) -> Policy:
    failures = {failure: replace(policy.treatment(failure), backoff_ms=0) for failure in DEFAULT_TREATMENTS}
    return replace(policy, failures=failures)
