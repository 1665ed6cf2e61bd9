"""Stable names made from other values."""

import hashlib
import json
from dataclasses import replace

from .outcome import Call, Json

ID_CHARS = 200
"""The most for a run's own ID. Four levels of sub-agents and a dead letter bring it to PostgreSQL's limit of 255."""


def digest(*parts: object, length: int = 32) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:length]


def sub_run_id(caller: str, tool: str, nonce: str) -> str:
    """The ID of a sub-agent's run. It names the tool where there is room for that."""
    named = f"{caller}.{tool}-{digest(nonce, length=10)}"
    return named if len(named) <= ID_CHARS else f"{caller}.{digest(nonce, length=8)}"


def call_digest(call: Call, defaults: Json | None = None) -> str:
    """A name for what a call asks for. It is the same with 5 or 5.0, and with a default spelled out.

    Defaults are left out, so that the name outlasts a deploy that adds one.
    """
    usual = {name: digest(value) for name, value in _plain(defaults or {}).items()}
    arguments = {name: value for name, value in _plain(call.input).items() if digest(value) != usual.get(name)}
    return digest(call.name, arguments, length=16)


def full_call_digest(call: Call, defaults: Json) -> str:
    """A name for the values that a call runs with, its defaults included."""
    return call_digest(replace(call, input={**defaults, **call.input}))


def call_digests(call: Call, defaults: Json) -> tuple[str, ...]:
    """Both names of a call. A deploy that adds a default keeps the first, and one that changes a default the second."""
    short = call_digest(call, defaults)
    return (short, full_call_digest(call, defaults)) if defaults else (short,)


def _plain(arguments: Json) -> Json:
    return json.loads(json.dumps(arguments), parse_float=_plain_number)


def _plain_number(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


def span_id(run_span: str, *, step: int, call: str, tool: str, role: str, attempt: int) -> str:
    """The ID of an attempt's span, which a sub-agent must know before that span exists."""
    return digest(run_span, [step, call, tool, role, attempt], length=16)
