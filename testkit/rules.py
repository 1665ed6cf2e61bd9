"""What the model APIs reject."""

import base64
import io
import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from ..core.digest import digest
from ..core.messages import THINKING, text_block
from ..core.models import claude_version
from ..core.offer import PARAMETER_NAME
from ..core.outcome import Json
from .vendors import ChatVendor, encrypted

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_FIELDS = {
    "model", "max_tokens", "messages", "stream", "system", "tools", "tool_choice", "thinking", "output_config",
    "cache_control", "metadata", "stop_sequences", "anthropic_version",
}  # fmt: skip
_BLOCK_FIELDS = {
    "text": {"text", "citations"},
    "image": {"source"},
    "document": {"source", "title"},
    "tool_use": {"id", "name", "input", "caller"},
    "tool_result": {"tool_use_id", "content", "is_error"},
    "thinking": {"thinking", "signature"},
    "redacted_thinking": {"data"},
}


_FEW_IMAGES = 20
_MOST_IMAGES = 100


def assert_well_formed(messages: Sequence[Any]) -> None:
    """Fail unless Claude's API would take this conversation: above all, each call has its one result."""
    if problems := list(_conversation(messages)):
        raise AssertionError("; ".join(problems[:5]))


def signature(request: Json, messages: Sequence[Json], thought: str) -> str:
    said = [[_unmarked(block) for block in _blocks(message)] for message in messages]
    return f"signed-{digest(request.get('model'), request.get('system'), request.get('tools'), said, thought)}"


def anthropic_problems(request: Json) -> Iterator[str]:
    yield from (f"{key}: Extra inputs are not permitted" for key in request.keys() - _FIELDS)
    yield from (f"{key}: Field required" for key in ("max_tokens", "messages") if not request.get(key))
    tools: list[Json] = request.get("tools", [])
    if len({tool["name"] for tool in tools}) < len(tools):
        yield "tools: names must be unique"
    for tool in tools:
        if not _NAME.fullmatch(tool["name"]):
            yield f"tools: {tool['name']} is not a valid name"
        yield from schema_problems(tool["name"], json.dumps(tool["input_schema"]))
    yield from _option_problems(request)
    messages: list[Json] = request.get("messages", [])
    yield from _conversation(messages)
    yield from _image_problems(messages)
    if messages and messages[-1]["role"] == "assistant" and _blocks(messages[-1])[-1]["type"] == "text":
        yield "messages: this model does not take a prefilled reply"
    for index, message in enumerate(messages):
        for block in _blocks(message):
            signed = block["type"] == "thinking" and block.get("signature", "").startswith("signed-")
            if signed and block["signature"] != signature(request, messages[:index], block["thinking"]):
                yield f"messages.{index}: a thinking block, or what came before it, was changed"


def responses_problems(request: Json) -> Iterator[str]:
    for tool in request.get("tools", []):
        yield from _function_problems(tool)
    items: list[Json] = [] if isinstance(request["input"], str) else request["input"]
    waiting: list[str] = []
    for index, (item, following) in enumerate(zip(items, [*items[1:], Json()], strict=False)):
        kind = item.get("type", "message")
        if kind == "function_call":
            waiting.append(item["call_id"])
        elif kind == "function_call_output" and item["call_id"] in waiting:
            waiting.remove(item["call_id"])
        elif kind == "function_call_output":
            yield f"No tool call found for function call output with call_id {item['call_id']}."
        elif kind == "reasoning" and item.get("encrypted_content") != encrypted(request["model"], item["id"]):
            yield f"The encrypted content for item {item['id']} could not be verified."
        elif kind == "reasoning" and following.get("role", "assistant") != "assistant":
            yield f"Item '{item['id']}' of type 'reasoning' was provided without its required following item."
        elif item.get("role") == "user" and (waiting or not item["content"]):
            yield f"input.{index}: it is empty, or comes before the output of a call"
    yield from (f"No tool output found for function call {call}." for call in waiting)


def chat_problems(request: Json) -> Iterator[str]:
    waiting: list[str] = []
    for tool in request.get("tools", []):
        yield from _function_problems(tool["function"])
    yield from ChatVendor(request["model"]).problems(request)
    messages: list[Json] = [*request["messages"], {"role": "end", "content": "."}]
    for index, message in enumerate(messages):
        if message["role"] == "tool":
            if message.get("tool_call_id") not in waiting or not isinstance(message["content"], str):
                yield f"messages.{index}: a tool message must be text, and answer a call before it"
            waiting = [call for call in waiting if call != message.get("tool_call_id")]
            continue
        if waiting:
            yield f"messages.{index}: no tool message answers {waiting[0]}"
        waiting = [call["id"] for call in message.get("tool_calls", [])]
        if len(set(waiting)) < len(waiting) or not all(waiting) or not (waiting or message["content"]):
            yield f"messages.{index}: it is empty, or has a missing or repeated call ID"


@lru_cache(maxsize=4096)
def schema_problems(tool: str, spelled: str) -> tuple[str, ...]:
    """What Claude or OpenAI would refuse in a tool's schema, which is given as JSON."""
    from jsonschema import Draft202012Validator, SchemaError

    schema = json.loads(spelled)
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        return (f"tools: the schema of {tool} is not valid in draft 2020-12: {error.message:.200}",)
    problems = [f"its key {name!r}" for name in schema.get("properties", ()) if not PARAMETER_NAME.fullmatch(name)]
    problems += [f"{keyword} at the top" for keyword in ("oneOf", "anyOf", "allOf", "enum", "not") if keyword in schema]
    if schema.get("type") != "object":
        problems.append("a root type other than object")
    return tuple(f"tools: the schema of {tool} is not allowed, for {problem}" for problem in problems)


def _function_problems(function: Json) -> Iterator[str]:
    if not _NAME.fullmatch(name := function["name"]) or len(name) > 64:
        yield f"tools: {name} is not a valid name"
    if function.get("parameters"):
        yield from schema_problems(name, json.dumps(function["parameters"]))


def _option_problems(request: Json) -> Iterator[str]:
    thinking: Json = request.get("thinking") or {}
    if thinking.get("type") == "enabled" and not 0 < thinking.get("budget_tokens", 0) < request.get("max_tokens", 0):
        yield "thinking.enabled.budget_tokens: Field required, and less than max_tokens"
    if claude_version(request.get("model", "")) == ("haiku", (4, 5)) and "effort" in request.get("output_config", ()):
        yield "This model does not support the effort parameter."


def _image_problems(messages: Sequence[Json]) -> Iterator[str]:
    blocks = [block for message in messages for block in _blocks(message)]
    blocks += [
        part for block in blocks if block["type"] == "tool_result" and block.get("content") for part in _blocks(block)
    ]
    if not (images := [block["source"]["data"] for block in blocks if block["type"] == "image"]):
        return
    from PIL import Image

    widest = 8000 if len(images) <= _FEW_IMAGES else 2000
    if len(images) > _MOST_IMAGES:
        yield f"too many images: {len(images)} > {_MOST_IMAGES}"
    for data in images:
        if len(data) > 5 * 2**20 or max(Image.open(io.BytesIO(base64.b64decode(data))).size) > widest:
            yield f"an image exceeds 5 MB, or the most for a side in this request: {widest} pixels"


def _blocks(message: Json) -> list[Json]:
    return [text_block(message["content"])] if isinstance(message["content"], str) else message["content"]


def _unmarked(block: Json) -> Json:
    return {key: value for key, value in block.items() if key != "cache_control"}


def _conversation(messages: Sequence[Json]) -> Iterator[str]:
    seen: set[str] = set()
    waiting: list[str] = []
    for index, message in enumerate(messages):
        blocks = _blocks(message)
        at = f"messages.{index}"
        if not blocks or (index == 0 and message["role"] != "user"):
            yield f"{at}: it is empty, or opens the conversation without being the user's"
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        if sorted(results) != sorted(waiting) or (results and message["role"] != "user"):
            yield f"{at}: its results {results} do not match the calls before it, {waiting}"
        if any(block["type"] != "tool_result" for block in blocks[: len(results)]):
            yield f"{at}: results must come first"
        if blocks and blocks[-1]["type"] in THINKING:
            yield f"{at}: it ends in thinking"
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for call in waiting:
            if call in seen or not _NAME.fullmatch(call):
                yield f"{at}: the call ID {call!r} is repeated or not valid"
            seen.add(call)
        yield from (f"{at}: {problem}" for block in blocks for problem in _block(block))
    if waiting:
        yield f"the calls {waiting} have no results"


def _block(block: Json) -> Iterator[str]:
    kind = block["type"]
    if kind in _BLOCK_FIELDS and (extra := _unmarked(block).keys() - {"type", *_BLOCK_FIELDS[kind]}):
        yield f"a {kind} block has unknown fields {sorted(extra)}"
    if kind == "text" and not block["text"].strip():
        yield "a text block is blank"
    if kind == "tool_use" and not isinstance(block["input"], dict):
        yield "a call's input must be an object"
    if kind == "tool_result":
        parts = _blocks(block) if block.get("content") else []
        if block.get("is_error") and (not parts or any(part["type"] != "text" for part in parts)):
            yield "an error result must be text, and not empty"
        yield from (problem for part in parts for problem in _block(part))
