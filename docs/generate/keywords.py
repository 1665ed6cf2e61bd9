"""The file's keys as `TypedDict`s, so that an editor knows them as keyword arguments."""

import textwrap

from timeward.config.layers import IMPLEMENTATIONS
from timeward.config.schema import json_schema

_HEAD = '''"""The keyword arguments of `Agent` and of tools. `make generate` writes this file from `schema.py`."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

lazy from .code import ToolLike
'''
_PLAIN = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_IN_PYTHON = {
    "approval": "Callable[..., object]",
    "workspace": "PathLike[str]",
    "extends": "PathLike[str] | Sequence[str | PathLike[str]]",
    "mcp": "PathLike[str]",
    **dict.fromkeys(("fallback", "reset", "on_approval", "on_dead_letter", "on_end", "done_when"), "ToolLike"),
}
"""What Python code may give for a key, besides what a file may."""


def module():
    schema = json_schema()
    sections = {name: key for name, key in schema["properties"].items() if name not in ("agent", "tools", "mcpServers")}
    agent = schema["$defs"]["AgentSection"]["properties"] | sections
    tool = {"name": {"type": "string", "description": "What the model calls it. By default its own name."}}
    for name, key in schema["$defs"]["ToolSection"]["properties"].items():
        if name not in ("class", "parameters", *IMPLEMENTATIONS):
            tool[name] = key
    return _HEAD + _class("AgentKeys", "The keys of an agent.", agent) + _class("ToolKeys", "The keys of a tool.", tool)


def _class(name, doc, keys):
    lines = [f"class {name}(TypedDict, total=False):", f'    """{doc}"""', ""]
    for key, schema in keys.items():
        types = [*_types(schema), *([_IN_PYTHON[key]] if key in _IN_PYTHON else [])]
        lines.append(f"    {key}: {' | '.join([*dict.fromkeys(one for one in types if one != 'None'), 'None'])}")
        text = textwrap.fill(f'"""{schema["description"]}"""', 116, initial_indent="    ", subsequent_indent="    ")
        lines.append(text)
    return "\n\n" + "\n".join(lines) + "\n"


def _types(schema):
    if forms := schema.get("anyOf") or schema.get("oneOf"):
        return [one for form in forms for one in _types(form)]
    if "enum" in schema:
        return [f"Literal[{', '.join(map(repr, schema['enum']))}]"]
    kinds = ["object"] if "$ref" in schema else schema.get("type", [])
    found = []
    for kind in [kinds] if isinstance(kinds, str) else kinds:
        if kind == "array":
            found.append(f"Sequence[{' | '.join(dict.fromkeys(_types(schema['items']))).replace(' | None', '')}]")
        else:
            found.append("Mapping[str, Any]" if kind == "object" else _PLAIN[kind])
    return found
