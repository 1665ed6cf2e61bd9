"""The built-in `search`. ripgrep finds the files that may match, and Python's `re` has the last word on each line."""

import os
import re
import signal
import subprocess
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import islice, starmap
from pathlib import Path

lazy from wcmatch import glob as globs

from ...config.functions import ToolContext
from ...core.errors import InvalidInputError, ToolError
from ...core.mask import Mask, with_mask_note
from ..workspace.git import git, is_in_repository, tracked_links, tracked_though_ignored
from .file_access import FileRules, is_hidden, opened, to_read
from .lines import BLOCK_BYTES, as_text, is_binary, next_line, skip_lines

_MOST_MATCHES = 200
_MATCH_CHARS = 300
_LINE_CHARS = 1_000_000
_SKIPPED_FOLDERS = (".git", ".venv", "node_modules", "__pycache__")
_READS_OTHERWISE = re.compile(r"\\[<>]|\[[^\]]*(\[|&&|--|~~)|\(\?[a-zA-Z-]*[xa]")
"""Syntax that ripgrep takes, with another meaning than Python's. It refuses all else that is Python's alone."""
_RIPGREP = ("--no-config", "--hidden", "--no-ignore-dot", "--no-messages", "--null", "--glob=!.git")
_TO_FIND_FILES = 0.7
_TO_READ_THEM = 0.85
"""The shares of its time after which a search gives up on each."""
_OUT_OF_TIME = "[The search ran out of time, so there may be more. Narrow it with path or glob.]"


class _OutOfTimeError(Exception):
    """The search must answer now."""


def search(pattern: str, context: int, path: str, glob: str, call: ToolContext) -> str:
    rules: FileRules = call.context
    root = to_read(call.workspace, path, rules)
    if not root.exists():
        raise ToolError(f"There is no file or folder {path}.")
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InvalidInputError(f"pattern: not a regular expression ({error})") from None
    searcher = _Searcher(call, root, expression, int(context))
    found: list[str] = []
    try:
        with _within(call.time_left * _TO_READ_THEM):
            # One at a time, so that what was found by the deadline is kept.
            for line in islice(searcher.lines(glob.removeprefix("./") or "*"), _MOST_MATCHES + 1):
                found.append(line)
    except _OutOfTimeError:
        searcher.is_cut_short = True
    if len(found) > _MOST_MATCHES:
        found[-1] = f"[Only the first {_MOST_MATCHES} matches are shown; narrow the search.]"
    elif searcher.is_cut_short and not found:
        # Nothing is known, so this fails as any other call does that passes its deadline.
        signal.pause()
    elif searcher.is_cut_short:
        found.append(_OUT_OF_TIME)
    text = "\n".join(found) or "No matches."
    return with_mask_note(text) if searcher.mask.used else text


@contextmanager
def _within(seconds: float) -> Generator[None]:
    """Raise `_OutOfTimeError` in the block after this long, even in the middle of a match."""

    def interrupt(*_: object) -> None:
        raise _OutOfTimeError

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, max(seconds, 0.001))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


class _Searcher:
    """One search below one path."""

    def __init__(self, call: ToolContext, root: Path, expression: re.Pattern[str], context: int) -> None:
        self._rules: FileRules = call.context
        self.mask = Mask(self._rules.output.secrets)
        self.is_cut_short = False
        self._call = call
        self._workspace = call.workspace.resolve()
        self._root = root
        self._expression = expression
        self._context = context
        self._filter = _filter_for(expression.pattern)

    def lines(self, glob: str) -> Iterator[str]:
        """What the model is shown: the matching lines, or with no pattern the names of the files."""
        for file in self._files(glob):
            resolved = file.resolve()
            if is_hidden(resolved, self._rules) or not (file == self._root or resolved.is_relative_to(self._workspace)):
                continue
            name = str(file.relative_to(self._workspace) if file.is_relative_to(self._workspace) else file)
            if not self._expression.pattern:
                yield from [name] if os.path.lexists(file) else []
                continue
            with suppress(OSError):
                if resolved.is_file() and not is_binary(resolved):
                    yield from self._matches(resolved, name)

    def _files(self, glob: str) -> Iterator[Path]:
        if not self._root.is_dir():
            return iter([self._root])
        fits = globs.compile(glob, flags=globs.GLOBSTAR | globs.BRACE | globs.DOTGLOB | globs.MATCHBASE).match
        above = os.path.relpath(self._root, self._workspace)
        names = self._by_ripgrep() if self._rules.ripgrep else None
        if names is None:
            names = _all_names(self._root, self._workspace)
        return (self._root / name for name in names if glob == "*" or fits(name) or fits(f"{above}/{name}"))

    def _by_ripgrep(self) -> list[str] | None:
        """The names, below the root, of the files that may match. None if ripgrep has failed."""
        options = list(_RIPGREP)
        # In a folder that git ignores as a whole, the model means the files that are there.
        if not is_in_repository(self._root) or not self._ripgrep(*options, "--files", "--quiet")[0]:
            options += ["--no-ignore", *(f"--glob=!{name}/" for name in _SKIPPED_FOLDERS)]
        with ThreadPoolExecutor(1) as beside:
            tracked = beside.submit(tracked_though_ignored, self._root, self._workspace)
            links = beside.submit(tracked_links, self._root, self._workspace)
            listed = self._ripgrep(*options, "--files-with-matches", *self._filter)[1] if self._filter else None
            if listed is None:
                listed = self._ripgrep(*options, "--files")[1]
        if listed is None:
            return None
        return sorted({*map(os.fsdecode, listed.split(b"\0")[:-1]), *tracked.result(), *links.result()})

    def _ripgrep(self, *arguments: str) -> tuple[bool, bytes | None]:
        """Whether it has found anything, and what it has printed. That is None if it has failed."""
        assert self._rules.ripgrep
        try:
            ran = subprocess.run(
                [self._rules.ripgrep, "--line-buffered", *arguments],
                cwd=self._root,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=self._call.time_left * _TO_FIND_FILES,
                check=False,
            )
        except subprocess.TimeoutExpired as late:
            self.is_cut_short = True
            return True, late.stdout or b""
        except ValueError:
            # The pattern holds a NUL, which no argument can.
            return False, None
        has_failed = ran.returncode < 0 or (ran.stderr and not ran.stdout)
        return ran.returncode == 0, None if has_failed else ran.stdout

    def _first_line(self, file: Path) -> int:
        """A line before which a file has no match, or 0 if it has none at all. ripgrep is asked about a large one."""
        if not (self._rules.ripgrep and self._filter) or file.stat().st_size < BLOCK_BYTES:
            return 1
        command = [
            self._rules.ripgrep,
            "--no-config",
            "--line-number",
            "--max-count=1",
            "--max-columns=1",
            *self._filter,
        ]
        with opened(file) as content, suppress(ValueError):
            ran = subprocess.run(command, stdin=content, capture_output=True, check=False)
            return 0 if ran.returncode == 1 else int(ran.stdout.partition(b":")[0])
        return 1

    def _matches(self, file: Path, name: str) -> Iterator[str]:
        """The matching lines as grep shows them, with `-` in place of `:` on the lines around one."""

        def shown(number: int, line: str, match: re.Match[str] | None = None) -> str:
            # Masked before it is cut, since half of a secret would not be recognised.
            masked = self.mask.text(line)
            start = max(0, min(match.start() - 40, len(masked) - _MATCH_CHARS)) if match else 0
            return (":" if match else "-").join((name, str(number), masked[start : start + _MATCH_CHARS]))

        if not (first := self._first_line(file)):
            return
        context = self._context
        before: deque[tuple[int, str]] = deque(maxlen=context)
        shown_until = 0
        with opened(file) as content:
            skipped = skip_lines(content, max(0, first - 1 - context))
            text = as_text(content)
            for number, line in enumerate(iter(lambda: next_line(text, 0, _LINE_CHARS), None), skipped + 1):
                if match := self._expression.search(line):
                    if context and shown_until and number - len(before) > shown_until + 1:
                        yield "--"
                    yield from starmap(shown, before)
                    before.clear()
                    shown_until = number + context
                if number <= shown_until:
                    yield shown(number, line, match)
                else:
                    before.append((number, line))


def _filter_for(pattern: str) -> list[str]:
    """The arguments with which ripgrep finds each line that Python would. There are none if it might not."""
    if not pattern or _READS_OTHERWISE.search(pattern):
        return []
    # With --crlf, a dot does not match a lone carriage return.
    return ["--text", "--encoding=utf-8", *(["--crlf"] if "$" in pattern else []), f"--regexp={pattern}"]


def _all_names(root: Path, workspace: Path) -> Iterator[str]:
    """Without ripgrep: the names of all the files below a folder, but those that git ignores."""
    listed = b""
    with suppress(OSError):
        listed = git("ls-files", "-zco", "--exclude-standard", cwd=root, workspace=workspace)
    for name in map(os.fsdecode, sorted(set(listed.split(b"\0")[:-1]))):
        file = root / name
        if file.is_dir() and file != root and not file.is_symlink():
            yield from (os.path.join(name, inner) for inner in _all_names(file, workspace))
        else:
            yield name
    for folder, folders, names in () if listed else os.walk(root):
        folders[:] = sorted(set(folders).difference(_SKIPPED_FOLDERS))
        yield from (os.path.relpath(os.path.join(folder, name), root) for name in sorted(names))
