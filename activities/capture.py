"""A tool's output: masked, bounded in memory, on disk and in the prompt, and readable as a terminal showed it."""

import os
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from ..core.mask import Mask
from ..core.outcome import OUTPUT_CHARS, TAIL_CHARS
from ..core.terminal import one_line, render

_END_BYTES = 65_536
_FILE_BYTES = 16_000_000
_FOLDER_BYTES = 500_000_000
_FOLDER_FILES = 2000
_KEPT_S = 30 * 86_400


@dataclass(frozen=True)
class Keeping:
    """How one attempt's output is kept."""

    secrets: tuple[bytes, ...] = ()
    chars: int = OUTPUT_CHARS
    folder: str | None = None
    """Where output that does not fit the prompt is saved."""


class Capture:
    def __init__(self, keeping: Keeping) -> None:
        self._keeping, self._mask = keeping, Mask(keeping.secrets)
        self._head, self._rest = b"", b""
        self._file: BinaryIO | None = None
        self._path = ""
        self._spilled = False
        self.total = 0

    def feed(self, chunk: bytes) -> None:
        self._keep(self._mask.feed(chunk))

    def line(self) -> str:
        """The latest line that is not blank."""
        return one_line(self._shown(self._end(1000)).rstrip().rpartition("\n")[2], 200)

    def tail(self) -> str:
        self._keep(self._mask.flush())
        return self._shown(self._end(4 * TAIL_CHARS)).rstrip()[-TAIL_CHARS:]

    def text(self) -> str:
        """All of it, or its start and end with the place where the rest is saved."""
        self._keep(self._mask.flush())
        half = self._keeping.chars // 2
        if self._spilled:
            start, end = self._shown(self._head)[:half], self._shown(self._rest)[-half:]
        else:
            whole = self._shown(self._head + self._rest).rstrip("\n")
            if len(whole) <= self._keeping.chars:
                return whole
            start, end = whole[:half], whole[-half:]
            self._save(self._head + self._rest)
        cut = f"{max(0, self.total - len(start.encode()) - len(end.encode())):,} bytes cut"
        if self._close():
            cut += f"; {'all' if self.total <= _FILE_BYTES else 'the first 16 MB'} is saved in {self._path}"
        return f"{start}\n[{cut}]\n{end.rstrip()}"

    def page(self) -> str:
        """The text so far, after which it starts afresh. The start of a secret stays held back."""
        mask, self._mask = self._mask, Mask(self._keeping.secrets)
        text = self.text()
        self._mask, self._head, self._rest, self._spilled, self.total = mask, b"", b"", False, 0
        return text

    def discard(self) -> None:
        if self._close():
            Path(self._path).unlink(missing_ok=True)

    def _keep(self, data: bytes) -> None:
        self.total += len(data)
        room = _END_BYTES - len(self._head)
        self._head, self._rest = self._head + data[:room], self._rest + data[room:]
        if len(self._rest) > _END_BYTES:
            self._save(data if self._spilled else self._head + self._rest)
            self._spilled, self._rest = True, self._rest[-_END_BYTES:]

    def _end(self, size: int) -> bytes:
        return (self._head[-size:] + self._rest[-size:])[-size:]

    def _shown(self, data: bytes) -> str:
        # Masked once more, since a colour code may have stood in the middle of a secret.
        return self._mask.text(render(data.decode(errors="replace")))

    def _save(self, data: bytes) -> None:
        try:
            if self._keeping.folder and not self._spilled:
                _prune(self._keeping.folder)
                descriptor, self._path = tempfile.mkstemp(".txt", "output-", self._keeping.folder)
                self._file = os.fdopen(descriptor, "wb", buffering=0)
            if self._file:
                self._file.write(data[: _FILE_BYTES - self._file.tell()])
        except OSError:
            # On a full disk the call still gives its start and end.
            self.discard()

    def _close(self) -> bool:
        file, self._file = self._file, None
        if file:
            file.close()
        return file is not None


def bounded(text: str, keeping: Keeping) -> str:
    capture = Capture(keeping)
    capture.feed(text.encode(errors="replace"))
    return capture.text()


def _prune(folder: str) -> None:
    files: list[tuple[float, int, str]] = []
    for entry in os.scandir(folder):
        with suppress(OSError):
            files.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    total = 0
    for count, (changed, size, path) in enumerate(sorted(files, reverse=True)):
        total += size
        if total > _FOLDER_BYTES or count >= _FOLDER_FILES or changed < time.time() - _KEPT_S:
            Path(path).unlink(missing_ok=True)
