"""The exceptions that users catch, and those that a Python tool raises to name its failure class."""

from collections.abc import Iterable
from difflib import get_close_matches


class TimewardError(Exception):
    """Bad usage or input, or a server out of reach. The message names the cause and the remedy."""


class ToolError(Exception):
    """The tool ran and says no. The model reads the message."""

    failure = "tool_error"


class InvalidInputError(ToolError):
    """The arguments are wrong, and nothing was done."""

    failure = "invalid_input"


class DeniedError(ToolError):
    """A secret, a variable or a part of the context that the call needs cannot be had."""

    failure = "denied"


class PermanentError(ToolError):
    """No retry can help until a person mends something. Files a dead letter."""

    failure = "permanent"


class LockWaitError(ToolError):
    """The tool gave up waiting for a lock. Stops the run for an operator."""

    failure = "lock_wait"


class UnavailableError(ToolError):
    """A dependency is down, and nothing was done. `retry_after` is in seconds."""

    failure = "unavailable"

    def __init__(self, message: str = "", *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class RateLimitedError(UnavailableError):
    """A dependency asks for fewer calls, and nothing was done. `retry_after` is in seconds."""

    failure = "rate_limited"


def suggest(word: str, known: Iterable[str]) -> str:
    """The remedy for a name that does not exist."""
    names = sorted(known)
    if close := get_close_matches(word.lower(), names, n=1):
        return f'did you mean "{close[0]}"?'
    return f"use one of: {', '.join(names)}" if names else "there are none"
