"""What a model provider must do. Deadlines, retries, prices, receipts and judging a reply are not its business."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Protocol

from pydantic_core import to_json

from ...core.manifest import Manifest, ToolSpec
from ...core.messages import Message
from ...core.models import Medium, ModelSpec
from ...core.native import as_seen_by
from ...core.offer import offer_of
from ...core.outcome import Json
from ...core.terminal import encodable
from ...core.usage import Usage
from .refusals import Refusal

MOST_REPLY_BYTES = 8_000_000
_MOST_STREAMED_BYTES = 4 * MOST_REPLY_BYTES
"""Arguments may come with an escape for each character, which history does not store."""
_MOST_BLOCKS = 2000
_MOST_TOKENS = 10**9


class TooLongError(Exception):
    """The reply is past what a run's history can take. It counts as cut off."""


class Encoded:
    """The messages and tools of one execution's requests, made once and not for every request."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._parts: list[bytes] = []
        self.size = 0
        """The bytes of the messages."""
        self._form: object = None
        self._manifest: Manifest | None = None
        self._tools: list[Json] = []

    def parts(
        self, messages: Sequence[Message], form: object, encode: Callable[[Message, Message | None], bytes]
    ) -> list[bytes]:
        """Each message as JSON. `encode` also gets the message before, and is the same for as long as `form` is."""
        same = 0
        for old, new in zip(self._messages if form == self._form else (), messages, strict=False):
            if old is not new:
                break
            same += 1
        new = [encode(messages[at], messages[at - 1] if at else None) for at in range(same, len(messages))]
        self.size += sum(map(len, new)) - sum(map(len, self._parts[same:]))
        self._parts[same:] = new
        self._messages = list(messages)
        self._form = form
        return self._parts

    def tools(self, manifest: Manifest) -> list[Json]:
        """The `name`, `description` and `parameters` of each tool that the model is offered."""
        if manifest is not self._manifest:
            self._tools = [
                {"name": tool.name, "description": tool.description, "parameters": _offered(tool)}
                for tool in manifest.offered
            ]
            self._manifest = manifest
        return self._tools


def _offered(tool: ToolSpec) -> Json:
    # That of an MCP tool was put into form when its server listed it.
    return tool.schema if tool.kind == "mcp" else offer_of(tool.schema).schema


def with_messages(body: Json, parts: Sequence[bytes], key: bytes = b"messages") -> bytes:
    """A request's JSON, without the keys of `body` that are None or empty."""
    given = {name: value for name, value in body.items() if value or value is False}
    return b"".join((to_json(given)[:-1], b',"', key, b'":[', b",".join(filter(None, parts)), b"]}"))


@dataclass(frozen=True, kw_only=True)
class Prompt:
    """One request to a model."""

    model: ModelSpec
    server: str
    """See `core.native`."""
    takes: Collection[Medium]
    system: str
    tools: Sequence[Json]
    messages: Sequence[Message]
    encoded: Encoded
    concessions: set[str]
    """The ways in which this server has asked for requests to differ. Its provider names them."""
    long: bool = False
    """An earlier reply was cut off."""

    def parts(self, encode: Callable[[Message], bytes]) -> list[bytes]:
        """Each message as this server may see it, encoded."""

        def encode_as_seen(message: Message, before: Message | None) -> bytes:
            return encode(as_seen_by(self.server, self.takes, message, before))

        form = (self.server, self.takes, frozenset(self.concessions))
        return self.encoded.parts(self.messages, form, encode_as_seen)


@dataclass
class Draft:
    """A reply as it comes in, in Anthropic's shape. A call's `input` is still the text that the model wrote."""

    content: list[Json] = field(default_factory=list[Json])
    ending: str | None = None
    """The server's own word for why the reply ended. None until the stream has said that it is whole."""
    detail: str = ""
    usage: Usage | None = None
    accepted: bool = False
    """The server has taken the request, and begun its stream."""
    refuses_odd_ids: bool = False
    """The server would refuse even its own call's ID, were that malformed or repeated."""
    size: int = 0
    """Of its content as JSON."""

    def grow(self, content: object, *, blocks: int) -> None:
        """Count more content, with which the reply has this many blocks. Raises `TooLongError` past the limits."""
        self.size += len(to_json(encodable(content))) - 2 if isinstance(content, str) else len(str(content))
        if self.size > _MOST_STREAMED_BYTES or blocks > _MOST_BLOCKS:
            raise TooLongError


def token_count(reported: object) -> int:
    """A count from a server, as a number that history can hold."""
    return min(int(reported), _MOST_TOKENS) if isinstance(reported, int | float) and 0 < reported < inf else 0


def not_an_api(headers: Mapping[str, str]) -> Refusal | None:
    """The refusal that a web page amounts to, where a model's stream was expected."""
    is_page = headers.get("content-type", "").startswith("text/html")
    return Refusal(404, "it sent a web page in place of a reply") if is_page else None


class Listener(Protocol):
    """Hears of a reply as it comes in."""

    def progress(self, *, then_silent: bool = False) -> None:
        """The model is at work. With `then_silent`, its server may send nothing at all while it works on."""

    def text(self, more: str) -> None: ...


class Provider(Protocol):
    """One wire format of model APIs, on one server."""

    async def stream(self, prompt: Prompt, draft: Draft, listener: Listener) -> Refusal | None:
        """Fill the draft as the reply comes in. Returns the error that the API reports, if it does."""

    def concession(self, complaint: str, prompt: Prompt) -> str | None:
        """A way in which the request could differ, that would meet a server's complaint about its form."""

    async def close(self) -> None: ...
