"""Supervisors as the worker sees them: warm, lent for one call, and gone with the worker."""

import asyncio
import os
import pickle
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import cast

from ...core.outcome import Outcome
from .functions import Packed
from .messages import Done, Frames, Job, frame

_MOST_IDLE = 16
_ENTRY = (
    f"import sys; from {__package__}.nursery import main; main(int(sys.argv[1]), int(sys.argv[2]), bool(sys.argv[3]))"
)
_GONE = Done(Outcome("It crashed: its supervisor was killed.", "tool_error", killed=True, unknown=True), spent=True)


class Supervisor(asyncio.Protocol):
    _transport: asyncio.WriteTransport

    def __init__(self) -> None:
        self._frames = Frames()
        self._listen: Callable[[object], None] = lambda _: None
        self._done: asyncio.Future[Done] | None = None
        self.alive = True

    def start(self, job: Job, listen: Callable[[object], None]) -> asyncio.Future[Done]:
        self._listen, self._done = listen, asyncio.get_running_loop().create_future()
        self.send(job)
        if not self.alive:
            self._finish(_GONE)
        return self._done

    def send(self, message: object) -> None:
        if self.alive:
            self._transport.write(frame(message))

    def close(self) -> None:
        """It then kills its tree and ends."""
        self.alive = False
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.WriteTransport, transport)

    def data_received(self, data: bytes) -> None:
        for message in self._frames.feed(data):
            self._finish(message) if isinstance(message, Done) else self._listen(message)

    def connection_lost(self, exc: Exception | None) -> None:
        self.alive = False
        self._finish(_GONE)

    def _finish(self, done: Done) -> None:
        if self._done and not self._done.done():
            self._done.set_result(done)


class Pool:
    """The supervisors of one nursery. All of them can run commands; those with a host run only its functions."""

    def __init__(self, env: Mapping[str, str], functions: Mapping[str, Packed]) -> None:
        self._env, self._functions = dict(env), dict(functions)
        self._nursery: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._idle: dict[type, list[Supervisor]] = {}
        self._all: set[Supervisor] = set()

    def warm(self) -> socket.socket:
        if self._nursery and self._nursery[0].poll() is None:
            return self._nursery[1]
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
        self._nursery = process, ours
        return ours

    async def spawn(self, stdio: Sequence[int] = ()) -> Supervisor:
        ours, its = socket.socketpair()
        with its:
            while True:
                with suppress(BlockingIOError):
                    socket.send_fds(self.warm(), [b"+"], [its.fileno(), *stdio])
                    break
                await asyncio.sleep(0.005)
        _, supervisor = await asyncio.get_running_loop().create_unix_connection(Supervisor, sock=ours)
        self._all = {other for other in self._all if other.alive} | {supervisor}
        return supervisor

    async def run(self, job: Job, listen: Callable[[object], None], attach: Callable[[Supervisor], None]) -> Outcome:
        idle = self._idle.setdefault(type(job.work), [])
        idle[:] = [supervisor for supervisor in idle if supervisor.alive]
        supervisor, done = idle.pop() if idle else await self.spawn(), _GONE
        try:
            answer = supervisor.start(job, listen)
            attach(supervisor)
            done = await answer
        finally:
            supervisor.close() if done.spent or len(idle) >= _MOST_IDLE else idle.append(supervisor)
        return done.outcome

    async def close(self) -> None:
        """Returns when every process of the pool is gone."""
        for supervisor in self._all:
            supervisor.close()
        if self._nursery:
            (process, control), self._nursery = self._nursery, None
            control.close()
            if not self._all:
                process.kill()
            for _ in range(1500):
                if process.poll() is not None:
                    return
                await asyncio.sleep(0.002)
            process.kill()
