"""The `mcpServers` files and blocks of Claude, Cursor and their like, as `mcp` sections."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from ..core.errors import TimewardError
from ..core.outcome import Json
from .schema import McpSection
from .source import Source, read_bytes

BLOCK = "mcpServers"
_THEIRS_ALONE = {"args", "type", "transport", "disabled", "serverUrl", "httpUrl"}
_OURS = {field.alias or name for name, field in McpSection.model_fields.items()}
_EDITOR_FOLDERS = (".cursor", ".vscode")
_NAME_CHARS = 32
_DISABLED = object()


def with_mcp_layers(source: Source) -> list[Source]:
    """A layer for each file and block that a source has under `mcp` or `mcpServers`, and then the source itself."""
    document: object = source.data
    if not isinstance(document, dict):
        return [source]
    data = dict(cast(Json, document))
    given = data.pop("mcp", None)
    parts = [{BLOCK: data.pop(BLOCK)}] if BLOCK in data else []
    parts += cast(list[Any], given) if isinstance(given, list | tuple) else [given]
    layers: list[Source] = []
    disabled: set[str] = set()
    for part in filter(None, parts):
        if isinstance(part, str | os.PathLike):
            layer = _file_layer(source, os.fspath(cast(str, part)))
        else:
            layer = replace(source, data={"mcp": _section_of(source, part)})
        layers.append(_without_disabled(layer, disabled))
    return [*layers, replace(source, data=data)]


def _without_disabled(layer: Source, disabled: set[str]) -> Source:
    """Leave out the servers that a layer disables, and its budgets for those that earlier ones did. Adds the names."""
    servers = layer.data["mcp"]
    if not isinstance(servers, dict):
        return layer
    kept: Json = {}
    for name, server in cast(Json, servers).items():
        if server is _DISABLED:
            disabled.add(name)
        elif name not in disabled or (isinstance(server, dict) and {"command", "url"} & cast(Json, server).keys()):
            disabled.discard(name)
            kept[name] = server
    return replace(layer, data={"mcp": kept})


def _file_layer(source: Source, name: str) -> Source:
    path = Path(os.path.relpath(source.folder / Path(name).expanduser()))
    try:
        content, changed_at = read_bytes(path)
        document = json.loads(content)
    except OSError as error:
        raise TimewardError(
            source.problem(("mcp",), f"{name}: {error.strerror}; paths are relative to this file")
        ) from None
    except (ValueError, RecursionError) as error:
        raise TimewardError(f"{path}: not JSON ({error}); it can have no comments, and no comma before a }}") from None
    servers = (
        cast(Json, document).get(BLOCK, cast(Json, document).get("servers")) if isinstance(document, dict) else None
    )
    if servers is None:
        raise TimewardError(f'{path}: it has no "{BLOCK}"; name a file such as .mcp.json or .cursor/mcp.json')
    folder = path.resolve().parent
    project = folder.parent if folder.name in _EDITOR_FOLDERS else folder
    layer = Source(str(path), project, None, changed_at=changed_at, paths=(os.path.abspath(path),))
    return replace(layer, data={"mcp": _converted(layer, servers)})


def _section_of(source: Source, part: object) -> object:
    """Servers that stand in the agent file, in timeward's form or pasted in theirs."""
    if not isinstance(part, dict):
        return part
    servers = dict(cast(Json, part))
    pasted = _converted(source, servers.pop(BLOCK, None) or {})
    theirs: Json = {
        name: one for name, one in servers.items() if isinstance(one, dict) and _THEIRS_ALONE & cast(Json, one).keys()
    }
    return pasted | _converted(source, theirs) | {name: one for name, one in servers.items() if name not in theirs}


def _converted(source: Source, servers: object) -> Json:
    if not isinstance(servers, dict):
        raise TimewardError(source.problem((BLOCK,), "this must be a mapping from names to servers"))
    sections: Json = {}
    for given, server in cast(Json, servers).items():
        # Model APIs take only some characters in a tool's name, of which this is the start.
        name = re.sub(r"_+", "_", re.sub(r"[^a-zA-Z0-9_-]+", "-", given))[:_NAME_CHARS].strip("_-") or "server"
        try:
            if name in sections:
                raise ValueError(f'another server is also called "{name}"; rename one')
            if not isinstance(server, dict):
                raise ValueError("this must be a mapping with a command or a url")
            is_disabled = cast(Json, server).get("disabled")
            sections[name] = _DISABLED if is_disabled else _server(cast(Json, server), source.folder)
        except ValueError as error:
            raise TimewardError(source.problem((BLOCK, given), str(error))) from None
    return sections


def _server(server: Json, project: Path) -> Json:
    """One server. Keys that only their program knows are left out, and so is a `timeout` with no unit."""
    if server.get("envFile"):
        raise ValueError("envFile is not read; set those variables for timeward, and name them under env as ${NAME}")
    section = {key: value for key, value in server.items() if key in _OURS}
    if not isinstance(section.get("timeout"), str):
        section.pop("timeout", None)
    if url := server.get("serverUrl") or server.get("httpUrl"):
        section["url"] = url
    if isinstance(arguments := server.get("args"), list) and arguments and "command" in section:
        section["command"] = [section["command"], *cast(list[object], arguments)]
    elif arguments:
        raise ValueError("args must be a list, and needs a command")
    elif isinstance(command := section.get("command"), str) and os.path.exists(command):
        section["command"] = [command]
    for key in ("command", "url", "env", "headers", "cwd"):
        if section.get(key) is not None:
            section[key] = _in_our_words(section[key], project)
    return section


def _in_our_words(value: object, project: Path) -> Any:
    """Text, with Cursor's variables filled in or respelled."""
    if isinstance(value, dict):
        return {key: _in_our_words(item, project) for key, item in cast(Json, value).items() if item is not None}
    if isinstance(value, list):
        return [_in_our_words(item, project) for item in cast(list[object], value)]
    text = value if isinstance(value, str) else json.dumps(value)
    if asked := re.search(r"\$\{input:[^}]*\}", text):
        raise ValueError(f"nobody is asked for {asked[0]}; write ${{NAME}}, and set that variable")
    known = {
        "workspaceFolder": str(project),
        "workspaceFolderBasename": project.name,
        "userHome": str(Path.home()),
        "pathSeparator": os.sep,
        "/": os.sep,
    }
    return re.sub(r"\$\{([\w/]+)\}", lambda found: known.get(found[1], found[0]), text).replace("${env:", "${")
