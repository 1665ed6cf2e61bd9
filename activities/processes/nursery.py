"""The small process that supervisors are forked from, since the worker has threads and must never fork."""

import gc
import os
import pickle
import select
import signal
import socket
import sys
from collections.abc import Mapping
from contextlib import suppress

from . import tree
from .functions import Packed
from .messages import Channel
from .supervisor import supervise


def main(control_fd: int, table_fd: int, preload: bool) -> None:
    """Each byte on the control socket brings the descriptors of one new supervisor."""
    tree.adopt_orphans()
    with open(table_fd, "rb", closefd=False) as table:
        table.seek(0)
        sys.path[:], functions = pickle.load(table)
    if preload and not _load_safely(functions):
        os.execv(sys.executable, [*sys.orig_argv[:-1], ""])
    os.close(table_fd)
    os.set_inheritable(control_fd, False)
    gc.freeze()
    control, exits, supervisors = socket.socket(fileno=control_fd), tree.wake_on_child_exit(), set[int]()
    sources = [control_fd, exits]
    while control_fd in sources or supervisors:
        poll = select.poll()
        for source in sources:
            poll.register(source, select.POLLIN)
        for source, _ in poll.poll():
            if source == exits:
                os.read(exits, 4096)
                supervisors -= set(tree.reap())
                # What a killed supervisor leaves behind comes to this process.
                supervisors -= set(tree.kill(spared=supervisors))
            elif descriptors := socket.recv_fds(control, 1, 3)[1]:
                supervisors.update(_fork(control, descriptors, functions))
            else:
                sources.remove(control_fd)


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
    """Load the tools once for all hosts, and give whether that started nothing which a fork would break or share."""
    before = _resources()
    for packed in functions.values():
        with suppress(Exception, SystemExit):
            _ = packed.loaded
    if safe := _resources() == before and not tree.descendants():
        return safe
    tree.kill()
    return False


def _resources() -> tuple[int, int]:
    threads = os.listdir("/proc/self/task") if sys.platform == "linux" else sys._current_frames()  # pyright: ignore[reportPrivateUsage]
    return len(threads), len(os.listdir("/dev/fd"))
