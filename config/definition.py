"""An agent as its worker knows it: the manifest, and what each tool executes."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ..core import wire
from ..core.classify import Rule
from ..core.digest import digest
from ..core.manifest import Manifest, ToolSpec
from ..core.offer import Offer
from ..core.outcome import Json
from ..core.secrets import looks_secret
from .functions import Function
from .quotas import Quota
from .schema import AgentFile, SandboxSection, ToolSection
from .templates import variable_uses


@dataclass(frozen=True)
class Tool:
    """A tool with what it executes."""

    spec: ToolSpec
    section: ToolSection
    folder: Path
    """Of the file that defines it."""
    rules: tuple[Rule, ...] = ()
    function: Function | None = None
    inline: bool = False
    quotas: tuple[Quota, ...] = ()
    sandbox: SandboxSection | None = None
    offer: Offer | None = None
    """For an MCP server's tool: how the schema in `spec` relates to the server's own."""

    def own_arguments(self, arguments: Json) -> Json:
        """A call's arguments under the names that the tool itself has for them."""
        return self.offer.own_arguments(arguments) if self.offer else arguments


@dataclass(frozen=True, kw_only=True)
class Definition:
    """An agent, loaded and checked."""

    manifest: Manifest
    file: AgentFile
    tools: dict[str, Tool]
    folder: Path
    workspace: Path
    path: Path | None = None
    changed_at: int = 0
    """When the newest of its files was written, in milliseconds."""
    own_files: tuple[str, ...] = ()
    """Its file, those that it extends, and the modules of its Python tools."""
    agents: dict[str, Definition] = field(default_factory=dict[str, "Definition"])
    """Sub-agents, by tool name. Tools that name the same file share one."""
    budget_only: dict[str, Tool] = field(default_factory=dict[str, Tool])
    """Entries that give a budget but nothing to execute."""
    client_options: Json = field(default_factory=Json)
    """By provider, what is passed to its SDK's client."""
    check_output: Callable[[object], str] | None = None
    """Says what is wrong with an answer, where a type knows more than its schema."""

    @property
    def name(self) -> str:
        return self.manifest.name

    @cached_property
    def family(self) -> list[Definition]:
        """This agent and all its sub-agents, each once."""
        members = {id(member): member for agent in self.agents.values() for member in agent.family}
        return [self, *members.values()]

    @cached_property
    def depth(self) -> int:
        """How many levels of sub-agents are below it."""
        return max((1 + agent.depth for agent in self.agents.values()), default=0)

    @cached_property
    def uses_local_files(self) -> bool:
        if self.file.agent.local_files is not None:
            return self.file.agent.local_files
        return (
            any(tool.spec.kind in ("command", "builtin") for tool in self.tools.values())
            or any(server.command for server in self.file.mcp.values())
            or any(agent.uses_local_files for agent in self.agents.values())
        )

    @property
    def writes_files(self) -> bool:
        """Whether the model of this agent, or of a sub-agent, has a built-in tool that writes."""
        tools = [tool for agent in self.family for tool in agent.tools.values()]
        return any(
            tool.section.builtin in ("write_file", "edit_file")
            or (tool.section.builtin == "bash" and tool.spec.policy.effect != "read")
            for tool in tools
        )

    @property
    def secret_names(self) -> set[str]:
        """The variables that are masked, and that no command inherits."""
        sections = [s for agent in self.family for s in (*agent.file.tools.values(), *agent.file.mcp.values())]
        declared = {name for section in sections for name in section.secrets}
        uses = [use for agent in self.family for use in variable_uses(agent.file)]
        read = {use.name for use in uses if looks_secret(use.name, os.environ.get(use.name, ""), use.place)}
        return declared | read

    @property
    def key_names(self) -> set[str]:
        """The variables that hold the keys of its providers."""
        return {provider.key for agent in self.family for provider in agent.file.providers.values() if provider.key}

    @cached_property
    def revision(self) -> str:
        """A digest of all that a run records of these tools. It is the same on every host."""
        manifest = self.manifest
        specs = [*manifest.tools.values(), *(tool.spec for tool in self.budget_only.values())]
        # The tools of MCP servers are not known yet, so all that shapes them counts.
        shaping = self.file.model_dump(include={"mcp", "defaults", "classes", "failures"}) if self.file.mcp else {}
        return digest(
            [wire.dump(spec).decode() for spec in specs],
            json.dumps(shaping, default=lambda _: "a predicate"),
            [manifest.on_approval, manifest.on_dead_letter, manifest.on_end, manifest.done_when, self.uses_local_files],
            {name: agent.revision for name, agent in self.agents.items()},
            length=16,
        )

    def located(self, paths: list[str]) -> list[Path]:
        """The paths of `instructions` or `skills`. Each is looked for in the workspace, then beside the agent file."""
        places = [[base / Path(path).expanduser() for base in (self.workspace, self.folder)] for path in paths]
        return [Path(os.path.abspath(next(filter(os.path.exists, both), both[0]))) for both in places]

    def transformed(self, change: Callable[[Definition], Definition]) -> Definition:
        """This agent with one change made to it and to each of its sub-agents."""
        done: dict[int, Definition] = {}

        def visit(agent: Definition) -> Definition:
            if id(agent) not in done:
                done[id(agent)] = change(
                    replace(agent, agents={name: visit(one) for name, one in agent.agents.items()})
                )
            return done[id(agent)]

        return visit(self)

    def moved(self, workspace: Path) -> Definition:
        """The same agent in another workspace, with the sub-agents that share it."""
        if workspace == self.workspace:
            return self
        return self.transformed(
            lambda one: replace(one, workspace=workspace) if one.workspace == self.workspace else one
        )
