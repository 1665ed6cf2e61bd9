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

from ...core.budget import PREPARATION_MS, next_deadline
from ...core.outcome import Outcome
from ..capture import Capture
from ..endings import Interruption, interrupted, never_began
from . import tree
from .functions import Packed
from .host import host
from .messages import Began, Channel, Command, Done, Job, Lease, Line, Page, Read, Signalled, Stop

_LINE_EVERY_S = 0.05
_LINGER_S = 0.05
"""For a process that is only finishing, such as the `tee` behind a redirection."""
_LEFTOVER_GRACE_S = 0.25
_LOADING_S = PREPARATION_MS * 0.6 / 1000
_SECRET_BYTES = 100_000
_LEFTOVERS = "[It left processes running, and they were ended.]"


@dataclass
class _Child:
    pid: int
    output: int
    channel: Channel | None = None
    """A host's."""

    def close(self) -> None:
        os.close(self.output)
        if self.channel:
            self.channel.socket.close()


def supervise(worker: Channel, functions: Mapping[str, Packed], stdio: Sequence[int]) -> NoReturn:
    """`stdio` is the input and output of a command that serves the worker; its error stream is captured."""
    child = None
    try:
        os.setsid()
        tree.adopt_orphans()
        exits = tree.wake_on_child_exit()
        while True:
            messages = worker.read()
            if not (jobs := [message for message in messages if isinstance(message, Job)]):
                continue
            job = jobs[0]
            if time.monotonic() >= job.lease:
                worker.send(Done(never_began("worker_lost")))
                continue
            if child and tree.reap().get(child.pid) is not None:
                child = child.close()
            try:
                if isinstance(job.work, Command):
                    child = _start_command(job, job.work, stdio)
                else:
                    child = child or _start_host(worker, functions)
            except (OSError, ValueError) as error:
                worker.send(Done(_cannot_start(error)))
                continue
            call = _Call(job, worker, child, exits)
            outcome = call.run(messages[messages.index(job) + 1 :])
            if not call.host_is_fit:
                child = child.close()
            worker.send(Done(outcome, spent=not child and bool(tree.descendants())))
    finally:
        tree.kill(child and child.pid)
        os._exit(0)


def _start_command(job: Job, command: Command, stdio: Sequence[int]) -> _Child:
    readable, writable = os.pipe()
    try:
        process = subprocess.Popen(
            command.argv,
            env={**command.env, "TIMEWARD_DEADLINE_MS": str(round(time.time() * 1000) + job.budget.soft_ms)},
            cwd=command.cwd,
            stdin=stdio[0] if stdio else subprocess.DEVNULL,
            stdout=stdio[1] if stdio else writable,
            stderr=subprocess.DEVNULL if command.secret else writable,
            start_new_session=True,
        )
    except BaseException:
        os.close(readable)
        raise
    finally:
        for descriptor in (writable, *stdio):
            os.close(descriptor)
    process.returncode = 0  # `tree.reap` collects it, so `subprocess` must not.
    return _Child(process.pid, readable)


def _start_host(worker: Channel, functions: Mapping[str, Packed]) -> _Child:
    (readable, writable), (ours, its) = os.pipe(), socket.socketpair()
    if not (pid := os.fork()):
        worker.socket.close()
        ours.close()
        host(Channel(its), writable, functions)
    os.close(writable)
    its.close()
    return _Child(pid, readable, Channel(ours))


def _cannot_start(error: OSError | ValueError) -> Outcome:
    if isinstance(error, ValueError) or error.errno == errno.E2BIG:
        return Outcome("Its arguments are too long for a command, or hold a NUL character.", "invalid_input")
    failure = "unavailable" if isinstance(error, BlockingIOError) else "permanent"
    return Outcome(f"It cannot start: {error.filename}: {error.strerror}", failure)


class _Call:
    def __init__(self, job: Job, worker: Channel, child: _Child, exits: int) -> None:
        self._job, self._worker, self._child, self._exits = job, worker, child, exits
        self._capture, self._raw = Capture(job.keeping), b""
        self._received = self._heard = self._output_at = time.monotonic()
        self._began = None if child.channel else self._received
        self._lease, self._line_due = job.lease, None
        self._stop: Interruption | None = None
        self._exit_code: int | None = None
        self._answer: Done | None = None
        self._signal: str | None = None
        self._poll = select.poll()
        for source in (worker, child.output, exits, child.channel):
            if source is not None:
                self._poll.register(source, select.POLLIN)
        self.host_is_fit = False

    def run(self, early: Sequence[object]) -> Outcome:
        if self._child.channel:
            self._child.channel.send(self._job)
        else:
            self._worker.send(Began())
        self._obey(early)
        while not (cause := self._interruption()) and self._exit_code is None and self._answer is None:
            self._wait(self._deadline()[0])
        ended = time.monotonic()
        silence_ms = round((ended - self._output_at) * 1000)
        outcome = self._interrupt(cause, silence_ms) if cause else replace(self._finish(), silence_ms=silence_ms)
        # A pause of the whole machine is not the tool's time.
        ended = self._heard if cause == "worker_lost" else time.monotonic()
        duration_ms = max(0, round((ended - (self._began or ended)) * 1000))
        return replace(outcome, duration_ms=duration_ms, signal=self._signal, exit_code=self._exit_code)

    def _deadline(self) -> tuple[float, Interruption]:
        if self._began is None:
            return self._received + _LOADING_S, "stalled"
        ms, cause = next_deadline(self._job.budget.soft_ms, self._job.stall_ms, (self._output_at - self._began) * 1000)
        silent = not self._child.channel and self._output_at <= self._received
        return self._began + ms / 1000, "stalled" if silent else cause

    def _interruption(self) -> Interruption | None:
        now, (deadline, cause) = time.monotonic(), self._deadline()
        if now >= self._lease:
            self._stop = "worker_lost"
        return self._stop or (cause if now >= deadline else None)

    def _interrupt(self, cause: Interruption, silence_ms: int) -> Outcome:
        self._end_tree(self._job.budget.grace_ms / 1000, announce=True)
        tail = self._capture.tail()
        self._capture.discard()
        return interrupted(cause, self._job.budget, silence_ms, tail)

    def _finish(self) -> Outcome:
        own = [self._child.pid] if self._answer else []
        left = tree.descendants() != own and not self._settle(_LINGER_S, own)
        self.host_is_fit = bool(self._answer and not self._answer.spent and not left and self._exit_code is None)
        if not self.host_is_fit:
            code = self._exit_code
            self._end_tree(_LEFTOVER_GRACE_S, announce=False)
            self._exit_code = code
        self._drain()
        outcome = self._result()
        return replace(outcome, text=f"{outcome.text}\n{_LEFTOVERS}".lstrip()) if left and not self._raw else outcome

    def _result(self) -> Outcome:
        code, tail = self._exit_code or 0, self._capture.tail()
        how = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        if self._child.channel:
            self._capture.discard()
            if not self._answer:
                return Outcome(f"It crashed: its process {how}.", "tool_error", unknown=True, tail=tail)
            outcome = self._answer.outcome
            return replace(outcome, tail=f"{tail}\n{outcome.tail}".strip() if outcome.failure else tail[-200:])
        text = self._raw.decode(errors="surrogateescape") or self._capture.text()
        if not code:
            return Outcome(text)
        return Outcome(f"{text}\n[It {how}.]".lstrip(), "tool_error", unknown=code < 0, tail=tail)

    def _end_tree(self, grace_s: float, announce: bool) -> None:
        """With the worker lost there is no grace: the next attempt may be about to begin."""
        if self._stop != "worker_lost" and tree.send(signal.SIGTERM, self._child.pid):
            tree.send(signal.SIGCONT, self._child.pid)
            self._sent("SIGTERM", announce)
            self._settle(grace_s, [])
        if tree.send(signal.SIGKILL, self._child.pid):
            self._sent("SIGKILL", announce)
            self._exit_code = tree.kill(self._child.pid).get(self._child.pid, self._exit_code)
        self._drain()

    def _sent(self, name: str, announce: bool) -> None:
        if announce:
            self._signal = name
            self._worker.send(Signalled(name))

    def _settle(self, seconds: float, allowed: list[int]) -> bool:
        """Wait for the tree to shrink to the allowed processes, and give whether it did."""
        until = time.monotonic() + seconds
        while tree.descendants() != allowed:
            if time.monotonic() >= until or self._interruption() == "worker_lost":
                return False
            self._wait(until)
        return True

    def _wait(self, until: float) -> None:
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
                self._read_host(self._child.channel)
        if self._line_due and time.monotonic() >= self._line_due:
            self._line_due = None
            # A paused worker reads nothing, and a blocked supervisor would keep no deadline.
            if _ready(self._worker.fileno(), select.POLLOUT):
                self._worker.send(Line(self._capture.line()))

    def _obey(self, messages: Sequence[object]) -> None:
        for message in messages:
            if isinstance(message, Lease) and time.monotonic() < self._lease:
                self._lease, self._heard = message.until, time.monotonic()
            elif isinstance(message, Stop):
                self._stop = message.cause
            elif isinstance(message, Read):
                self._worker.send(Page(self._capture.page()))

    def _read_host(self, channel: Channel) -> None:
        try:
            messages = channel.read()
        except ConnectionError:
            return self._poll.unregister(channel)
        for message in messages:
            if isinstance(message, Done):
                self._answer = message
            else:
                self._began = self._output_at = time.monotonic()
                self._worker.send(message)
        return None

    def _read_output(self) -> bool:
        if not (data := os.read(self._child.output, 65_536)):
            with suppress(KeyError):
                self._poll.unregister(self._child.output)
            return False
        self._output_at = time.monotonic()
        if isinstance(self._job.work, Command) and self._job.work.secret:
            self._raw = (self._raw + data)[:_SECRET_BYTES]
        else:
            self._capture.feed(data)
            self._line_due = self._line_due or self._output_at + _LINE_EVERY_S
        return True

    def _drain(self) -> None:
        """What is in the pipe now. Waiting for its end would mean waiting for whoever else holds it."""
        for _ in range(32):
            if not (_ready(self._child.output, select.POLLIN) and self._read_output()):
                return


def _ready(descriptor: int, event: int) -> bool:
    poll = select.poll()
    poll.register(descriptor, event)
    return bool(poll.poll(0))
