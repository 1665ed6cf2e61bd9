"""From a draft to a reply that is safe to keep. Only an ending that is known to be good makes an answer."""

from collections.abc import Collection

from pydantic_core import to_json

from ...core.messages import acceptable
from ...core.native import public, signed_by
from ...core.outcome import Json, Outcome, Reply, Stop
from ...core.terminal import one_line
from ...core.typed import parse_arguments, storable
from .provider import MOST_REPLY_BYTES, Draft

CUT_OFF = Outcome(reply=Reply([], "cut_off"))
_CALLS = ("tool_use", "tool_calls", "function_call")
_STOPS: dict[Stop, tuple[str, ...]] = {
    "done": ("end_turn", "stop_sequence", "stop", "eos", "eos_token", "complete", "completed", *_CALLS),
    "paused": ("pause_turn",),
    "cut_off": ("max_tokens", "max_output_tokens", "length", "reasoning_deadline_exceeded"),
    "refused": ("refusal", "content_filter", "safety", "sensitive", "recitation", "prohibited_content", "blocklist"),
}
_OVERFLOWS = ("model_context_window_exceeded", "model_length")
_OUTAGES = ("error", "insufficient_system_resource", "network_error", "abort", "overloaded", "timeout")


def outcome_of(draft: Draft, *, server: str, used_ids: Collection[str], step: int) -> Outcome:
    """The reply in a draft, or the failure that the draft amounts to."""
    if draft.ending is None:
        return Outcome("The model's stream ended before its reply did.", "unavailable")
    ending = one_line(draft.ending.lower(), 100)
    if ending in _OVERFLOWS:
        return Outcome("The reply ran past the model's context window.", "permanent", overflow=True)
    # Gemini adds its own reason, as in "content_filter: RECITATION".
    stop: Stop | None = next((stop for stop, words in _STOPS.items() if ending.partition(":")[0] in words), None)
    if not stop:
        return Outcome(f"The reply broke off ({ending}).", "unavailable" if ending in _OUTAGES else "tool_error")
    whole = stop in ("done", "paused")
    blocks = [block for block in draft.content if whole or block["type"] == "text"]
    blocks = acceptable(blocks, used_ids, step)
    content: list[Json] = storable(public(blocks) if draft.refuses_odd_ids else signed_by(blocks, server), depth=-1)
    reply = Reply(content, stop, unreadable=_parse_calls(content))
    if len(to_json(content)) > MOST_REPLY_BYTES:
        return CUT_OFF
    if ending in _CALLS and not reply.calls:
        return Outcome("The reply ended for a call, but its server passed none on.", "tool_error")
    if stop == "refused":
        return Outcome(f"The model refused ({draft.detail})." if draft.detail else "The model refused.", reply=reply)
    return Outcome(reply=reply)


def _parse_calls(content: list[Json]) -> dict[str, str]:
    """Give each call its arguments as a value. Returns, by call ID, why some could not be read."""
    unreadable: dict[str, str] = {}
    for block in content:
        if block["type"] == "tool_use" and not isinstance(block.get("input"), dict):
            try:
                block["input"] = parse_arguments(block.get("input") or "")
            except ValueError as error:
                block["input"] = {}
                unreadable[block["id"]] = f"The arguments are not valid JSON: {error}"
    return unreadable
