"""Servers that speak OpenAI's chat API. Each has ways of its own, which are learnt from its replies and complaints."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, cast

from pydantic_core import to_json

from ...config.endpoints import Endpoint
from ...core.digest import digest
from ...core.messages import MEDIA, NATIVE, Message, result_parts, result_text, text_block
from ...core.models import gpt_version
from ...core.native import fields_of, with_fields
from ...core.outcome import Json
from ...core.template import as_text
from .deltas import joined, joined_items
from .openai import OpenAIClient, data_url, refuses, usage_of
from .provider import Draft, Listener, Prompt, with_messages
from .refusals import Refusal, refusal_of

_FEW_PIECES = 200
_OF_A_DELTA = ("role", "content", "refusal", "tool_calls", "function_call", "index")
_OF_A_CALL = ("index", "id", "type", "function")
_TOKEN_KEYS = ("max_completion_tokens", "max_tokens")
_DEMANDS = {
    "reasoning on each turn": re.compile(r"(?=.*reasoning_content)(?=.*(?:missing|must be|required))", re.DOTALL),
    "a signature on each call": re.compile(r"(?=.*thought.?signature)(?=.*(?:missing|required))", re.DOTALL),
    "short IDs": re.compile(r".*tool.?call.{0,8}\bid\b.{0,200}(?:length|too long)", re.DOTALL),
    "a reply after results": re.compile(r".*role 'user' after role 'tool'", re.DOTALL),
}
"""What some servers want of turns that another model has taken, by the complaint that each makes."""
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""What Gemini takes for a call that it did not make itself."""
_SHORT_ID = re.compile(r"[a-zA-Z0-9]{9}")


class Chat:
    """The provider for the chat completions API."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._client = OpenAIClient(endpoint)
        # Most other servers know only the older key.
        self._token_keys = _TOKEN_KEYS[::-1] if endpoint.declared else _TOKEN_KEYS

    async def close(self) -> None:
        await self._client.close()

    async def stream(self, prompt: Prompt, draft: Draft, listener: Listener) -> Refusal | None:
        name = prompt.model.name
        # OpenAI's models that reason may not even send headers until they have done so.
        listener.progress(then_silent=gpt_version(name) >= (5, 0) or bool(re.match(r"o\d", name)))
        reading = _Reading(draft, listener)
        refusal = await self._client.stream("/chat/completions", self._body(prompt), draft, reading)
        if refusal and reading.finish_reason == "length":
            # A gateway may follow a reply that is cut off with an error that says the same.
            return reading.finish(said_done=False)
        return refusal

    def concession(self, complaint: str, prompt: Prompt) -> str | None:
        demands = [demand for demand, pattern in _DEMANDS.items() if pattern.match(complaint)]
        attached = {key for message in prompt.messages for block in message["content"] for key in fields_of(block)}
        optional = [self._token_keys[0], "stream_options", *sorted(attached)]
        drops = [f"no {key}" for key in optional if refuses(complaint, key)]
        return next((one for one in (*demands, *drops) if one not in prompt.concessions), None)

    def _body(self, prompt: Prompt) -> bytes:
        options = prompt.model.options
        concessions = prompt.concessions
        body = {
            "model": prompt.model.name,
            "stream": True,
            "stream_options": None if "no stream_options" in concessions else {"include_usage": True},
            self._token_keys[f"no {self._token_keys[0]}" in concessions]: options.get("max_tokens"),
            "reasoning_effort": options.get("effort"),
            "tools": [{"type": "function", "function": tool} for tool in prompt.tools],
        }
        system = [to_json({"role": "system", "content": prompt.system})] if prompt.system else []
        return with_messages(body, [*system, *prompt.parts(partial(_encode, concessions=concessions))])


def _encode(message: Message, concessions: Collection[str]) -> bytes:
    """One of our messages as one or more of theirs."""
    if message["role"] == "assistant":
        return to_json(_reply(message["content"], concessions))
    return b",".join(map(to_json, _answers(message["content"], concessions)))


def _reply(blocks: list[Json], concessions: Collection[str]) -> Json:
    text = "\n\n".join(block["text"] for block in blocks if block["type"] == "text")
    calls = [_call(block, concessions) for block in blocks if block["type"] == "tool_use"]
    reply: Json = {"role": "assistant", "content": text or (None if calls else "")}
    if "reasoning on each turn" in concessions:
        reply["reasoning_content"] = " "
    for block in blocks:
        if block["type"] == NATIVE:
            reply |= _kept(fields_of(block), concessions)
    if isinstance(reply["content"], list) and text:
        reply["content"] = [*reply["content"], text_block(text)]
    return {**reply, "tool_calls": calls} if calls else reply


def _call(block: Json, concessions: Collection[str]) -> Json:
    function = {"name": block["name"], "arguments": to_json(block["input"]).decode()}
    call: Json = {"id": _id(block["id"], concessions), "type": "function", "function": function}
    if "a signature on each call" in concessions and not fields_of(block):
        call["extra_content"] = _NO_SIGNATURE
    fields = _kept(fields_of(block), concessions)
    return {**call, **fields, "function": {**function, **fields.get("function", {})}}


def _answers(blocks: list[Json], concessions: Collection[str]) -> Iterator[Json]:
    results = [block for block in blocks if block["type"] == "tool_result"]
    for result in results:
        yield {"role": "tool", "tool_call_id": _id(result["tool_use_id"], concessions), "content": result_text(result)}
    # A tool message holds only text, so images follow it as the user's.
    shown = [part for result in results for part in result_parts(result) if part["type"] in MEDIA]
    rest = [block for block in blocks if block["type"] != "tool_result"]
    parts = [text_block("The images and files from those calls:"), *shown, *rest] if shown else rest
    if parts and results and "a reply after results" in concessions:
        yield {"role": "assistant", "content": "I have the results."}
    if any(part["type"] in MEDIA for part in parts):
        yield {"role": "user", "content": list(map(_part, parts))}
    elif parts:
        yield {"role": "user", "content": "\n\n".join(part["text"] for part in parts)}


def _part(block: Json) -> Json:
    if block["type"] == "image":
        return {"type": "image_url", "image_url": {"url": data_url(block)}}
    if block["type"] == "document":
        return {"type": "file", "file": {"filename": block["title"], "file_data": data_url(block)}}
    return block


def _id(call: str, concessions: Collection[str]) -> str:
    return digest(call, length=9) if "short IDs" in concessions and not _SHORT_ID.fullmatch(call) else call


def _kept(fields: Json, concessions: Collection[str]) -> Json:
    return {key: value for key, value in fields.items() if f"no {key}" not in concessions}


class _Call:
    """One call, as it comes in."""

    def __init__(self, id: object) -> None:
        self.id = id
        self.name = ""
        self.arguments: list[str] = []
        self.attached: list[Json] = []

    @property
    def whole(self) -> Json | None:
        """Its arguments, if they are complete. A server that tells calls apart in no other way sends few pieces."""
        may_be = 0 < len(self.arguments) <= _FEW_PIECES and "".join(self.arguments[-2:]).rstrip().endswith("}")
        return _object_in("".join(self.arguments)) if may_be else None

    def is_repeated_by(self, arguments: str) -> bool:
        again = _object_in(arguments) if arguments.startswith("{") else None
        return again is not None and again == _object_in("".join(self.arguments))

    def block(self) -> Json:
        call = {"type": "tool_use", "id": self.id, "name": self.name, "input": "".join(self.arguments)}
        return with_fields(call, joined(self.attached))


class _Reading:
    def __init__(self, draft: Draft, listener: Listener) -> None:
        self.finish_reason = ""
        self._draft = draft
        self._listener = listener
        self._text: list[str] = []
        self._other_parts: list[Any] = []
        self._attached: list[Json] = []
        self._calls: list[_Call] = []
        self._open: dict[object, _Call] = {}
        self._refused = False

    def hear(self) -> None:
        """Thinking may be withheld for minutes. A reply that has begun should go on."""
        if not (self._text or self._calls or self.finish_reason):
            self._listener.progress(then_silent=True)

    def take(self, event: Json) -> Refusal | None:
        if event.get("object") == "error":
            return refusal_of(event, mid_reply=self._draft.size > 0)
        if usage := event.get("usage"):
            self._count(usage)
        choices: list[Json] = event.get("choices") or []
        for choice in choices[:1]:
            if choice.get("error"):
                return refusal_of(choice, mid_reply=self._draft.size > 0)
            delta: Json = choice.get("delta") or {}
            self.finish_reason = str(choice.get("finish_reason") or self.finish_reason)
            self._take_delta(delta)
            if self.finish_reason or any(value for key, value in delta.items() if key != "role"):
                self._listener.progress()
                self.hear()
        return None

    def take_whole(self, body: Json) -> Refusal | None:
        choices = [{**choice, "delta": choice.get("message")} for choice in body.get("choices", ())]
        return self.take({**body, "choices": choices}) or self.finish(said_done=True)

    def finish(self, *, said_done: bool) -> None:
        # A server that names no reason has still come to its end, if it has counted the reply and said so.
        reason = self.finish_reason or ("stop" if said_done and self._draft.usage else None)
        if not reason and said_done:
            reason = "no reason given"
        fields = {key: value for key, value in joined(self._attached).items() if value not in ([], {})}
        if self._other_parts:
            fields["content"] = joined_items(self._other_parts)
        attached = [with_fields({"type": NATIVE}, fields)] if fields else []
        self._draft.content = [*attached, text_block("".join(self._text)), *(call.block() for call in self._calls)]
        self._draft.ending = "refusal" if self._refused and reason else reason

    def _count(self, usage: Json) -> None:
        details = usage.get("prompt_tokens_details") or {"cached_tokens": usage.get("prompt_cache_hit_tokens")}
        written = usage.get("completion_tokens")
        if all(isinstance(usage.get(key), int) for key in ("total_tokens", "prompt_tokens", "completion_tokens")):
            # Some servers count the thinking in the total alone.
            written = max(usage["completion_tokens"], usage["total_tokens"] - usage["prompt_tokens"])
        self._draft.usage = usage_of(usage.get("prompt_tokens"), details, written) or self._draft.usage

    def _take_delta(self, delta: Json) -> None:
        self._refused = self._refused or bool(delta.get("refusal"))
        content: Any = delta.get("content") or delta.get("refusal") or []
        for part in cast(list[Any], content) if isinstance(content, list) else [content]:
            self._take_content(part)
        if attached := _others(delta, _OF_A_DELTA):
            self._attached.append(attached)
            self._grow(*attached.values())
        for part in delta.get("tool_calls") or ():
            self._take_call(part)

    def _take_content(self, part: Any) -> None:
        if isinstance(part, dict) and cast(Json, part).get("type") != "text":
            self._other_parts.append(part)
            self._grow(cast(Json, part))
        elif text := as_text(cast(Json, part).get("text") if isinstance(part, dict) else part):
            self._grow(text)
            self._text.append(text)
            self._listener.text(text)

    def _take_call(self, part: Json) -> None:
        function: Json = part.get("function") or {}
        name = function.get("name") or ""
        arguments = as_text(function.get("arguments"))
        call = self._call_of(part.get("index"), part.get("id") or "", name, arguments)
        call.name = call.name or name
        # Some servers open a call with empty arguments, and some close it with the whole call once more.
        if arguments.strip() and (call.whole == {} or call.is_repeated_by(arguments)):
            call.arguments.clear()
        call.arguments.append(arguments)
        attached = _others(part, _OF_A_CALL)
        if inside := _others(function, ("name", "arguments")):
            attached["function"] = inside
        if attached:
            call.attached.append(attached)
        self._grow(call.arguments[-1], *attached.values())

    def _call_of(self, index: object, id: object, name: str, arguments: str) -> _Call:
        """The call that a piece belongs to. Some servers put all calls at index 0, and some repeat IDs and names."""
        for call in self._calls if id and name else ():
            if (call.id, call.name) == (id, name) and call.is_repeated_by(arguments):
                return call
        call = self._open.get(index)
        has_new_id = call and id and id != call.id and (name or call.whole is not None)
        follows_whole = call and name and arguments and call.whole is not None
        fills_it = call and id and id == call.id and call.whole == {}
        if not call or has_new_id or (follows_whole and not fills_it):
            call = self._open[index] = _Call(id)
            self._calls.append(call)
        return call

    def _grow(self, *pieces: object) -> None:
        for piece in pieces:
            self._draft.grow(piece, blocks=len(self._calls))


def _object_in(text: str) -> Json | None:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict):
            return cast(Json, value)
    return None


def _others(piece: Json, known: Collection[str]) -> Json:
    """What a server has attached to a piece of its reply."""
    return {key: value for key, value in piece.items() if key not in known and value is not None}
