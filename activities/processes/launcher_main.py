"""The program that confined commands are forked from. It confines itself once, since that takes tens of milliseconds.

It runs in a bare interpreter, holds no secret, and is trusted with nothing: all that it sends back is two numbers.
Each command becomes a child of the supervisor, so that the kill ladder sees it like any other.
"""

import ctypes
import marshal
import os
import signal
import socket
import struct
import sys
import warnings  # noqa: F401  # pyright: ignore[reportUnusedImport]  # `os.execvpe` would import it each time.
from typing import Any, NoReturn

_CLONE = {"x86_64": 56, "aarch64": 220}
_CLONE_PARENT = 0x8000
_RESTRICT_SELF = 446
_SET_DUMPABLE = 4
_SET_SECCOMP = 22
_SET_NO_NEW_PRIVS = 38
_CAPABILITIES_3 = 0x20080522
_KEPT_BY_ROOT = sum(1 << number for number in (0, 1, 3, 4, 5, 6, 7, 10))
"""Owning and changing files, killing, changing user, and low ports. Tracing and mounting are not among them."""
_LIBC = ctypes.PyDLL(None, use_errno=True)


def main() -> None:
    control = socket.socket(fileno=0)
    program, rulesets = _receive(control)
    _confine(program, rulesets)
    control.sendall(b"+")
    clone = _CLONE[os.uname().machine]
    while True:
        command, descriptors = _receive(control)
        if not (pid := _LIBC.syscall(clone, _CLONE_PARENT | signal.SIGCHLD, None, None, None, None)):
            _become(command, descriptors)
        if pid < 0:
            os.write(descriptors[3], struct.pack("ii", 0, ctypes.get_errno()))
        for descriptor in descriptors:
            os.close(descriptor)


def _receive(control: socket.socket) -> tuple[Any, list[int]]:
    size, descriptors, _, _ = socket.recv_fds(control, 4, 4)
    if not size:
        sys.exit()
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return marshal.loads(control.recv(int.from_bytes(size), socket.MSG_WAITALL)), descriptors


def _confine(program: bytes, rulesets: list[int]) -> None:
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITIES_3, 0))
    held = (ctypes.c_uint32 * 6)()
    _must(_LIBC.capget(header, held))
    _must(_LIBC.capset(header, struct.pack("6I", held[0] & _KEPT_BY_ROOT, held[1] & _KEPT_BY_ROOT, 0, 0, 0, 0)))
    _must(_LIBC.prctl(_SET_NO_NEW_PRIVS, 1, None, None, None))
    # So that no command can read its memory, or attach to it.
    _must(_LIBC.prctl(_SET_DUMPABLE, None, None, None, None))
    for ruleset in rulesets:
        _must(_LIBC.syscall(_RESTRICT_SELF, ruleset, 0))
        os.close(ruleset)
    instructions = ctypes.create_string_buffer(program, len(program))
    _must(
        _LIBC.prctl(_SET_SECCOMP, 2, struct.pack("HP", len(program) // 8, ctypes.addressof(instructions)), None, None)
    )


def _become(command: Any, descriptors: list[int]) -> NoReturn:
    """Turn into the command. Its process ID, and then any error, go to the last descriptor."""
    argv, env, cwd = command
    *stdio, status = descriptors
    try:
        os.write(status, struct.pack("i", os.getpid()))
        os.setsid()
        for number, descriptor in enumerate(stdio):
            os.dup2(descriptor, number)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.chdir(cwd)
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        os.write(status, struct.pack("i", error.errno))
    except ValueError:
        os.write(status, struct.pack("i", -1))
    finally:
        os._exit(127)


def _must(result: int) -> None:
    if result:
        sys.exit(ctypes.get_errno())


if __name__ == "__main__":
    main()
