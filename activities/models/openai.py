"""What OpenAI's two APIs have in common: the official SDK's client, and reading a stream through it."""

import json
import re
from collections.abc import AsyncIterator, Callable
from typing import Any, Protocol

import httpx2
import openai

from ...config.endpoints import Endpoint
from ...core.errors import TimewardError
from ...core.outcome import Json
from ...core.usage import Usage
from .pacing import paced
from .provider import Draft, not_an_api, token_count
from .refusals import Refusal, refusal_of

_DONE = re.compile(rb"[\r\n]data: ?\[DONE\]")
_DONE_BYTES = 16
_REFUSED = re.compile(r"unsupported|not supported|unknown|unrecognized|unexpected|not (?:permitted|allowed)|extra.")


class Reading(Protocol):
    """Makes a draft of one response."""

    def hear(self) -> None:
        """Bytes have come, perhaps only to keep the connection alive."""

    def take(self, event: Json) -> Refusal | None: ...

    def take_whole(self, body: Json) -> Refusal | None:
        """The server has sent its reply at once, and not as a stream."""

    def finish(self, *, said_done: bool) -> None: ...


class OpenAIClient:
    """Posts a request to one server, and passes its stream to a `Reading`."""

    def __init__(self, endpoint: Endpoint) -> None:
        settings: Json = {"max_retries": 0, "timeout": openai.Timeout(None, connect=10), **endpoint.options}
        if endpoint.declared:
            account = {"OpenAI-Organization": openai.omit, "OpenAI-Project": openai.omit}
            settings["default_headers"] = endpoint.own_headers("OPENAI_CUSTOM_HEADERS", openai.omit, account)
        try:
            self._client: Any = openai.AsyncOpenAI(**settings)
        except openai.OpenAIError:
            raise TimewardError(
                "no API key for OpenAI; set OPENAI_API_KEY, or OPENAI_BASE_URL for your own server"
            ) from None
        except httpx2.InvalidURL as error:
            raise TimewardError(f"the base URL for {endpoint.provider} is not a URL ({error})") from None

    async def close(self) -> None:
        await self._client.close()

    async def stream(self, path: str, content: bytes, draft: Draft, reading: Reading) -> Refusal | None:
        try:
            async with await self._post(path, content) as stream:
                if refusal := not_an_api(stream.response.headers):
                    return refusal
                draft.accepted = True
                reading.hear()
                if whole := await _whole_body(stream.response):
                    return refusal_of(whole) if whole.get("error") else reading.take_whole(whole)
                watched = stream.response.stream = _Watched(stream.response.stream, reading.hear)
                async for event in paced(stream):
                    if refusal := reading.take(event):
                        return refusal
                reading.finish(said_done=watched.said_done)
        except openai.APIConnectionError:
            raise
        except openai.APIStatusError as error:
            return refusal_of(error.body, error.status_code, error.response.headers)
        except openai.APIError as error:
            return refusal_of(error.body, mid_reply=draft.size > 0)
        return None

    async def _post(self, path: str, content: bytes) -> Any:
        return await self._client.post(
            path,
            content=content,
            options={"headers": {"Content-Type": "application/json"}, "security": {"bearer_auth": True}},
            cast_to=object,
            stream=True,
            stream_cls=openai.AsyncStream[object],
        )


def refuses(complaint: str, key: str) -> bool:
    """Whether a complaint says that the server does not know this key of a request."""
    return bool(re.search(rf"\b{re.escape(key.lower())}\b", complaint) and _REFUSED.search(complaint))


def usage_of(prompt_tokens: object, details: Json | None, output_tokens: object) -> Usage | None:
    """Usage in our terms. OpenAI's count of the prompt includes what was read from its cache, and written to it."""
    read = token_count((details or {}).get("cached_tokens"))
    written = token_count((details or {}).get("cache_write_tokens"))
    usage = Usage(max(0, token_count(prompt_tokens) - read - written), token_count(output_tokens), read, written)
    return usage if usage.total_tokens else None


def data_url(media: Json) -> str:
    return f"data:{media['source']['media_type']};base64,{media['source']['data']}"


async def _whole_body(response: httpx2.Response) -> Json | None:
    """The body of a response that is one JSON object, though a stream was asked for."""
    if not response.headers.get("content-type", "").startswith("application/json"):
        return None
    body = await response.aread()
    return json.loads(body) if body.lstrip().startswith(b"{") else None


class _Watched(httpx2.AsyncByteStream):
    """Sees what the SDK drops: the keep-alives that tell long thinking from a dead connection, and the last event."""

    def __init__(self, stream: httpx2.AsyncByteStream, heard: Callable[[], None]) -> None:
        self.said_done = False
        self._stream = stream
        self._heard = heard

    async def __aiter__(self) -> AsyncIterator[bytes]:
        end = b""
        async for data in self._stream:
            self._heard()
            self.said_done = self.said_done or bool(_DONE.search(end + data))
            end = (end + data)[-_DONE_BYTES:]
            yield data

    async def aclose(self) -> None:
        await self._stream.aclose()
