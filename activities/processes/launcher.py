"""A supervisor's end of the launcher, which starts its confined commands."""

import errno
import marshal
import os
import select
import socket
import struct
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...config import kernel
from . import tree
from .confinement import Confinement
from .landlock import file_ruleset, port_ruleset
from .seccomp import seccomp_program

_PROGRAM = str(Path(__file__).with_name("launcher_main.py"))
_PATIENCE_S = 10


class Launcher:
    """Keeps one launcher running for as long as its sandbox, and the folders that this was made from, stay the same."""

    def __init__(self) -> None:
        self.pids: list[int] = []
        """The launcher's, while there is one. The kill ladder spares it."""
        self._control: socket.socket | None = None
        self._made_for: object = None

    def prepare(self, confinement: Confinement) -> None:
        """Have a launcher ready for this sandbox. Raises `OSError` if the kernel refuses it."""
        wanted = (confinement, confinement.state())
        has_ended = self._control and _is_readable(self._control.fileno(), 0)
        if wanted != self._made_for or has_ended:
            self._stop()
            try:
                self._start(confinement)
            except OSError:
                self._stop()
                raise
            self._made_for = wanted

    def launch(self, argv: list[str], env: dict[str, str], cwd: str, stdio: Sequence[int]) -> int:
        """Start a command as a child of this process, and return its ID. It raises what `subprocess.Popen` would."""
        status, its_status = os.pipe()
        said = b""
        try:
            try:
                self._send((argv, env, cwd), [*stdio, its_status])
            finally:
                os.close(its_status)
            # The pipe closes when the program begins.
            while (answered := _is_readable(status, _PATIENCE_S)) and len(said) < 8 and (more := os.read(status, 8)):
                said += more
        finally:
            os.close(status)
        if not answered or len(said) not in (4, 8):
            self._stop()
            raise OSError(errno.EAGAIN, "its launcher did not answer", "the sandbox")
        pid, error = struct.unpack("ii", said.ljust(8, b"\0"))
        if error < 0:
            raise ValueError("embedded null byte")
        if error:
            tree.kill(spared=self.pids)
            raise OSError(error, os.strerror(error), argv[0] if os.path.isdir(cwd) else cwd)
        return pid

    def _start(self, confinement: Confinement) -> None:
        self._control, its = socket.socketpair()
        self._control.settimeout(_PATIENCE_S)
        with its:
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", _PROGRAM],
                stdin=its.fileno(),
                env={name: os.environ[name] for name in ("LD_LIBRARY_PATH", "LANG", "LC_ALL") if name in os.environ},
                cwd="/",
                start_new_session=True,
            )
        process.returncode = 0  # `tree.reap` collects it, so `subprocess` must not.
        self.pids = [process.pid]
        closes_ports = confinement.has_network and confinement.closed_ports and kernel.enforces("ports")
        ports = [port_ruleset(confinement.closed_ports)] if closes_ports else []
        files = file_ruleset(confinement)
        try:
            # The ports come last, since each ruleset copies the rules of those before it.
            self._send(seccomp_program(has_network=confinement.has_network, launcher=process.pid), [files, *ports])
        finally:
            os.close(files)
        if not self._control.recv(1):
            raise OSError(errno.EPERM, "the kernel refused it; see `timeward check`", "the sandbox")

    def _send(self, message: Any, descriptors: Sequence[int]) -> None:
        assert self._control
        data = marshal.dumps(message)
        socket.send_fds(self._control, [len(data).to_bytes(4)], descriptors)
        self._control.sendall(data)

    def _stop(self) -> None:
        if self._control:
            self._control.close()
            tree.kill()
        self.pids = []
        self._control = self._made_for = None


def _is_readable(descriptor: int, seconds: float) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(seconds * 1000))
