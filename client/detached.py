"""Seeing a run through in a process of its own, which outlasts its caller and ends with the run."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..config.home import home, private_folder
from ..core.digest import digest
from ..core.errors import TimewardError
from . import starts

_KEPT_S = 30 * 86_400
_BAD_INPUT = 2
Files = Sequence[str | os.PathLike[str]]


async def run_detached(
    file: Path, name: str, task: str, *, id: str | None = None, context: Any = None, attachments: Files = ()
) -> str:
    """Start a run of the agent in a file, and return its ID once it has begun."""
    run_id = starts.checked_id(id, name)
    options = [f"--id={run_id}", *(f"--attach={path}" for path in attachments)]
    options += [] if context is None else [f"--context={json.dumps(starts.checked_context(context))}"]
    await _detach(run_id, ["run", *options, "--", str(file), "-"], starts.checked_text(task, "task"))
    return run_id


async def resume_detached(
    run_id: str, message: str | None = None, *, file: Path | None = None, attachments: Files = ()
) -> str:
    """Go on with a run, and return once that has begun."""
    options = [f"--attach={path}" for path in attachments]
    options += [f"--file={file}"] if file else []
    options += [] if message is None else ["--message=-"]
    await _detach(run_id, ["resume", *options, "--", run_id], message or "")
    return run_id


async def _detach(run_id: str, arguments: list[str], text: str) -> None:
    """Start a command with no terminal. Raises its error if it refuses to begin."""
    folder = private_folder(home(), "logs")
    _prune(folder)
    with (folder / f"{digest(run_id)}.log").open("ab") as log, tempfile.TemporaryFile() as given:
        given.write(text.encode(errors="replace"))
        given.seek(0)
        # Without -P, a timeward.py that the model has written to this folder would run.
        command = [sys.executable, "-P", "-m", "timeward", *arguments]
        with open(log.name, encoding="utf-8", errors="replace") as said:
            said.seek(0, os.SEEK_END)
            process = subprocess.Popen(command, stdin=given, stdout=log, stderr=log, start_new_session=True)
            heard = ""
            while process.poll() is None and "[run] " not in (heard := heard + said.read()):
                await asyncio.sleep(0.02)
            heard += said.read()
    if process.returncode is None:
        # Nobody waits for it, which `subprocess` would warn of.
        process.returncode = 0
    elif process.returncode == _BAD_INPUT or not ("[run] " in heard or "[summary] " in heard):
        raise TimewardError(heard.strip().removeprefix("timeward: ") or f"its worker exited with {process.returncode}")


def _prune(folder: Path) -> None:
    for log in folder.glob("*.log"):
        with suppress(OSError):
            if log.stat().st_mtime < time.time() - _KEPT_S:
                log.unlink()
