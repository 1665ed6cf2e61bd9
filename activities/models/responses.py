"""OpenAI's Responses API. Nothing is stored at the vendor: each request carries the earlier reasoning, encrypted."""

from collections.abc import Iterator

from pydantic_core import to_json

from ...config.endpoints import Endpoint
from ...core.digest import digest
from ...core.messages import MEDIA, NATIVE, Message, result_parts, result_text, text_block
from ...core.native import fields_of, with_fields
from ...core.outcome import Json
from ...core.template import as_text
from .openai import OpenAIClient, data_url, refuses, usage_of
from .provider import Draft, Listener, Prompt, with_messages
from .refusals import Refusal, refusal_of

_ID_CHARS = 64
_WRITTEN_OUT = ("message", "function_call")
"""The items that come word by word. Between them, and in any other, the server may be silent for minutes."""
_TEXT_DELTAS = ("response.output_text.delta", "response.refusal.delta")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.done")


class Responses:
    """The provider for the Responses API."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._client = OpenAIClient(endpoint)

    async def close(self) -> None:
        await self._client.close()

    async def stream(self, prompt: Prompt, draft: Draft, listener: Listener) -> Refusal | None:
        options = prompt.model.options
        body = {
            "model": prompt.model.name,
            "stream": True,
            "store": False,
            "include": None if "no include" in prompt.concessions else ["reasoning.encrypted_content"],
            "instructions": prompt.system,
            "max_output_tokens": options.get("max_tokens"),
            "reasoning": options.get("effort") and {"effort": options["effort"]},
            # In strict mode, which is the default here, every parameter would be required.
            "tools": [{"type": "function", **tool, "strict": False} for tool in prompt.tools],
        }
        content = with_messages(body, prompt.parts(_encode), key=b"input")
        return await self._client.stream("/responses", content, draft, _Reading(draft, listener))

    def concession(self, complaint: str, prompt: Prompt) -> str | None:
        return "no include" if refuses(complaint, "include") or refuses(complaint, "encrypted content") else None


def _encode(message: Message) -> bytes:
    """One of our messages as their items."""
    blocks = message["content"]
    items = map(_item_of_reply, blocks) if message["role"] == "assistant" else _items_of_user(blocks)
    return b",".join(map(to_json, filter(None, items)))


def _item_of_reply(block: Json) -> Json | None:
    fields = fields_of(block)
    if block["type"] == "tool_use":
        call = {"call_id": _id(block["id"]), "name": block["name"], "arguments": to_json(block["input"]).decode()}
        return {"type": "function_call", **fields, **call}
    if block["type"] == "text" and fields:
        part: Json = {"type": "output_text", "text": block["text"], "annotations": []}
        return {"type": "message", "role": "assistant", **fields, "content": [part | fields.get("content", {})]}
    if block["type"] == "text":
        return {"role": "assistant", "content": block["text"]}
    return fields


def _items_of_user(blocks: list[Json]) -> Iterator[Json]:
    for block in blocks:
        if block["type"] == "tool_result":
            parts = result_parts(block)
            output = list(map(_part, parts)) if any(part["type"] in MEDIA for part in parts) else result_text(block)
            yield {"type": "function_call_output", "call_id": _id(block["tool_use_id"]), "output": output}
    if said := [_part(block) for block in blocks if block["type"] != "tool_result"]:
        yield {"role": "user", "content": said}


def _part(block: Json) -> Json:
    if block["type"] == "image":
        return {"type": "input_image", "image_url": data_url(block), "detail": "auto"}
    if block["type"] == "document":
        return {"type": "input_file", "filename": block["title"], "file_data": data_url(block)}
    return {"type": "input_text", "text": block["text"]}


def _id(call: str) -> str:
    return call if len(call) <= _ID_CHARS else digest(call)


class _Reading:
    def __init__(self, draft: Draft, listener: Listener) -> None:
        self._draft = draft
        self._listener = listener
        self._items: list[Json] = []
        self._is_writing = False
        self._has_ended = False
        self._streamed = 0
        """The size of the deltas since the last item was done."""

    def hear(self) -> None:
        if not (self._is_writing or self._has_ended):
            self._listener.progress(then_silent=True)

    def take(self, event: Json) -> Refusal | None:
        kind: str = event.get("type") or ""
        if kind == "error":
            return refusal_of(event, mid_reply=self._draft.size > 0)
        if kind in _ENDINGS:
            self._has_ended = True
            self._listener.progress()
            return self.take_whole({"status": kind.removeprefix("response."), **event["response"]})
        if kind.endswith(".delta"):
            self._take_delta(as_text(event.get("delta")), is_text=kind in _TEXT_DELTAS)
        elif kind == "response.output_item.added":
            self._is_writing = event["item"].get("type") in _WRITTEN_OUT
        elif kind == "response.output_item.done":
            self._take_item(event["item"])
        elif not kind.startswith("response."):
            return None
        self._listener.progress(then_silent=not self._is_writing)
        return None

    def take_whole(self, body: Json) -> Refusal | None:
        usage: Json = body.get("usage") or {}
        draft = self._draft
        draft.usage = usage_of(usage.get("input_tokens"), usage.get("input_tokens_details"), usage.get("output_tokens"))
        if body.get("error") or body.get("status") == "failed":
            return refusal_of(body.get("error"), mid_reply=draft.size > 0)
        # Each item is final when it is done. Some servers give the items only here, and some only there.
        whole: list[Json] = body.get("output") or []
        items = whole if len(whole) > len(self._items) else self._items
        has_answer = any(item.get("phase") == "final_answer" for item in items)
        draft.content = [_block_of(item, has_answer=has_answer) for item in items]
        draft.grow("", blocks=len(items))
        details: Json = body.get("incomplete_details") or {}
        is_refusal = any(part.get("type") == "refusal" for item in items for part in _parts_of(item))
        draft.ending = "refusal" if is_refusal else str(details.get("reason") or body.get("status"))
        return None

    def finish(self, *, said_done: bool) -> None:
        pass

    def _take_delta(self, delta: str, *, is_text: bool) -> None:
        self._draft.grow(delta, blocks=len(self._items))
        self._streamed += len(delta)
        if is_text:
            self._is_writing = True
            self._listener.text(delta)

    def _take_item(self, item: Json) -> None:
        self._items.append(item)
        self._draft.grow("" if self._streamed else item, blocks=len(self._items))
        self._streamed = 0
        self._is_writing = False


def _parts_of(item: Json) -> list[Json]:
    content: list[Json] | str = (item.get("content") or []) if item.get("type") == "message" else []
    return [text_block(content)] if isinstance(content, str) else content


def _block_of(item: Json, *, has_answer: bool) -> Json:
    """An item of the output as one of our blocks, with all that is needed to send the item back."""
    if item.get("type") == "function_call":
        call = {"type": "tool_use", "id": item.get("call_id"), "name": item.get("name")}
        rest = {key: value for key, value in item.items() if key not in ("type", "call_id", "name", "arguments")}
        return with_fields({**call, "input": as_text(item.get("arguments"))}, rest)
    # What the model says on its way to an answer is not a part of that answer.
    if item.get("type") != "message" or (has_answer and item.get("phase") == "commentary"):
        return with_fields({"type": NATIVE}, item)
    parts = _parts_of(item)
    text = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
    rest = {key: value for key, value in item.items() if key not in ("type", "role", "content")}
    if len(parts) == 1 and parts[0].get("annotations"):
        rest["content"] = {"annotations": parts[0]["annotations"]}
    return with_fields(text_block(text), rest)
