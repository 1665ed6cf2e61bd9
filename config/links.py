"""Checking the tools that other tools name: fallbacks, resets, approvals and notices."""

from collections.abc import Collection, Iterator, Mapping

from ..core.errors import suggest
from ..core.manifest import APPROVAL_FACTS, DEAD_LETTER_FACTS, DONE_FACTS, ENDING_FACTS, Manifest, ToolSpec, server_of
from .keys import MisconfiguredError
from .source import Key


def check_links(manifest: Manifest, servers: Collection[str], budget_only: Mapping[str, ToolSpec]) -> None:
    """Refuse a link to a tool that cannot serve it. Links to MCP tools pass, since those are not known yet."""
    tools = {**budget_only, **manifest.tools}
    for key, target, offered in _links(manifest, tools):
        if server_of(target) in servers and "__" in target:
            continue
        if target not in tools:
            raise MisconfiguredError(key, f'no tool "{target}"; {suggest(target, tools)}')
        if offered is None:
            continue
        if target in budget_only:
            raise MisconfiguredError(key, f'"{target}" has nothing to run; give it a command, python or http')
        if missing := [name for name in tools[target].schema.get("required", []) if name not in offered]:
            given = ", ".join(offered) or "nothing"
            raise MisconfiguredError(key, f'"{target}" needs "{missing[0]}", but would get {given}; give it a default')
    acyclic: set[str] = set()
    for name in tools:
        _check_cycles(tools, [name], acyclic)


def _named_by(tool: ToolSpec) -> dict[str, str]:
    named = {"fallback": tool.fallback, "reset": tool.reset, "approval": tool.gates[0].tool if tool.gates else None}
    return {key: target for key, target in named.items() if target}


def _links(manifest: Manifest, tools: Mapping[str, ToolSpec]) -> Iterator[tuple[Key, str, list[str] | None]]:
    """Each link, and the arguments that its target can be given; None where those are not known."""
    for tool in tools.values():
        for key, target in _named_by(tool).items():
            offered = [*tool.parameters, *(APPROVAL_FACTS if key == "approval" else ())]
            offered += _passed_down(tools, tool.name) if key == "fallback" else []
            yield ("tools", tool.name, key), target, offered if tool.name in manifest.tools else None
    if manifest.on_dead_letter:
        yield ("agent", "on_dead_letter"), manifest.on_dead_letter, list(DEAD_LETTER_FACTS)
    if manifest.done_when:
        yield ("agent", "done_when"), manifest.done_when, list(DONE_FACTS)
        check = tools.get(manifest.done_when)
        if check and (check.kind == "wait" or check.is_bash):
            raise MisconfiguredError(
                ("agent", "done_when"), "this tool checks nothing without arguments; name a command"
            )
    for key, name, facts in (
        ("on_approval", manifest.on_approval, APPROVAL_FACTS),
        ("on_end", manifest.on_end, ENDING_FACTS),
    ):
        if not name:
            continue
        yield ("agent", key), name, list(facts)
        if name in tools and any(gate.by != "unconfined" for gate in tools[name].gates):
            raise MisconfiguredError(("agent", key), "this tool needs an approval itself; set its approval to none")


def _passed_down(tools: Mapping[str, ToolSpec], name: str) -> list[str]:
    """Each tool in a chain of fallbacks picks from the arguments of the call that began it."""
    above = [name]
    for below in above:
        above += [tool.name for tool in tools.values() if tool.fallback == below and tool.name not in above]
    return [parameter for tool in above[1:] for parameter in tools[tool].parameters]


def _check_cycles(tools: Mapping[str, ToolSpec], chain: list[str], acyclic: set[str]) -> None:
    name = chain[-1]
    if name in acyclic or name not in tools:
        return
    for key, target in _named_by(tools[name]).items():
        if target in chain:
            cycle = " -> ".join([*chain[chain.index(target) :], target])
            raise MisconfiguredError(("tools", name, key), f"a cycle: {cycle}; remove one of these links")
        if len(chain) > 20:
            raise MisconfiguredError(("tools", name, key), "a chain of more than 20 tools; shorten it")
        _check_cycles(tools, [*chain, target], acyclic)
    acyclic.add(name)
