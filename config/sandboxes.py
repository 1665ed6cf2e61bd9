"""Which tools of an agent run in a sandbox, and refusing a start where that sandbox could not hold."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..core.errors import TimewardError
from ..core.manifest import Gate
from . import kernel
from .definition import Definition, Tool
from .hidden import existing, hidden_paths, is_within
from .policies import settings_of
from .schema import AgentFile, SandboxSection

_UNCONFINED = Gate("unconfined")
_DEFAULT = SandboxSection()


def with_guards(root: Definition) -> Definition:
    """The agent with each tool's sandbox, and its snapshots, decided. Any member's writes count for the family."""
    writes = root.writes_files
    snapshots = writes if root.file.agent.snapshots is None else root.file.agent.snapshots
    return root.transformed(partial(_guarded, family_writes=writes, snapshots=snapshots))


def server_sandbox(file: AgentFile, name: str) -> tuple[SandboxSection | None, bool]:
    """The sandbox of an MCP server, and whether the server may write the workspace."""
    server = file.mcp[name]
    settings = settings_of(file, server.class_name or "defaults", server)
    key = settings.get("sandbox", "none") if server.command else "none"
    return None if key == "none" else SandboxSection.model_validate(key), settings["effect"] != "read"


def confined(root: Definition) -> Iterator[tuple[Definition, str, SandboxSection]]:
    """Each tool and MCP server of a family that has a sandbox, with its agent and its name."""
    for member in root.family:
        yield from ((member, name, tool.sandbox) for name, tool in member.tools.items() if tool.sandbox)
        servers = {name: server_sandbox(member.file, name)[0] for name in member.file.mcp}
        yield from ((member, name, sandbox) for name, sandbox in servers.items() if sandbox)


def label_of(sandbox: SandboxSection) -> str:
    """What a receipt says of the sandbox that a call has had."""
    if sandbox.wrap:
        return "wrap"
    if not kernel.landlock_version():
        return "unavailable"
    return f"landlock, without {', '.join(kernel.gaps())}" if kernel.gaps() else "landlock"


def account_of_sandboxes(agent: Definition) -> str:
    """What the model is told of the sandboxes of its tools."""
    lines: list[str] = []
    for name, tool in agent.tools.items():
        if tool.spec.hidden or not (sandbox := tool.sandbox) or sandbox.wrap or not kernel.landlock_version():
            continue
        workspace = [] if tool.spec.policy.effect == "read" else ["the workspace"]
        writable = ", ".join([*workspace, *sandbox.write, "$TMPDIR"])
        network = "has no network" if sandbox.network == "none" else "can use the network"
        lines.append(f"{name} can write only {writable} and package caches, sees no credentials, and {network}.")
    return " ".join(lines)


def located(paths: list[str], workspace: Path) -> list[str]:
    """The paths of a `sandbox` key, which are relative to the workspace."""
    return [os.path.normpath(workspace.resolve() / os.path.expanduser(path)) for path in paths]


def hidden_from(sandbox: SandboxSection, workspace: Path, home: Path) -> list[str]:
    """What a sandbox hides, whether or not it exists."""
    shown = set(located([*sandbox.read, *sandbox.write], workspace))
    return [*(path for path in hidden_paths(home) if path not in shown), *located(sandbox.hide, workspace)]


def check_workspaces(root: Definition, home: Path) -> None:
    """Raise `TimewardError` if a workspace holds what its sandbox is to hide, or lies inside that."""
    for member, name, sandbox in confined(root):
        if sandbox.wrap:
            continue
        workspace = str(member.workspace.resolve())
        hidden = hidden_from(sandbox, member.workspace, home)
        always = [os.path.realpath(path) for path in (Path.home(), home, *located(sandbox.hide, member.workspace))]
        for path in (*existing(hidden), *always):
            is_around = is_within(workspace, path) and path != os.path.realpath(Path.home())
            if is_within(path, workspace) or is_around:
                raise TimewardError(
                    f"the workspace {workspace} {'lies in' if is_around else 'holds'} {path}, which the sandbox of "
                    f"{name} hides; work in another folder (agent.workspace), move that path, or set `sandbox: none`"
                )


def check_kernel(root: Definition, *, can_ask: bool) -> None:
    """Raise `TimewardError` if this system cannot confine a tool, and nobody can be asked about its calls."""
    for member, name, sandbox in confined(root):
        is_asked_about = can_ask and name in member.tools
        if not (sandbox.wrap or is_asked_about or kernel.landlock_version()):
            raise TimewardError(
                f"this system cannot confine {name}, and there is no terminal to ask about it; "
                "set `sandbox: none`, or use a sandbox of your own with `sandbox: {wrap: […]}`"
            )


def held_in_sandbox(tool: Tool) -> Tool:
    """The tool for a run that has had it confined. A deploy may have taken its sandbox away since."""
    can_have_one = not tool.function and (tool.spec.kind == "command" or tool.section.builtin == "bash")
    return replace(tool, sandbox=_DEFAULT) if can_have_one and not tool.sandbox else tool


def without_asking(tool: Tool) -> Tool:
    """The tool, with no question about a sandbox that the system lacks."""
    return replace(tool, spec=replace(tool.spec, gates=tuple(g for g in tool.spec.gates if g.by != "unconfined")))


def _guarded(agent: Definition, *, family_writes: bool, snapshots: bool) -> Definition:
    tools = {name: _with_sandbox(without_asking(tool), agent.file, family_writes) for name, tool in agent.tools.items()}
    own = agent.file.agent.snapshots
    specs = {name: tool.spec for name, tool in tools.items()}
    manifest = replace(agent.manifest, tools=specs, snapshots=snapshots if own is None else own)
    return replace(agent, tools=tools, manifest=manifest)


def _with_sandbox(tool: Tool, file: AgentFile, family_writes: bool) -> Tool:
    is_bash = tool.section.builtin == "bash"
    if not is_bash and tool.spec.kind != "command":
        return tool
    is_approved = any(gate.by == "human" for gate in tool.spec.gates)
    by_default = is_bash or (family_writes and not is_approved)
    key = settings_of(file, tool.spec.policy.class_name, tool.section).get("sandbox", {} if by_default else "none")
    if key == "none":
        return replace(tool, sandbox=None, spec=replace(tool.spec, confined=False))
    sandbox = SandboxSection.model_validate(key)
    must_ask = not (sandbox.wrap or is_approved or kernel.landlock_version())
    gates = (*tool.spec.gates, _UNCONFINED) if must_ask else tool.spec.gates
    return replace(tool, sandbox=sandbox, spec=replace(tool.spec, gates=gates, confined=True))
