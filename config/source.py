"""Reading one YAML file into plain data, and saying where in it a key stands."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from ..core.errors import TimewardError
from ..core.outcome import Json
from .own_files import check_unchanged

MAX_BYTES = 1_000_000
MAX_DEPTH = 50
Key = tuple[str | int, ...]
_MERGE = "tag:yaml.org,2002:merge"


@dataclass(frozen=True)
class Source:
    """One layer of an agent's definition."""

    label: str
    folder: Path
    data: Any
    root: yaml.Node | None = None
    changed_at: int = 0
    """When its file was written, in milliseconds."""
    paths: tuple[str, ...] = ()
    """Those by which its file was reached."""

    def find(self, key: Key) -> tuple[int, int]:
        """How many parts of the key this layer has, and the line of the last of them."""
        node = self.root
        line = 1
        for depth, part in enumerate(key):
            if isinstance(node, yaml.MappingNode) and (pairs := [p for p in node.value if p[0].value == part]):
                name, node = pairs[-1]
                line = name.start_mark.line + 1
            elif isinstance(node, yaml.SequenceNode) and isinstance(part, int) and part < len(node.value):
                node = node.value[part]
                line = node.start_mark.line + 1
            else:
                return depth, line
        return len(key), line

    def problem(self, key: Key, message: str) -> str:
        place = f"{self.label}:{self.find(key)[1]}" if self.root else self.label
        return ": ".join(filter(None, (place, ".".join(map(str, key)), message)))


def blame(sources: Sequence[Source], key: Key, message: str) -> TimewardError:
    """An error placed in the last layer that sets the key."""
    source = max(reversed(sources), key=lambda source: source.find(key)[0] if source.root else _depth(source.data, key))
    return TimewardError(source.problem(key, message))


def _depth(data: Json, key: Key) -> int:
    return 1 + _depth(data[str(key[0])], key[1:]) if key and type(data) is dict and key[0] in data else 0


class _Loader(yaml.CSafeLoader):
    """Keeps as text what YAML 1.1 would mangle: dates, keys such as `on`, and the words of a command."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        self.flatten_mapping(node)
        for key, value in node.value:
            key.tag = self.DEFAULT_SCALAR_TAG
            if key.value in ("command", "env", "headers"):
                _keep_as_text(value, of_mapping=key.value != "command")
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str)  # pyright: ignore


def _keep_as_text(node: yaml.Node, of_mapping: bool) -> None:
    if isinstance(node, yaml.MappingNode):
        # A parameter may be named `env` too, and its schema holds real numbers.
        is_schema = any(key.value == "type" for key, _ in node.value)
        items = [value for _, value in node.value] if of_mapping and not is_schema else []
    else:
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
    for item in items:
        if isinstance(item, yaml.ScalarNode) and item.value:
            item.tag = _Loader.DEFAULT_SCALAR_TAG


def read_bytes(path: Path) -> tuple[bytes, int]:
    """One of an agent's own files, and when it was written, in milliseconds."""
    check_unchanged(path)
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
        changed_at = os.fstat(file.fileno()).st_mtime_ns // 1_000_000
    if len(content) > MAX_BYTES:
        raise TimewardError(f"{path}: the file is over 1 MB; split it with `extends`, or move data out of it")
    return content, changed_at


def read_source(path: Path) -> Source:
    """Read one file. Raises `OSError` if it cannot be read, so that the caller can say who asked for it."""
    content, changed_at = read_bytes(path)
    try:
        _check_size(path, content)
        loader = _Loader(content)
        root = loader.get_single_node()
        source = Source(str(path), path.resolve().parent, None, root, changed_at, paths=(os.path.abspath(path),))
        if root is None:
            return source
        _check_keys(source, root, ())
        return replace(source, data=loader.construct_document(root))  # pyright: ignore[reportUnknownMemberType]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "indent with spaces, and quote a value that holds {, [, # or a colon"
        raise TimewardError(f"{path}:{line}: not valid YAML: {error.problem}; {hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise TimewardError(f"{path}: not readable ({str(error).splitlines()[0]}); save it as UTF-8 YAML") from None


def _check_size(path: Path, content: bytes) -> None:
    """Refuse a file that is too large or deep. It reads the event stream, so that nothing is expanded before that."""
    sizes: dict[str | None, int] = {}
    open_nodes: list[tuple[str | None, int]] = []
    total = 0
    parser = _Loader(content)
    event: Any
    while event := parser.get_event():  # pyright: ignore[reportUnknownMemberType, reportUnknownVariableType]
        if isinstance(event, yaml.AliasEvent):
            inside_itself = any(anchor == event.anchor for anchor, _ in open_nodes)
            total += MAX_BYTES + 1 if inside_itself else sizes.get(event.anchor, 0)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) + 1
            total += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, total))
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_nodes.pop()
            sizes[anchor] = total - before
        if total > MAX_BYTES or len(open_nodes) > MAX_DEPTH:
            cause = "its aliases expand past 1 MB" if total > MAX_BYTES else f"it nests deeper than {MAX_DEPTH} levels"
            raise TimewardError(
                f"{path}:{event.start_mark.line + 1 if event.start_mark else 1}: {cause}; write it out more simply"
            )


def _check_keys(source: Source, node: yaml.Node, key: Key) -> None:
    """Refuses duplicate keys, and depth that only aliases reach."""
    if len(key) > MAX_DEPTH:
        raise TimewardError(source.problem(key[:2], f"its aliases nest deeper than {MAX_DEPTH} levels; write it out"))
    if isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            _check_keys(source, item, (*key, index))
    elif isinstance(node, yaml.MappingNode):
        lines: dict[str, int] = {}
        for name, value in node.value:
            if not isinstance(name, yaml.ScalarNode):
                raise TimewardError(source.problem(key, "a key must be a plain word; quote a value that starts with {"))
            if name.value in lines and name.tag != _MERGE:
                message = f"duplicate key, first set on line {lines[name.value]}; keep one of them"
                raise TimewardError(source.problem((*key, name.value), message))
            lines[name.value] = name.start_mark.line + 1
            _check_keys(source, value, (*key, name.value))
