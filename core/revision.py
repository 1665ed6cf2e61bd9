"""What a deploy does to a run in flight: which worker's tools are newer, and how they merge with the run's own."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import get_args

from .manifest import Gate, Manifest, ToolSpec, server_of
from .placement import Project
from .policy import Effect
from .terminal import listed

_EFFECTS: tuple[Effect, ...] = get_args(Effect)
"""From the weakest to the strictest."""


@dataclass(frozen=True)
class Revision:
    """One version of an agent's tools, as one worker has it."""

    digest: str = ""
    changed_at: int = 0
    """When the newest of the agent's files was written."""
    started_at: int = 0
    """When the worker started."""
    project: Project | None = None

    def is_newer_than(self, other: Revision) -> bool:
        return (self.changed_at, self.started_at) > (other.changed_at, other.started_at)

    def is_foreign_to(self, other: Revision) -> bool:
        return self.project is not None and self.project.is_neighbour_of(other.project)


@dataclass(frozen=True)
class Terms:
    """The part of a tool that no deploy may weaken for a run."""

    effect: Effect
    gates: tuple[Gate, ...] = ()
    confined: bool = False

    @staticmethod
    def of(spec: ToolSpec) -> Terms:
        return Terms(spec.policy.effect, spec.gates, spec.confined)

    def with_those_of(self, other: Terms) -> Terms:
        """The stricter effect, and the gates of both."""
        more = tuple(gate for gate in other.gates if not gate.is_met_by(self.gates))
        return Terms(_stricter_effect(self.effect, other.effect), self.gates + more, self.confined or other.confined)


FamilyTerms = dict[str, dict[str, Terms]]
"""The terms of each sub-agent's tools, by agent and tool. `SERVER__` stands for the other tools of an MCP server."""


def stricter(one: Mapping[str, Terms], other: Mapping[str, Terms]) -> dict[str, Terms]:
    """The terms of each tool that either names, at their strictest."""
    return {**one, **{name: terms.with_those_of(one.get(name, terms)) for name, terms in other.items()}}


def stricter_family(one: FamilyTerms, other: FamilyTerms) -> FamilyTerms:
    return {agent: stricter(one.get(agent, {}), other.get(agent, {})) for agent in one | other}


def can_run(own: ToolSpec, recorded: ToolSpec) -> bool:
    """Whether a worker with its `own` version of a tool may run a call that was made under the `recorded` one."""
    no_stricter = _EFFECTS.index(own.policy.effect) <= _EFFECTS.index(recorded.policy.effect)
    gates_passed = all(gate.is_met_by(recorded.gates) for gate in own.gates)
    return no_stricter and gates_passed and own.schema == recorded.schema


def held_to(manifest: Manifest, terms: Mapping[str, Terms]) -> Manifest:
    """The manifest, with each tool under the stricter of its own terms and the given ones."""
    tools = dict(manifest.tools)
    for name, spec in manifest.tools.items():
        of_server = terms.get(f"{server_of(name)}__") if spec.kind == "mcp" else None
        if its := terms.get(name) or of_server:
            tools[name] = _held_to(spec, its, manifest)
    return replace(manifest, tools=tools)


def with_tools_of(manifest: Manifest, other: Manifest) -> Manifest:
    """The manifest with another's tools. Its model, system prompt and limits stay."""
    return replace(
        manifest,
        tools=other.tools,
        instructions=other.instructions,
        snapshots=other.snapshots or manifest.snapshots,
        on_approval=other.on_approval,
        on_dead_letter=other.on_dead_letter,
        on_end=other.on_end,
        done_when=other.done_when,
    )


def changes_between(old: Manifest, new: Manifest) -> str:
    """What the model is told of a change to its tools; nothing if it can see none."""
    before = {tool.name: (tool.description, tool.schema) for tool in old.offered}
    after = {tool.name: (tool.description, tool.schema) for tool in new.offered}
    changes = {
        "New": [name for name in after if name not in before],
        "Gone": [name for name in before if name not in after],
        "Changed": [name for name in after if name in before and after[name] != before[name]],
    }
    sentences = [f"{what}: {listed(names)}." for what, names in changes.items() if names]
    return " ".join(["Your tools have changed.", *sentences]) if sentences else ""


def stricter_than_file(held: Manifest, file: Manifest) -> str:
    """What the operator is told of tools that keep stricter terms than their file now gives; nothing if none do."""
    names = [name for name, spec in file.tools.items() if Terms.of(held.tools[name]) != Terms.of(spec)]
    if not names:
        return ""
    return f"this run keeps its stricter effect, approval or sandbox for {listed(names)}; `resume --file` loosens it"


def _held_to(spec: ToolSpec, terms: Terms, manifest: Manifest) -> ToolSpec:
    effect = _stricter_effect(spec.policy.effect, terms.effect)
    gates = spec.gates
    for gate in terms.gates:
        # A person takes the place of a check that the agent no longer has.
        if gate.tool and gate.tool not in manifest.tools:
            gate = Gate("human", timeout_ms=gate.timeout_ms)
        if not gate.is_met_by(gates):
            gates += (gate,)
    # Nobody is asked about a call that a check would refuse.
    gates = tuple(sorted(gates, key=lambda gate: gate.by not in ("tool", "rules")))
    confined = spec.confined or (terms.confined and spec.kind in ("command", "builtin"))
    return replace(spec, policy=replace(spec.policy, effect=effect), gates=gates, confined=confined)


def _stricter_effect(one: Effect, other: Effect) -> Effect:
    return _EFFECTS[max(_EFFECTS.index(one), _EFFECTS.index(other))]
