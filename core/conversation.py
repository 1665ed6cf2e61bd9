"""The conversation that the model sees, folded from the journal. Workers and readers share this one fold."""

import copy
from collections.abc import Sequence

from .compaction import compact, worth_keeping
from .journal import Answered, Attached, Compacted, Entry, Replied, Retooled, Said, Shed, Switched
from .media import with_fewer_results, with_room
from .messages import MEDIA, Message, append, blocks_of, result_block, text_block, tokens, without_thinking
from .native import without_native
from .outcome import Json, Outcome


class Conversation:
    """The messages of the next request to the model."""

    def __init__(self, messages: Sequence[Message] = (), user_messages: Sequence[str] = ()) -> None:
        self.user_messages = list(user_messages)
        """The user's own, which outlive every compaction."""
        self.unreadable: dict[str, str] = {}
        """Of the last reply: by call ID, why its arguments could not be read."""
        self._replace(list(messages))
        self._make_room()

    def copy(self) -> Conversation:
        other = copy.copy(self)
        other.messages = list(self.messages)
        other.call_ids = set(self.call_ids)
        return other

    def apply(self, entry: Entry, source: Outcome | None) -> Message | None:
        """Fold one entry in, and return the blocks that it adds."""
        match entry:
            case Said():
                if entry.by_user:
                    self.user_messages = worth_keeping([*self.user_messages, entry.text])
                return self._add("user", [text_block(entry.text)])
            case Attached() if source:
                return self._add("user", list(source.images), has_media=True)
            case Replied() if source and source.reply:
                self.call_ids.update(call.id for call in source.reply.calls)
                self.unreadable = source.reply.unreadable
                return self._add("assistant", source.reply.content)
            # The one call of an `exec` has no model to tell.
            case Answered() if entry.call in self.call_ids:
                text = "\n".join(filter(None, (entry.text, source and source.text, entry.remark)))
                images = source.images if source else ()
                result = result_block(entry.call, text, entry.is_error, images)
                return self._add("user", [result], has_media=bool(images))
            case Compacted():
                summary = source.reply.text if source and source.reply else ""
                self._replace(compact(self.messages, self.user_messages, summary, entry.keep_tokens))
            case Switched() | Retooled(new_prefix=True):
                self.drop_thinking()
            case Shed(what="thinking"):
                self._replace(without_native(without_thinking(self.messages)))
            case Shed(what="media"):
                self._replace(without_thinking(with_fewer_results(self.messages)))
            case _:
                pass
        return None

    def drop_thinking(self) -> None:
        self._replace(without_thinking(self.messages))

    def unsay(self) -> None:
        """Take back what the user has said since the last reply."""
        if not self.messages or self.messages[-1]["role"] != "user":
            return
        *messages, last = self.messages
        said = [block["text"] for block in last["content"] if block.get("text") in self.user_messages]
        self.user_messages = [text for text in self.user_messages if text not in said]
        rest = [block for block in last["content"] if block.get("text") not in said and block["type"] not in MEDIA]
        append(messages, "user", rest)
        self._replace(messages)

    def _add(self, role: str, blocks: list[Json], *, has_media: bool = False) -> Message:
        append(self.messages, role, blocks)
        self.tokens += tokens(blocks)
        if has_media:
            self._make_room()
        return {"role": role, "content": blocks}

    def _make_room(self) -> None:
        if fewer := with_room(self.messages):
            self._replace(without_thinking(fewer))

    def _replace(self, messages: list[Message]) -> None:
        self.messages = messages
        self.tokens = sum(tokens(message["content"]) for message in messages)
        self.call_ids: set[str] = {block["id"] for block in blocks_of(messages, "tool_use")}
