"""The process that owns a running call. It keeps the deadlines itself, so they hold whatever befalls the worker."""

import errno
import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NoReturn

from ...core.budget import next_deadline
from ...core.classify import is_shortage
from ...core.outcome import Outcome
from ..capture import Capture
from ..endings import Interruption, interrupted, never_began
from . import tree
from .functions import Packed
from .interpreter import interpret
from .launcher import Launcher
from .messages import LOADING_S, Began, Channel, Command, Finished, Job, Lease, Line, Page, Read, Ready, Signalled, Stop

_LINE_EVERY_S = 0.05
_LINGER_S = 0.05
"""For a process that is only finishing, such as the `tee` behind a redirection."""
_LEFTOVER_GRACE_S = 0.25
_SECRET_BYTES = 100_000
_LEFTOVERS = "[It left processes running, and they were ended.]"


@dataclass
class _Child:
    """The first process of a job: a command, or the interpreter of Python tools."""

    pid: int
    output: int
    channel: Channel | None = None
    """The socket to an interpreter; None for a command."""

    def close(self) -> None:
        os.close(self.output)
        if self.channel:
            self.channel.socket.close()


def supervise(worker: Channel, functions: Mapping[str, Packed], stdio: Sequence[int]) -> NoReturn:
    """Run the worker's jobs, one at a time, until it hangs up.

    `stdio` is the input and output of a command that serves the worker. Only that command's errors are captured.
    """
    child = None
    launcher = Launcher()
    end_file = None
    try:
        os.setsid()
        tree.adopt_orphans()
        exits = tree.wake_on_child_exit()
        worker.send(Ready(os.getpid()))
        while True:
            job, orders = _next_job(worker)
            if time.monotonic() >= job.lease:
                worker.send(Finished(never_began("worker_lost")))
                continue
            if child and child.pid in tree.reap():
                child.close()
                child = None
            try:
                if isinstance(job.work, Command):
                    child = _start_command(job, job.work, stdio, launcher)
                else:
                    child = child or _start_interpreter(worker, functions)
            except (OSError, ValueError) as error:
                worker.send(Finished(_cannot_start(error), shortage=is_shortage(error)))
                continue
            call = _Call(job, worker, child, exits, spared=launcher.pids)
            end_file = job.end_file
            outcome = call.run(orders)
            _note_end(end_file if outcome.failure == "worker_lost" else None)
            end_file = None
            if not call.interpreter_is_reusable:
                child.close()
                child = None
            worker.send(Finished(outcome, reusable=bool(child) or not tree.descendants(launcher.pids)))
    finally:
        tree.kill(child and child.pid)
        _note_end(end_file)
        os._exit(0)


def _note_end(file: str | None) -> None:
    with suppress(OSError):
        if file:
            os.makedirs(os.path.dirname(file), 0o700, exist_ok=True)
            os.close(os.open(file, os.O_WRONLY | os.O_CREAT, 0o600))


def _next_job(worker: Channel) -> tuple[Job, list[object]]:
    """The next job, and the messages that came with it. Those before it were meant for a job that is over."""
    while True:
        messages = worker.read()
        for index, message in enumerate(messages):
            if isinstance(message, Job):
                return message, messages[index + 1 :]


def _start_command(job: Job, command: Command, stdio: Sequence[int], launcher: Launcher) -> _Child:
    readable, writable = os.pipe()
    nothing = os.open(os.devnull, os.O_RDWR)
    streams = (*(stdio or (nothing, writable)), nothing if command.secret else writable)
    try:
        if command.confinement:
            launcher.prepare(command.confinement)
        if time.monotonic() >= job.lease:
            raise OSError(errno.EAGAIN, "its sandbox took too long to start", command.argv[0])
        env = {**command.env, "TIMEWARD_DEADLINE_MS": str(round(time.time() * 1000) + job.budget.soft_ms)}
        start = launcher.launch if command.confinement else _start_unconfined
        return _Child(start(command.argv, env, command.cwd, streams), readable)
    except BaseException:
        os.close(readable)
        raise
    finally:
        for descriptor in (writable, nothing, *stdio):
            os.close(descriptor)


def _start_unconfined(argv: list[str], env: dict[str, str], cwd: str, stdio: Sequence[int]) -> int:
    stdin, stdout, stderr = stdio
    process = subprocess.Popen(
        argv, env=env, cwd=cwd, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
    )
    process.returncode = 0  # `tree.reap` collects it, so `subprocess` must not.
    return process.pid


def _start_interpreter(worker: Channel, functions: Mapping[str, Packed]) -> _Child:
    readable, writable = os.pipe()
    ours, its = socket.socketpair()
    if not (pid := os.fork()):
        worker.socket.close()
        ours.close()
        interpret(Channel(its), writable, functions)
    os.close(writable)
    its.close()
    return _Child(pid, readable, Channel(ours))


def _cannot_start(error: OSError | ValueError) -> Outcome:
    if isinstance(error, ValueError) or error.errno == errno.E2BIG:
        return Outcome("Its arguments are too long for a command, or hold a NUL character.", "invalid_input")
    failure = "unavailable" if is_shortage(error) else "permanent"
    return Outcome(f"It cannot start: {error.filename}: {error.strerror}", failure)


class _Call:
    """One job, from the start of its first process until its whole tree is gone."""

    def __init__(self, job: Job, worker: Channel, child: _Child, exits: int, *, spared: list[int]) -> None:
        self._spared = spared
        self._job = job
        self._worker = worker
        self._child = child
        self._exits = exits
        self._capture = Capture(job.output_rules)
        self._secret = b""
        self._received_at = self._renewed_at = self._output_at = time.monotonic()
        self._began = None if child.channel else self._received_at
        self._lease = job.lease
        self._line_due: float | None = None
        self._stop: Interruption | None = None
        self._exit_code: int | None = None
        self._answer: Finished | None = None
        self._signal: str | None = None
        self._poll = select.poll()
        for source in (worker, child.output, exits, child.channel):
            if source is not None:
                self._poll.register(source, select.POLLIN)
        self.interpreter_is_reusable = False

    def run(self, orders: Sequence[object]) -> Outcome:
        if self._child.channel:
            self._child.channel.send(self._job)
        else:
            self._worker.send(Began())
        self._obey(orders)
        while not (cause := self._interruption()) and self._exit_code is None and self._answer is None:
            self._wait(self._deadline()[0])
        silence_ms = round((time.monotonic() - self._output_at) * 1000)
        outcome = self._interrupt(cause, silence_ms) if cause else replace(self._finish(), silence_ms=silence_ms)
        # A pause of the whole machine is not the tool's time.
        ended = self._renewed_at if cause == "worker_lost" else time.monotonic()
        duration_ms = max(0, round((ended - (self._began or ended)) * 1000))
        return replace(outcome, duration_ms=duration_ms, signal=self._signal, exit_code=self._exit_code)

    def _deadline(self) -> tuple[float, Interruption]:
        if self._began is None:
            return self._received_at + LOADING_S, "stalled"
        ms, cause = next_deadline(self._job.budget.soft_ms, self._job.stall_ms, (self._output_at - self._began) * 1000)
        silent = not self._child.channel and self._output_at <= self._received_at
        return self._began + ms / 1000, "stalled" if silent else cause

    def _interruption(self) -> Interruption | None:
        now = time.monotonic()
        if now >= self._lease:
            self._stop = "worker_lost"
        deadline, cause = self._deadline()
        return self._stop or (cause if now >= deadline else None)

    def _interrupt(self, cause: Interruption, silence_ms: int) -> Outcome:
        self._end_tree(self._job.budget.grace_ms / 1000, announce=True)
        tail = self._capture.tail()
        self._capture.discard()
        return interrupted(cause, self._job.budget, silence_ms=silence_ms, tail=tail, end="stopped")

    def _finish(self) -> Outcome:
        """End what a job that finished by itself has left running, and return its outcome."""
        own = [self._child.pid] if self._answer else []
        left_processes = tree.descendants(self._spared) != own and not self._settle(_LINGER_S, own)
        if self._answer and self._answer.reusable and self._exit_code is None and not left_processes:
            self.interpreter_is_reusable = True
        else:
            code = self._exit_code
            self._end_tree(_LEFTOVER_GRACE_S, announce=False)
            self._exit_code = code
        self._drain()
        outcome = self._outcome()
        if left_processes and not self._secret:
            return replace(outcome, text=f"{outcome.text}\n{_LEFTOVERS}".lstrip())
        return outcome

    def _outcome(self) -> Outcome:
        code = self._exit_code or 0
        tail = self._capture.tail()
        how = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        if self._child.channel:
            self._capture.discard()
            if not self._answer:
                began = self._began is not None
                return Outcome(f"It crashed: its process {how}.", "tool_error", unknown=began, tail=tail)
            outcome = self._answer.outcome
            return replace(outcome, tail=f"{tail}\n{outcome.tail}".strip() if outcome.failure else tail[-200:])
        text = self._secret.decode(errors="surrogateescape") or self._capture.text()
        if not code:
            return Outcome(text)
        ending = f"[It {how}.]"
        return Outcome(f"{text}\n{ending}" if text else ending, "tool_error", unknown=code < 0, tail=tail)

    def _end_tree(self, grace_s: float, announce: bool) -> None:
        """Send SIGTERM, then SIGKILL. With the worker lost there is no grace: the next attempt may begin soon."""
        if self._stop != "worker_lost" and tree.send(signal.SIGTERM, self._child.pid, self._spared):
            tree.send(signal.SIGCONT, self._child.pid, self._spared)
            if announce:
                self._announce("SIGTERM")
            self._settle(grace_s, [])
        if tree.send(signal.SIGKILL, self._child.pid, self._spared):
            if announce:
                self._announce("SIGKILL")
            self._exit_code = tree.kill(self._child.pid, self._spared).get(self._child.pid, self._exit_code)
        self._drain()

    def _announce(self, name: str) -> None:
        self._signal = name
        self._worker.send(Signalled(name))

    def _settle(self, seconds: float, allowed: list[int]) -> bool:
        """Wait for the tree to shrink to the allowed processes, and return whether it did."""
        until = time.monotonic() + seconds
        while tree.descendants(self._spared) != allowed:
            if time.monotonic() >= until or self._interruption() == "worker_lost":
                return False
            self._wait(until)
        return True

    def _wait(self, until: float) -> None:
        """Take in whatever happens next: output, an exit, or a message."""
        until = min(until, self._lease, self._line_due or until)
        for source, _ in self._poll.poll(min(60_000, max(0, (until - time.monotonic()) * 1000))):
            if source == self._child.output:
                self._read_output()
            elif source == self._exits:
                os.read(source, 4096)
                self._exit_code = tree.reap().get(self._child.pid, self._exit_code)
            elif source == self._worker.fileno():
                self._obey(self._worker.read())
            elif self._child.channel:
                self._read_interpreter(self._child.channel)
        if self._line_due and time.monotonic() >= self._line_due:
            self._line_due = None
            # A paused worker reads nothing, and a blocked supervisor would keep no deadline.
            if _ready(self._worker.fileno(), select.POLLOUT):
                self._worker.send(Line(self._capture.line()))

    def _obey(self, orders: Sequence[object]) -> None:
        for order in orders:
            if isinstance(order, Lease) and time.monotonic() < self._lease:
                self._lease = order.until
                self._renewed_at = time.monotonic()
            elif isinstance(order, Stop):
                self._stop = order.cause
            elif isinstance(order, Read):
                self._worker.send(Page(self._capture.page()))

    def _read_interpreter(self, channel: Channel) -> None:
        try:
            messages = channel.read()
        except ConnectionError:
            self._poll.unregister(channel)
            return
        for message in messages:
            if isinstance(message, Finished):
                self._answer = message
            else:
                self._began = self._output_at = time.monotonic()
                self._worker.send(message)

    def _read_output(self) -> bool:
        """Take in a piece of output. Returns False at its end."""
        if not (data := os.read(self._child.output, 65_536)):
            with suppress(KeyError):
                self._poll.unregister(self._child.output)
            return False
        self._output_at = time.monotonic()
        if isinstance(self._job.work, Command) and self._job.work.secret:
            self._secret = (self._secret + data)[:_SECRET_BYTES]
        else:
            self._capture.feed(data)
            self._line_due = self._line_due or self._output_at + _LINE_EVERY_S
        return True

    def _drain(self) -> None:
        """Take in what is in the pipe now. Waiting for its end would mean waiting for whoever else holds it."""
        for _ in range(32):
            if not (_ready(self._child.output, select.POLLIN) and self._read_output()):
                return


def _ready(descriptor: int, event: int) -> bool:
    poll = select.poll()
    poll.register(descriptor, event)
    return bool(poll.poll(0))
