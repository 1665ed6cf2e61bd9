"""An agent as its worker knows it: the manifest, and what each tool executes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..core.classify import Rule
from ..core.manifest import Manifest, ToolSpec
from ..core.outcome import Json
from .functions import Function
from .schema import AgentFile, ToolSection


@dataclass(frozen=True)
class Tool:
    spec: ToolSpec
    section: ToolSection
    folder: Path
    """Of the file that defines it."""
    rules: tuple[Rule, ...] = ()
    function: Function | None = None
    inline: bool = False
    slots: dict[str, int] = field(default_factory=dict[str, int])
    """The `max_concurrent` limits that it counts towards, by the tool or class that sets each."""


@dataclass(frozen=True)
class Definition:
    manifest: Manifest
    file: AgentFile
    tools: dict[str, Tool]
    folder: Path
    workspace: Path
    path: Path | None = None
    agents: dict[str, "Definition"] = field(default_factory=dict[str, "Definition"])
    """Sub-agents, by tool name."""
    budget_only: dict[str, Tool] = field(default_factory=dict[str, Tool])
    """Entries that give a budget but nothing to execute."""
    client_options: Json = field(default_factory=Json)
    """By provider, what is passed to its SDK's client."""
    check_output: Callable[[object], str] | None = None
    """Says what is wrong with an answer, where a type knows more than its schema."""

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def family(self) -> list["Definition"]:
        return [self, *(member for agent in self.agents.values() for member in agent.family)]

    def moved(self, workspace: Path) -> "Definition":
        """The same agent in another workspace, with the sub-agents that share it."""
        agents = {name: a.moved(workspace) if a.workspace == self.workspace else a for name, a in self.agents.items()}
        return replace(self, workspace=workspace, agents=agents)

    @property
    def uses_local_files(self) -> bool:
        if self.file.agent.local_files is not None:
            return self.file.agent.local_files
        return (
            any(tool.spec.kind in ("command", "builtin") for tool in self.tools.values())
            or any(server.command for server in self.file.mcp.values())
            or any(agent.uses_local_files for agent in self.agents.values())
        )

    @property
    def secret_names(self) -> set[str]:
        sections = [s for agent in self.family for s in (*agent.file.tools.values(), *agent.file.mcp.values())]
        return {name for section in sections for name in section.secrets}
