"""Reading and checking the JSON that a model writes."""

import json
import math
import re
from collections.abc import Callable
from itertools import islice
from typing import Any, cast

from .outcome import Json
from .terminal import encodable

MAX_DEPTH = 100
_FENCE = re.compile(r"```(?:json)?\s*\n(.*)\n\s*```", re.DOTALL | re.IGNORECASE)


def storable(value: Any, depth: int = 0) -> Any:
    """The same JSON value in a form that history can hold. Raises `ValueError` where there is none."""
    if isinstance(value, str):
        return encodable(value)
    if depth > MAX_DEPTH:
        raise ValueError(f"it nests deeper than {MAX_DEPTH} levels")
    if isinstance(value, dict):
        return {encodable(key): storable(item, depth + 1) for key, item in cast(Json, value).items()}
    if isinstance(value, list):
        return [storable(item, depth + 1) for item in cast(list[Any], value)]
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is not a JSON number")
    return value


def parse_json(text: str) -> Any:
    try:
        return storable(json.loads(text))
    except RecursionError:
        raise ValueError(f"it nests deeper than {MAX_DEPTH} levels") from None


def parse_arguments(text: str) -> Json:
    arguments = parse_json(text) if text.strip() else Json()
    if not isinstance(arguments, dict):
        raise ValueError("they must be one JSON object")
    return cast(Json, arguments)


def parse_answer(text: str) -> Any:
    """Models often put a code fence around JSON."""
    fenced = None if text.lstrip().startswith(("{", "[", '"')) else _FENCE.search(text)
    return parse_json(fenced[1] if fenced else text)


def checker(schema: Json) -> Callable[[Any], str]:
    """A function that says what is wrong with a value, field by field, or nothing."""
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    # An empty registry, so that a `$ref` is never fetched from the network.
    validator: Any = validator_for(schema, Draft202012Validator)(schema, registry=Registry[Any]())

    def check(value: Any) -> str:
        try:
            errors = list[Any](islice(validator.iter_errors(value), 5))
        except Unresolvable:
            return ""
        return "; ".join(
            ": ".join(filter(None, (".".join(map(str, e.absolute_path)), e.message[-300:]))) for e in errors
        )

    return check
