"""The small process that supervisors are forked from, since the worker has threads and must never fork."""

import gc
import os
import pickle
import select
import signal
import socket
import sys
import time
from collections.abc import Mapping
from contextlib import suppress

from . import tree
from .functions import Packed
from .messages import Channel
from .supervisor import supervise

_WIND_UP_S = 2


def main(control_fd: int, table_fd: int, preload: bool) -> None:
    """Fork a supervisor for each byte on the control socket, which brings that supervisor's descriptors."""
    tree.adopt_orphans()
    with open(table_fd, "rb", closefd=False) as table:
        table.seek(0)
        sys.path[:], functions = pickle.load(table)
    if preload and not _load_safely(functions):
        os.execv(sys.executable, [*sys.orig_argv[:-1], ""])
    os.close(table_fd)
    os.set_inheritable(control_fd, False)
    gc.freeze()
    control = socket.socket(fileno=control_fd)
    exits = tree.wake_on_child_exit()
    supervisors: set[int] = set()
    while True:
        ready = _readable([control_fd, exits])
        if exits in ready:
            _tend(supervisors, exits)
        if control_fd in ready:
            order, descriptors, _, _ = socket.recv_fds(control, 1, 3)
            if not order:
                break
            if descriptors:
                supervisors.update(_fork(control, descriptors, functions))
    # The worker is gone. Each supervisor sees that too, and kills its tree.
    deadline = time.monotonic() + _WIND_UP_S
    while supervisors and _readable([exits], deadline - time.monotonic()):
        _tend(supervisors, exits)
    tree.kill()


def _readable(sources: list[int], timeout_s: float | None = None) -> list[int]:
    poll = select.poll()
    for source in sources:
        poll.register(source, select.POLLIN)
    if timeout_s is not None and timeout_s <= 0:
        return []
    return [source for source, _ in poll.poll(timeout_s and timeout_s * 1000)]


def _tend(supervisors: set[int], exits: int) -> None:
    """Clean up after the supervisors that have ended, and wake those that their tools have stopped."""
    os.read(exits, 4096)
    supervisors.difference_update(tree.reap())
    # What a killed supervisor leaves behind comes to this process.
    supervisors.difference_update(tree.kill(spared=supervisors))
    for supervisor in supervisors:
        with suppress(OSError):
            os.kill(supervisor, signal.SIGCONT)


def _fork(control: socket.socket, descriptors: list[int], functions: Mapping[str, Packed]) -> list[int]:
    try:
        if pid := os.fork():
            return [pid]
        control.close()
        # A service manager signals every process of a worker that it stops, and running calls should still finish.
        signal.signal(signal.SIGTERM, lambda _number, _frame: None)
        supervise(Channel(socket.socket(fileno=descriptors[0])), functions, descriptors[1:])
    except OSError:
        return []
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


def _load_safely(functions: Mapping[str, Packed]) -> bool:
    """Load the tools once for all interpreters. Returns whether that started nothing which a fork would break."""
    before = _resources()
    for packed in functions.values():
        with suppress(Exception, SystemExit):
            if packed.preload:
                _ = packed.loaded
    if _resources() == before and not tree.descendants():
        return True
    tree.kill()
    return False


def _resources() -> tuple[int, int]:
    threads = os.listdir("/proc/self/task") if sys.platform == "linux" else sys._current_frames()  # pyright: ignore[reportPrivateUsage]
    return len(threads), len(os.listdir("/dev/fd"))
