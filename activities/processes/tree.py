"""The processes below this one."""

import ctypes
import os
import signal
import sys
import time
from collections.abc import Collection
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36
_KERNEL_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")
_UNKILLABLE_AFTER_S = 0.5


def adopt_orphans() -> None:
    """On Linux, a process that detaches itself still stays below this one."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def wake_on_child_exit() -> int:
    """A descriptor that turns readable whenever a child ends."""
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.signal(signal.SIGCHLD, lambda _number, _frame: None)
    if (previous := signal.set_wakeup_fd(writable, warn_on_full_buffer=False)) != -1:
        os.close(previous)
    return readable


def descendants(spared: Collection[int] = (), root: int | None = None) -> list[int]:
    """The processes below this one or `root`, parents first. A spared process is left out, with all below it."""
    found = [root or os.getpid()]
    for parent in found:
        found += [child for child in _children(parent) if child not in spared]
    return found[1:]


def send(number: int, group: int | None = None, spared: Collection[int] = ()) -> bool:
    """Signal every descendant, and return whether there were any. `group` reaches orphans where none are adopted."""
    found = descendants(spared)
    for pid in found:
        with suppress(OSError):
            os.kill(pid, number)
    if group and sys.platform != "linux":
        with suppress(OSError):
            os.killpg(group, number)
    return bool(found)


def reap() -> dict[int, int]:
    """The exit codes of the children that have ended, negative for a signal."""
    codes: dict[int, int] = {}
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return codes


def kill(group: int | None = None, spared: Collection[int] = ()) -> dict[int, int]:
    """Kill every descendant, and return the exit codes. It looks again and again, since a process can still fork."""
    codes = reap()
    deadline = time.monotonic() + _UNKILLABLE_AFTER_S
    while send(signal.SIGKILL, group, spared) and time.monotonic() < deadline:
        time.sleep(0.0005)
        codes |= reap()
    return codes


def kill_from(root: int) -> None:
    """Kill another process and all below it. It goes last, so that it adopts what is forked meanwhile."""
    killed: set[int] = set()
    deadline = time.monotonic() + _UNKILLABLE_AFTER_S
    while (found := set(descendants(root=root)) - killed) and time.monotonic() < deadline:
        killed |= found
        for pid in found:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
    with suppress(OSError):
        os.kill(root, signal.SIGKILL)


def _children(pid: int) -> list[int]:
    if not _KERNEL_LISTS_CHILDREN:
        import psutil

        with suppress(psutil.Error):
            return [child.pid for child in psutil.Process(pid).children()]
        return []
    children: list[int] = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb", buffering=0) as listing:
                children += map(int, listing.read().split())
    return children
