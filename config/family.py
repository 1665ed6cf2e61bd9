"""The effects and approvals of an agent's sub-agents, which a run records before it has called any of them."""

from collections import Counter

from ..core.revision import FamilyTerms, Terms
from .definition import Definition
from .tools import mcp_tool


def label_of(member: Definition, root: Definition) -> str:
    """What a run's record calls a sub-agent: its name, with a number if others of the family have that too."""
    seen = Counter[str]()
    for other in root.family[1:]:
        seen[other.name] += 1
        if other is member:
            break
    return member.name if seen[member.name] <= 1 else f"{member.name} {seen[member.name]}"


def family_terms(root: Definition) -> FamilyTerms:
    return {label_of(member, root): _terms(member) for member in root.family[1:]}


def _terms(agent: Definition) -> dict[str, Terms]:
    tools = {**agent.budget_only, **agent.tools}
    for name, server in agent.file.mcp.items():
        tools[f"{name}__"] = mcp_tool(agent.file, f"{name}__", agent.folder, reads=server.trust_hints)
    return {name: Terms.of(tool.spec) for name, tool in tools.items()}
