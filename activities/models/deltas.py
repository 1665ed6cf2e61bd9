"""Putting together the fields that a chat server streams beside its reply, whatever it calls them."""

from collections.abc import Sequence
from typing import Any, cast

from ...core.outcome import Json

_TEXT_KEYS = ("reasoning", "thinking", "thought", "text", "content", "summary")
_IDENTITY = ("type", "index", "id")


def joined(pieces: Sequence[Json]) -> Json:
    """One object from the pieces in which it came. Keys that never had a value are left out."""
    values: dict[str, list[Any]] = {}
    for piece in pieces:
        for key, value in piece.items():
            if value is not None:
                values.setdefault(key, []).append(value)
    return {key: _joined_value(key, its) for key, its in values.items()}


def joined_items(items: Sequence[Any]) -> list[Any]:
    """A list from the items in which it came. Neighbours that are pieces of one item become that item."""
    groups: list[list[Any]] = []
    for item in items:
        if groups and _continues(groups[-1][0], item):
            groups[-1].append(item)
        else:
            groups.append([item])
    return [joined(group) if len(group) > 1 else group[0] for group in groups]


def _joined_value(key: str, values: list[Any]) -> Any:
    if all(isinstance(value, str) for value in values):
        texts = [text for text in values if text]
        # A label such as `format` comes again with each piece.
        is_label = len(set(texts)) == 1 and not key.startswith(_TEXT_KEYS)
        return texts[0] if is_label else "".join(texts)
    if all(isinstance(value, dict) for value in values):
        return joined(values)
    if all(isinstance(value, list) for value in values):
        return joined_items([item for value in values for item in value])
    return values[-1]


def _continues(first: Any, item: Any) -> bool:
    if not isinstance(first, dict) or not isinstance(item, dict):
        return False
    one = cast(Json, first)
    other = cast(Json, item)
    is_streamed = any(key.startswith(_TEXT_KEYS) for key in one)
    return is_streamed and all(other.get(key) in (None, one.get(key)) for key in _IDENTITY)
