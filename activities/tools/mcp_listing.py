"""What an MCP server lists, as tools that every model API takes. One odd tool costs no other."""

import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from ...config.definition import Definition, Tool
from ...config.sandboxes import server_sandbox
from ...config.tools import mcp_tool
from ...core.digest import digest
from ...core.errors import PermanentError, suggest
from ...core.manifest import server_of
from ...core.offer import offer_of
from ...core.outcome import Json
from ...core.terminal import clip, encodable
from ...core.typed import mapping_of, storable

_NAME_CHARS = 64
_SCHEMA_CHARS = 200_000
_TEXT_CHARS = 20_000


@dataclass(frozen=True)
class Listing:
    """The tools of one server. Each mapping is by the name that the model sees."""

    tools: dict[str, Tool] = field(default_factory=dict[str, Tool])
    own_names: dict[str, str] = field(default_factory=dict[str, str])
    left_out: dict[str, str] = field(default_factory=dict[str, str])
    """Why a tool cannot be offered."""
    instructions: str = ""


def listing_of(server: str, listed: Sequence[Json], instructions: str, definition: Definition) -> Listing:
    include = definition.file.mcp[server].include
    by_own_name = {encodable(tool["name"]): tool for tool in listed}
    own_names = {name: own for own, name in _offered_names(server, by_own_name).items()}
    listing = Listing(own_names=own_names, instructions=clip(encodable(instructions).strip(), _TEXT_CHARS))
    for name, own in own_names.items():
        if name in definition.tools or not (include is None or name in include or own in include):
            continue
        if mapping_of(by_own_name[own].get("execution")).get("taskSupport") == "required":
            listing.left_out[name] = "it runs only as an MCP task, which timeward does not start"
            continue
        try:
            listing.tools[name] = _tool(name, by_own_name[own], definition)
        except (ValueError, RecursionError) as error:
            listing.left_out[name] = f"its schema cannot be used, since {error}"
    return listing


def check_named_tools(server: str, own_names: dict[str, str], definition: Definition) -> None:
    """Raise `PermanentError` for a tool that the file names and the server lacks. It may be a misspelt approval."""
    entries = [name for name in definition.budget_only if server_of(name) == server]
    for name in (*entries, *(definition.file.mcp[server].include or ())):
        if name not in own_names and name not in own_names.values():
            raise PermanentError(f'the agent names "{name}", which its server lacks; {suggest(name, own_names)}')


def _offered_names(server: str, names: Collection[str]) -> dict[str, str]:
    """By its own name, that of each tool for the model. It does not depend on the order of the list."""
    plain = {name: f"{server}__{re.sub(r'[^a-zA-Z0-9_-]', '_', name)}" for name in sorted(names)}
    counts = Counter(plain.values())
    offered: dict[str, str] = {}
    for name, spelled in plain.items():
        clashes = spelled != f"{server}__{name}" and counts[spelled] > 1
        too_long = len(spelled) > _NAME_CHARS
        offered[name] = f"{spelled[: _NAME_CHARS - 7]}_{digest(name, length=6)}" if clashes or too_long else spelled
    return offered


def _tool(name: str, listed: Json, definition: Definition) -> Tool:
    schema: Any = storable(listed.get("inputSchema") or {})
    if not isinstance(schema, dict):
        raise ValueError("it is not a JSON object")
    _check_size(schema)
    offer = offer_of(cast(Json, schema))
    _check_size(offer.schema)
    is_read = mapping_of(listed.get("annotations")).get("readOnlyHint") is True
    trusted = definition.file.mcp[server_of(name)].trust_hints
    tool = mcp_tool(definition.file, name, definition.folder, reads=trusted and is_read)
    description = str(tool.spec.description or listed.get("description") or listed.get("title") or "")
    spec = replace(tool.spec, description=clip(encodable(description), _TEXT_CHARS), schema=offer.schema)
    return replace(tool, spec=spec, offer=offer, sandbox=server_sandbox(definition.file, server_of(name))[0])


def _check_size(schema: Any) -> None:
    if len(json.dumps(schema)) > _SCHEMA_CHARS:
        raise ValueError("it is over the limit of 200 KB")
