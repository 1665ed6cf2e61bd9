"""Supervisors as the worker sees them: warm, lent for one call, and gone with the worker."""

import asyncio
import errno
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from time import monotonic
from typing import cast

from ...core.outcome import Outcome
from ..endings import Interruption, interrupted
from . import tree
from .functions import Packed
from .messages import LOADING_S, Began, Finished, Frames, Job, Ready, Stop, frame

_MOST_IDLE = 16
_OVERDUE_S = 0.7
"""How late a supervisor may be with its kill before the worker does that job, and kills the supervisor too."""
_CLOSE_S = 3
_LOSES_DESCRIPTORS = sys.platform == "darwin"
"""macOS may drop a descriptor that its sender closes while it is in transit."""
_TRANSIT_S = 5
_ENTRY = (
    f"import sys; from {__package__}.nursery import main; main(int(sys.argv[1]), int(sys.argv[2]), bool(sys.argv[3]))"
)
_KILLED = Outcome("It crashed: its supervisor was killed.", "tool_error", killed=True, unknown=True)
_NOT_STARTED = Outcome("It did not run: no process could be started for it.", "unavailable")


def _ignore(_: object) -> None:
    pass


class Supervisor(asyncio.Protocol):
    """The worker's end of a supervisor's socket. It watches the deadline too: a tool can stop its parent."""

    _transport: asyncio.WriteTransport
    _job: Job

    def __init__(self) -> None:
        self.alive = True
        self.ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Done once the process has its descriptors."""
        self._pid: int | None = None
        self._frames = Frames()
        self._listen: Callable[[object], None] = _ignore
        self._finished: asyncio.Future[Finished] | None = None
        self._watchdog: asyncio.TimerHandle | None = None
        self._began = 0.0
        self._stopped_for: Interruption | None = None

    def start(self, job: Job, listen: Callable[[object], None] = _ignore) -> asyncio.Future[Finished]:
        self._job = job
        self._listen = listen
        self._finished = asyncio.get_running_loop().create_future()
        self._began = monotonic()
        self._stopped_for = None
        if self.alive:
            self.send(job)
            self._expect_end_within(LOADING_S)
        else:
            self._finish(Finished(_NOT_STARTED, reusable=False, shortage=True))
        return self._finished

    def send(self, message: object) -> None:
        if not self.alive:
            return
        self._transport.write(frame(message))
        if isinstance(message, Stop) and self._watchdog and not self._stopped_for:
            self._stopped_for = message.cause
            self._expect_end_within(0)

    def close(self) -> None:
        """Hang up, after which the supervisor kills its tree and ends."""
        self.alive = False
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.WriteTransport, transport)

    def data_received(self, data: bytes) -> None:
        for message in self._frames.feed(data):
            match message:
                case Ready():
                    self._pid = message.pid
                    self.ready.set_result(None)
                case Finished():
                    self._finish(message)
                case Began() if not self._stopped_for:
                    self._began = monotonic()
                    self._expect_end_within(self._job.budget.soft_ms / 1000)
                    self._listen(message)
                case _:
                    self._listen(message)

    def connection_lost(self, exc: Exception | None) -> None:
        self.alive = False
        self._finish(Finished(_KILLED if self._pid else _NOT_STARTED, reusable=False, shortage=not self._pid))

    def _expect_end_within(self, seconds: float) -> None:
        if self._watchdog:
            self._watchdog.cancel()
        due = seconds + self._job.budget.grace_ms / 1000 + _OVERDUE_S
        self._watchdog = asyncio.get_running_loop().call_later(due, self._take_over)

    def _take_over(self) -> None:
        if self._pid:
            tree.kill_from(self._pid)
        outcome = interrupted(self._stopped_for or "timeout", self._job.budget, end="killed")
        duration_ms = min(round((monotonic() - self._began) * 1000), self._job.budget.hard_ms)
        self._finish(Finished(replace(outcome, signal="SIGKILL", duration_ms=duration_ms), reusable=False))
        self.close()

    def _finish(self, finished: Finished) -> None:
        if self._watchdog:
            self._watchdog.cancel()
            self._watchdog = None
        if self._finished and not self._finished.done():
            self._finished.set_result(finished)


@dataclass(frozen=True)
class _Nursery:
    process: subprocess.Popen[bytes]
    control: socket.socket


class Pool:
    """The supervisors of one nursery. Each can run any command, and the functions that the pool was given."""

    def __init__(self, env: Mapping[str, str], functions: Mapping[str, Packed]) -> None:
        self._env = dict(env)
        self._functions = dict(functions)
        self._nursery: _Nursery | None = None
        self._idle: dict[Hashable, list[Supervisor]] = {}
        """By what they are warm for: a sandbox, or a kind of work."""
        self._all: set[Supervisor] = set()

    def warm(self) -> socket.socket:
        """Start the nursery unless it runs, and return the socket on which it takes orders."""
        if self._nursery and self._nursery.process.poll() is None:
            # A tool may have stopped it.
            self._nursery.process.send_signal(signal.SIGCONT)
            return self._nursery.control
        ours, its = socket.socketpair()
        ours.setblocking(False)
        with its, tempfile.TemporaryFile() as table:
            pickle.dump((list(map(os.path.abspath, sys.path)), self._functions), table)
            table.flush()
            process = subprocess.Popen(
                [sys.executable, "-Puc", _ENTRY, str(its.fileno()), str(table.fileno()), "preload"],
                env={**self._env, "PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=(its.fileno(), table.fileno()),
                start_new_session=True,
            )
        self._nursery = _Nursery(process, ours)
        return ours

    async def spawn(self, stdio: Sequence[int] = ()) -> Supervisor:
        """A new supervisor, which the caller closes. `stdio` is the input and output of a command that it will run."""
        ours, its = socket.socketpair()
        with its:
            while True:
                with suppress(BlockingIOError):
                    socket.send_fds(self.warm(), [b"+"], [its.fileno(), *stdio])
                    break
                await asyncio.sleep(0.005)
            _, supervisor = await asyncio.get_running_loop().create_unix_connection(Supervisor, sock=ours)
            self._all = {other for other in self._all if other.alive} | {supervisor}
            if _LOSES_DESCRIPTORS:
                await asyncio.wait((supervisor.ready,), timeout=_TRANSIT_S)
        return supervisor

    async def run(
        self, job: Job, listen: Callable[[object], None] = _ignore, attach: Callable[[Supervisor], None] = _ignore
    ) -> Outcome:
        """Run a job on a warm supervisor. Raises `OSError` if a shortage kept the job from beginning."""
        idle = self._idle.setdefault(getattr(job.work, "confinement", None) or type(job.work), [])
        idle[:] = [supervisor for supervisor in idle if supervisor.alive]
        supervisor = idle.pop() if idle else await self.spawn()
        try:
            ending = supervisor.start(job, listen)
            attach(supervisor)
            finished = await ending
        except BaseException:
            supervisor.close()
            raise
        if finished.reusable and len(idle) < _MOST_IDLE:
            idle.append(supervisor)
        else:
            supervisor.close()
        if finished.shortage:
            raise OSError(errno.EAGAIN, "no process could be started")
        return finished.outcome

    async def close(self) -> None:
        """End every process of the pool, and wait until they are gone."""
        for supervisor in self._all:
            supervisor.close()
        if not (nursery := self._nursery):
            return
        self._nursery = None
        nursery.control.close()
        nursery.process.send_signal(signal.SIGCONT if self._all else signal.SIGKILL)
        deadline = monotonic() + _CLOSE_S
        while nursery.process.poll() is None:
            if monotonic() > deadline:
                tree.kill_from(nursery.process.pid)
                return
            await asyncio.sleep(0.002)
