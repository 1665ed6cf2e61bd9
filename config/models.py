"""An agent's models: what each is given, and the options that could not work."""

import os
import re
from collections.abc import Collection
from difflib import get_close_matches

from ..core.digest import digest
from ..core.errors import suggest
from ..core.models import BUILT_IN_PROVIDERS, ModelSpec, claude_version, gpt_version, has_no_tools_in_chat, split_model
from ..core.outcome import Json
from ..core.template import check_url
from .keys import MisconfiguredError, under
from .schema import AgentFile, AgentSection, ModelSection
from .templates import check_filled

_CLAUDE_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_EFFORTS = ("none", "minimal", "default", *_CLAUDE_EFFORTS)
_THINKING = ("adaptive", "enabled", "disabled", "between_tools")
_ALWAYS_THINKS_FROM = {"sonnet": (5, 6), "opus": (5, 5)}
_NO_EFFORT = "this model takes no effort; remove it"
_LEAST_BUDGET = 1024
_MOST_CLAUDE_TOKENS = 128_000


def options_of(section: AgentSection | ModelSection) -> Json:
    thinking = {"type": section.thinking} if isinstance(section.thinking, str) else section.thinking
    options = {"max_tokens": section.max_tokens, "thinking": thinking, "effort": section.effort}
    return {key: value for key, value in options.items() if value is not None}


def model_specs(file: AgentFile) -> dict[str, ModelSpec]:
    """By name, the models that have options or a provider of their own. Every model is checked."""
    _check_providers(file)
    shared = options_of(file.agent)
    specs: dict[str, ModelSpec] = {}
    for section in file.agent.model:
        provider, name = split_model(section.name, file.providers)
        spec = ModelSpec(
            provider=provider,
            name=name,
            options=shared | options_of(section),
            context_tokens=section.context_tokens,
            takes=None if section.takes is None else tuple(section.takes),
            server=server_digest(provider, file),
        )
        with under("agent", "model"):
            _check_prefix(section.name, spec, file)
            if specs.setdefault(section.name, spec) != spec:
                raise ValueError(f"{section.name} is listed twice with different options; keep one")
        _check_options(section, spec, file)
    if "thinking" in shared and not any(_speaks_anthropic(spec, file) for spec in specs.values()):
        raise MisconfiguredError(("agent", "thinking"), "only Claude takes this; for these models, set effort")
    return {
        label: spec
        for label, spec in specs.items()
        if spec.provider in file.providers or spec != ModelSpec(*split_model(label), options=shared)
    }


def server_digest(provider: str, file: AgentFile) -> str:
    declared = file.providers.get(provider)
    return digest(declared.api, declared.base_url, length=8) if declared else ""


def _check_providers(file: AgentFile) -> None:
    for name, provider in file.providers.items():
        with under("providers", name):
            if not re.fullmatch(r"[\w.-]{1,64}", name):
                raise ValueError("use up to 64 letters, digits, ., _ and - for a provider's name")
            with under("base_url"):
                check_url(provider.base_url, ())
            check_filled({"base_url": provider.base_url, "headers": provider.headers}, (), shared=True)


def _check_prefix(label: str, spec: ModelSpec, file: AgentFile) -> None:
    """Refuse a provider that does not exist. On a server of one's own, a name may have a colon, as `llama3:8b` has."""
    prefix, colon, name = label.partition(":")
    if not colon or spec.name != label:
        return
    known = [*file.providers, *BUILT_IN_PROVIDERS]
    if not name:
        raise ValueError(f"{label} names no model; write {label}NAME")
    may_be_a_name = os.environ.get("ANTHROPIC_BASE_URL") and not file.providers
    if not may_be_a_name or get_close_matches(prefix.lower(), known, cutoff=0.8):
        raise ValueError(f'no provider "{prefix}"; add it under `providers`, or {suggest(prefix, known)}')


def _check_options(section: ModelSection, spec: ModelSpec, file: AgentFile) -> None:
    own = options_of(section)
    for option, problem in _problems(spec, file, own).items():
        if problem and option in own:
            raise MisconfiguredError(("agent", "model"), f"{section.name}: {option}: {problem}")
        if problem:
            instead = f", or set it for one model, as in {{name: NAME, {option}: …}}" if file.agent.model[1:] else ""
            raise MisconfiguredError(("agent", option), f"for {section.name}: {problem}{instead}")
    at_openai = spec.provider == "openai-chat" and not os.environ.get("OPENAI_BASE_URL")
    if at_openai and has_no_tools_in_chat(spec.name) and (file.tools or file.mcp):
        problem = f"{spec.name} takes no tools on OpenAI's chat API; write openai-responses:{spec.name}"
        raise MisconfiguredError(("agent", "model"), problem)


def _problems(spec: ModelSpec, file: AgentFile, own: Collection[str]) -> dict[str, str | None]:
    """By option, why it cannot work on this model."""
    effort = spec.options.get("effort")
    if not _speaks_anthropic(spec, file):
        return {
            "effort": _NO_EFFORT
            if effort and (0, 0) < gpt_version(spec.name) < (5, 0)
            else _not_among(effort, _EFFORTS),
            "thinking": "only Claude takes this; set effort" if "thinking" in own else None,
        }
    version = claude_version(spec.name)
    has_no_effort = version and (version[1] < (4, 5) or (version[1] == (4, 5) and version[0] != "opus"))
    too_long = version and spec.options.get("max_tokens", 0) > _MOST_CLAUDE_TOKENS
    return {
        "effort": _NO_EFFORT if effort and has_no_effort else _not_among(effort, _CLAUDE_EFFORTS),
        "thinking": _thinking_problem(spec) if "thinking" in spec.options else None,
        "max_tokens": f"Claude writes at most {_MOST_CLAUDE_TOKENS:,} tokens; lower it" if too_long else None,
    }


def _thinking_problem(spec: ModelSpec) -> str | None:
    thinking = spec.options["thinking"]
    kind = str(thinking.get("type"))
    if problem := _not_among(kind, _THINKING):
        return problem
    family, version = claude_version(spec.name) or ("", (0, 0))
    if kind in ("enabled", "disabled") and family in _ALWAYS_THINKS_FROM and version >= _ALWAYS_THINKS_FROM[family]:
        return f"this model always thinks, and refuses `{kind}`; set effort in its place"
    budget = thinking.get("budget_tokens")
    if kind != "enabled":
        return "budget_tokens goes only with `type: enabled`; remove it" if budget else None
    if type(budget) is not int or budget < _LEAST_BUDGET:
        return f"`enabled` needs budget_tokens of {_LEAST_BUDGET} or more; write {{type: enabled, budget_tokens: 4000}}"
    if budget >= spec.options.get("max_tokens", _MOST_CLAUDE_TOKENS):
        return "budget_tokens must be less than max_tokens, which includes the thinking; lower it"
    return None


def _not_among(value: str | None, choices: Collection[str]) -> str | None:
    return None if value is None or value in choices else f'there is no "{value}"; {suggest(value, choices)}'


def _speaks_anthropic(spec: ModelSpec, file: AgentFile) -> bool:
    declared = file.providers.get(spec.provider)
    return not (declared.api if declared else spec.provider).startswith("openai")
