"""What a model provider must do. Deadlines, retries, prices and receipts are not its business."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Literal, Protocol

from pydantic_core import to_json

from ...core.classify import by_status
from ...core.manifest import Manifest
from ...core.messages import Message
from ...core.outcome import Json, Outcome
from ...core.terminal import encodable
from ...core.usage import Usage

MOST_REPLY_BYTES = 8_000_000
_MOST_STREAMED_BYTES = 4 * MOST_REPLY_BYTES
"""Arguments may come with an escape for each character, which history does not store."""
_MOST_BLOCKS = 2000
_MOST_TOKENS = 10**9


class TooLongError(Exception):
    """The reply is past what a run's history can take. It counts as cut off."""


class Encoded:
    """Each message of a context as JSON, made once and not for every request."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._parts: list[bytes] = []
        self._encode: object = None

    def parts(self, messages: Sequence[Message], encode: Callable[[Message], bytes]) -> list[bytes]:
        same = 0
        for old, new in zip(self._messages if encode == self._encode else (), messages, strict=False):
            if old is not new:
                break
            same += 1
        self._messages = list(messages)
        self._encode = encode
        self._parts[same:] = map(encode, messages[same:])
        return self._parts

    @property
    def size(self) -> int:
        return sum(map(len, self._parts))


def with_messages(body: Json, parts: Sequence[bytes]) -> bytes:
    return b"".join((to_json(body)[:-1], b',"messages":[', b",".join(parts), b"]}"))


@dataclass(frozen=True)
class Prompt:
    """One request to a model."""

    model: str
    manifest: Manifest
    messages: Sequence[Message]
    encoded: Encoded
    long: bool = False
    """An earlier reply was cut off."""


@dataclass
class Draft:
    """A reply as it comes in, in Anthropic's shape. A call's `input` is still the text that the model wrote."""

    content: list[Json] = field(default_factory=list[Json])
    stop: Literal["done", "paused", "cut_off", "refused", "overflow", "discard"] | None = None
    """None until the stream has said that the reply is whole."""
    detail: str = ""
    usage: Usage | None = None
    size: int = 0
    """Of its content as JSON."""

    def grow(self, content: object, *, blocks: int) -> None:
        """Count more content, with which the reply has this many blocks. Raises `TooLongError` past the limits."""
        self.size += len(to_json(encodable(content) if isinstance(content, str) else content))
        if self.size > _MOST_STREAMED_BYTES or blocks > _MOST_BLOCKS:
            raise TooLongError


def token_count(reported: object) -> int:
    """A count from a server, as a number that history can hold."""
    return min(int(reported), _MOST_TOKENS) if isinstance(reported, int | float) and 0 < reported < inf else 0


class Listener(Protocol):
    """Hears of a reply as it comes in."""

    def progress(self) -> None:
        """The model is at work."""

    def text(self, more: str) -> None: ...


class Provider(Protocol):
    """One wire format of model APIs."""

    async def stream(self, prompt: Prompt, draft: Draft, listener: Listener) -> Outcome | None:
        """Fill the draft as the reply comes in. Returns an outcome for an error that the API reports."""

    async def close(self) -> None: ...


_REMEDIES = {
    401: "check the API key",
    402: "add credit or raise the spend limit, then resume the run",
    403: "check what the API key may use",
    404: "check the model's name and the base URL",
}


def rejected(status: int, message: str, retry_after_ms: int | None, *, overflow: bool, out_of_credit: bool) -> Outcome:
    """The outcome of a request that the API answered with an error."""
    text = f"The model's API answered {status}: {encodable(message[:600])}"
    if overflow or status == 413:
        return Outcome(f"{text}; shorten the task, or lower context_tokens", "permanent", status=status, overflow=True)
    if out_of_credit or (status < 500 and status not in (408, 409, 429)):
        remedy = _REMEDIES.get(402 if out_of_credit else status, "check the agent's model options and tools")
        return Outcome(f"{text}; {remedy}", "permanent", status=status)
    if status == 429:
        return by_status(status, text, retry_after_ms)
    return Outcome(text, "unavailable", status=status, retry_after_ms=retry_after_ms)
