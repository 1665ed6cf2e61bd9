"""A scripted reply as the events of each API's stream. `None` marks the end of a piece of content."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ..core.outcome import Json
from .script import ApiError

_MOST_PIECES = 50
_FINISH = {"tool_use": "tool_calls", "max_tokens": "length", "refusal": "content_filter"}


def _pieces(text: str) -> list[str]:
    words = re.findall(r"\s*\S+|\s+$", text)
    return words if len(words) <= _MOST_PIECES else [text[:10], text[10:]]


def _arguments(block: Json) -> list[str]:
    """A script may give them as text, to send what is not JSON."""
    text = block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])
    return [text[: len(text) // 2], text[len(text) // 2 :]]


@dataclass(frozen=True)
class AnthropicStream:
    """A reply as the events of Anthropic's API."""

    keep_alive = b'event: ping\ndata: {"type": "ping"}\n\n'

    def error(self, error: ApiError) -> Json:
        details = {"details": {"error_code": error.code}} if error.code else {}
        return {"type": "error", "error": {"type": error.type, "message": error.message, **details}}

    def encode(self, event: Json) -> bytes:
        return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()

    def events(self, blocks: list[Json], stop_reason: str, usage: Mapping[str, int]) -> Iterator[bytes | None]:
        message: Json = {
            "id": "msg_scripted",
            "type": "message",
            "role": "assistant",
            "model": "scripted",
            "content": [],
        }
        yield self.encode({"type": "message_start", "message": {**message, "usage": {**usage, "output_tokens": 1}}})
        for index, block in enumerate(blocks):
            start, deltas = self._parts(block)
            yield self.encode({"type": "content_block_start", "index": index, "content_block": start})
            for delta in deltas:
                yield self.encode({"type": "content_block_delta", "index": index, "delta": delta})
                yield None
            yield self.encode({"type": "content_block_stop", "index": index})
        yield self.encode({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": dict(usage)})
        yield self.encode({"type": "message_stop"})

    def _parts(self, block: Json) -> tuple[Json, list[Json]]:
        match block["type"]:
            case "text":
                return {**block, "text": ""}, [{"type": "text_delta", "text": p} for p in _pieces(block["text"])]
            case "tool_use":
                return {**block, "input": {}}, [
                    {"type": "input_json_delta", "partial_json": p} for p in _arguments(block)
                ]
            case "thinking":
                thought = {"type": "thinking_delta", "thinking": block["thinking"]}
                return {**block, "thinking": "", "signature": ""}, [
                    thought,
                    {"type": "signature_delta", "signature": block["signature"]},
                ]
            case _:
                return block, []


@dataclass(frozen=True)
class OpenAIStream:
    """A reply as the chunks of OpenAI's chat API."""

    keep_alive = b": keep-alive\n\n"

    def error(self, error: ApiError) -> Json:
        return {"error": {"type": error.type, "message": error.message, "code": error.code}}

    def encode(self, event: Json) -> bytes:
        return f"data: {json.dumps(event)}\n\n".encode()

    def events(self, blocks: list[Json], stop_reason: str, usage: Mapping[str, int]) -> Iterator[bytes | None]:
        yield self._chunk({"role": "assistant"})
        for place, block in enumerate(blocks):
            index = sum(earlier["type"] == "tool_use" for earlier in blocks[:place])
            for delta in self._deltas(block.get("index", index), block):
                yield self._chunk(delta)
                yield None
        yield self._chunk({}, _FINISH.get(stop_reason, "stop"))
        cached = usage.get("cache_read_input_tokens", 0)
        counts = {"prompt_tokens": usage["input_tokens"] + cached, "completion_tokens": usage["output_tokens"]}
        yield self.encode({"choices": [], "usage": {**counts, "prompt_tokens_details": {"cached_tokens": cached}}})
        yield b"data: [DONE]\n\n"

    def _chunk(self, delta: Json, finish: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return self.encode(
            {"id": "chatcmpl-scripted", "object": "chat.completion.chunk", "model": "scripted", "choices": [choice]}
        )

    def _deltas(self, index: int, block: Json) -> list[Json]:
        if block["type"] == "tool_use":
            first, rest = _arguments(block)
            opening = {"id": block["id"], "type": "function", "function": {"name": block["name"], "arguments": first}}
            return [{"tool_calls": [{"index": index, **part}]} for part in (opening, {"function": {"arguments": rest}})]
        if block["type"] == "text":
            return [{"content": piece} for piece in _pieces(block["text"])]
        return [{"reasoning_content": block.get("thinking", "")}]
