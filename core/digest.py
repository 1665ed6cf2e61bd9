"""Stable names made from other values."""

import hashlib
import json

from .outcome import Call, Json


def digest(*parts: object, length: int = 32) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:length]


def call_digest(call: Call, defaults: Json | None = None) -> str:
    """A name for what a call asks for. It is the same with 5 or 5.0, and with a default spelled out."""
    arguments = json.loads(json.dumps({**(defaults or {}), **call.input}), parse_float=_plain_number)
    return digest(call.name, arguments, length=16)


def _plain_number(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


def span_id(run_span: str, *, step: int, call: str, tool: str, role: str, attempt: int) -> str:
    """The ID of an attempt's span, which a sub-agent must know before that span exists."""
    return digest(run_span, [step, call, tool, role, attempt], length=16)
