"""The model's context in one execution, folded from the journal. Workers and readers share this one fold."""

from collections.abc import Sequence

from .compaction import compact, worth_keeping
from .conversation import Message, append, blocks_of, result_block, text_block, tokens, without_thinking
from .journal import Answered, Compacted, Entry, Replied, Said, Switched
from .outcome import Json, Outcome


class Transcript:
    def __init__(self, context: Sequence[Message] = (), words: Sequence[str] = ()) -> None:
        self.words = list(words)
        """The user's own, which outlive every compaction."""
        self.position = 0
        """How many of the execution's entries are folded in."""
        self._replace(list(context))

    def apply(self, entry: Entry, source: Outcome | None) -> Message | None:
        """Fold one entry in, and give what it adds to the conversation."""
        self.position += 1
        match entry:
            case Said():
                if entry.by_user:
                    self.words = worth_keeping([*self.words, entry.text])
                return self._add("user", [text_block(entry.text)])
            case Replied() if source and source.reply:
                self.call_ids.update(call.id for call in source.reply.calls)
                return self._add("assistant", source.reply.content)
            case Answered():
                text = "\n".join(filter(None, (entry.text, source and source.text, entry.remark)))
                return self._add(
                    "user", [result_block(entry.call, text, entry.is_error, source.images if source else ())]
                )
            case Compacted():
                summary = source.reply.text if source and source.reply else ""
                self._replace(compact(self.context, self.words, summary, entry.keep_tokens))
            case Switched():
                self._replace(without_thinking(self.context))
            case _:
                pass
        return None

    def unsay(self) -> None:
        """Take back what the user has said since the last reply."""
        if self.context and (last := self.context[-1])["role"] == "user":
            said = [block["text"] for block in last["content"] if block.get("text") in self.words]
            context, self.words = self.context[:-1], [text for text in self.words if text not in said]
            append(context, "user", [block for block in last["content"] if block.get("text") not in said])
            self._replace(context)

    def _add(self, role: str, blocks: list[Json]) -> Message:
        append(self.context, role, blocks)
        self.tokens += tokens(blocks)
        return {"role": role, "content": blocks}

    def _replace(self, context: list[Message]) -> None:
        self.context = context
        self.tokens = sum(tokens(message["content"]) for message in context)
        self.call_ids: set[str] = {block["id"] for block in blocks_of(context, "tool_use")}
