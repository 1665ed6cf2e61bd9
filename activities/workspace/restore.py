"""Putting saved entries into a folder."""

import os
import stat
from collections.abc import Mapping
from contextlib import suppress

from .store import Entry, Store


def restore(store: Store, folder: str, targets: Mapping[str, Entry | None]) -> dict[str, str]:
    """Make each path what its entry says, or remove it for None. Returns, by path, why some could not be."""
    for content in {entry.content for entry in targets.values() if entry and entry.kind == "file"}:
        # So that nothing is touched unless all can be read.
        store.get(content)
    problems: dict[str, str] = {}
    paths = sorted(targets, key=lambda path: path.split("/"))
    modes: dict[str, int] = {}
    for action, ordered in ((_clear, paths[::-1]), (_make, paths)):
        for path in ordered:
            try:
                if path not in problems:
                    _open_up(os.path.dirname(f"{folder}/{path}"), modes)
                    action(store, f"{folder}/{path}", targets[path])
            except OSError as error:
                problems[path] = error.strerror or str(error)
    modes |= {f"{folder}/{path}": entry.mode for path, entry in targets.items() if entry and entry.kind == "folder"}
    for path in sorted(modes, reverse=True):
        with suppress(OSError):
            if os.path.realpath(path) == path and os.path.isdir(path):
                os.chmod(path, modes[path])
    return problems


def _open_up(parent: str, modes: dict[str, int]) -> None:
    """Make a folder writable, and note in `modes` what it is to get back."""
    if os.path.isdir(parent) and os.path.realpath(parent) == parent and not os.access(parent, os.W_OK):
        modes.setdefault(parent, stat.S_IMODE(os.stat(parent).st_mode))
        os.chmod(parent, modes[parent] | 0o700)


def _clear(_: Store, path: str, target: Entry | None) -> None:
    """Remove what is in the way. A file that another is to replace stays until then."""
    parent = os.path.dirname(path)
    if os.path.realpath(parent) != parent or not os.path.lexists(path):
        return
    is_folder = stat.S_ISDIR(os.lstat(path).st_mode)
    wants_folder = target is not None and target.kind == "folder"
    if is_folder and not wants_folder:
        os.rmdir(path)
    elif not is_folder and (not target or wants_folder):
        os.unlink(path)


def _make(store: Store, path: str, target: Entry | None) -> None:
    if not target:
        return
    parent = os.path.dirname(path)
    if os.path.realpath(parent) != parent:
        raise OSError("a link stands in place of its folder")
    os.makedirs(path if target.kind == "folder" else parent, exist_ok=True)
    if target.kind == "folder":
        return
    draft = f"{parent}/.timeward-{os.urandom(6).hex()}"
    try:
        if target.kind == "link":
            os.symlink(target.content, draft)
        else:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(store.get(target.content))
                file.flush()
                _keep_owner(file.fileno(), path if os.path.lexists(path) else parent)
                os.fchmod(file.fileno(), target.mode)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def _keep_owner(descriptor: int, like: str) -> None:
    if os.geteuid() == 0:
        facts = os.lstat(like)
        with suppress(OSError):
            os.fchown(descriptor, facts.st_uid, facts.st_gid)
