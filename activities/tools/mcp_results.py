"""What an MCP tool answers, as text and images for the model."""

import base64
import binascii
import json
from contextlib import suppress
from typing import Any, cast

from ...core.outcome import Json, Outcome
from ...core.typed import mapping_of
from ..capture import OutputRules, bounded
from ..media import kind_of
from ..results import Gallery


def outcome_of(result: Json, output_rules: OutputRules) -> Outcome:
    """The outcome of a call, from its result as the server sent it."""
    is_error = bool(result.get("isError"))
    gallery = Gallery(0 if is_error else output_rules.media_bytes)
    content: Any = result.get("content") or []
    texts = [_text_of(part, gallery) for part in (cast(list[Any], content) if isinstance(content, list) else [content])]
    data = result.get("structuredContent")
    if data is not None and not _is_told_by(data, content, texts):
        texts.append(json.dumps(data, ensure_ascii=False))
    text = bounded("\n".join(texts), output_rules)
    return Outcome(text, "tool_error") if is_error else Outcome(text, images=tuple(gallery.blocks))


def _text_of(part: Any, gallery: Gallery) -> str:
    if not isinstance(part, dict):
        return _spelled(part)
    source = cast(Json, part)
    if isinstance(source.get("resource"), dict):
        source = cast(Json, source["resource"])
    if "text" in source:
        return _spelled(source["text"])
    if source.get("type") == "resource_link":
        return f"[A link to {source.get('name')}: {source.get('uri')}]"
    if not isinstance(encoded := source.get("data") or source.get("blob"), str):
        return _spelled(source)
    with suppress(binascii.Error, ValueError):
        # Not a PDF, whose reader could take without end here in the worker.
        if kind_of(data := base64.b64decode(encoded.rpartition(",")[2])) == "image":
            return gallery.add(data)
        if str(source.get("mimeType")).startswith(("text/", "application/json")):
            return data.decode(errors="replace")
    return f"[Left out: {source.get('mimeType')} of {len(encoded) * 3 // 4:,} bytes, which the model cannot take.]"


def _is_told_by(data: Any, content: Any, texts: list[str]) -> bool:
    """Whether the content says all that the structured content does. Most servers send the same in both."""
    values = list(map(_parsed, texts))
    if data in values:
        return True
    if len(fields := mapping_of(data)) != 1:
        return False
    [(key, inner)] = fields.items()
    is_wrapper = key in ("result", "content") or isinstance(inner, list)
    return is_wrapper and inner in (*texts, *values, texts, values, content)


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def _spelled(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
