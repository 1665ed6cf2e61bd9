"""What a server has attached to its own replies, such as reasoning or a signature. It goes back to no other server.

A block keeps it under `native`: `by` names the server, `fields` is what it attached, and `id` is its ID for a call
where ours differs. A block of the type `native` holds nothing else.
"""

from collections.abc import Collection, Sequence

from .media import readable_by
from .messages import NATIVE, Message, append
from .models import Medium
from .outcome import Json

_PRIVATE_KEYS = (NATIVE, "pages")


def with_fields(block: Json, fields: Json) -> Json:
    """A block of a reply, with what its server has attached to it."""
    return {**block, NATIVE: {"fields": fields}} if fields else block


def fields_of(block: Json) -> Json:
    return block[NATIVE].get("fields", {}) if NATIVE in block else {}


def signed_by(blocks: Sequence[Json], server: str) -> list[Json]:
    """The blocks of a reply, with its server named wherever that has attached something."""
    return [{**block, NATIVE: {**block[NATIVE], "by": server}} if NATIVE in block else block for block in blocks]


def as_seen_by(server: str, takes: Collection[Medium], message: Message, before: Message | None) -> Message:
    """A message with one server's own fields and call IDs, and nobody else's. `before` has the calls it answers."""
    ids: dict[str, str] = {}
    for block in (*(before["content"] if before else ()), *message["content"]):
        if _is_of(server, block) and "id" in block[NATIVE]:
            ids[block["id"]] = block[NATIVE]["id"]
    content: list[Json] = []
    for block in message["content"]:
        if not _is_of(server, block):
            if block["type"] == NATIVE:
                continue
            block = _public(readable_by(takes, block))
        key = "tool_use_id" if block["type"] == "tool_result" else "id"
        content.append({**block, key: ids[block[key]]} if block.get(key) in ids else block)
    return {"role": message["role"], "content": content}


def public(blocks: Sequence[Json]) -> list[Json]:
    """The blocks in Anthropic's shape, as users get them."""
    return [_public(block) for block in blocks if block["type"] != NATIVE]


def without_native(messages: Sequence[Message]) -> list[Message]:
    stripped: list[Message] = []
    for message in messages:
        is_reply = message["role"] == "assistant"
        append(stripped, message["role"], public(message["content"]) if is_reply else message["content"])
    return stripped


def _is_of(server: str, block: Json) -> bool:
    return NATIVE in block and block[NATIVE].get("by") == server


def _public(block: Json) -> Json:
    if block["type"] == "tool_result" and not isinstance(block["content"], str):
        return {**block, "content": public(block["content"])}
    if block.keys().isdisjoint(_PRIVATE_KEYS):
        return block
    return {key: value for key, value in block.items() if key not in _PRIVATE_KEYS}
