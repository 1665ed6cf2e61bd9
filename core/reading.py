"""Reading a model's arguments as their schema means them: "3" for an integer, null for an argument left out.

A value is changed only where it cannot pass as it is, and has one other reading. Checking it is not done here.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, cast

from .outcome import Json
from .schemas import resolve
from .typed import parse_json, storable

_MOST_LOOKS = 30_000
"""At parts of the schema, for one call. This runs in the workflow, so it must be quick whatever it is given."""
_VALUES_A_LOOK = 10
_ANY = frozenset({"null", "boolean", "integer", "number", "string", "array", "object"})
_TYPES: dict[type, str] = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    str: "string",
    list: "array",
    dict: "object",
}


class _TooLongError(Exception):
    pass


def read_as(schema: Json, arguments: Json) -> Json:
    """The arguments, each as the schema means it."""
    reader = _Reader(schema)
    # A run from before schemas were mended may have one of any shape.
    with suppress(_TooLongError, RecursionError, TypeError, AttributeError, ValueError):
        read = reader.read(schema, arguments)
        # JSON inside text may nest deeper than the arguments were allowed to.
        return storable(read) if reader.has_parsed else read
    return arguments


class _Reader:
    def __init__(self, root: Json) -> None:
        self.has_parsed = False
        self._root = root
        self._looks = 0

    def read(self, schema: Any, value: Any) -> Any:
        types = self._types(schema)
        if types == _ANY:
            return value
        if isinstance(value, str) and "string" not in types:
            value = _parsed(value, types)
            self.has_parsed = True
        if isinstance(value, float) and value.is_integer() and "number" not in types:
            return int(value) if "integer" in types else value
        if isinstance(value, list) and "array" in types:
            return self._read_items(schema, cast(list[Any], value))
        if isinstance(value, dict) and "object" in types:
            return self._read_properties(schema, cast(Json, value))
        return cast(Any, value)

    def _read_items(self, schema: Any, items: list[Any]) -> list[Any]:
        return [self.read(self._part(schema, index), item) for index, item in enumerate(items)]

    def _read_properties(self, schema: Any, value: Json) -> Json:
        read: Json = {}
        for name, item in value.items():
            part = self._part(schema, name)
            left_out = item is None and "null" not in self._types(part) and not self._requires(schema, name)
            if not left_out:
                read[name] = self.read(part, item)
        return read

    def _types(self, schema: Any) -> frozenset[str]:
        """The types that a value may have."""
        if not (own := self._look_at(schema)):
            return _ANY
        types = _ANY
        if named := own.get("type"):
            types = frozenset([named] if isinstance(named, str) else named)
        elif values := [own["const"]] if "const" in own else own.get("enum"):
            types = frozenset(map(_type_of, values))
            self._looks += len(values) // _VALUES_A_LOOK
        if "number" in types:
            types |= {"integer"}
        for other in self._all_of(own):
            types &= self._types(other)
        for choices in _choices(own):
            types &= frozenset[str]().union(*map(self._types, choices))
        return types

    def _part(self, schema: Any, key: str | int) -> Json:
        """The schema of one property or item."""
        own = self._look_at(schema)
        if isinstance(key, int):
            first = own.get("prefixItems", ())
            parts = [first[key] if key < len(first) else own.get("items")]
        else:
            others = None if "patternProperties" in own else own.get("additionalProperties")
            parts = [own.get("properties", {}).get(key, others)]
        parts += [self._part(other, key) for other in self._all_of(own)]
        container = "array" if isinstance(key, int) else "object"
        for choices in _choices(own):
            fitting = [one for one in choices if container in self._types(one)]
            # A branch with parts of other names is not the one that the model had in mind. One with none takes any.
            meant = [part for one in fitting if (part := self._part(one, key)) or not self._names_parts(one)]
            if meant:
                parts.append({"anyOf": meant})
        parts = [part for part in parts if isinstance(part, dict) and part]
        return cast(Json, parts[0] if len(parts) == 1 else {"allOf": parts} if parts else {})

    def _names_parts(self, schema: Any) -> bool:
        own = self._look_at(schema)
        is_closed = bool(own.get("properties")) and own.get("additionalProperties", False) is False
        return is_closed or any(map(self._names_parts, self._all_of(own)))

    def _requires(self, schema: Any, name: str) -> bool:
        own = self._look_at(schema)
        return (
            name in own.get("required", ())
            or any(self._requires(other, name) for other in self._all_of(own))
            or any(all(self._requires(one, name) for one in choices) for choices in _choices(own))
        )

    def _all_of(self, schema: Json) -> Iterator[Any]:
        yield from schema.get("allOf", ())
        if "$ref" in schema:
            yield resolve(self._root, schema["$ref"])

    def _look_at(self, schema: Any) -> Json:
        self._looks += 1
        if self._looks > _MOST_LOOKS:
            raise _TooLongError
        return cast(Json, schema) if isinstance(schema, dict) else {}


def _choices(schema: Json) -> list[list[Any]]:
    return [schema[keyword] for keyword in ("anyOf", "oneOf") if schema.get(keyword)]


def _type_of(value: object) -> str:
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    return _TYPES.get(type(value), "object")


def _parsed(text: str, types: frozenset[str]) -> Any:
    """The value that a text spells, if it is of one of these types. Otherwise the text."""
    word = text.strip().lower()
    with suppress(ValueError):
        value = parse_json(word if word in ("true", "false") else text)
        loses_digits = isinstance(value, float) and "number" not in types and json.dumps(value) != word
        if value is not None and _type_of(value) in types and not loses_digits:
            return value
    return text
