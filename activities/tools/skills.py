"""Instruction files, and skills in the SKILL.md convention."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import cast

import yaml

from ...config.hidden import is_within
from ...core.terminal import clip, one_line

FILE_CHARS = 50_000
_MOST_SKILLS = 100
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---", re.DOTALL)


class Reader:
    """Reads the files that an agent names. One in the workspace must really be there, and not be hidden."""

    def __init__(self, workspace: Path, hidden: Collection[str]) -> None:
        self._workspace = workspace
        self._hidden = hidden

    def text_of(self, file: Path) -> str:
        """Nothing for a file that is missing, or that is not to be read."""
        with suppress(OSError):
            if file.is_file() and not self._is_forbidden(file):
                with file.open(encoding="utf-8-sig", errors="replace") as text:
                    return clip(text.read(20 * FILE_CHARS).strip(), FILE_CHARS)
        return ""

    def skill_folders(self, named: Iterable[Path]) -> list[Path]:
        folders = (one for folder in named if folder.is_dir() for one in (folder, *sorted(folder.iterdir())))
        found = (one for one in folders if (one / "SKILL.md").is_file() and not self._is_forbidden(one / "SKILL.md"))
        return list(dict.fromkeys(found))[:_MOST_SKILLS]

    def skills(self, named: Iterable[Path]) -> Iterator[str]:
        """A line for each skill: its name, its file, and what it is for."""
        for folder in self.skill_folders(named):
            file = folder / "SKILL.md"
            facts = _front_matter(self.text_of(file))
            name = one_line(facts.get("name") or folder.name, 64)
            yield f"- {name} ({file}): {one_line(facts.get('description', ''), 1024)}"

    def _is_forbidden(self, file: Path) -> bool:
        real = os.path.realpath(file)
        if not file.is_relative_to(self._workspace):
            return False
        is_inside = is_within(real, os.path.realpath(self._workspace))
        return not is_inside or any(is_within(real, path) for path in self._hidden)


def _front_matter(text: str) -> dict[str, str]:
    block = found[1] if (found := _FRONT_MATTER.match(text)) else ""
    try:
        facts: object = yaml.load(block, Loader=yaml.BaseLoader)
    except yaml.YAMLError, RecursionError:
        # People write a colon in a description without quoting it.
        facts = dict(re.findall(r"^(\w+):[ \t]*(.*)", block, re.MULTILINE))
    pairs = cast(dict[str, object], facts).items() if isinstance(facts, dict) else ()
    return {key.lower(): value for key, value in pairs if isinstance(value, str)}
