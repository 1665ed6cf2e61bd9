"""Claude through the Anthropic SDK: its own API, Bedrock and Vertex."""

import time
from collections.abc import AsyncIterator
from typing import Any

import anthropic
from pydantic_core import from_json, to_json

from ...core.classify import retry_after
from ...core.errors import TimewardError
from ...core.messages import THINKING
from ...core.outcome import Json, Outcome
from ...core.typed import parse_json, storable
from ...core.usage import Usage
from .provider import Draft, Listener, Prompt, rejected, token_count, with_messages

MAX_TOKENS = 32_000
LONG_MAX_TOKENS = 64_000
_CACHE = {"type": "ephemeral"}
_CLIENTS = {"anthropic": "AsyncAnthropic", "bedrock": "AsyncAnthropicBedrock", "vertex": "AsyncAnthropicVertex"}
_STOPS: dict[str, Any] = {
    "pause_turn": "paused",
    "max_tokens": "cut_off",
    "refusal": "refused",
    "model_context_window_exceeded": "overflow",
    "schema_enforcement_failed": "discard",
}
_STATUS_IN_STREAM = {
    "invalid_request_error": 400, "authentication_error": 401, "billing_error": 402, "permission_error": 403,
    "not_found_error": 404, "request_too_large": 413, "rate_limit_error": 429, "overloaded_error": 529,
}  # fmt: skip
_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("signature", "signature"),
    "input_json_delta": ("partial_json", "input"),
}
_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class Claude:
    """The provider for Anthropic's Messages API, on one platform."""

    def __init__(self, platform: str, options: Json) -> None:
        self._platform = platform
        try:
            timeout = anthropic.Timeout(None, connect=10)
            make = getattr(anthropic, _CLIENTS[platform])
            self._client: Any = make(**{"max_retries": 0, "timeout": timeout, "open_telemetry": False, **options})
        except (anthropic.AnthropicError, ValueError, ImportError) as error:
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

    async def stream(self, prompt: Prompt, draft: Draft, listener: Listener) -> Outcome | None:
        reading = _Reading(draft, listener)
        try:
            async with await self._request(prompt) as stream:
                async for event in self._events(stream):
                    if event.get("type") == "error":
                        return _error(200, event, None)
                    reading.take(event)
        except anthropic.APIStatusError as error:
            return _error(error.status_code, error.body, retry_after(error.response.headers, time.time()))
        return None

    async def _request(self, prompt: Prompt) -> Any:
        manifest = prompt.manifest
        options = manifest.options
        tools = [
            {
                "name": tool.name,
                **({"description": tool.description} if tool.description else {}),
                "input_schema": tool.schema,
            }
            for tool in manifest.offered
        ]
        body = {
            "model": prompt.model,
            "max_tokens": options.get("max_tokens") or (LONG_MAX_TOKENS if prompt.long else MAX_TOKENS),
            "stream": True,
            "thinking": options.get("thinking"),
            "output_config": options.get("effort") and {"effort": options["effort"]},
            "system": manifest.system if manifest.system.strip() else None,
            "tools": tools,
        }
        body = {key: value for key, value in body.items() if value}
        parts = prompt.encoded.parts(prompt.messages, to_json)
        if self._platform == "anthropic":
            content = with_messages({**body, "cache_control": _CACHE}, parts)
            sent = {"content": content, "options": {"headers": {"Content-Type": "application/json"}}}
        else:
            # The cloud clients rewrite the body, and their APIs want the cache mark on a block.
            last = from_json(parts[-1])
            last["content"][-1]["cache_control"] = _CACHE
            sent = {"body": {**body, "messages": [*prompt.messages[:-1], last]}}
        stream_cls = anthropic.AsyncStream[object]
        return await self._client.post("/v1/messages", cast_to=object, stream=True, stream_cls=stream_cls, **sent)

    async def _events(self, stream: Any) -> AsyncIterator[Json]:
        """Raw where possible: the SDK's iterator drops the pings that tell long thinking from a dead connection."""
        if self._platform == "bedrock":
            async for event in stream:
                yield event
            return
        async for raw in anthropic.AsyncStream.raw_events(stream.response):
            if raw.data:
                yield {"type": raw.event, **raw.json()}


class _Reading:
    def __init__(self, draft: Draft, listener: Listener) -> None:
        self._draft = draft
        self._listener = listener
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}
        self._counts: dict[str, int] = {}
        self._ending: Json = {}
        self._quiet_is_work = True

    def take(self, event: Json) -> None:
        # Thinking and a call's arguments may be withheld for minutes. Text that has begun should go on.
        if event["type"] != "ping" or self._quiet_is_work:
            self._listener.progress()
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
        self._draft.stop = _STOPS.get(self._ending.get("stop_reason") or "", "done")


def _error(status: int, body: Any, retry_after_ms: int | None) -> Outcome:
    error: Any = body.get("error") or body if isinstance(body, dict) else body  # pyright: ignore
    fields: Json = error if isinstance(error, dict) else {"message": error}  # pyright: ignore[reportUnknownVariableType]
    message = str(fields.get("message") or "no reason given")
    kind = fields.get("type")
    details = str(fields.get("details"))
    return rejected(
        _STATUS_IN_STREAM.get(kind or "", 500) if status == 200 else status,
        message,
        retry_after_ms,
        overflow=kind == "exceed_context_size_error"
        or any(sign in message.lower() for sign in ("prompt is too long", "input is too long", "exceed context limit")),
        out_of_credit="spend_limit_reached" in details or "credit balance" in message,
    )
