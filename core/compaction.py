"""Making a context shorter: a summary for the old turns, and the recent ones as they were."""

import json
from collections.abc import Sequence

from .conversation import CHARS_PER_TOKEN, Message, result_text, text_block, tokens, without_thinking
from .outcome import Json
from .terminal import clip

_ASK = (
    "Summarise this record of an agent's work, for the agent to go on from. Keep what was done and found, "
    "exact names, paths and figures, every write that happened or may have happened, and what is left to do. "
    "Answer with the summary alone."
)
_SUMMARY_LEAD = "Earlier steps were removed to save space. What happened in them:\n\n"
_LATER_WORDS_CHARS = 20_000


def split(context: Sequence[Message], keep_tokens: int) -> int:
    """Where the kept turns begin: at a reply, so that no call loses its result. The last reply is always kept."""
    start, total = len(context), 0
    for index in range(len(context) - 1, 0, -1):
        total += tokens(context[index]["content"])
        if context[index]["role"] == "assistant":
            if total > keep_tokens and start < len(context):
                break
            start = index
    return start


def summary_request(context: Sequence[Message], keep_tokens: int, limit_tokens: int) -> Message:
    """The old turns as plain text within a limit, so that the request fits however long the context is."""
    record = _digest(context[: split(context, keep_tokens)], limit_tokens * CHARS_PER_TOKEN)
    return {"role": "user", "content": [text_block(f"<record>\n{record}\n</record>\n\n{_ASK}")]}


def compact(context: Sequence[Message], words: Sequence[str], summary: str, keep_tokens: int) -> list[Message]:
    """`words` are the user's own, and stay verbatim. With no summary, excerpts of the old turns stand in."""
    start, chars = split(context, keep_tokens), keep_tokens * CHARS_PER_TOKEN
    summary = clip(summary.strip(), max(chars, 2000)) or _digest(context[:start], chars // 2, skip=words)
    kept = without_thinking(context[start:])
    if sum(tokens(message["content"]) for message in kept) > 2 * keep_tokens:
        share = max(200, 2 * chars // sum(len(message["content"]) for message in kept))
        kept = [Message(role=m["role"], content=[_shrink(b, share, words) for b in m["content"]]) for m in kept]
    recent = {block.get("text") for message in kept for block in message["content"]}
    opening = [text_block(text) for text in words if text not in recent]
    return [{"role": "user", "content": [*opening, text_block(_SUMMARY_LEAD + summary)]}, *kept]


def worth_keeping(words: Sequence[str]) -> list[str]:
    """The task and the user's latest message, whatever their length, and as many before it as are short."""
    later: list[str] = []
    for text in reversed(words[1:]):
        if later and sum(map(len, later)) + len(text) > _LATER_WORDS_CHARS:
            break
        later.append(text)
    return [*words[:1], *reversed(later)]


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


def _shrink(block: Json, chars: int, words: Sequence[str]) -> Json:
    if block["type"] == "tool_result":
        return {**block, "content": clip(result_text(block), chars)}
    if block["type"] == "tool_use" and len(spelled := json.dumps(block["input"], ensure_ascii=False)) > chars:
        return {**block, "input": {"shortened": clip(spelled, chars)}}
    if block["type"] == "text" and block["text"] not in words:
        return text_block(clip(block["text"], chars))
    return block
