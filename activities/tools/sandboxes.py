"""Putting a command into the sandbox that its tool has."""

import asyncio
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...config import kernel
from ...config.sandboxes import hidden_from, label_of, located
from ...config.schema import SandboxSection
from ...core.digest import digest
from ...core.errors import DeniedError
from ...core.outcome import Outcome
from ..processes.confinement import Confinement
from ..processes.messages import Command

_CACHES = (
    ".cache", ".npm", ".cargo/registry", ".cargo/git", ".m2/repository", ".gradle/caches", "go/pkg",
    ".local/share/pnpm/store", ".bun/install/cache", ".yarn/berry/cache",
)  # fmt: skip
_MADE_IF_MISSING = (".cache", ".npm")
_SHARED_TEMP = ("/tmp", "/var/tmp", "/dev/shm")
_LEFT_TEMP_S = 7 * 86_400
_REFUSED = re.compile(r"permission denied|not permitted|\bEACCES\b|\bEPERM\b|PermissionError", re.IGNORECASE)
_REFUSED_IN_SHELL = re.compile(r"^(?:ba)?sh: .*(?:Permission denied|Operation not permitted)$", re.MULTILINE)
_OFFLINE = re.compile(r"resolv|resolution|connect|network|socket|name or service", re.IGNORECASE)
_HINT = "[The sandbox may have refused this: {}. The key `sandbox` in the agent file changes that.]"


class Sandboxes:
    """The sandboxes of one worker. `ports` are those of its Temporal server."""

    def __init__(self, home: Path, ports: Collection[int]) -> None:
        self._home = home
        self._ports = tuple(sorted(ports))
        self._confinements: dict[tuple[int, Path, bool], tuple[SandboxSection, Confinement]] = {}
        self._temp_root = Path(tempfile.gettempdir()).resolve() / f"timeward-{os.getuid()}"

    def confine(
        self, command: Command, sandbox: SandboxSection, workspace: Path, *, may_write: bool, owner: str
    ) -> Command:
        """The command inside a sandbox. `owner` names the run, or the server, that its TMPDIR belongs to."""
        if sandbox.wrap:
            return replace(command, argv=[*sandbox.wrap, *command.argv])
        if not kernel.landlock_version():
            return command
        env = {name: value for name, value in command.env.items() if name != "SSH_AUTH_SOCK"}
        env["TMPDIR"] = str(_private(self._temp_root, self._temp_of(workspace), self._temp_of(workspace, owner)))
        return replace(command, env=env, confinement=self._confinement(sandbox, workspace, may_write))

    def explained(self, outcome: Outcome, sandbox: SandboxSection, *, may_write: bool) -> Outcome:
        """An outcome that says which sandbox it has had, and whether that may be the cause of a failure."""
        outcome = replace(outcome, sandbox=label_of(sandbox))
        if sandbox.wrap or not kernel.landlock_version():
            return outcome
        said = f"{outcome.text}\n{outcome.tail}"
        failed = not outcome.ok
        if failed and sandbox.network == "none" and _OFFLINE.search(said):
            why = "it has `network: none`"
        elif failed and any(re.search(rf"\b{port}\b", said) for port in self._ports):
            why = "it closes the ports of Temporal"
        elif (_REFUSED if failed else _REFUSED_IN_SHELL).search(said):
            writable = "the workspace, $TMPDIR" if may_write else "$TMPDIR (its effect is read)"
            why = (
                f"it lets this tool write only {writable} and package caches, and hides credentials and other processes"
            )
        else:
            return outcome
        return replace(outcome, text=f"{outcome.text}\n{_HINT.format(why)}")

    async def run_ended(self, workspace: Path, run_id: str) -> None:
        """Remove a run's TMPDIR, if it has had one."""
        if (folder := self._temp_of(workspace, run_id)).is_dir() and folder.resolve() == folder:
            await asyncio.to_thread(_remove, folder)

    def _temp_of(self, workspace: Path, owner: str | None = None) -> Path:
        # Short, since the path of a Unix socket inside it is limited to 108 bytes.
        folder = self._temp_root / digest(str(workspace), length=6)
        return folder / digest(owner, length=8) if owner else folder

    def _confinement(self, sandbox: SandboxSection, workspace: Path, may_write: bool) -> Confinement:
        key = (id(sandbox), workspace, may_write)
        if key not in self._confinements:
            for name in _MADE_IF_MISSING:
                with suppress(OSError):
                    (Path.home() / name).mkdir(exist_ok=True)
            caches = [str(Path.home() / name) for name in _CACHES]
            caches += filter(None, [os.environ.get("XDG_CACHE_HOME")])
            root = str(workspace.resolve())
            named = map(os.path.realpath, located(sandbox.write, workspace))
            confinement = Confinement(
                write=(*([root] if may_write else []), str(self._temp_of(workspace)), *named),
                caches=tuple(map(os.path.realpath, caches)),
                temp=tuple(map(os.path.realpath, _SHARED_TEMP)),
                read_only=() if may_write else (root,),
                hide=tuple(hidden_from(sandbox, workspace, self._home)),
                read=tuple(map(os.path.realpath, located(sandbox.read, workspace))),
                closed_ports=self._ports,
                has_network=sandbox.network == "open",
            )
            self._confinements[key] = (sandbox, confinement)
        return self._confinements[key][1]


def _private(*folders: Path) -> Path:
    """Make folders, each inside the one before, that are this user's own. Returns the last."""
    for folder in folders:
        with suppress(FileExistsError):
            folder.mkdir(0o700)
        facts = folder.lstat()
        if not stat.S_ISDIR(facts.st_mode) or facts.st_uid != os.getuid():
            raise DeniedError(f"It did not run: {folder} is not a folder of this user's; remove it, or set TMPDIR.")
    return folders[-1]


def _remove(folder: Path) -> None:
    """Remove a TMPDIR, and those beside it that runs which never ended have left."""
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        for other in folder.parent.iterdir():
            if other.lstat().st_mtime < time.time() - _LEFT_TEMP_S:
                shutil.rmtree(other, ignore_errors=True)
