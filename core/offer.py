"""A tool's schema in the form that every model API takes, and the way back from that form."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, cast

from .digest import digest
from .errors import InvalidInputError
from .outcome import Json
from .schemas import is_portable, modernised, resolve, with_subschemas

PARAMETER_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_NAME_CHARS = 64
_KEPT_AT_THE_TOP = ("type", "properties", "required", "additionalProperties", "title", "description", "$defs")
_COMBINERS = ("allOf", "anyOf", "oneOf", "if", "then", "else", "not", "dependentRequired", "dependentSchemas")
_RULES_CHARS = 4000


@dataclass(frozen=True)
class Offer:
    """What a model is shown of a tool's parameters, and how its arguments get back to the tool."""

    schema: Json
    full: Json
    """All of the tool's own schema, in draft 2020-12. It judges the arguments, under their own names."""
    own_names: dict[str, str]
    """By the name that the model sees, the tool's name for each parameter that was renamed."""
    mended: list[str]

    def own_arguments(self, arguments: Json) -> Json:
        """Raises `InvalidInputError` for a name that was not offered, so that one call has one spelling."""
        for offered, own in self.own_names.items():
            if own in arguments:
                raise InvalidInputError(f"{own}: this parameter is named {offered}")
        return {self.own_names.get(name, name): value for name, value in arguments.items()}

    def explained(self, problem: str) -> str:
        """A complaint about arguments under their own names, with the names that the model must use for those."""
        names = [f"{own} is {offered}" for offered, own in self.own_names.items() if own in problem]
        return f"{problem} (in your call, {', '.join(names)})" if names else problem


def offer_of(schema: Json) -> Offer:
    """Raises `ValueError` for a schema that does not describe named parameters."""
    full, mended = modernised(schema)
    parts = list(_parts_at_the_top(full, full, set(), always=True))
    if any(always and "object" not in part.get("type", "object") for part, always in parts):
        raise ValueError("its arguments are not a JSON object")
    if full.get("type") != "object":
        mended.append("no root type")
    flat = _flattened(full, parts)
    names = _valid_names(flat["properties"])
    own_names = {new: old for old, new in names.items() if new != old}
    mended += [f"{old} is offered as {new}" for new, old in own_names.items()]
    flat["properties"] = {names[name]: part for name, part in flat["properties"].items()}
    if "required" in flat:
        flat["required"] = [names[name] for name in flat["required"]]
    # Once more, which drops the definitions that only the top referred to.
    offered, _ = modernised(with_subschemas(flat, _portable))
    return Offer(offered, full, own_names, mended)


def _parts_at_the_top(part: Any, root: Json, seen: set[int], *, always: bool) -> Iterator[tuple[Json, bool]]:
    """Each schema that speaks of the arguments as a whole, and whether it always applies."""
    if not isinstance(part, dict) or id(cast(Json, part)) in seen:
        return
    schema = cast(Json, part)
    seen.add(id(schema))
    yield schema, always
    referred = [resolve(root, schema["$ref"])] if "$ref" in schema else []
    for other in (*referred, *schema.get("allOf", ())):
        yield from _parts_at_the_top(other, root, seen, always=always)
    branches = (*schema.get("anyOf", ()), *schema.get("oneOf", ()), schema.get("then"), schema.get("else"))
    for other in (*branches, *schema.get("dependentSchemas", {}).values()):
        yield from _parts_at_the_top(other, root, seen, always=False)


def _flattened(full: Json, parts: list[tuple[Json, bool]]) -> Json:
    """One object with every parameter. The APIs take no combiner at the top, so those go into its description."""
    certain: Json = {}
    possible: dict[str, list[Any]] = {}
    required: list[str] = []
    for part, always in parts:
        required += part.get("required", ()) if always else ()
        for name, own in part.get("properties", {}).items():
            if always:
                certain.setdefault(name, own)
            elif own is not False and own not in possible.setdefault(name, []):
                possible[name].append(own)
    properties = certain | {
        name: choices[0] if len(choices) == 1 else {"anyOf": choices}
        for name, choices in possible.items()
        if name not in certain
    }
    properties = {name: {} if own is True else own for name, own in properties.items() if own is not False}
    flat = {keyword: value for keyword, value in full.items() if keyword in _KEPT_AT_THE_TOP}
    flat |= {"type": "object", "properties": properties | {name: {} for name in required if name not in properties}}
    if required:
        flat["required"] = list(dict.fromkeys(required))
    if "patternProperties" in full:
        flat.pop("additionalProperties", None)
    rules = {keyword: full[keyword] for keyword in (*_COMBINERS, "patternProperties") if keyword in full}
    if rules and len(spelled := json.dumps(rules, ensure_ascii=False)) <= _RULES_CHARS:
        return _described(flat, f"The arguments must also fit: {spelled}")
    return flat


def _valid_names(names: Iterable[str]) -> dict[str, str]:
    """By each parameter's own name, one that the APIs take."""
    valid = {name: name for name in names}
    taken = set(valid)
    for name in sorted(valid):
        if not PARAMETER_NAME.fullmatch(name):
            plain = re.sub(r"[^a-zA-Z0-9_.-]+", "_", name).strip("_") or "argument"
            if plain in taken or len(plain) > _NAME_CHARS:
                plain = f"{plain[: _NAME_CHARS - 7]}_{digest(name, length=6)}"
            valid[name] = plain
            taken.add(plain)
    return valid


def _portable(part: Any) -> Any:
    """A schema without what is valid, and that some API refuses all the same."""
    if not isinstance(part, dict):
        return part
    schema = with_subschemas(cast(Json, part), _portable)
    if "array" in schema.get("type", ()) and not isinstance(schema.get("items"), dict):
        if schema.get("items") is False:
            schema.setdefault("maxItems", len(schema.get("prefixItems", ())))
        schema["items"] = {}
    if "pattern" in schema and not is_portable(schema["pattern"]):
        pattern = schema.pop("pattern")
        return _described(schema, f"It must match the pattern {pattern}")
    return schema


def _described(schema: Json, sentence: str) -> Json:
    return {**schema, "description": f"{schema.get('description', '')} {sentence}".strip()}
