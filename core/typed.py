"""Reading and checking the JSON that a model writes."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any, cast

from .outcome import Json
from .terminal import encodable

MAX_DEPTH = 100
_FENCE = "```"
_MOST_PROBLEMS = 5
_PROBLEM_CHARS = 300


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


def mapping_of(value: object) -> Json:
    """The value if it is a JSON object, or else an empty one."""
    return cast(Json, value) if isinstance(value, dict) else {}


def parse_json(text: str) -> Any:
    try:
        return storable(json.loads(text))
    except RecursionError:
        raise ValueError(f"it nests deeper than {MAX_DEPTH} levels") from None


def parse_arguments(text: str) -> Json:
    arguments = parse_json(text) if text.strip() else Json()
    if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
        # Some servers encode the arguments twice.
        arguments = parse_json(arguments)
    if not isinstance(arguments, dict):
        raise ValueError("they must be one JSON object")
    return cast(Json, arguments)


def parse_answer(text: str) -> Any:
    """The JSON in a model's answer, which often stands in a code fence."""
    if text.lstrip().startswith(("{", "[", '"')):
        return parse_json(text)
    language, _, rest = text.partition(_FENCE)[2].partition("\n")
    fenced, closing, _ = rest.rpartition(_FENCE)
    return parse_json(fenced if closing and language.strip().lower() in ("", "json") else text)


def validator_of(schema: Json) -> Any:
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for
    from referencing import Registry

    # An empty registry, so that a `$ref` is never fetched from the network.
    return _with_unicode_patterns(validator_for(schema, Draft202012Validator))(schema, registry=Registry[Any]())


def compiled(pattern: str) -> Any:
    """A schema's pattern, or None if it is not one. It may use what `re` lacks, such as `\\p{L}`."""
    with suppress(re.error, OverflowError, RecursionError):
        return re.compile(pattern)
    import regex

    with suppress(regex.error, OverflowError, RecursionError):
        return regex.compile(pattern)
    return None


@cache
def _with_unicode_patterns(draft: Any) -> Any:
    from jsonschema import ValidationError, validators

    def check_pattern(_: Any, pattern: str, value: Any, __: Any) -> Iterator[ValidationError]:
        if isinstance(value, str) and (expression := compiled(pattern)) and not expression.search(value):
            yield ValidationError(f"{value!r} does not match {pattern!r}")

    return cast(Any, validators).extend(draft, {"pattern": check_pattern})


def problems_of(validator: Any, value: Any) -> str:
    """What is wrong with a value, field by field, or nothing. Some schemas make this take without end."""
    from referencing.exceptions import Unresolvable

    try:
        errors = list[Any](islice(validator.iter_errors(value), _MOST_PROBLEMS))
    except Unresolvable:
        return ""
    except (OverflowError, RecursionError) as error:
        return f"it cannot be checked against the schema ({type(error).__name__})"
    return "; ".join(map(_problem, errors))


def _problem(error: Any) -> str:
    field = ".".join(map(str, error.absolute_path))[:_PROBLEM_CHARS]
    message = error.message[-_PROBLEM_CHARS:]
    return f"{field}: {message}" if field else message
