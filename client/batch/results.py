"""What a batch gives for each task, and the file of these results, from which it picks up."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ...core import wire
from ...core.errors import TimewardError
from ...core.health import Confidence
from ...core.journal import StopReason

_LINE_START = b'{"id": '


@dataclass(frozen=True, kw_only=True)
class TaskResult[Output = Any]:
    """How one task of a batch has ended. It is one line of the output file."""

    id: str | int
    """The task's own, or else its number."""
    run: str
    """The ID of its last run."""
    stop_reason: StopReason
    confidence: Confidence
    output: Output
    cost_usd: float | None
    """Of all its runs. None if the model has no price."""
    error: str = ""
    lacked: tuple[str, ...] = ()
    """The tools that its answer had to do without."""
    task_digest: str
    """Tells whether the task with this `id` is still the same one."""

    @property
    def ok(self) -> bool:
        """Whether it is done, and had all its tools."""
        return self.stop_reason == "end_turn" and not self.lacked


class ResultFile(ExitStack):
    """The output of a batch. Until each task has its line, a file beside it holds the ID that its runs share."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self._id_file = Path(f"{path}.batch")
        try:
            self._open()
        except OSError as error:
            self.close()
            if isinstance(error, Timeout):
                raise TimewardError(f"another batch is writing {path}") from None
            raise TimewardError(f"cannot write {path}: {error.strerror}") from None

    def _open(self) -> None:
        if self.path.exists() and not self.path.is_file():
            raise TimewardError(f"{self.path} is not a regular file, so a batch could not pick up from it")
        self._file = self.enter_context(open(os.open(self.path, os.O_RDWR | os.O_CREAT, 0o600), "r+b"))  # noqa: SIM115
        lock = Path(f"{self.path}.lock")
        self.enter_context(FileLock(lock, timeout=0, thread_local=False))
        self.callback(lock.unlink, missing_ok=True)

    def batch_id(self, new_id: str) -> str:
        """The same until `finish`, so that a batch that is run again finds its runs."""
        if not (self._id_file.exists() and self._id_file.read_text().strip()):
            with self._id_file.open("w") as file:
                file.write(f"{new_id}\n")
                file.flush()
                os.fsync(file.fileno())
        return self._id_file.read_text().strip()

    def earlier(self) -> Iterator[TaskResult[Any]]:
        """The results that it has. A last line that a kill has left unfinished is dropped."""
        line = b"\n"
        for number, line in enumerate(self._file, start=1):
            try:
                if line.strip():
                    yield wire.convert(TaskResult[Any], json.loads(line))
            except ValueError as error:
                is_unfinished = isinstance(error, json.JSONDecodeError) and not line.endswith(b"\n")
                if not is_unfinished or not _LINE_START.startswith(line[: len(_LINE_START)]):
                    raise TimewardError(f"{self.path}:{number}: not a batch's result; name another output") from None
                self._file.truncate(self._file.seek(-len(line), os.SEEK_END))
                return
        if not line.endswith(b"\n"):
            self._file.write(b"\n")

    def add(self, result: TaskResult[Any]) -> None:
        try:
            self._file.write(f"{json.dumps(wire.plain(result))}\n".encode())
            self._file.flush()
        except OSError as error:
            raise TimewardError(f"cannot write {self.path}: {error.strerror}; run the batch again") from None

    def finish(self) -> None:
        """Each task has its line."""
        os.fsync(self._file.fileno())
        self._id_file.unlink(missing_ok=True)
