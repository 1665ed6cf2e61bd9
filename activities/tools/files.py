"""The built-in file tools. They run in a supervised process, since a disk or a pattern can hang too."""

import os
import re
import stat
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TextIO

from ...config.functions import ToolContext
from ...core.errors import InvalidInputError, ToolError

_EDITABLE_BYTES = 50_000_000
_MOST_MATCHES = 200
_MATCH_CHARS = 300
_SKIPPED_FOLDERS = {".git", ".venv", "node_modules", "__pycache__"}
_BOM = "\ufeff"


def read_file(path: str, offset: int, limit: int, column: int, call: ToolContext) -> str:
    file, first = _inside(call.workspace, path, also=call.context["saved"]), max(1, int(offset))
    if not file.exists():
        raise ToolError(f"There is no file {path}.")
    if file.is_dir():
        return "\n".join(sorted(entry.name + "/" * entry.is_dir() for entry in file.iterdir())) or "(an empty folder)"
    if _is_binary(_regular(file, path)) and file.is_relative_to(call.workspace.resolve()):
        raise ToolError(f"{path} is not a text file.")
    room, shown = call.context["chars"] - 300, list[str]()
    with file.open(encoding="utf-8-sig", errors="replace", newline="\n") as text:
        lines = sum(1 for _ in islice(iter(lambda: _line(text, 0, 1) is not None, False), first - 1))
        for number in range(first, first + int(limit) + 1):
            skip = int(column) if number == first else 0
            if (line := _line(text, skip, room + 1)) is None:
                break
            if shown and (len(line) + 10 > room or len(shown) == limit):
                shown.append(f"[More follows: read on with offset={number}.]")
                break
            shown.append(f"{number}\t{line[:room]}")
            if len(line) > room:
                shown.append(f"[The line goes on: read on with offset={number}, column={skip + room}.]")
                break
            room -= len(shown[-1]) + 1
    return "\n".join(shown) or f"(The file has {lines} lines.)"


def write_file(path: str, content: str, call: ToolContext) -> str:
    file = _inside(call.workspace, path)
    if path.endswith("/"):
        raise InvalidInputError(f"{path} names a folder; give a file's path, and its folders are made.")
    if file.exists():
        with _regular(file, path).open("rb") as existing:
            old = existing.read(65_536).decode(errors="surrogateescape")
        content = _BOM * (old.startswith(_BOM) and not content.startswith(_BOM)) + _with_endings_of(old, content)
    _replace(file, content)
    return f"Wrote {len(content):,} characters to {path}."


def edit_file(path: str, old_string: str, new_string: str, replace_all: bool, call: ToolContext) -> str:
    file = _regular(_inside(call.workspace, path), path)
    if file.stat().st_size > _EDITABLE_BYTES:
        raise ToolError(f"{path} is over 50 MB, too large to edit.")
    text = file.read_bytes().decode(errors="surrogateescape")
    pattern = re.compile(r"\r?\n".join(map(re.escape, re.split(r"\r?\n", old_string))))
    edited, count = pattern.subn(
        lambda old: _with_endings_of(old[0] if "\n" in old[0] else text[:65_536], new_string), text
    )
    if not count:
        raise ToolError(f"old_string is not in {path}. Read the file, and copy the text exactly.")
    if count > 1 and not replace_all:
        raise ToolError(f"old_string is in {path} {count} times. Give more of the text around it, or set replace_all.")
    _replace(file, edited)
    return f"Replaced {count} occurrence{'s' * (count > 1)} in {path}."


def search(pattern: str, path: str, glob: str, call: ToolContext) -> str:
    workspace, root = call.workspace.resolve(), _inside(call.workspace, path, also=call.context["saved"])
    if not root.exists() or root == Path(call.context["saved"]).resolve():
        raise ToolError(f"There is no file or folder {path}.")
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InvalidInputError(f"pattern: not a regular expression ({error})") from None
    files = _matching(glob.removeprefix("./") or "*", root, workspace) if root.is_dir() else [root]
    found = list(islice((match for file in files for match in _grep(expression, file, workspace)), _MOST_MATCHES + 1))
    if len(found) > _MOST_MATCHES:
        found[-1] = f"[Only the first {_MOST_MATCHES} matches are shown; narrow the search.]"
    return "\n".join(found) or "No matches."


def _inside(workspace: Path, path: str, also: str | None = None) -> Path:
    if "\0" in path:
        raise InvalidInputError("path: it cannot hold a NUL character")
    resolved = (workspace / path).resolve()
    if resolved.is_relative_to(workspace.resolve()) or (also and resolved.parent == Path(also).resolve()):
        return resolved
    raise InvalidInputError(f"{path} is outside the workspace.")


def _regular(file: Path, path: str) -> Path:
    if not file.is_file():
        raise ToolError(f"{path} is not a regular file." if file.exists() else f"There is no file {path}.")
    return file


def _is_binary(file: Path) -> bool:
    with file.open("rb") as content:
        return b"\0" in content.read(8192)


def _line(text: TextIO, skip: int, most: int) -> str | None:
    """Part of the next line, without ever holding all of a huge one."""
    if not (piece := text.readline(65_536)):
        return None
    kept = ""
    while piece:
        kept, skip = kept + piece[skip : skip + most + 2 - len(kept)], max(0, skip - len(piece))
        piece = "" if piece.endswith("\n") else text.readline(65_536)
    return kept.removesuffix("\n").removesuffix("\r")[:most]


def _with_endings_of(old: str, new: str) -> str:
    if "\n" not in old:
        return new
    return re.sub(r"\r?\n", "\r\n" if old.count("\r\n") * 2 > old.count("\n") else "\n", new)


def _replace(file: Path, text: str) -> None:
    before = file.stat() if file.exists() else None
    if before and not os.access(file, os.W_OK):
        raise ToolError(f"{file.name} is read-only.")
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".timeward-{os.urandom(6).hex()}")
    try:
        with draft.open("xb") as out:
            if before:
                with suppress(PermissionError):
                    os.fchown(out.fileno(), before.st_uid, before.st_gid)
                os.fchmod(out.fileno(), stat.S_IMODE(before.st_mode))
            out.write(text.encode(errors="surrogateescape"))
            out.flush()
            os.fsync(out.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def _files(root: Path) -> Iterator[Path]:
    listed = b""
    with suppress(OSError):
        command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-zco", "--exclude-standard"]
        listed = subprocess.run(command, cwd=root, capture_output=True, check=False).stdout
    if listed:
        for name in sorted(set(listed.split(b"\0")[:-1])):
            file = root / os.fsdecode(name)
            yield from _files(file) if file.is_dir() and file != root and not file.is_symlink() else [file]
        return
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(set(folders) - _SKIPPED_FOLDERS)
        yield from (Path(folder, name) for name in sorted(names))


def _matching(glob: str, root: Path, workspace: Path) -> Iterator[Path]:
    from wcmatch import glob as globs

    matches = globs.compile(glob, flags=globs.GLOBSTAR | globs.BRACE | globs.DOTGLOB | globs.MATCHBASE).match
    for file in _files(root):
        named = any(matches(str(file.relative_to(base))) for base in (root, workspace))
        if named and file.resolve().is_relative_to(workspace):
            yield file


def _grep(expression: re.Pattern[str], file: Path, workspace: Path) -> Iterator[str]:
    name = file.relative_to(workspace) if file.is_relative_to(workspace) else file
    with suppress(OSError):
        if not file.is_file() or _is_binary(file):
            return
        with file.open(encoding="utf-8-sig", errors="replace", newline="\n") as text:
            for number, line in enumerate(iter(lambda: _line(text, 0, 1_000_000), None), 1):
                if match := expression.search(line):
                    start = max(0, min(match.start() - 40, len(line) - _MATCH_CHARS))
                    yield f"{name}:{number}:{line[start : start + _MATCH_CHARS]}"
