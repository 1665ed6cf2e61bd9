"""A JSON Schema of any draft, or of none, rewritten as a valid one of draft 2020-12.

What cannot be rewritten is dropped, so the result takes every value that the original was meant to take.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, cast
from urllib.parse import unquote

from .outcome import Json
from .typed import mapping_of

_TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")
_TYPE_ALIASES = {
    "int": "integer", "long": "integer", "float": "number", "double": "number", "bool": "boolean", "str": "string",
    "text": "string", "list": "array", "dict": "object", "none": "null",
}  # fmt: skip
_ONE_SCHEMA = (
    "items", "additionalProperties", "unevaluatedItems", "unevaluatedProperties", "contains", "propertyNames",
    "not", "if", "then", "else", "contentSchema",
)  # fmt: skip
_LISTS_OF_SCHEMAS = ("allOf", "anyOf", "oneOf", "prefixItems")
_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "dependentSchemas")
_BOOKKEEPING = (
    "$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary", "$defs", "definitions",
)  # fmt: skip
_REFERENCES = ("$ref", "$recursiveRef", "$dynamicRef")
_PLAIN_NAME = re.compile(r"[\w.-]+", re.ASCII)
_OLD_DRAFT = re.compile(r"draft-0[3-7]")


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _is_names(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in cast(list[object], value))


_VALID: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _is_number),
    **{
        f"{end}{what}": lambda value: _is_number(value) and value >= 0 and value == int(value)
        for end in ("min", "max")
        for what in ("Length", "Items", "Properties", "Contains")
    },
    **dict.fromkeys(("uniqueItems", "deprecated", "readOnly", "writeOnly"), lambda value: isinstance(value, bool)),
    **dict.fromkeys(
        ("title", "description", "format", "pattern", "$comment", "contentEncoding", "contentMediaType"),
        lambda value: isinstance(value, str),
    ),
    "multipleOf": lambda value: _is_number(value) and value > 0,
    "enum": lambda value: isinstance(value, list) and value != [],
    "examples": lambda value: isinstance(value, list),
}
"""The keywords that hold a plain value, and what that value must be."""


def modernised(schema: Json) -> tuple[Json, list[str]]:
    """The schema in draft 2020-12, and the keywords that had to be mended. Each `$ref` leads into its `$defs`."""
    rewriter = _Rewriter(schema)
    root = rewriter.rewrite(schema)
    if definitions := rewriter.definitions():
        root["$defs"] = definitions
    return root, sorted(rewriter.mended)


def resolve(root: Json, reference: str) -> Any:
    """What a reference within one document points to, or None."""
    document, _, fragment = reference.partition("#")
    if document and document != str(root.get("$id", root.get("id"))).rstrip("#"):
        return next((part for part in _parts(root) if reference in (part.get("$id"), part.get("id"))), None)
    if fragment and not fragment.startswith("/"):
        return next((part for part in _parts(root) if _has_anchor(part, fragment)), None)
    found: Any = root
    for step in fragment.split("/")[1:]:
        step = unquote(step).replace("~1", "/").replace("~0", "~")
        if isinstance(found, list) and step.isdecimal() and int(step) < len(cast(list[Any], found)):
            found = cast(list[Any], found)[int(step)]
        else:
            found = cast(Json, found).get(step) if isinstance(found, dict) else None
    return found


def with_subschemas(schema: Json, change: Callable[[Any], Any]) -> Json:
    """A schema of draft 2020-12, with a change made to each schema directly inside it."""
    changed = dict(schema)
    for keyword, value in schema.items():
        if keyword in _ONE_SCHEMA:
            changed[keyword] = change(value)
        elif keyword in _LISTS_OF_SCHEMAS:
            changed[keyword] = list(map(change, value))
        elif keyword in (*_MAPS_OF_SCHEMAS, "$defs"):
            changed[keyword] = {name: change(part) for name, part in value.items()}
    return changed


def is_portable(pattern: str) -> bool:
    """Whether Python's `re` takes a pattern. The model APIs check schemas with it, and so does jsonschema."""
    try:
        re.compile(pattern)
    except re.error, OverflowError, RecursionError:
        return False
    return True


class _Rewriter:
    def __init__(self, root: Json) -> None:
        self.mended: set[str] = set()
        self._root = root
        self._ignores_beside_ref = bool(_OLD_DRAFT.search(str(root.get("$schema"))))
        self._names: dict[str, str | None] = {}
        """By reference, its name in `$defs`, or None if it leads nowhere."""
        self._targets: list[tuple[str, Any]] = []

    def definitions(self) -> Json:
        """The target of each reference so far. Rewriting one may find more, which the loop then comes to."""
        return {name: self._subschema(target) for name, target in self._targets}

    def rewrite(self, old: Json) -> Json:
        if self._ignores_beside_ref and "$ref" in old and old is not self._root:
            old = {keyword: old[keyword] for keyword in ("$ref", "title", "description", "default") if keyword in old}
        new: Json = {}
        for keyword, value in self._in_current_words(old).items():
            if keyword in _BOOKKEEPING:
                continue
            rewritten = self._keyword(keyword, value)
            if rewritten is None and (value is not None or keyword not in ("const", "default")):
                self.mended.add(keyword)
            else:
                new["$ref" if keyword in _REFERENCES else keyword] = rewritten
        if len(new.get("patternProperties", ())) < len(mapping_of(old.get("patternProperties"))):
            # The names that a dropped pattern stood for must still pass.
            new.pop("additionalProperties", None)
            new.pop("unevaluatedProperties", None)
        return new

    def _in_current_words(self, old: Json) -> Json:
        """One schema, with the keywords of older drafts and of OpenAPI in today's form."""
        new = dict(old)
        if isinstance(old.get("items"), list):
            new["prefixItems"] = new.pop("items")
            if "additionalItems" in old:
                new["items"] = old["additionalItems"]
            self.mended.add("items")
        new.pop("additionalItems", None)
        for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
            if isinstance(old.get(exclusive), bool):
                if new.pop(exclusive) and bound in old:
                    new[exclusive] = new.pop(bound)
                self.mended.add(exclusive)
        for name, needs in mapping_of(new.pop("dependencies", None)).items():
            keyword = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
            new[keyword] = {**mapping_of(new.get(keyword)), name: needs}
            self.mended.add("dependencies")
        parts = mapping_of(old.get("properties"))
        if marked := [name for name, part in parts.items() if mapping_of(part).get("required") is True]:
            new["required"] = [*(old["required"] if _is_names(old.get("required")) else ()), *marked]
        if new.pop("nullable", None) is True:
            if old is not self._root and not old.keys().isdisjoint(("$ref", "allOf", "anyOf", "oneOf", "const")):
                notes = {keyword: new.pop(keyword) for keyword in ("description", "default") if keyword in new}
                return {"anyOf": [new, {"type": "null"}], **notes}
            if "type" in old:
                new["type"] = [*_listed(old["type"]), "null"]
            if isinstance(old.get("enum"), list) and None not in old["enum"]:
                new["enum"] = [*old["enum"], None]
        return new

    def _keyword(self, keyword: str, value: Any) -> Any:
        """A keyword's value in a valid form, or None if it has none."""
        if keyword in _VALID:
            return value if _VALID[keyword](value) else None
        if keyword in _ONE_SCHEMA:
            return self._subschema(value) if isinstance(value, dict | bool) else None
        if keyword in _LISTS_OF_SCHEMAS:
            return list(map(self._subschema, _items(value))) or None
        if keyword in _MAPS_OF_SCHEMAS:
            return self._subschemas(keyword, value) if isinstance(value, dict) else None
        if keyword in _REFERENCES:
            return self._reference(value) if isinstance(value, str) else None
        if keyword == "required":
            return list(dict.fromkeys(value)) if _is_names(value) else None
        if keyword == "dependentRequired":
            return {name: list(dict.fromkeys(needs)) for name, needs in mapping_of(value).items() if _is_names(needs)}
        return self._type(value) if keyword == "type" else value

    def _subschemas(self, keyword: str, parts: Any) -> Json:
        names = [name for name in parts if keyword != "patternProperties" or is_portable(name)]
        if len(names) < len(parts):
            self.mended.add(keyword)
        return {name: self._subschema(parts[name]) for name in names}

    def _subschema(self, old: Any) -> Any:
        if isinstance(old, bool):
            return old
        if isinstance(old, dict):
            return self.rewrite(cast(Json, old))
        self.mended.add("a part that is no schema")
        return self.rewrite({"type": old}) if isinstance(old, str) else {}

    def _type(self, old: Any) -> Any:
        words = ["null" if name is None else str(name).lower() for name in _listed(old)]
        names = list(dict.fromkeys(_TYPE_ALIASES.get(word, word) for word in words))
        if not names or not set(names) <= set(_TYPES):
            return None
        if names != _listed(old):
            self.mended.add("type")
        return names if isinstance(old, list) else names[0]

    def _reference(self, reference: str) -> str | None:
        if reference not in self._names:
            target = resolve(self._root, reference)
            self._names[reference] = self._define(reference, target) if isinstance(target, dict | bool) else None
        name = self._names[reference]
        return name and f"#/$defs/{name}"

    def _define(self, reference: str, target: Any) -> str:
        name = reference.rpartition("/")[2]
        if not _PLAIN_NAME.fullmatch(name):
            name = "part"
        while name in self._names.values():
            name = f"{name}_{len(self._targets)}"
        self._targets.append((name, target))
        return name


def _has_anchor(schema: Json, name: str) -> bool:
    named = (schema.get("$anchor"), schema.get("$dynamicAnchor"))
    return name in named or f"#{name}" in (schema.get("$id"), schema.get("id"))


def _parts(value: Any) -> Iterator[Json]:
    if fields := mapping_of(value):
        yield fields
    for inner in (*fields.values(), *_items(value)):
        yield from _parts(inner)


def _items(value: object) -> list[Any]:
    return cast(list[Any], value) if isinstance(value, list) else []


def _listed(value: object) -> list[Any]:
    return cast(list[Any], value) if isinstance(value, list) else [value]
