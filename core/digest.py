"""Stable names made from other values."""

import hashlib
import json

from .outcome import Call


def digest(*parts: object, length: int = 32) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:length]


def call_digest(call: Call) -> str:
    """The same for two calls that ask for the same thing."""
    return digest(call.name, call.input, length=16)


def span_id(run_span: str, step: int, call: str, tool: str, role: str, attempt: int) -> str:
    return digest(run_span, step, call, tool, role, attempt, length=16)
