"""Making a context shorter: a summary for the old turns, and the recent ones as they were."""

import json
from collections.abc import Sequence

from .media import attachments_in
from .messages import CHARS_PER_TOKEN, Message, result_text, text_block, tokens, without_thinking
from .outcome import Json
from .terminal import clip

_ASK = (
    "Summarise this record of an agent's work, for the agent to go on from. Keep what was done and found, "
    "exact names, paths and figures, every write that happened or may have happened, and what is left to do. "
    "Answer with the summary alone."
)
_SUMMARY_LEAD = "Earlier steps were removed to save space. What happened in them:\n\n"
_LATER_MESSAGES_CHARS = 20_000


def split(messages: Sequence[Message], keep_tokens: int) -> int:
    """Where the kept turns begin: at a reply, so that no call loses its result. The last reply is always kept."""
    start = len(messages)
    total = 0
    for index in range(len(messages) - 1, 0, -1):
        total += tokens(messages[index]["content"])
        if messages[index]["role"] == "assistant":
            if total > keep_tokens and start < len(messages):
                break
            start = index
    return start


def summary_request(messages: Sequence[Message], keep_tokens: int, limit_tokens: int) -> Message:
    """The old turns as plain text within a limit, so that the request fits however long the context is."""
    record = _digest(messages[: split(messages, keep_tokens)], limit_tokens * CHARS_PER_TOKEN)
    return {"role": "user", "content": [text_block(f"<record>\n{record}\n</record>\n\n{_ASK}")]}


def compact(messages: Sequence[Message], user_messages: Sequence[str], summary: str, keep_tokens: int) -> list[Message]:
    """Replace the old turns with a summary, or with excerpts if there is none. The user's words and files stay."""
    start = split(messages, keep_tokens)
    chars = keep_tokens * CHARS_PER_TOKEN
    summary = clip(summary.strip(), max(chars, 2000)) or _digest(messages[:start], chars // 2, skip=user_messages)
    kept = without_thinking(messages[start:])
    if sum(tokens(message["content"]) for message in kept) > 2 * keep_tokens:
        share = max(200, 2 * chars // sum(len(message["content"]) for message in kept))
        kept = [Message(role=m["role"], content=[_shrink(b, share, user_messages) for b in m["content"]]) for m in kept]
    recent = {block.get("text") for message in kept for block in message["content"]}
    opening = [text_block(text) for text in user_messages if text not in recent]
    opening += attachments_in(messages[:start])
    return [{"role": "user", "content": [*opening, text_block(_SUMMARY_LEAD + summary)]}, *kept]


def worth_keeping(user_messages: Sequence[str]) -> list[str]:
    """The task and the user's latest message, whatever their length, and as many before it as are short."""
    later: list[str] = []
    for text in reversed(user_messages[1:]):
        if later and sum(map(len, later)) + len(text) > _LATER_MESSAGES_CHARS:
            break
        later.append(text)
    return [*user_messages[:1], *reversed(later)]


def _digest(messages: Sequence[Message], chars: int, skip: Sequence[str] = ()) -> str:
    lines = [_line(m["role"], b) for m in messages for b in m["content"] if b.get("text") not in skip]
    lines = [line for line in lines if line]
    share = max(200, chars // max(1, len(lines)))
    # The first message holds the previous summary, which stands for far more than one turn.
    first = len(messages[0]["content"]) if messages else 0
    return clip(
        "\n".join(clip(line, max(share, chars // 4) if i < first else share) for i, line in enumerate(lines)), chars
    )


def _line(role: str, block: Json) -> str:
    match block["type"]:
        case "text":
            return f"{role}: {block['text']}"
        case "tool_use":
            return f"call {block['name']}: {json.dumps(block['input'], ensure_ascii=False)}"
        case "tool_result":
            return f"{'error' if block['is_error'] else 'result'}: {result_text(block)}"
        case _:
            return ""


def _shrink(block: Json, chars: int, user_messages: Sequence[str]) -> Json:
    if block["type"] == "tool_result":
        return {**block, "content": clip(result_text(block), chars)}
    if block["type"] == "tool_use" and len(spelled := json.dumps(block["input"], ensure_ascii=False)) > chars:
        return {**block, "input": {"shortened": clip(spelled, chars)}}
    if block["type"] == "text" and block["text"] not in user_messages:
        return {**block, "text": clip(block["text"], chars)}
    return block
