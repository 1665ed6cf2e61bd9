"""The outcome for each way in which an attempt ends, whichever process saw it end."""

import json
import traceback
from dataclasses import replace
from typing import Literal

from ..core.budget import Budget
from ..core.classify import by_exception
from ..core.duration import format_duration
from ..core.mask import Mask
from ..core.outcome import Outcome
from ..core.scrub import scrub, without_frames
from ..core.terminal import render
from .capture import Keeping, bounded

Interruption = Literal["timeout", "stalled", "cancelled", "worker_lost"]
_SHOWN_TAIL_CHARS = 600
_TRACEBACK_CHARS = 2000
_CALLERS = ("timeward.", "asyncio.")
"""Their frames lead up to a tool's own, and tell its author nothing."""


def interrupted(cause: Interruption, budget: Budget, silence_ms: int, tail: str, end: str = "stopped") -> Outcome:
    text = {
        "timeout": f"It timed out after {format_duration(budget.soft_ms)} and was {end}.",
        "stalled": f"It timed out after {format_duration(silence_ms)} without output and was {end}.",
        "cancelled": "It was cancelled.",
        "worker_lost": f"Its worker lost touch with the server, so it was {end}.",
    }[cause]
    if shown := scrub(without_frames(tail))[-_SHOWN_TAIL_CHARS:]:
        text += f" Its last output:\n{shown}"
    failure = None if cause == "cancelled" else cause
    return Outcome(text, failure, cancelled=not failure, killed=True, unknown=True, tail=tail, silence_ms=silence_ms)


def never_began(cause: Interruption) -> Outcome:
    if cause == "cancelled":
        return Outcome("It was cancelled before it began.", cancelled=True)
    return Outcome("Its worker lost touch with the server before it began.", "worker_lost")


def returned(value: object, keeping: Keeping) -> Outcome:
    try:
        text = value if isinstance(value, str) else "" if value is None else _json(value)
    except (ValueError, TypeError, RecursionError):
        kind = type(value).__name__
        return Outcome(f"It ran, but returned a {kind} that JSON cannot hold; return text or plain data.", "tool_error")
    return Outcome(bounded(text, keeping))


def raised(error: BaseException, keeping: Keeping) -> Outcome:
    mask, first = Mask(keeping.secrets), error.__traceback__
    while first and first.tb_frame.f_globals.get("__name__", "").startswith(_CALLERS):
        first = first.tb_next
    frames = mask.text(render("".join(traceback.format_exception(type(error), error, first))))
    return replace(by_exception(error, mask.text(render(_message(error)))), tail=frames.rstrip()[-_TRACEBACK_CHARS:])


def _message(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(f"{type(inner).__name__}: {_message(inner)}" for inner in error.exceptions)  # pyright: ignore
    return str(error)


def _json(value: object) -> str:
    try:
        return json.dumps(value, ensure_ascii=False)
    except TypeError:
        from pydantic_core import to_json

        return to_json(value).decode()
