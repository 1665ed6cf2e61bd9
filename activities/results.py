"""From the value that a function returns to the text and images that the model gets."""

import dataclasses
import inspect
import json
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

from ..core.outcome import Json, Outcome
from ..core.typed import MAX_DEPTH
from .capture import OutputRules, bounded
from .media import MediaError, Shown, kind_of, show_file, show_image

_MOST_A_RESULT = 20


def returned(value: object, rules: OutputRules) -> Outcome:
    """The outcome of a function that returned this value."""
    if isinstance(value, Outcome):
        return value
    if value is None or isinstance(value, str):
        return Outcome(bounded(value or "", rules))
    gallery = Gallery(rules.media_bytes)
    text = gallery.add(value) if is_media(value) else _as_json(value, gallery)
    if text is None:
        kind = type(value).__name__
        return Outcome(f"It ran, but returned a {kind} that JSON cannot hold; return text or plain data.", "tool_error")
    return Outcome(bounded(text, rules), images=tuple(gallery.blocks))


async def gathered(value: Any) -> Any:
    """What an async tool comes to: a coroutine's result, or all that a generator yields."""
    if inspect.isawaitable(value):
        value = await value
    return [item async for item in value] if inspect.isasyncgen(value) else value


def is_media(value: object) -> bool:
    """Whether it is a Pillow image, or the bytes of an image or a PDF."""
    if isinstance(value, bytes | bytearray):
        return kind_of(bytes(value[:64])) is not None
    pillow = sys.modules.get("PIL.Image")
    return pillow is not None and isinstance(value, pillow.Image)


class Gallery:
    """The images and PDFs of one result, within the bytes that it may take."""

    def __init__(self, room: int) -> None:
        self.blocks: list[Json] = []
        self._room = room

    def add(self, media: Any) -> str:
        """Add one, and return the text that stands for it."""
        try:
            if len(self.blocks) == _MOST_A_RESULT:
                raise MediaError(f"comes after {_MOST_A_RESULT} others")
            shown = self._show(media)
        except MediaError as error:
            return f"[Left out: a file that {error}.]"
        self.blocks.append(shown.block)
        self._room -= len(shown.block["source"]["data"])
        return f"[{shown.caption}]"

    def _show(self, media: Any) -> Shown:
        if isinstance(media, bytes | bytearray):
            return show_file(bytes(media), name="result.pdf", room=self._room)
        return show_image(media, self._room)


def _as_json(value: object, gallery: Gallery) -> str | None:
    """None for an object that has nothing to show but its address."""
    with suppress(TypeError, ValueError, RecursionError):
        return json.dumps(value, ensure_ascii=False)
    from pydantic_core import to_json

    is_opaque = type(value).__repr__ is object.__repr__ and type(value).__str__ is object.__str__
    if not isinstance(value, Mapping | list | tuple):
        with suppress(Exception):
            return to_json(value).decode()
        if is_opaque:
            return None
    plain = _plain(value, gallery, ())
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False, separators=(",", ":"))


def _plain(value: Any, gallery: Gallery, above: tuple[int, ...]) -> Any:
    """A value as JSON can hold it. Each part that it cannot hold is given as text."""
    if value is None or isinstance(value, str | int | float):
        return value
    if is_media(value):
        return gallery.add(value)
    if id(value) in above or len(above) > MAX_DEPTH:
        return "[a cycle, or nested too deeply]"
    above = (*above, id(value))
    if isinstance(value, Mapping):
        items = cast(Mapping[Any, Any], value).items()
        return {str(_plain(key, gallery, above)): _plain(item, gallery, above) for key, item in items}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item, gallery, above) for item in cast(list[Any], value)]
    from pydantic import BaseModel
    from pydantic_core import to_jsonable_python

    with suppress(Exception):
        return to_jsonable_python(value, by_alias=True)
    if isinstance(value, BaseModel):
        with suppress(Exception):
            return _plain(value.model_dump(by_alias=True, warnings=False), gallery, above)
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name), gallery, above) for field in dataclasses.fields(value)}
    # As numpy's arrays and numbers have it.
    with suppress(Exception):
        return _plain(value.tolist(), gallery, above)
    with suppress(Exception):
        return str(value)
    return f"[a {type(value).__name__}]"
