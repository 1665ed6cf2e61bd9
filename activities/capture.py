"""A tool's output: masked, bounded in memory, on disk and in the prompt, and readable as a terminal showed it."""

import os
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from ..core.mask import Mask, with_mask_note
from ..core.outcome import IMAGE_BYTES, OUTPUT_CHARS, TAIL_CHARS
from ..core.terminal import one_line, render

SAVED_FILES = "output-????????.txt"
"""The names of saved output. Nothing else in its folder is read or removed."""
_END_BYTES = 65_536
_CHUNK_BYTES = 1_000_000
_FILE_BYTES = 16_000_000
_FOLDER_BYTES = 500_000_000
_FOLDER_FILES = 2000
_KEPT_S = 30 * 86_400


@dataclass(frozen=True)
class OutputRules:
    """What is masked in one attempt's output, how much of it the model gets, and where the rest is saved."""

    secrets: tuple[bytes, ...] = ()
    chars: int = OUTPUT_CHARS
    folder: str | None = None
    media_bytes: int = IMAGE_BYTES


class Capture:
    """One stream of output. It keeps the start and the end in memory, and spills the whole to a file."""

    def __init__(self, rules: OutputRules) -> None:
        self._rules = rules
        self._mask = Mask(rules.secrets)
        self._file: BinaryIO | None = None
        self._path = ""
        self._clear()

    def feed(self, chunk: bytes) -> None:
        self._keep(self._mask.feed(chunk))

    def line(self) -> str:
        """The latest line that is not blank."""
        return one_line(self._shown(self._end(1000)).rstrip().rpartition("\n")[2], 200)

    def tail(self) -> str:
        self._keep(self._mask.flush())
        return self._shown(self._end(4 * TAIL_CHARS)).rstrip()[-TAIL_CHARS:]

    def text(self) -> str:
        """What the model is told, once the stream has ended."""
        self._keep(self._mask.flush())
        return self._for_the_model()

    def page(self) -> str:
        """What the model is told of the stream since the last page. The start of a secret stays held back."""
        text = self._for_the_model()
        self._clear()
        return text

    def discard(self) -> None:
        if self._close():
            Path(self._path).unlink(missing_ok=True)

    def _clear(self) -> None:
        self._head = b""
        self._rest = b""
        self._spilled = False
        self._mask.used = False
        self.total = 0

    def _for_the_model(self) -> str:
        text = self._bounded()
        return with_mask_note(text) if self._mask.used else text

    def _bounded(self) -> str:
        """All of the output, or its start and end with the place where the rest is saved."""
        half = self._rules.chars // 2
        if self._spilled:
            start = self._shown(self._head)[:half]
            end = self._shown(self._rest)[-half:]
        else:
            whole = self._shown(self._head + self._rest).rstrip("\n")
            if len(whole) <= self._rules.chars:
                return whole
            start = whole[:half]
            end = whole[-half:]
            self._save(self._head + self._rest)
        cut = f"{max(0, self.total - len(start.encode()) - len(end.encode())):,} bytes cut"
        if self._close():
            cut += f"; {'all' if self.total <= _FILE_BYTES else 'the first 16 MB'} is saved in {self._path}"
        return f"{start}\n[{cut}]\n{end.rstrip()}"

    def _keep(self, data: bytes) -> None:
        self.total += len(data)
        room = _END_BYTES - len(self._head)
        self._head += data[:room]
        self._rest += data[room:]
        if len(self._rest) > _END_BYTES:
            self._save(data if self._spilled else self._head + self._rest)
            self._spilled = True
            self._rest = self._rest[-_END_BYTES:]

    def _end(self, size: int) -> bytes:
        return (self._head[-size:] + self._rest[-size:])[-size:]

    def _shown(self, data: bytes) -> str:
        # Masked once more, since a colour code may have stood in the middle of a secret.
        return self._mask.text(render(data.decode(errors="replace")))

    def _save(self, data: bytes) -> None:
        try:
            if self._rules.folder and not self._spilled:
                _prune(self._rules.folder)
                descriptor, self._path = tempfile.mkstemp(".txt", "output-", self._rules.folder)
                self._file = os.fdopen(descriptor, "wb", buffering=0)
            if self._file:
                self._file.write(data[: _FILE_BYTES - self._file.tell()])
        except OSError:
            # On a full disk the call still gives its start and end.
            self.discard()

    def _close(self) -> bool:
        """Close the file of saved output, and return whether there was one."""
        if not self._file:
            return False
        self._file.close()
        self._file = None
        return True


def bounded(text: str, rules: OutputRules) -> str:
    """What the model is told of a text that is already whole."""
    capture = Capture(rules)
    data = text.encode(errors="replace")
    # In pieces, so that a thread which does this lets the event loop run between them.
    for at in range(0, len(data), _CHUNK_BYTES):
        capture.feed(data[at : at + _CHUNK_BYTES])
    return capture.text()


def _prune(folder: str) -> None:
    files: list[tuple[float, int, Path]] = []
    for path in Path(folder).glob(SAVED_FILES):
        with suppress(OSError):
            facts = path.stat()
            files.append((facts.st_mtime, facts.st_size, path))
    total = 0
    for count, (changed, size, path) in enumerate(sorted(files, reverse=True)):
        total += size
        if total > _FOLDER_BYTES or count >= _FOLDER_FILES or changed < time.time() - _KEPT_S:
            path.unlink(missing_ok=True)
