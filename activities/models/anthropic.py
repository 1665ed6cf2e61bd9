"""Claude through the Anthropic SDK: its own API, Bedrock and Vertex."""

from collections.abc import AsyncIterator
from typing import Any

import anthropic
import httpx2
from pydantic_core import from_json, to_json

from ...config.endpoints import Endpoint
from ...core.errors import TimewardError
from ...core.messages import NATIVE, THINKING, Message
from ...core.models import claude_version
from ...core.outcome import Json
from ...core.typed import parse_json, storable
from ...core.usage import Usage
from ..proxies import check_proxy_exceptions
from .pacing import paced
from .provider import Draft, Listener, Prompt, not_an_api, token_count, with_messages
from .refusals import Refusal, refusal_of

MAX_TOKENS = 32_000
LONG_MAX_TOKENS = 64_000
_SHORT_MAX_TOKENS = 8192
_CACHE = {"type": "ephemeral"}
_OLD_BEDROCK = "bedrock-2023-05-31"
"""The API version for models before Claude 4.7."""
_CLIENTS = {"anthropic": "AsyncAnthropic", "bedrock": "AsyncAnthropicBedrock", "vertex": "AsyncAnthropicVertex"}
_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("signature", "signature"),
    "input_json_delta": ("partial_json", "input"),
}
_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class Claude:
    """The provider for Anthropic's Messages API, on one platform."""

    def __init__(self, endpoint: Endpoint) -> None:
        platform = self._platform = endpoint.api
        self._is_claude = not endpoint.declared
        options = dict(endpoint.options)
        if endpoint.declared:
            # Servers that imitate this API differ in where they look for the key.
            also = {"x-api-key": options["api_key"]}
            options["default_headers"] = endpoint.own_headers("ANTHROPIC_CUSTOM_HEADERS", anthropic.omit, also)
        try:
            timeout = anthropic.Timeout(None, connect=10)
            make = getattr(anthropic, _CLIENTS[platform])
            self._client: Any = make(**{"max_retries": 0, "timeout": timeout, "open_telemetry": False, **options})
        except (anthropic.AnthropicError, ValueError, ImportError, RuntimeError, httpx2.InvalidURL) as error:
            if isinstance(error, httpx2.InvalidURL):
                check_proxy_exceptions()
            raise TimewardError(f"cannot set up the {platform} client: {error}") from None
        client = self._client
        if platform == "anthropic" and not (
            client.api_key or client.auth_token or client.custom_auth
            or {"authorization", "x-api-key"} & {name.lower() for name in client.default_headers}
        ):  # fmt: skip
            raise TimewardError(
                "no API key for Claude; set ANTHROPIC_API_KEY, or try `timeward demo`, which needs none"
            )

    async def close(self) -> None:
        await self._client.close()

    async def stream(self, prompt: Prompt, draft: Draft, listener: Listener) -> Refusal | None:
        draft.refuses_odd_ids = self._is_claude
        # Bedrock passes no pings on.
        reading = _Reading(draft, listener, has_pings=self._platform != "bedrock")
        try:
            async with await self._request(prompt) as stream:
                if refusal := not_an_api(stream.response.headers):
                    return refusal
                reading.begin()
                async for event in stream if self._platform == "bedrock" else _events(stream):
                    if event.get("type") == "error":
                        return refusal_of(event)
                    reading.take(event)
        except anthropic.APIStatusError as error:
            return refusal_of(error.body, None if draft.accepted else error.status_code, error.response.headers)
        return None

    def concession(self, complaint: str, prompt: Prompt) -> str | None:
        for key in ("cache_control", "eager_input_streaming"):
            if key in complaint:
                return f"no {key}"
        if "anthropic_version" in complaint or "api version" in complaint:
            return "old version"
        return "fewer tokens" if "max_tokens" in complaint and "max_tokens" not in prompt.model.options else None

    def _body(self, prompt: Prompt) -> Json:
        options = prompt.model.options
        usual = LONG_MAX_TOKENS if prompt.long else MAX_TOKENS
        if "fewer tokens" in prompt.concessions:
            usual = _SHORT_MAX_TOKENS
        budget = options.get("thinking", {}).get("budget_tokens", 0)
        is_bedrock = self._platform == "bedrock"
        version = claude_version(prompt.model.name)
        is_old = (version and version[1] < (4, 7)) or "old version" in prompt.concessions
        # Without this, Bedrock holds a call's arguments back until they are whole.
        is_eager = is_bedrock and "no eager_input_streaming" not in prompt.concessions
        tools = [
            {
                "name": tool["name"],
                **({"description": tool["description"]} if tool["description"] else {}),
                "input_schema": tool["parameters"],
                **({"eager_input_streaming": True} if is_eager else {}),
            }
            for tool in prompt.tools
        ]
        body = {
            "model": prompt.model.name,
            "max_tokens": options.get("max_tokens") or max(usual, budget + _SHORT_MAX_TOKENS if budget else 0),
            "stream": True,
            "anthropic_version": _OLD_BEDROCK if is_bedrock and is_old else None,
            "thinking": options.get("thinking"),
            "output_config": options.get("effort") and {"effort": options["effort"]},
            "system": prompt.system if prompt.system.strip() else None,
            "tools": tools,
        }
        return {key: value for key, value in body.items() if value}

    async def _request(self, prompt: Prompt) -> Any:
        body = self._body(prompt)
        parts = prompt.parts(_encode)
        cache = {} if "no cache_control" in prompt.concessions else {"cache_control": _CACHE}
        if self._platform == "anthropic":
            content = with_messages(body | cache, parts)
            sent = {"content": content, "options": {"headers": {"Content-Type": "application/json"}}}
        else:
            # The cloud clients rewrite the body, and their APIs want the cache mark on a block.
            messages = list(map(from_json, parts))
            messages[-1]["content"][-1] |= cache
            sent = {"body": {**body, "messages": messages}}
        stream_cls = anthropic.AsyncStream[object]
        return await self._client.post("/v1/messages", cast_to=object, stream=True, stream_cls=stream_cls, **sent)


def _encode(message: Message) -> bytes:
    blocks = [{key: value for key, value in block.items() if key != NATIVE} for block in message["content"]]
    return to_json({"role": message["role"], "content": blocks})


async def _events(stream: Any) -> AsyncIterator[Json]:
    """Raw, since the SDK's iterator drops the pings that tell long thinking from a dead connection."""
    async for raw in paced(anthropic.AsyncStream.raw_events(stream.response)):
        if raw.data and raw.data != "[DONE]":
            yield {"type": raw.event, **raw.json()}


class _Reading:
    def __init__(self, draft: Draft, listener: Listener, *, has_pings: bool) -> None:
        self._has_pings = has_pings
        self._draft = draft
        self._listener = listener
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}
        self._counts: dict[str, int] = {}
        self._ending: Json = {}
        self._quiet_is_work = True

    def begin(self) -> None:
        self._draft.accepted = True
        self._listener.progress(then_silent=not self._has_pings)

    def take(self, event: Json) -> None:
        self._read(event)
        # Thinking and a call's arguments may be withheld for minutes. Text that has begun should go on.
        if event["type"] != "ping" or self._quiet_is_work:
            self._listener.progress(then_silent=self._quiet_is_work and not self._has_pings)

    def _read(self, event: Json) -> None:
        match event["type"]:
            case "message_start":
                self._count(event["message"].get("usage"))
            case "content_block_start":
                block = self._blocks[event["index"]] = event["content_block"]
                self._draft.grow(storable(block), blocks=len(self._blocks))
                self._quiet_is_work = block["type"] in THINKING or block["type"].endswith("tool_use")
                if block.get("text"):
                    self._listener.text(block["text"])
            case "content_block_delta":
                self._delta(event["index"], event["delta"])
            case "content_block_stop":
                self._quiet_is_work = True
            case "message_delta":
                self._ending |= event["delta"]
                self._quiet_is_work = False
                self._count(event.get("usage"))
            case "message_stop":
                self._finish()
            case _:
                pass

    def _delta(self, index: int, delta: Json) -> None:
        if delta["type"] == "citations_delta":
            self._draft.grow(storable(delta["citation"]), blocks=len(self._blocks))
            self._blocks[index]["citations"] = self._blocks[index].get("citations") or []
            self._blocks[index]["citations"].append(delta["citation"])
        elif delta["type"] in _DELTAS:
            source, key = _DELTAS[delta["type"]]
            self._draft.grow(delta[source], blocks=len(self._blocks))
            self._pieces.setdefault((index, key), []).append(delta[source])
            if key == "text":
                self._listener.text(delta["text"])

    def _count(self, usage: Json | None) -> None:
        self._counts |= {name: token_count(usage[name]) for name in _COUNTS if usage and usage.get(name) is not None}
        if any(self._counts.values()):
            self._draft.usage = Usage(*(self._counts.get(name, 0) for name in _COUNTS))

    def _finish(self) -> None:
        for (index, key), pieces in self._pieces.items():
            block = self._blocks[index]
            text = "".join(pieces)
            if key != "input":
                block[key] = (block.get(key) or "") + text
            elif text:
                block[key] = text if block["type"] == "tool_use" else parse_json(text)
        details: Json = self._ending.get("stop_details") or {}
        self._draft.content = list(self._blocks.values())
        self._draft.detail = str(details.get("category") or "")[:200]
        self._draft.ending = str(self._ending.get("stop_reason") or "end_turn")
