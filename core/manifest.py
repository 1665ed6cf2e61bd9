"""What a workflow knows of its agent. A run records this, so editing a file never breaks a replay.

What a tool executes, and every secret, is left out: that stays on the worker.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from .budget import Limits, hard_after
from .models import ModelSpec, split_model
from .outcome import Json
from .policy import Policy
from .rules import Rules
from .usage import Allowance

Kind = Literal["command", "python", "http", "builtin", "mcp", "agent", "wait", "ask"]
WAITING_KINDS: tuple[Kind, ...] = ("wait", "ask")
"""Their time is free, and their soft deadline is the longest that they wait."""
ON_END_CALL = "on_end_"
"""How the ID of a call to `on_end` begins."""
TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
APPROVAL_FACTS = ("run", "agent", "tool", "input", "message", "call")
DEAD_LETTER_FACTS = ("run", "agent", "tool", "input", "message", "entry", "failure")
ENDING_FACTS = ("run", "agent", "message", "stop_reason", "output", "error")
DONE_FACTS = ("run", "agent", "output")
"""What a tool that checks an approval or an answer, or tells people, may declare as its parameters."""


def server_of(tool: str) -> str:
    """The MCP server that a name such as `git__git_log` points to, if the agent has one so named."""
    return tool.partition("__")[0]


@dataclass(frozen=True)
class Gate:
    """Who must agree before a call: a person, a tool's success, or a person whenever a predicate or rules say so.

    `unconfined` asks a person, since the system cannot give the tool its sandbox.
    """

    by: Literal["human", "tool", "predicate", "rules", "unconfined"]
    tool: str = ""
    timeout_ms: int = 86_400_000
    rules: Rules | None = None

    def is_met_by(self, gates: Iterable[Gate]) -> bool:
        """Whether a call that has passed those gates has passed this one."""
        can_deny = self.by == "tool" or (self.rules and (self.rules.deny or self.rules.otherwise == "deny"))
        return any(
            (gate.by, gate.tool, gate.rules) == (self.by, self.tool, self.rules)
            or (gate.by == "human" and not can_deny)
            for gate in gates
        )


@dataclass(frozen=True)
class ToolSpec:
    """A tool as the model and the workflow see it."""

    name: str
    policy: Policy
    kind: Kind = "command"
    description: str = ""
    schema: Json = field(default_factory=Json)
    hidden: bool = False
    fallback: str | None = None
    reset: str | None = None
    gates: tuple[Gate, ...] = ()
    """A file gives a tool at most one. After a deploy, a run may hold it to an earlier one too."""
    confined: bool = False
    """It has a sandbox. After a deploy that removes it, a run still has the default one."""
    queues: bool = False
    """It has a `max_concurrent` or a `rate_limit`, so an attempt may wait for its turn."""
    takes_context: bool = False
    max_timeout_ms: int | None = None
    """The most that the model may ask for with a `timeout` argument."""

    @property
    def parameters(self) -> dict[str, Json]:
        return self.schema.get("properties", {})

    @property
    def defaults(self) -> Json:
        return {name: s["default"] for name, s in self.parameters.items() if "default" in s}

    @property
    def is_bash(self) -> bool:
        return self.kind == "builtin" and "job" in self.parameters

    def with_defaults(self, arguments: Json) -> Json:
        return {**self.defaults, **arguments}

    def declared(self, offered: Json) -> Json:
        """The offered arguments that this tool declares, with objects as JSON where it wants text."""
        return {
            name: json.dumps(value, ensure_ascii=False)
            if isinstance(value, dict) and self.parameters[name].get("type") == "string"
            else value
            for name, value in offered.items()
            if name in self.parameters
        }

    def only_reads_a_job(self, arguments: Json) -> bool:
        """Whether this is `bash`, and the call asks for a background job's output and nothing else."""
        return (
            self.is_bash and bool(arguments.get("job")) and not arguments.get("command") and not arguments.get("stop")
        )

    def limits_for(self, arguments: Json) -> Limits:
        """The tool's limits, with the deadline that the model asked for if it may ask."""
        limits = self.policy.limits
        seconds = arguments.get("timeout")
        if self.max_timeout_ms is None or not isinstance(seconds, int | float) or seconds <= 0:
            return limits
        soft = round(min(seconds * 1000, self.max_timeout_ms))
        return replace(limits, soft_ms=soft, hard_ms=hard_after(soft, limits.grace_ms))


@dataclass(frozen=True)
class Manifest:
    """An agent's models, tools and limits."""

    name: str
    models: tuple[str, ...]
    model_policy: Policy
    tools: dict[str, ToolSpec]
    max_steps: int
    task_timeout_ms: int
    context_tokens: int
    history_events: int
    system: str = ""
    options: Json = field(default_factory=Json)
    model_specs: dict[str, ModelSpec] = field(default_factory=dict[str, ModelSpec])
    """Of the models that have options or a provider of their own."""
    instructions: dict[str, str] = field(default_factory=dict[str, str])
    """By name, what MCP servers say about using their tools."""
    step_timeout_ms: int | None = None
    allowance: Allowance = field(default_factory=Allowance)
    output_schema: Json | None = None
    on_dead_letter: str | None = None
    on_approval: str | None = None
    on_end: str | None = None
    done_when: str | None = None
    snapshots: bool = False
    model_queues: bool = False
    """As `ToolSpec.queues`."""
    surroundings: str = ""
    """Where the run works, and its instructions and skills, as they were when it began."""

    @property
    def offered(self) -> list[ToolSpec]:
        return [tool for tool in self.tools.values() if not tool.hidden]

    def with_fallbacks(self, name: str | None) -> list[ToolSpec]:
        """A tool, and those that may act in its place."""
        spec = self.tools.get(name or "")
        return [spec, *self.with_fallbacks(spec.fallback)] if spec else []

    def may_write(self, name: str) -> bool:
        """Whether a call to a tool may end in a write, its own or a fallback's."""
        return any(spec.policy.effect != "read" for spec in self.with_fallbacks(name))

    @property
    def system_prompt(self) -> str:
        """The agent's own, its surroundings, and then what its MCP servers say."""
        more = [
            f"The server that has the {server}__ tools says this about them:\n{text}"
            for server, text in self.instructions.items()
        ]
        return "\n\n".join(filter(None, (self.system, self.surroundings, *more)))

    @property
    def prefix(self) -> str:
        """All that comes before the messages in a request. Thinking blocks are bound to it."""
        tools = [(tool.name, tool.description, tool.schema) for tool in self.offered]
        return json.dumps([self.models, self.system_prompt, tools])

    def spec_of(self, model: str) -> ModelSpec:
        return self.model_specs.get(model) or ModelSpec(*split_model(model), options=self.options)

    def context_tokens_of(self, model: str) -> int:
        return self.spec_of(model).context_tokens or self.context_tokens
