"""Seeing a run through in a process of its own, which outlasts its caller and ends with the run."""

import asyncio
import json
import os
import re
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
    run_id: str,
    message: str | None = None,
    *,
    file: Path | None = None,
    attachments: Files = (),
    repeat_writes: bool = False,
) -> str:
    """Go on with a run. Returns, once that has begun, its ID, or after a reset that of its fork."""
    options = [f"--attach={path}" for path in attachments]
    options += [f"--file={file}"] if file else []
    options += ["--yes"] if repeat_writes else []
    options += [] if message is None else ["--message=-"]
    heard = await _detach(run_id, ["resume", *options, "--", run_id], message or "")
    begun = re.search(r"^\[run\] (.+)\n", heard, re.MULTILINE)
    return begun[1] if begun else run_id


async def redrive_detached(entry: str, by: str) -> None:
    """Redrive a dead letter with its agent's file and code as they are now, and return once that has ended."""
    await _detach(entry, ["dlq", "redrive", f"--by={by}", "--", entry], "", to_its_end=True)


async def _detach(run_id: str, arguments: list[str], text: str, *, to_its_end: bool = False) -> str:
    """Start a command with no terminal, and return what it has said. Raises its error if it refuses to begin."""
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
            while process.poll() is None and (to_its_end or "[run] " not in heard):
                await asyncio.sleep(0.02)
                heard += said.read()
            heard += said.read()
    has_begun = to_its_end or "[run] " in heard or "[summary] " in heard
    if process.returncode is None:
        # Nobody waits for it, which `subprocess` would warn of.
        process.returncode = 0
    elif process.returncode == _BAD_INPUT or not has_begun:
        raise TimewardError(heard.strip().removeprefix("timeward: ") or f"its worker exited with {process.returncode}")
    return heard


def _prune(folder: Path) -> None:
    for log in folder.glob("*.log"):
        with suppress(OSError):
            if log.stat().st_mtime < time.time() - _KEPT_S:
                log.unlink()
