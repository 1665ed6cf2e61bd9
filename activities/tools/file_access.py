"""Which files the file tools may touch, and touching them so that no link can lead elsewhere meanwhile."""

import os
import stat
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from ...core.errors import InvalidInputError, ToolError
from ..capture import SAVED_FILES, OutputRules


@dataclass(frozen=True)
class FileRules:
    """What a file tool gets as its call's `context`."""

    output: OutputRules
    saw_mask: bool
    """The run has been shown a masked secret."""
    own_files: tuple[str, ...] = ()
    """The agent's own, which no file tool writes."""
    hidden: tuple[str, ...] = ()
    """Credentials and stores inside the workspace."""
    skills: tuple[str, ...] = ()
    """Folders that may be read, wherever they are."""
    ripgrep: str | None = None


def to_read(workspace: Path, path: str, rules: FileRules) -> Path:
    """Resolve a path, and refuse it unless it is in the workspace, or is saved output or part of a skill."""
    resolved = _resolved(workspace, path)
    saved = rules.output.folder
    if saved and resolved.parent == Path(saved).resolve() and resolved.match(SAVED_FILES):
        return resolved
    if _is_in_a_skill(Path(os.path.abspath(workspace / path)), resolved, workspace, rules):
        return resolved
    return _in_workspace(resolved, workspace, path, rules)


def to_write(workspace: Path, path: str, rules: FileRules) -> Path:
    """Resolve a path, and refuse it unless it is in the workspace and holds no rule of the run's, or of git's."""
    resolved = _in_workspace(_resolved(workspace, path), workspace, path, rules)
    # Without case, since some file systems have none.
    if str(resolved).casefold() in (os.path.realpath(own).casefold() for own in rules.own_files):
        raise InvalidInputError(f"{path} is one of this agent's own files, which only a person may change.")
    parts = (*resolved.relative_to(workspace.resolve()).parts, *Path(os.path.normpath(path)).parts)
    if ".git" in map(str.casefold, parts):
        raise InvalidInputError(f"{path} belongs to git, which would run what its hooks and config say.")
    return resolved


def is_hidden(resolved: Path, rules: FileRules) -> bool:
    return any(map(resolved.is_relative_to, rules.hidden))


def opened(resolved: Path) -> BinaryIO:
    return open(_descriptor_of(resolved, os.O_RDONLY), "rb")


def replace_file(resolved: Path, text: str) -> None:
    """Write a file whole or not at all, with its mode and owner kept."""
    before = resolved.stat() if resolved.exists() else None
    if before and not os.access(resolved, os.W_OK):
        raise ToolError(f"{resolved.name} is read-only.")
    resolved.parent.mkdir(parents=True, exist_ok=True)
    folder = _descriptor_of(resolved.parent, os.O_RDONLY | os.O_DIRECTORY)
    draft = f".timeward-{os.urandom(6).hex()}"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), "wb") as out:
            if before:
                with suppress(PermissionError):
                    os.fchown(out.fileno(), before.st_uid, before.st_gid)
                os.fchmod(out.fileno(), stat.S_IMODE(before.st_mode))
            out.write(text.encode(errors="surrogateescape"))
            out.flush()
            os.fsync(out.fileno())
        os.replace(draft, resolved.name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)
        os.close(folder)


def _is_in_a_skill(named: Path, resolved: Path, workspace: Path, rules: FileRules) -> bool:
    """Whether a path is in a skill outside the workspace. Its folder may be a link, but none may lead out of it."""
    if named.is_relative_to(os.path.abspath(workspace)):
        return False
    folders = (one for one in (named, *named.parents) if str(one) in rules.skills or str(one.parent) in rules.skills)
    return any((one / "SKILL.md").is_file() and resolved.is_relative_to(one.resolve()) for one in folders)


def _resolved(workspace: Path, path: str) -> Path:
    if "\0" in path:
        raise InvalidInputError("path: it cannot hold a NUL character")
    return (workspace / path).resolve()


def _in_workspace(resolved: Path, workspace: Path, path: str, rules: FileRules) -> Path:
    if not resolved.is_relative_to(workspace.resolve()):
        raise InvalidInputError(f"{path} is outside the workspace.")
    if is_hidden(resolved, rules):
        raise InvalidInputError(f"{path} is hidden from this agent, since it may hold credentials.")
    return resolved


def _descriptor_of(resolved: Path, flags: int) -> int:
    """Open a path that had no link in it. A background job may have put one there since."""
    descriptor = os.open(resolved, flags | os.O_NOFOLLOW)
    if sys.platform == "linux" and os.readlink(f"/proc/self/fd/{descriptor}").removesuffix(" (deleted)") != str(
        resolved
    ):
        os.close(descriptor)
        raise ToolError(f"{resolved.name} was moved while it was being opened.")
    return descriptor
