"""A scripted reply as the events of each API's stream. `None` marks the end of a piece of content."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ..core.outcome import Json
from .script import ApiError
from .vendors import ChatVendor, encrypted

_MOST_PIECES = 50
_FINISH = {
    "end_turn": "stop", "stop_sequence": "stop", "tool_use": "tool_calls", "max_tokens": "length",
    "refusal": "content_filter",
}  # fmt: skip
_INCOMPLETE = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}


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
class ChatStream:
    """A reply as the chunks of OpenAI's chat API."""

    vendor: ChatVendor = field(default_factory=lambda: ChatVendor("scripted"))
    keep_alive = b": keep-alive\n\n"

    def error(self, error: ApiError) -> Json:
        return {"error": {"type": error.type, "message": error.message, "code": error.code}}

    def encode(self, event: Json) -> bytes:
        return f"data: {json.dumps(event)}\n\n".encode()

    def events(self, blocks: list[Json], stop_reason: str, usage: Mapping[str, int]) -> Iterator[bytes | None]:
        yield self._chunk({"role": "assistant", **({"reasoning_content": ""} if self.vendor.always_reasons else {})})
        for place, block in enumerate(blocks):
            index = sum(earlier["type"] == "tool_use" for earlier in blocks[:place])
            for delta in self._deltas(block.get("index", index), block):
                yield self._chunk(delta)
                yield None
        yield self._chunk({}, _FINISH.get(stop_reason, stop_reason))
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
            opening |= self.vendor.signed(block)
            return [{"tool_calls": [{"index": index, **part}]} for part in (opening, {"function": {"arguments": rest}})]
        if block["type"] == "text":
            return [{"content": piece} for piece in _pieces(block["text"])]
        return [{"reasoning_content": block.get("thinking", "")}]


@dataclass(frozen=True)
class ResponsesStream:
    """A reply as the events of OpenAI's Responses API. Reasoning comes encrypted only if the request asks for that."""

    model: str = "scripted"
    encrypts: bool = True
    keep_alive = b": keep-alive\n\n"

    def error(self, error: ApiError) -> Json:
        return {"type": "error", "error": {"type": error.type, "message": error.message, "code": error.code}}

    def encode(self, event: Json) -> bytes:
        return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()

    def events(self, blocks: list[Json], stop_reason: str, usage: Mapping[str, int]) -> Iterator[bytes | None]:
        response: Json = {"id": "resp_scripted", "object": "response", "model": self.model, "output": []}
        yield self.encode({"type": "response.created", "response": {**response, "status": "in_progress"}})
        for index, block in enumerate(blocks):
            item = self._item(block, f"{usage['input_tokens']}_{index}")
            yield from self._item_events(block, item, index)
            response["output"].append(item)
        cached = usage.get("cache_read_input_tokens", 0)
        counts = {"input_tokens": usage["input_tokens"] + cached, "output_tokens": usage["output_tokens"]}
        response["usage"] = {**counts, "input_tokens_details": {"cached_tokens": cached}}
        status = "completed" if stop_reason in ("end_turn", "stop_sequence", "tool_use") else "incomplete"
        if status == "incomplete":
            response["incomplete_details"] = {"reason": _INCOMPLETE.get(stop_reason, stop_reason)}
        yield self.encode({"type": f"response.{status}", "response": {**response, "status": status}})

    def _item(self, block: Json, number: str) -> Json:
        if block["type"] == "tool_use":
            call = {"call_id": block["id"], "name": block["name"], "arguments": "".join(_arguments(block))}
            return {"type": "function_call", "id": f"fc_{number}", "status": "completed", **call}
        if block["type"] == "text":
            content: list[Json] = [{"type": "output_text", "text": block["text"], "annotations": []}]
            message = {"role": "assistant", "status": "completed", "content": content}
            return {"type": "message", "id": f"msg_{number}", **message}
        secret = {"encrypted_content": encrypted(self.model, f"rs_{number}")} if self.encrypts else {}
        return {"type": "reasoning", "id": f"rs_{number}", "summary": [], **secret}

    def _item_events(self, block: Json, item: Json, index: int) -> Iterator[bytes | None]:
        at = {"output_index": index, "item_id": item["id"]}
        empty = {key: item[key][:0] for key in ("content", "arguments") if key in item}
        yield self.encode({"type": "response.output_item.added", "output_index": index, "item": item | empty})
        if block["type"] == "text":
            at["content_index"] = 0
            yield self.encode({"type": "response.content_part.added", **at, "part": {**item["content"][0], "text": ""}})
            for piece in _pieces(block["text"]):
                yield self.encode({"type": "response.output_text.delta", **at, "delta": piece, "logprobs": []})
                yield None
        elif block["type"] == "tool_use":
            for piece in _arguments(block):
                yield self.encode({"type": "response.function_call_arguments.delta", **at, "delta": piece})
                yield None
        else:
            yield None
        yield self.encode({"type": "response.output_item.done", "output_index": index, "item": item})


Stream = AnthropicStream | ChatStream | ResponsesStream
