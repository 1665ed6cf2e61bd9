"""Messages in Anthropic's shape, kept in a form that the API accepts."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import TypedDict

from .outcome import Call, Json

THINKING = ("thinking", "redacted_thinking")
MEDIA = ("image", "document")
NATIVE = "native"
"""See `core.native`."""
IMAGE_TOKENS = 1600
PAGE_TOKENS = 2000
CHARS_PER_TOKEN = 4
_CALL_ID = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_NAME_CHARS = 128
_FOREIGN_ID_CHARS = 10_000


class Message(TypedDict):
    """One turn of the user's or the model's."""

    role: str
    content: list[Json]


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def result_block(call: str, text: str, is_error: bool, images: Sequence[Json] = ()) -> Json:
    text = text if text.strip() else "(no output)"
    content = [text_block(text), *images] if images and not is_error else text
    return {"type": "tool_result", "tool_use_id": call, "content": content, "is_error": is_error}


def result_parts(block: Json) -> list[Json]:
    content = block["content"]
    return [text_block(content)] if isinstance(content, str) else content


def last_words(messages: Sequence[Message]) -> str:
    """The text of the latest reply that has any."""
    for message in reversed(messages):
        text = "".join(block["text"] for block in message["content"] if block["type"] == "text")
        if message["role"] == "assistant" and text.strip():
            return text
    return ""


def result_text(block: Json) -> str:
    return "\n".join(part.get("text", f"[{part['type']}]") for part in result_parts(block))


def append(messages: list[Message], role: str, blocks: Sequence[Json]) -> None:
    """Add blocks so that roles alternate, and results stand before any text.

    A message is replaced, never changed, so that caches can go by identity.
    """
    if not blocks:
        return
    earlier = messages.pop()["content"] if messages and messages[-1]["role"] == role else []
    content = [*earlier, *blocks]
    if earlier and earlier[-1]["type"] != "tool_result" and blocks[0]["type"] == "tool_result":
        content.sort(key=lambda block: block["type"] != "tool_result")
    messages.append({"role": role, "content": content})


def blocks_of(messages: Sequence[Message], kind: str) -> Iterator[Json]:
    return (block for message in messages for block in message["content"] if block["type"] == kind)


def last_calls(messages: Sequence[Message]) -> list[Call]:
    """The calls of the model's last reply, if nothing but their results has followed it."""
    return [Call(block["id"], block["name"], block["input"]) for block in blocks_of(messages[-2:], "tool_use")]


def open_calls(messages: Sequence[Message]) -> list[Call]:
    """The calls that have no result yet."""
    answered = {block["tool_use_id"] for block in blocks_of(messages[-1:], "tool_result")}
    return [call for call in last_calls(messages) if call.id not in answered]


def without_thinking(messages: Sequence[Message]) -> list[Message]:
    """The messages without thinking blocks, which are signed against all that came before them."""
    stripped: list[Message] = []
    for message in messages:
        append(stripped, message["role"], [block for block in message["content"] if block["type"] not in THINKING])
    return stripped


def acceptable(content: Sequence[Json], used_ids: Collection[str], step: int) -> list[Json]:
    """A reply without what an API rejects when it is sent back: blank text, bad call IDs, thinking at the end.

    A call whose ID is replaced keeps the given one for its own server, if that tells it from the reply's other calls.
    """
    kept: list[Json] = []
    ids: set[str] = set()
    for index, block in enumerate(content):
        if block["type"] == "text" and not block["text"].strip():
            continue
        if block["type"] == "tool_use":
            given = str(block.get("id") or "")
            is_distinct = bool(given) and given not in ids
            block = {**block, "id": given, "name": str(block.get("name") or "unnamed")[:_NAME_CHARS]}
            if not is_distinct or not _CALL_ID.fullmatch(given) or given in used_ids:
                block["id"] = f"call_step{step}_{index}"
            if is_distinct and block["id"] != given and len(given) <= _FOREIGN_ID_CHARS:
                block[NATIVE] = {**content[index].get(NATIVE, {}), "id": given}
            ids |= {given, block["id"]}
        kept.append(block)
    while kept and kept[-1]["type"] in (*THINKING, NATIVE):
        kept.pop()
    return kept


def tokens(blocks: Sequence[Json]) -> int:
    """A rough count, for deciding when and what to compact."""
    total = 0
    for block in blocks:
        if block["type"] == "tool_result":
            total += tokens(result_parts(block))
        elif block["type"] == "image":
            total += IMAGE_TOKENS
        elif block["type"] == "document":
            total += PAGE_TOKENS * block.get("pages", 1)
        elif block["type"] == NATIVE:
            total += len(str(block[NATIVE])) // CHARS_PER_TOKEN
        else:
            total += len(block.get("text") or block.get("thinking") or str(block.get("input", ""))) // CHARS_PER_TOKEN
    return total
