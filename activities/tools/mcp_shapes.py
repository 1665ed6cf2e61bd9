"""What MCP allows in names, schemas and results, in the forms that model APIs accept."""

import base64
import io
import json
import re
from collections.abc import Collection
from typing import Any

from mcp import types
from PIL import Image

from ...core.digest import digest
from ...core.outcome import Json, Outcome
from ...core.typed import storable
from ..capture import OutputRules, bounded

_NAME_CHARS = 64
_COMBINERS = ("oneOf", "anyOf", "allOf")
_IMAGE_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_WIDEST_IMAGE = 8000


def tool_name(server: str, name: str, siblings: Collection[str]) -> str:
    """The same for one tool whatever the order in which its server lists them."""

    def plain(name: str) -> str:
        return f"{server}__{re.sub(r'[^a-zA-Z0-9_-]', '_', name)}"

    spelled = plain(name)
    clashes = spelled != f"{server}__{name}" and sum(plain(other) == spelled for other in siblings) > 1
    return (
        f"{spelled[: _NAME_CHARS - 7]}_{digest(name, length=6)}" if clashes or len(spelled) > _NAME_CHARS else spelled
    )


def object_schema(schema: Json) -> Json:
    """With no combiner at the top. The server's own schema still judges each call."""
    schema = storable(schema)
    properties: Json = dict(schema.get("properties") or {})
    combined: Json = {key: schema[key] for key in _COMBINERS if key in schema}
    for branch in (branch for branches in combined.values() for branch in branches if isinstance(branch, dict)):  # pyright: ignore
        properties = {**(branch.get("properties") or {}), **properties}  # pyright: ignore
    flat = {key: value for key, value in schema.items() if key not in (*_COMBINERS, "$schema", "not", "enum")}
    if combined:
        flat["description"] = (
            f"{flat.get('description', '')} The arguments must also fit: {json.dumps(combined)}".strip()
        )
    shaped: Json = {
        name: part if isinstance(part, dict) else {} for name, part in properties.items() if part is not False
    }
    return {**flat, "type": "object", "properties": shaped}


def outcome_of(result: types.CallToolResult, output_rules: OutputRules, image_bytes: int) -> Outcome:
    texts: list[str] = []
    images: list[Json] = []
    for part in result.content:
        source: Any = part.resource if isinstance(part, types.EmbeddedResource) else part
        data: str = getattr(source, "data", None) or getattr(source, "blob", "")
        if hasattr(source, "text"):
            texts.append(source.text)
        elif isinstance(part, types.ResourceLink):
            texts.append(f"[A link to {part.name}: {part.uri}]")
        elif len(data) <= image_bytes and (image := _image(data)):
            images.append(image)
            image_bytes -= len(data)
        else:
            texts.append(
                f"[Left out: {source.mime_type} of {len(data) * 3 // 4:,} bytes, which the model cannot take.]"
            )
    if not texts and result.structured_content is not None:
        texts.append(json.dumps(result.structured_content, ensure_ascii=False))
    text = bounded("\n".join(texts), output_rules) or ("(see the image)" if images else "")
    return Outcome(text, "tool_error") if result.is_error else Outcome(text, images=tuple(images))


def _image(data: str) -> Json | None:
    """The API refuses a whole conversation over one image that is mislabelled, broken or too large."""
    try:
        content = base64.b64decode(data)
        with Image.open(io.BytesIO(content), formats=_IMAGE_FORMATS) as image:
            if max(image.size) > _WIDEST_IMAGE:
                return None
            image.verify()
    except (ValueError, OSError, SyntaxError, Image.DecompressionBombError):
        return None
    kind = f"image/{image.format}".lower().replace("mpo", "jpeg")
    return {
        "type": "image",
        "source": {"type": "base64", "media_type": kind, "data": base64.b64encode(content).decode()},
    }
