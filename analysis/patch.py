"""New deadlines as a diff of the agent file. Only the values change, so comments and layout stay."""

import difflib
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from ..config.definition import Definition
from ..config.layers import HARD, SOFT
from ..core.budget import hard_after
from ..core.duration import exact_duration
from .tune import Proposal

_Edit = tuple[int, int, str]


def diff_for(path: Path, definition: Definition, proposals: Sequence[Proposal]) -> tuple[str, list[str]]:
    """A unified diff with the proposed deadlines, and the tools that it misses: those in another file or an alias."""
    content = path.read_bytes()
    text = content.decode(yaml.reader.Reader(content).encoding or "utf-8")
    root: yaml.Node | None = yaml.compose(text)  # pyright: ignore[reportUnknownMemberType]
    tools = _own(root, "tools", text)
    missed: list[str] = []
    edits: list[_Edit] = []
    for proposal in proposals:
        if proposal.proposed_ms is None:
            continue
        entry = _own(tools, proposal.tool, text)
        grace_ms = {**definition.tools, **definition.budget_only}[proposal.tool].spec.policy.limits.grace_ms
        found = list(_edits(entry, text, proposal.proposed_ms, grace_ms)) if isinstance(entry, yaml.MappingNode) else []
        edits += found
        missed += [] if found else [proposal.tool]
    edited = text
    for start, end, replacement in sorted(edits, reverse=True):
        edited = edited[:start] + replacement + edited[end:]
    lines = difflib.unified_diff(text.splitlines(keepends=True), edited.splitlines(keepends=True), str(path), str(path))
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines), missed


def _own(mapping: yaml.Node | None, name: str, text: str) -> yaml.Node | None:
    """The value under a key, unless other keys share it through an anchor."""
    for key, value in mapping.value if isinstance(mapping, yaml.MappingNode) else ():
        if key.value == name and not text.startswith("&", value.start_mark.index):
            return value
    return None


def _edits(entry: yaml.MappingNode, text: str, soft_ms: int, grace_ms: int) -> Iterator[_Edit]:
    values = {"timeout": soft_ms, SOFT: soft_ms, HARD: hard_after(soft_ms, grace_ms)}
    present = {key.value: _own(entry, key.value, text) for key, _ in entry.value if key.value in values}
    if None in present.values() or not entry.value:
        return
    for name, node in present.items():
        if node:
            yield node.start_mark.index, node.end_mark.index, exact_duration(values[name])
    if not present.keys() - {HARD}:
        first = entry.value[0][0].start_mark
        gap = ", " if entry.flow_style else ("\r\n" if "\r\n" in text else "\n") + " " * first.column
        yield first.index, first.index, f"timeout: {exact_duration(soft_ms)}{gap}"
