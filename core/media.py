"""Images and PDFs in a conversation, kept within what every vendor takes in one request."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain

from .messages import MEDIA, Message, text_block
from .models import Medium
from .outcome import Json

MOST_MEDIA = 20
MOST_PAGES = 100
MOST_MEDIA_BYTES = 10_000_000
"""In base64."""
_REMOVED = "[{} was here. It was removed to make room.]"
_REFUSED = "[{} was here. It was removed, since the model's API did not take it.]"
_UNREADABLE = "[{} was here. This model cannot take it.]"


def medium_of(block: Json) -> Medium:
    return "images" if block["type"] == "image" else "pdfs"


def media_bytes(media: Iterable[Json]) -> int:
    return sum(len(block["source"]["data"]) for block in media)


def attachments_in(messages: Sequence[Message]) -> list[Json]:
    """The images and PDFs that the user gave, oldest first."""
    return [block for message in messages for block in message["content"] if block["type"] in MEDIA]


def results_in(messages: Sequence[Message]) -> list[Json]:
    """The images and PDFs that tools gave, oldest first."""
    return [part for message in messages for part in _parts_of_results(message) if part["type"] in MEDIA]


def with_room(messages: Sequence[Message]) -> list[Message] | None:
    """The messages without their oldest images and PDFs, or None if one request can hold them all.

    Results that the model has seen go first, and down to half of each limit, so that the prompt cache is seldom lost.
    The user's latest attachments go last.
    """
    seen = results_in(messages[:-1])
    *earlier, latest = [its for message in messages if (its := attachments_in([message]))] or [[]]
    others = [*chain.from_iterable(earlier), *results_in(messages[-1:]), *latest]
    if _fit([*seen, *others]):
        return None
    removed: list[Json] = []
    while seen and not _fit([*seen, *others], share=0.5):
        removed.append(seen.pop(0))
    while not _fit(others):
        removed.append(others.pop(0))
    return _replaced(messages, removed, _REMOVED)


def with_fewer_results(messages: Sequence[Message]) -> list[Message]:
    """The messages without the older half of the images and PDFs that tools gave."""
    results = results_in(messages)
    return _replaced(messages, results[: (len(results) + 1) // 2], _REFUSED)


def readable_by(takes: Collection[Medium], block: Json) -> Json:
    """A block with a note in place of each image or PDF that a model cannot take."""
    if block["type"] in MEDIA and medium_of(block) not in takes:
        return _note(block, _UNREADABLE)
    if block["type"] == "tool_result" and not isinstance(block["content"], str):
        return {**block, "content": [readable_by(takes, part) for part in block["content"]]}
    return block


def _fit(media: Sequence[Json], share: float = 1) -> bool:
    return (
        len(media) <= MOST_MEDIA * share
        and sum(block.get("pages", 0) for block in media) <= MOST_PAGES * share
        and media_bytes(media) <= MOST_MEDIA_BYTES * share
    )


def _parts_of_results(message: Message) -> Iterator[Json]:
    for block in message["content"]:
        if block["type"] == "tool_result" and not isinstance(block["content"], str):
            yield from block["content"]


def _replaced(messages: Sequence[Message], removed: Sequence[Json], note: str) -> list[Message]:
    gone = set(map(id, removed))

    def kept(block: Json) -> Json:
        if block["type"] == "tool_result" and not isinstance(block["content"], str):
            return {**block, "content": list(map(kept, block["content"]))}
        return _note(block, note) if id(block) in gone else block

    return [{"role": message["role"], "content": list(map(kept, message["content"]))} for message in messages]


def _note(block: Json, note: str) -> Json:
    return text_block(note.format("An image" if block["type"] == "image" else "A PDF"))
