"""Running git so that it runs nothing which a workspace has configured, or has put on the PATH."""

import os
import shutil
import subprocess
from pathlib import Path

_SETTINGS = ("core.fsmonitor=false", f"core.hooksPath={os.devnull}", "core.quotePath=false")
_VARIABLES = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "GIT_OPTIONAL_LOCKS": "0"}


def git(*arguments: str, cwd: Path, workspace: Path, env: dict[str, str] | None = None) -> bytes:
    """What git prints. Raises `FileNotFoundError` if there is no git outside the workspace."""
    folders = [folder for folder in os.get_exec_path() if os.path.isabs(folder)]
    path = os.pathsep.join(one for one in folders if not Path(one).resolve().is_relative_to(workspace.resolve()))
    if not (program := shutil.which("git", path=path)):
        raise FileNotFoundError("git")
    command = [program, *(word for setting in _SETTINGS for word in ("-c", setting)), *arguments]
    variables = {**os.environ, **_VARIABLES, "PATH": path, **(env or {})}
    return subprocess.run(command, cwd=cwd, env=variables, capture_output=True, check=False).stdout
