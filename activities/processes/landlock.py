"""Landlock's rulesets for a confinement, as descriptors that a process can apply to itself."""

import ctypes
import os
import stat
import struct
from collections.abc import Collection
from functools import cache

from ...config import kernel
from .confinement import Confinement

_ADD_RULE = 445
_PATH_RULE = 1
_PORT_RULE = 2
_EXECUTE = 1 << 0
_WRITE_FILE = 1 << 1
_READ_FILE = 1 << 2
_READ_DIR = 1 << 3
_MAKE_DEVICES = 1 << 6 | 1 << 11
_REFER = 1 << 13
_TRUNCATE = 1 << 14
_OF_A_FILE = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_CONNECT_TCP = 1 << 1
_SIGNAL_SCOPE = 1 << 1
_LIBC = ctypes.CDLL(None, use_errno=True)


def file_ruleset(confinement: Confinement) -> int:
    """The rules on files and signals. The caller closes the descriptor."""
    # Each of the first three versions has added one right.
    handled = (1 << 12 + min(kernel.landlock_version(), 3)) - 1
    ruleset = _create(files=handled, scopes=_SIGNAL_SCOPE if kernel.enforces("signals") else 0)
    # Many programs list the folders above their own, so names are never hidden.
    _allow(ruleset, "/", _READ_DIR)
    for path in confinement.readable():
        _allow(ruleset, path, _EXECUTE | _READ_FILE)
    for path in confinement.writable():
        _allow(ruleset, path, handled & ~_MAKE_DEVICES)
    return ruleset


@cache
def port_ruleset(closed: Collection[int]) -> int:
    """A rule for every other TCP port. It takes a tenth of a second to make, so it is kept open."""
    # Every ruleset refuses to move a file between folders, unless it says otherwise.
    ruleset = _create(files=_REFER, network=_CONNECT_TCP)
    _allow(ruleset, "/", _REFER)
    for port in range(65_536):
        if port not in closed:
            _checked(_LIBC.syscall(_ADD_RULE, ruleset, _PORT_RULE, struct.pack("QQ", _CONNECT_TCP, port), 0))
    return ruleset


def _create(*, files: int, network: int = 0, scopes: int = 0) -> int:
    attributes = struct.pack("QQQ", files, network, scopes)
    return _checked(_LIBC.syscall(kernel.CREATE_RULESET, attributes, len(attributes), 0))


def _allow(ruleset: int, path: str, rights: int) -> None:
    try:
        target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except OSError:
        return
    try:
        # An earlier command may have put a link in place of a folder on the way.
        if os.readlink(f"/proc/self/fd/{target}") == path:
            rights &= -1 if stat.S_ISDIR(os.fstat(target).st_mode) else _OF_A_FILE
            # A rule that the kernel refuses, as for a pipe, only leaves its path closed.
            _LIBC.syscall(_ADD_RULE, ruleset, _PATH_RULE, struct.pack("=Qi", rights, target), 0)
    finally:
        os.close(target)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), "the sandbox")
    return result
