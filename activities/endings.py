"""The outcome for each way in which an attempt ends, whichever process saw it end."""

import traceback
from dataclasses import replace
from typing import Literal

from ..core.budget import Budget
from ..core.classify import by_exception
from ..core.duration import format_duration
from ..core.errors import ToolError
from ..core.mask import MASK, Mask, with_mask_note
from ..core.outcome import LOST_BEFORE_IT_BEGAN, NOT_BEGUN, TAIL_CHARS, Outcome
from ..core.scrub import without_frames
from ..core.terminal import render
from .capture import OutputRules

Interruption = Literal["timeout", "stalled", "cancelled", "worker_lost"]
_SHOWN_TAIL_CHARS = 600
_RENDERED_CHARS = 100_000
_CALLERS = ("timeward.", "asyncio.")
"""Their frames lead up to a tool's own, and tell its author nothing."""


def interrupted(cause: Interruption, budget: Budget, *, silence_ms: int = 0, tail: str = "", end: str) -> Outcome:
    """The outcome of an attempt that began and was stopped. `end` says how, as in "told to stop"."""
    text = {
        "timeout": f"It timed out after {format_duration(budget.soft_ms)} and was {end}.",
        "stalled": f"It timed out after {format_duration(silence_ms)} without output and was {end}.",
        "cancelled": "It was cancelled.",
        "worker_lost": f"Its worker lost touch with the server, so it was {end}.",
    }[cause]
    failure = None if cause == "cancelled" else cause
    return Outcome(text, failure, cancelled=not failure, killed=True, unknown=True, tail=tail, silence_ms=silence_ms)


def with_last_output(outcome: Outcome, *, frames: bool) -> Outcome:
    """Show the model the end of what an interrupted attempt had printed."""
    tail = outcome.tail if frames else without_frames(outcome.tail)
    if not outcome.killed or not tail:
        return outcome
    # Whole words only, since a host's name that has lost its start would not be scrubbed.
    shown = tail if len(tail) <= _SHOWN_TAIL_CHARS else tail[-_SHOWN_TAIL_CHARS:].split(maxsplit=1)[-1]
    text = f"{outcome.text} Its last output:\n{shown}"
    return replace(outcome, text=with_mask_note(text) if MASK in shown else text)


def never_began(cause: Interruption) -> Outcome:
    return NOT_BEGUN if cause == "cancelled" else LOST_BEFORE_IT_BEGAN


def raised(error: BaseException, rules: OutputRules) -> Outcome:
    """The outcome of work that raised this error. Its traceback goes to the operator alone."""
    mask = Mask(rules.secrets)
    outcome = by_exception(error, mask.text(render(_message(error)[:_RENDERED_CHARS])))
    text = with_mask_note(outcome.text) if mask.used else outcome.text
    first = error.__traceback__
    while first and first.tb_frame.f_globals.get("__name__", "").startswith(_CALLERS):
        first = first.tb_next
    frames = "".join(traceback.format_exception(type(error), error, first))[-_RENDERED_CHARS:]
    frames = frames.replace(f"\n{ToolError.__module__}.", "\n")
    return replace(outcome, text=text, tail=mask.text(render(frames)).rstrip()[-TAIL_CHARS:])


def failed_in_worker(error: Exception, secrets: tuple[bytes, ...], *, began: bool) -> Outcome:
    """The outcome of an attempt that the worker could not see through. It is unknown only if the tool began."""
    outcome = raised(error, OutputRules(secrets))
    if isinstance(error, ToolError):
        return replace(outcome, tail="")
    if began:
        return replace(outcome, unknown=True)
    text = f"It did not run: its worker could not start it ({outcome.text})."
    return replace(outcome, text=text, failure="unavailable", unknown=False)


def _message(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(f"{type(inner).__name__}: {_message(inner)}" for inner in error.exceptions)  # pyright: ignore
    return str(error)
