"""A tool's policy: its own keys over its class, over `defaults`."""

import re
from dataclasses import replace

from ..core.budget import Limits, capped_grace, hard_after
from ..core.manifest import Gate
from ..core.outcome import Json
from ..core.policy import DEFAULT_TREATMENTS, Policy
from ..core.rules import Rules
from .layers import HARD, SOFT, as_layer, overlay
from .quotas import Quota, quotas_of
from .schema import AgentFile, BudgetSection


def settings_of(file: AgentFile, class_name: str, *own: BudgetSection) -> Json:
    base = [] if class_name == "model" else [{"failures": as_layer(file.failures)}, as_layer(file.defaults)]
    settings: Json = {}
    for layer in (*base, as_layer(file.classes.get(class_name, BudgetSection())), *map(as_layer, own)):
        settings = overlay(settings, {key: layer[key] for key in layer if key in BudgetSection.model_fields})
    return settings


def policy_of(settings: Json, class_name: str) -> Policy:
    grace = settings["grace_timeout_ms"]
    hard = settings.get(HARD) or hard_after(settings[SOFT], grace)
    soft = settings.get(SOFT) or hard - capped_grace(grace, hard)
    limits = Limits(
        soft_ms=soft,
        grace_ms=grace,
        hard_ms=hard,
        max_retries=settings["max_retries"],
        heartbeat_ms=settings.get("heartbeat_timeout_ms"),
        stall_ms=settings.get("stall_timeout_ms"),
    )
    failures = {
        failure: replace(
            DEFAULT_TREATMENTS[failure], **{key: None if value == "tool" else value for key, value in keys.items()}
        )
        for failure, keys in settings.get("failures", {}).items()
    }
    return Policy(limits, settings["effect"], class_name, failures)


def class_quotas(file: AgentFile, class_name: str) -> tuple[Quota, ...]:
    settings = settings_of(file, class_name)
    return quotas_of(f"class {class_name}", settings.get("max_concurrent"), settings.get("rate_limit"))


def predicate_name(tool: str) -> str:
    """The name of the hidden tool that runs a predicate, by its tool or its `module:function`. No user's has it."""
    return f"{re.sub(r'[^a-zA-Z0-9_-]', '.', tool)}.approval"


def is_predicate(name: str) -> bool:
    return name.endswith(predicate_name(""))


def gates_of(settings: Json, tool: str) -> tuple[Gate, ...]:
    approval = settings.get("approval") or ("human" if settings["effect"] == "destructive" else "none")
    if approval == "none":
        return ()
    if approval == "human":
        gate = Gate("human")
    elif callable(approval):
        gate = Gate("predicate", predicate_name(tool))
    elif "python" in approval:
        gate = Gate("predicate", predicate_name(approval["python"]))
    elif "tool" in approval:
        gate = Gate("tool", approval["tool"])
    else:
        rules = Rules(tuple(approval.get("allow", ())), tuple(approval.get("deny", ())), approval.get("else", "human"))
        gate = Gate("rules", rules=rules)
    return (replace(gate, timeout_ms=settings.get("approval_timeout_ms", gate.timeout_ms)),)
