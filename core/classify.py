"""From what went wrong to its failure class."""

import errno
import re
import socket
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from .errors import ToolError, UnavailableError
from .outcome import Failure, Outcome
from .scrub import without_frames

_BY_STATUS: dict[int, Failure] = {
    401: "permanent", 429: "rate_limited",
    502: "unavailable", 503: "unavailable", 504: "unavailable", 529: "unavailable",
}  # fmt: skip
_MAY_HAVE_RUN = (500, 502, 504)
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN, errno.ENOBUFS, errno.ETOOMANYREFS)
_NO_ROUTE = (errno.EHOSTUNREACH, errno.ENETUNREACH, errno.ENETDOWN, errno.EHOSTDOWN)
# HTTP clients share these names but no base class, and importing them all is not an option.
_NEVER_CONNECTED = {"ConnectError", "ConnectTimeout", "NewConnectionError", "ClientConnectorError"}
_CONNECTION_LOST = {
    "ConnectionError", "ReadError", "WriteError", "ReadTimeout", "WriteTimeout",
    "RemoteProtocolError", "IncompleteRead", "ServerDisconnectedError",
}  # fmt: skip
_MESSAGE_CHARS = 1500


@dataclass(frozen=True)
class Rule:
    """One `classify` rule. Every condition that is set must match."""

    failure: Failure
    output: str | None = None
    exit_code: tuple[int, ...] = ()
    status: tuple[int, ...] = ()
    exception: str | None = None

    def matches(self, outcome: Outcome) -> bool:
        """Whether all its conditions hold but `output`, whose pattern is too slow to try here."""
        return (
            (not self.exit_code or outcome.exit_code in self.exit_code)
            and (not self.status or outcome.status in self.status)
            and (not self.exception or self.exception.rpartition(".")[2] in (outcome.exception or "").split())
        )


def is_shortage(error: BaseException) -> bool:
    """Whether the machine is out of descriptors, processes or memory, which other calls will give back."""
    return isinstance(error, OSError) and error.errno in _SHORTAGES


def by_status(status: int, text: str, retry_after_ms: int | None = None) -> Outcome:
    failure = _BY_STATUS.get(status, "tool_error")
    return Outcome(text, failure, unknown=status in _MAY_HAVE_RUN, status=status, retry_after_ms=retry_after_ms)


def retry_after(headers: Mapping[str, str], now: float) -> int | None:
    """The wait that a response asks for, in milliseconds."""
    from email.utils import parsedate_to_datetime

    for name, unit in (("retry-after-ms", 1), ("retry-after", 1000)):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", value := headers.get(name, "").strip()):
            return round(float(value) * unit)
    try:
        return max(0, round((parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - now) * 1000))
    except ValueError, OverflowError:
        return None


def by_exception(error: BaseException, message: str) -> Outcome:
    """The outcome of an exception. `message` is its text with secrets masked, which must happen before it is cut."""
    message = without_frames(message)[:_MESSAGE_CHARS]
    name = type(error).__name__
    outcome = Outcome(f"{name}: {message}" if message else name, "tool_error", exception=" ".join(_names(error)))
    if isinstance(error, ToolError):
        seconds = error.retry_after if isinstance(error, UnavailableError) else None
        wait = None if seconds is None else round(seconds * 1000)
        return replace(outcome, text=message or name, failure=error.failure, retry_after_ms=wait)
    # As httpx and requests have it, or urllib and aiohttp.
    status = getattr(getattr(error, "response", None), "status_code", None) or getattr(error, "status", None)
    if isinstance(status, int):
        # A function may call many servers, so one 401 does not show that it can never work.
        failure = "tool_error" if status == 401 else _BY_STATUS.get(status, "tool_error")
        return replace(outcome, failure=failure, status=status, unknown=status in _MAY_HAVE_RUN)
    chain = list(causes(error))
    if any(map(_never_connected, chain)):
        return replace(outcome, failure="unavailable")
    if any(_CONNECTION_LOST.intersection(_names(cause)) for cause in chain):
        return replace(outcome, failure="unavailable", unknown=True)
    return replace(outcome, unknown=any("Timeout" in name for cause in chain for name in _names(cause)))


def of_function(outcome: Outcome) -> Outcome:
    """Make a guessed outage an unknown outcome: only a function's author can say what it did before that request."""
    guessed = outcome.exception and ToolError.__name__ not in outcome.exception.split()
    return replace(outcome, unknown=True) if guessed and outcome.failure in ("unavailable", "rate_limited") else outcome


def _names(error: BaseException) -> list[str]:
    return [kind.__name__ for kind in type(error).__mro__[:-2]]


def _never_connected(error: BaseException) -> bool:
    return (
        isinstance(error, ConnectionRefusedError | socket.gaierror)
        or (isinstance(error, OSError) and error.errno in _NO_ROUTE)
        or bool(_NEVER_CONNECTED.intersection(_names(error)))
    )


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The chain behind an error, up to the first lost connection: an earlier refusal does not undo that one."""
    for _ in range(10):
        if error is None:
            return
        yield error
        if isinstance(error, ConnectionResetError | BrokenPipeError | ConnectionAbortedError):
            return
        error = error.__cause__ or error.__context__
