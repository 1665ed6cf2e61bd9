"""The keyword arguments of `Agent` and of tools. `make generate` writes this file from `schema.py`."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

lazy from .code import ToolLike


class AgentKeys(TypedDict, total=False):
    """The keys of an agent."""

    name: str | None
    """Names its runs and task queues. By default the file's stem."""
    model: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None
    """The model, by default claude-sonnet-5-6. A list is a fallback order."""
    system: str | None
    """The system prompt."""
    max_steps: int | None
    """The most steps of a run. A step is one model turn and its calls."""
    task_timeout_ms: int | str | None
    """The time for all attempts and backoffs of a run. Waiting for a person or a worker is free."""
    step_timeout_ms: int | str | None
    """The same, for the calls of one step."""
    max_cost_usd: float | None
    """Ends a run as `spend_limit`. It is checked between model calls."""
    max_total_tokens: int | None
    """The same, in tokens."""
    context_tokens: int | None
    """The conversation is compacted beyond this size."""
    max_tokens: int | None
    """The most for one reply."""
    thinking: Mapping[str, Any] | str | None
    """Claude's `thinking` setting, or only its type."""
    effort: str | None
    """How hard the model thinks, in its API's words."""
    prices: Mapping[str, Any] | None
    """By model, prices in place of those of genai-prices."""
    output_schema: Mapping[str, Any] | None
    """A JSON Schema for the answer. One that does not fit goes back to the model."""
    workspace: str | PathLike[str] | None
    """The tools' working folder, relative to this file. By default where the command began."""
    local_files: bool | None
    """Keep a run's calls on the host where it began."""
    snapshots: bool | None
    """Save the workspace around each call that may write. By default on with a built-in tool that writes."""
    history_events: int | None
    """A run continues as a new Temporal execution beyond this many events."""
    on_dead_letter: str | ToolLike | None
    """A tool that tells people of a dead letter."""
    on_approval: str | ToolLike | None
    """A tool that tells people of a call that waits for them."""
    on_end: str | ToolLike | None
    """A tool that tells people how a run has ended."""
    done_when: str | ToolLike | None
    """A tool that must succeed before a run ends in end_turn."""
    instructions: str | Sequence[str | float | bool] | None
    """Files for the system prompt, such as AGENTS.md."""
    skills: str | Sequence[str | float | bool] | None
    """Folders that hold a SKILL.md, or folders of those."""
    extends: str | Sequence[str | float | bool] | PathLike[str] | Sequence[str | PathLike[str]] | None
    """Files whose keys this one starts from, relative to it."""
    providers: Mapping[str, Any] | None
    """By name, other vendors' servers."""
    defaults: Mapping[str, Any] | None
    """Budget keys for all tools."""
    classes: Mapping[str, Any] | None
    """By name, budget keys for a class of tools."""
    failures: Mapping[str, Any] | None
    """By failure class, how it is treated."""
    mcp: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | PathLike[str] | None
    """By name, MCP servers. It may also be an `mcpServers` file or block, or a list of these."""


class ToolKeys(TypedDict, total=False):
    """The keys of a tool."""

    name: str | None
    """What the model calls it. By default its own name."""
    timeout: str | None
    """Short for `soft_timeout_ms`. It needs a unit, as in 30s."""
    soft_timeout_ms: int | str | None
    """When the call gets SIGTERM and has failed."""
    grace_timeout_ms: int | str | None
    """From SIGTERM to SIGKILL."""
    hard_timeout_ms: int | str | None
    """The most for one attempt."""
    heartbeat_timeout_ms: int | str | None
    """A worker that is silent for this long is lost. By default 5s on the embedded server, and 20s on any other."""
    stall_timeout_ms: int | str | None
    """Ends a tool that prints nothing for this long."""
    max_retries: int | None
    """How often a call is retried after a timeout or an outage."""
    effect: Literal["read", "idempotent", "write", "destructive"] | None
    """What a call does to the world, which decides whether it may be repeated."""
    failures: Mapping[str, Any] | None
    """By failure class, how it is treated."""
    approval: Literal["human", "none"] | Mapping[str, Any] | Callable[..., object] | None
    """Who must agree before a call runs: `human`, or one of the forms below."""
    approval_timeout_ms: int | str | None
    """How long that may take, by default 24h. Silence is a denial."""
    max_concurrent: int | None
    """Attempts at once on one worker."""
    rate_limit: str | None
    """Attempts that may begin on one worker, such as 50/m."""
    isolation: Literal["process", "inline"] | None
    """For a Python tool: a process of its own, or `inline` in the worker's."""
    sandbox: Literal["none", "default"] | Mapping[str, Any] | None
    """`default`, `none`, or how its sandbox differs."""
    description: str | None
    """What the model reads about it."""
    env: Mapping[str, Any] | None
    """More environment variables."""
    cwd: str | None
    """Its working folder, relative to the workspace."""
    secrets: Mapping[str, Any] | None
    """By name: `env`, or a command that prints the secret."""
    classify: Sequence[Mapping[str, Any]] | None
    """Rules that name the class of a failure."""
    reset: str | ToolLike | None
    """A tool to run after each killed attempt."""
    fallback: str | ToolLike | None
    """A tool to run when the attempts are spent."""
    hidden: bool | None
    """Not offered to the model."""
    max_timeout_ms: int | str | None
    """For bash: the longest timeout that the model may ask for."""
