"""The tools `wait` and `ask`. Each is a timer of the workflow's, so it needs no worker and outlasts any."""

from dataclasses import replace
from datetime import datetime

from ..core.attempt import Attempt
from ..core.duration import format_duration, format_time
from ..core.journal import Waiting
from ..core.manifest import Gate
from ..core.outcome import Json, Outcome
from ..core.terminal import one_line
from .approvals import ask_person
from .attempt import Made
from .clock import now_ms
from .page import literal
from .use import Notify, Use

_CANCELLED = Outcome("It was cancelled.", cancelled=True)


async def wait(use: Use, attempt: Attempt, notify: Notify) -> Made:
    """Wait until a time, or until a message comes."""
    run = use.run
    mailbox = run.mailbox
    began = now_ms()
    try:
        until = _end_of(use.arguments, began, longest_ms=attempt.budget.soft_ms)
    except ValueError as error:
        return Made(Outcome(f"{error}. It is now {format_time(began)}.", "invalid_input"))

    def is_woken() -> bool:
        return mailbox.has_news or use.stopped()

    reason = one_line(use.arguments["reason"], 300)
    run.note(Waiting(call=use.call.id, until=until, reason=reason))
    await run.pause_until(until, f"{format_time(until)}, or a message {literal(reason, 100)}".strip(), is_woken)
    if mailbox.messages:
        cause = "A message has ended the wait, and follows."
    elif mailbox.nudges:
        cause = "You cannot wait: a message has come for your caller, which can read it only once you answer."
    else:
        cause = "The wait is over."
    outcome = Outcome(f"{cause} It is now {format_time(now_ms())}.")
    return _made(_CANCELLED if use.stopped() else outcome, began)


async def ask(use: Use, attempt: Attempt, notify: Notify) -> Made:
    """Put a question to a person, as an approval is."""
    began = now_ms()
    longest_ms = attempt.budget.soft_ms
    verdict = await ask_person(use, Gate("human", timeout_ms=longest_ms), notify, question=use.arguments["question"])
    if verdict.approved:
        use.approved_by = verdict.by
        outcome = Outcome(verdict.note or "(The answer is empty.)")
    elif verdict.by:
        outcome = Outcome(f"A person declined to answer. {verdict.note}".strip())
    elif use.stopped():
        outcome = _CANCELLED
    else:
        outcome = Outcome(f"Nobody answered within {format_duration(longest_ms)}. Go on as you judge best, or stop.")
    return _made(outcome, began)


def _made(outcome: Outcome, began: int) -> Made:
    return Made(replace(outcome, started_at=began, duration_ms=now_ms() - began, tail=outcome.text[-200:]))


def _end_of(arguments: Json, now: int, *, longest_ms: int) -> int:
    """When a wait ends. Raises `ValueError` with what the model is to be told."""
    if bool(arguments["seconds"]) == bool(arguments["until"]):
        raise ValueError("Give either seconds or until")
    ms = arguments["seconds"] * 1000 or _moment_of(arguments["until"]) - now
    if ms <= 0:
        raise ValueError("until: that time is in the past")
    if ms > longest_ms:
        raise ValueError(f"The longest wait is {format_duration(longest_ms)}; wait that long, and then again")
    return now + round(ms)


def _moment_of(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        moment = None
    if not moment or not moment.tzinfo:
        raise ValueError("until: write a date, a time and its offset, as in 2030-01-31T09:00:00+01:00")
    return moment.timestamp() * 1000
