"""From files to one validated document: the shipped manifest, then `extends`, then the file itself."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, cast

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from ..core.errors import TimewardError
from ..core.manifest import Kind
from ..core.outcome import Json
from .mcp_files import with_mcp_layers
from .schema import AgentFile
from .source import Key, Source, blame, read_source

SOFT = "soft_timeout_ms"
HARD = "hard_timeout_ms"
IMPLEMENTATIONS: tuple[Kind, ...] = ("command", "python", "http", "builtin", "agent")
_WHOLE = ("output_schema", "thinking", "approval", "json")
_MAX_FILES = 50
_MAX_PROBLEMS = 10


@cache
def _shipped() -> Source:
    return _validated(read_source(Path(__file__).with_name("tool-budgets.yaml")))


def read_file(path: Path) -> Source:
    try:
        return read_source(path)
    except OSError as error:
        raise TimewardError(f"{path}: {error.strerror}; give the path of an agent file") from None


def layers_of(source: Source) -> list[Source]:
    """Every layer, earliest first."""
    layers = [_shipped()]
    _extend(layers, source, [Path(source.label).resolve()], set())
    return layers


def _extend(layers: list[Source], source: Source, chain: list[Path], done: set[Path]) -> None:
    *servers, source = map(_validated, with_mcp_layers(source))
    for index, name in enumerate(source.data.get("extends", [])):
        named = source.folder / Path(name).expanduser()
        path = named.resolve()
        key = ("extends", index) if len(source.data["extends"]) > 1 else ("extends",)
        if path in chain:
            cycle = " -> ".join(link.name for link in (*chain[chain.index(path) :], path))
            raise TimewardError(source.problem(key, f"a cycle: {cycle}; remove one of these links"))
        if len(done) >= _MAX_FILES:
            raise TimewardError(source.problem(key, f"more than {_MAX_FILES} files; merge some of them"))
        if path in done:
            continue
        done.add(path)
        try:
            parent = read_source(Path(os.path.relpath(path)))
        except OSError as error:
            raise TimewardError(
                source.problem(key, f"{name}: {error.strerror}; paths are relative to this file")
            ) from None
        _extend(layers, replace(parent, paths=(*parent.paths, os.path.abspath(named))), [*chain, path], done)
    layers += [*servers, source]


def _validated(source: Source) -> Source:
    try:
        return replace(source, data=as_layer(AgentFile.model_validate(source.data)))
    except ValidationError as invalid:
        # A union reports once for each of its members; the deepest report is the one that was meant.
        problems: dict[Key, tuple[Key, str]] = {}
        for error in invalid.errors(include_url=False):
            key, message = _explain(error, source.data)
            if not any(seen[: len(key)] == key for seen in problems):
                problems = {seen: found for seen, found in problems.items() if key[: len(seen)] != seen}
                problems[key] = key, message
            if len(problems) == _MAX_PROBLEMS:
                break
        raise TimewardError("\n".join(source.problem(*problem) for problem in problems.values())) from None


def _explain(error: ErrorDetails, data: Any) -> tuple[Key, str]:
    """The key as the file spells it, without the union members that pydantic adds, and a message for it."""
    key: list[str | int] = []
    for part in error["loc"]:
        if part in data if isinstance(data, dict) else isinstance(data, list) and isinstance(part, int):
            key.append(part)
            data = cast(Any, data)[part]
    match error["type"]:
        case "unknown_key":
            return (*key, error.get("ctx", {})["key"]), error["msg"]
        case "too_short" if error["loc"][-1] == "model":
            return tuple(key), "this is empty; name a model"
        case "missing":
            return tuple(key), f'the key "{error["loc"][-1]}" is missing; add it'
        case "model_type" | "dict_type":
            return tuple(key), "this must be a mapping; write `key: value` lines"
        case "value_error":
            return tuple(key), error["msg"].removeprefix("Value error, ")
        case _:
            return tuple(key), f"{error['msg'].replace('Input should', 'this must')}, not {error['input']!r:.60}"


def as_layer(value: Any) -> Any:
    """What a section sets, in normal form: times in milliseconds, and `timeout` spelled out."""
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        layer = {fields[name].alias or name: as_layer(item) for name, item in value if name in value.model_fields_set}
        if "timeout" in layer:
            layer.update({SOFT: layer.pop("timeout")} if SOFT in fields else {"timeout": f"{layer['timeout']}ms"})
        return layer
    if isinstance(value, dict):
        return {key: as_layer(item) for key, item in cast(Json, value).items()}
    return [as_layer(item) for item in cast(list[Any], value)] if isinstance(value, list) else value


def overlay(base: Json, layer: Json, depth: int = 2) -> Json:
    """Key by key, the later winning. `depth` is how far down the file these are: budgets stand at 1 and 2."""
    merged = dict(base)
    if depth <= 2 and (SOFT in layer) != (HARD in layer):
        # One deadline set alone takes the other with it.
        merged.pop(HARD if SOFT in layer else SOFT, None)
    if depth == 2 and any(key in layer for key in IMPLEMENTATIONS):
        merged = {key: value for key, value in merged.items() if key not in IMPLEMENTATIONS or key in layer}
    for key, value in layer.items():
        deep = isinstance(value, dict) and isinstance(merged.get(key), dict) and not (depth and key in _WHOLE)
        if key == "sandbox" and deep and ("wrap" in value or "wrap" in merged[key]):
            deep = False
        merged[key] = overlay(merged[key], cast(Json, value), depth + 1) if deep else value
    return merged


def merge(layers: Sequence[Source]) -> AgentFile:
    merged: Json = {}
    for layer in layers:
        merged = overlay(merged, layer.data, depth=0)
    try:
        return AgentFile.model_validate(merged)
    except ValidationError as invalid:
        raise blame(layers, *_explain(invalid.errors()[0], merged)) from None


def folder_of(layers: Sequence[Source], *key: str) -> Path:
    """The folder of the file that set a key, since paths in it are relative to that file."""
    for layer in reversed(layers):
        data = layer.data
        for part in key:
            data = data and data.get(part)
        if data:
            return layer.folder
    return layers[-1].folder
