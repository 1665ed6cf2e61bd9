"""What `timeward check` points out in a definition that is valid."""

import os
from collections.abc import Iterator, Mapping

from ..core import secrets
from ..core.budget import resolve_budget
from ..core.duration import format_duration
from ..core.errors import TimewardError
from ..core.manifest import WAITING_KINDS, ToolSpec, server_of
from ..core.outcome import Failure, Json
from ..core.policy import DEFAULT_TREATMENTS, Policy
from . import kernel
from .definition import Definition, Tool
from .home import home
from .policies import is_predicate
from .sandboxes import check_workspaces, confined, label_of
from .templates import unfilled_words, variable_uses

_UNKNOWN_OUTCOME = ("timeout", "stalled", "worker_lost")
_TOKENS_A_SECOND = 110
"""About how fast a large model writes."""


def retried(policy: Policy) -> dict[Failure, int]:
    """How often each failure class is retried. A write is not, where the class leaves its outcome unknown."""
    counts: dict[Failure, int] = {
        f: policy.retries(f) for f in DEFAULT_TREATMENTS if policy.repeatable or f not in _UNKNOWN_OUTCOME
    }
    return {failure: count for failure, count in counts.items() if count}


def budgets(definition: Definition) -> dict[str, Json]:
    """Each tool's budget while time is plentiful."""
    return budgets_of(definition.tools | definition.budget_only)


def budgets_of(tools: Mapping[str, Tool]) -> dict[str, Json]:
    found: dict[str, Json] = {}
    for name, tool in tools.items():
        spec = tool.spec
        policy = spec.policy
        budget = resolve_budget(policy.limits)
        if not is_predicate(name):
            found[name] = {
                "soft_ms": budget.soft_ms,
                "grace_ms": budget.grace_ms,
                "hard_ms": budget.hard_ms,
                "max_retries": policy.limits.max_retries,
                "effect": policy.effect,
                "class": policy.class_name,
                "retried": retried(policy),
                "approval": next((gate.tool if gate.by == "tool" else gate.by for gate in spec.gates), None),
                "sandbox": tool.sandbox and label_of(tool.sandbox),
                "reset": spec.reset,
                "fallback": spec.fallback,
            }
    return found


def withheld(definition: Definition) -> list[str]:
    """The variables of this environment that commands do not inherit."""
    return sorted(secrets.withheld(os.environ, definition.secret_names | definition.key_names))


def warnings(definition: Definition) -> Iterator[str]:
    yield from _about_models(definition)
    yield from _about_sandboxes(definition)
    unset = [use for use in variable_uses(definition.file) if use.default is None and use.name not in os.environ]
    yield from dict.fromkeys(f"{use.owner}: the variable {use.name} is not set here" for use in unset)
    named = definition.located([*definition.file.agent.instructions, *definition.file.agent.skills])
    yield from (f"there is no {path}, so runs go without it" for path in named if not path.exists())
    for tool in (tool for tool in definition.tools.values() if tool.spec.kind not in WAITING_KINDS):
        yield from (f"{tool.spec.name}: {warning}" for warning in _about(tool.spec, definition))
        for word in unfilled_words(tool.section):
            yield f"{tool.spec.name}: nothing fills {word}, so its command gets that very text"
        for name, source in tool.section.secrets.items():
            if source == "env" and not os.environ.get(name):
                yield f"{tool.spec.name}: the secret {name} is not set here, so its calls would be denied"
    if definition.tools:
        for name in definition.budget_only:
            if server_of(name) not in definition.file.mcp:
                yield f"{name}: it has a budget but nothing to run, so the model is not offered it"


def _about_sandboxes(definition: Definition) -> Iterator[str]:
    if all(sandbox.wrap for _, _, sandbox in confined(definition)):
        return
    if not kernel.landlock_version():
        yield "this system cannot confine files: a terminal asks before each such call; set `sandbox: none`, or `wrap`"
    elif gaps := kernel.gaps():
        yield f"this kernel is too old for the sandbox to enforce its rules on {', '.join(gaps)}"
    try:
        check_workspaces(definition, home())
    except TimewardError as refusal:
        yield f"a run would be refused: {refusal}"


def _about_models(definition: Definition) -> Iterator[str]:
    manifest = definition.manifest
    soft_ms = manifest.model_policy.limits.soft_ms
    for model in manifest.models:
        spec = manifest.spec_of(model)
        provider = definition.file.providers.get(spec.provider)
        if provider and provider.key and not os.environ.get(provider.key):
            yield f"{model}: its key {provider.key} is not set here"
        if spec.options.get("max_tokens", 0) * 1000 > soft_ms * _TOKENS_A_SECOND:
            yield f"{model}: a reply of max_tokens may take longer than the {format_duration(soft_ms)} of class model"


def _about(tool: ToolSpec, definition: Definition) -> Iterator[str]:
    manifest = definition.manifest
    limits = tool.policy.limits
    budget = resolve_budget(limits)
    for key, limit in (("step_timeout_ms", manifest.step_timeout_ms), ("task_timeout_ms", manifest.task_timeout_ms)):
        if limit and limit < limits.hard_ms and tool.kind != "agent":
            effect = "every call is denied" if tool.policy.effect == "destructive" else "it is cut and not retried"
            hard = format_duration(limits.hard_ms)
            within = format_duration(limit)
            yield f"its {hard} cannot be reached within {key} ({within}), so {effect}"
            break
    if budget.soft_ms < limits.soft_ms:
        yield f"its soft deadline cannot be reached: hard less grace leaves {format_duration(budget.soft_ms)}"
    if limits.stall_ms and limits.stall_ms >= budget.soft_ms:
        yield "its stall_timeout_ms cannot be reached before the soft deadline"
    fallback = manifest.tools.get(tool.fallback or "")
    if fallback and not tool.policy.repeatable and fallback.policy.effect != "read":
        yield f"after a timeout its fallback does not run, since {fallback.name} is not a read"
