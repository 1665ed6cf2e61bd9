"""Running git so that it runs nothing which a workspace has configured, or has put on the PATH."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from ...config.programs import path_outside

_SETTINGS = ("core.fsmonitor=false", f"core.hooksPath={os.devnull}", "core.quotePath=false", "color.status=false")
_VARIABLES = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "GIT_OPTIONAL_LOCKS": "0"}


def git(*arguments: str, cwd: Path, workspace: Path, env: dict[str, str] | None = None) -> bytes:
    """What git prints. Raises `FileNotFoundError` if there is no git outside the workspace."""
    path = path_outside(workspace)
    if not (program := shutil.which("git", path=path)):
        raise FileNotFoundError("git")
    command = [program, *(word for setting in _SETTINGS for word in ("-c", setting)), *arguments]
    variables = {**os.environ, **_VARIABLES, "PATH": path, **(env or {})}
    return subprocess.run(command, cwd=cwd, env=variables, capture_output=True, check=False).stdout


def without_filters(workspace: Path) -> dict[str, str]:
    """The variables that turn off each filter of a workspace's git, which `git status` would run."""
    keys = git("config", "-z", "--name-only", "--get-regexp", r"^filter\.", cwd=workspace, workspace=workspace)
    names = [os.fsdecode(key) for key in keys.split(b"\0") if key]
    variables = {"GIT_CONFIG_COUNT": str(len(names))}
    for number, name in enumerate(names):
        variables |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": ""}
    return variables


def tracked_though_ignored(folder: Path, workspace: Path) -> list[str]:
    """The files below a folder of the workspace that were added to its repository by force."""
    if not is_in_repository(folder):
        return []
    with suppress(OSError):
        listed = git("ls-files", "-zci", "--exclude-standard", cwd=folder, workspace=workspace)
        return [os.fsdecode(name) for name in listed.split(b"\0") if name]
    return []


def tracked_links(folder: Path, workspace: Path) -> list[str]:
    """The symbolic links below a folder of the workspace that its repository has."""
    with suppress(OSError):
        listed = git("ls-files", "-zs", cwd=folder, workspace=workspace) if is_in_repository(folder) else b""
        return [os.fsdecode(line.partition(b"\t")[2]) for line in listed.split(b"\0") if line.startswith(b"120000")]
    return []


def is_in_repository(folder: Path) -> bool:
    return any(os.path.lexists(one / ".git") for one in (folder, *folder.parents))
