"""What the model is told of where it works. This runs in a supervised process, since a disk or git can hang."""

import platform
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from ..workspace.git import git, is_in_repository, without_filters
from .skills import Reader

_MOST_STATUS_LINES = 20


def describe(workspace: str, has_builtins: bool, sandbox: str, instructions: Any, skills: Any, hidden: Any) -> str:
    folder = Path(workspace)
    reader = Reader(folder, hidden)
    parts = ["\n".join(_place(folder, sandbox))] if has_builtins else []
    texts = {file: reader.text_of(Path(file)) for file in instructions}
    parts += [f"Instructions from {file}:\n{text}" for file, text in texts.items() if text]
    if lines := list(reader.skills(map(Path, skills))):
        parts.append("\n".join(["You have these skills. When one fits the task, read its file first.", *lines]))
    return "\n\n".join(parts)


def _place(workspace: Path, sandbox: str) -> Iterator[str]:
    yield "This is how things stood when the run began."
    yield f"Workspace: {workspace}"
    yield f"Date: {datetime.now().astimezone():%A, %Y-%m-%d, time zone %z}"
    yield f"System: {platform.system()} on {platform.machine()}"
    if sandbox:
        yield f"Sandbox: {sandbox}"
    with suppress(OSError):
        yield from _git_state(workspace)


def _git_state(workspace: Path) -> Iterator[str]:
    if not is_in_repository(workspace):
        yield "Git: this is no repository"
        return
    run = partial(git, cwd=workspace, workspace=workspace, env=without_filters(workspace))
    status = run("status", "--short", "--branch", "--ignore-submodules=all").decode(errors="replace").splitlines()
    commits = run("log", "-3", "--no-show-signature", "--format=%h %<(100,trunc)%s").decode(errors="replace")
    if status:
        yield "Git status:"
        yield from (line[:200] for line in status[:_MOST_STATUS_LINES])
    if len(status) > _MOST_STATUS_LINES:
        yield f"and {len(status) - _MOST_STATUS_LINES} more"
    if commits:
        yield "Latest commits:"
        yield from map(str.rstrip, commits.splitlines())
