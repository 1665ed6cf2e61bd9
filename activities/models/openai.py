"""Servers that speak OpenAI's chat format, through the official SDK."""

import json
import os
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import httpx2
import openai
from pydantic_core import to_json

from ...core.classify import retry_after
from ...core.errors import TimewardError
from ...core.messages import Message, result_parts, result_text, text_block
from ...core.outcome import Json, Outcome
from ...core.usage import Usage
from .provider import Draft, Listener, Prompt, rejected, token_count, with_messages

_STOPS: dict[str, Any] = {"length": "cut_off", "content_filter": "refused"}
_OUT_OF_CREDIT = {
    "insufficient_quota", "credit_balance_exhausted", "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded", "organization_usage_limit_exceeded",
}  # fmt: skip
_OVERFLOW = {"context_length_exceeded", "exceed_context_size_error"}
_FEW_PIECES = 200


class OpenAIChat:
    """The provider for the chat completions API."""

    def __init__(self, options: Json) -> None:
        # A server of one's own often takes no key, but the SDK insists on one.
        keyless = (
            {"api_key": "none"} if os.environ.get("OPENAI_BASE_URL") and not os.environ.get("OPENAI_API_KEY") else {}
        )
        settings: Json = {"max_retries": 0, "timeout": openai.Timeout(None, connect=10), **keyless, **options}
        try:
            self._client: Any = openai.AsyncOpenAI(**settings)
        except openai.OpenAIError:
            raise TimewardError(
                "no API key for OpenAI; set OPENAI_API_KEY, or OPENAI_BASE_URL for your own server"
            ) from None

    async def close(self) -> None:
        await self._client.close()

    async def stream(self, prompt: Prompt, draft: Draft, listener: Listener) -> Outcome | None:
        reading = _Reading(draft, listener)
        try:
            async with await self._request(prompt) as stream:
                stream.response.stream = _Watched(stream.response.stream, reading.hear)
                async for chunk in stream:
                    reading.take(chunk)
        except openai.APIConnectionError:
            raise
        except openai.APIError as error:
            return _error(error)
        reading.finish()
        return None

    async def _request(self, prompt: Prompt) -> Any:
        manifest = prompt.manifest
        functions = [{"name": t.name, "description": t.description, "parameters": t.schema} for t in manifest.offered]
        body = {
            "model": prompt.model,
            "stream": True,
            "stream_options": {"include_usage": True},
            "max_completion_tokens": manifest.options.get("max_tokens"),
            "reasoning_effort": manifest.options.get("effort"),
            "tools": [{"type": "function", "function": function} for function in functions],
        }
        system = [to_json({"role": "system", "content": manifest.system})] if manifest.system else []
        parts = [*system, *prompt.encoded.parts(prompt.messages, _encode)]
        return await self._client.post(
            "/chat/completions",
            content=with_messages({key: value for key, value in body.items() if value}, parts),
            options={"headers": {"Content-Type": "application/json"}, "security": {"bearer_auth": True}},
            cast_to=object,
            stream=True,
            stream_cls=openai.AsyncStream[object],
        )


def _encode(message: Message) -> bytes:
    """One of our messages as one or more of theirs."""
    blocks = message["content"]
    text = "\n\n".join(block["text"] for block in blocks if block["type"] == "text")
    if message["role"] == "assistant":
        calls = [
            {
                "id": b["id"],
                "type": "function",
                "function": {"name": b["name"], "arguments": to_json(b["input"]).decode()},
            }
            for b in blocks
            if b["type"] == "tool_use"
        ]
        return to_json(
            {"role": "assistant", **({"content": text or None, "tool_calls": calls} if calls else {"content": text})}
        )
    results = [block for block in blocks if block["type"] == "tool_result"]
    messages: list[Json] = [
        {"role": "tool", "tool_call_id": r["tool_use_id"], "content": result_text(r)} for r in results
    ]
    # A tool message holds only text, so images follow it as the user's.
    sources = [part["source"] for result in results for part in result_parts(result) if part["type"] == "image"]
    images = [
        {"type": "image_url", "image_url": {"url": f"data:{s['media_type']};base64,{s['data']}"}} for s in sources
    ]
    if images or text:
        content = [text_block(text or "The images from those calls:"), *images] if images else text
        messages.append({"role": "user", "content": content})
    return b",".join(map(to_json, messages))


class _Watched(httpx2.AsyncByteStream):
    """The SDK drops the keep-alives that tell long thinking from a dead connection."""

    def __init__(self, stream: httpx2.AsyncByteStream, heard: Callable[[], None]) -> None:
        self._stream = stream
        self._heard = heard

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for data in self._stream:
            self._heard()
            yield data

    async def aclose(self) -> None:
        await self._stream.aclose()


class _Reading:
    def __init__(self, draft: Draft, listener: Listener) -> None:
        self._draft = draft
        self._listener = listener
        self._text: list[str] = []
        self._calls: list[Json] = []
        self._open: dict[object, Json] = {}
        self._finish_reason = ""
        self._refused = False

    def hear(self) -> None:
        """Thinking may be withheld for minutes. A reply that has begun should go on."""
        if not (self._text or self._calls or self._finish_reason):
            self._listener.progress()

    def take(self, chunk: Json) -> None:
        if usage := chunk.get("usage"):
            details: Json = usage.get("prompt_tokens_details") or {}
            cached = token_count(details.get("cached_tokens"))
            uncached = max(0, token_count(usage.get("prompt_tokens")) - cached)
            self._draft.usage = Usage(uncached, token_count(usage.get("completion_tokens")), cached)
        choices: list[Json] = chunk.get("choices") or []
        for choice in choices[:1]:
            delta: Json = choice.get("delta") or {}
            self._finish_reason = choice.get("finish_reason") or self._finish_reason
            self._refused = self._refused or bool(delta.get("refusal"))
            if any(value for key, value in delta.items() if key != "role"):
                self._listener.progress()
            if text := delta.get("content") or delta.get("refusal"):
                self._draft.grow(text, blocks=len(self._calls))
                self._text.append(text)
                self._listener.text(text)
            for part in delta.get("tool_calls") or ():
                self._take_call(part)

    def _take_call(self, part: Json) -> None:
        """Some servers put every call at index 0, and some repeat a call's ID and name in each of its chunks."""
        function: Json = part.get("function") or {}
        call = self._open.get(part.get("index"))
        name = function.get("name")
        arguments = function.get("arguments") or ""
        other = call and (part.get("id") or call["id"]) != call["id"]
        if not call or other or (name and arguments and _is_whole(call["input"])):
            fresh: Json = {"type": "tool_use", "id": part.get("id") or "", "name": "", "input": list[str]()}
            call = self._open[part.get("index")] = fresh
            self._calls.append(call)
        call["name"] = call["name"] or name
        call["input"].append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        self._draft.grow(call["input"][-1], blocks=len(self._calls))

    def finish(self) -> None:
        if self._finish_reason:
            calls = [{**call, "input": "".join(call["input"])} for call in self._calls]
            self._draft.content = [text_block("".join(self._text)), *calls]
            self._draft.stop = "refused" if self._refused else _STOPS.get(self._finish_reason, "done")


def _is_whole(pieces: list[str]) -> bool:
    """Whether a call's arguments are complete. A server that tells calls apart in no other way sends few pieces."""
    if not 0 < len(pieces) <= _FEW_PIECES or not pieces[-1].rstrip().endswith("}"):
        return False
    try:
        return isinstance(json.loads("".join(pieces)), dict)
    except (ValueError, RecursionError):
        return False


def _error(error: openai.APIError) -> Outcome:
    body: Json = error.body if isinstance(error.body, dict) else {}  # pyright: ignore
    message = str(body.get("message") or error.message)
    names = {str(error.code), str(error.type)}
    status = 400 if "invalid_request_error" in names else 500
    wait = None
    if isinstance(error, openai.APIStatusError):
        status = error.status_code
        wait = retry_after(error.response.headers, time.time())
    overflow = bool(names & _OVERFLOW) or "maximum context length" in message
    return rejected(status, message, wait, overflow=overflow, out_of_credit=bool(names & _OUT_OF_CREDIT))
