"""What this system's kernel can enforce for the sandbox."""

import ctypes
import platform
import sys
from functools import cache

MACHINES = ("x86_64", "aarch64")
CREATE_RULESET = 444
_FIRST_WITH = {"truncation": 3, "ports": 4, "signals": 6}


@cache
def landlock_version() -> int:
    """The version of Landlock's interface, or 0 where files cannot be confined at all."""
    if sys.platform != "linux" or platform.machine() not in MACHINES:
        return 0
    return max(0, ctypes.CDLL(None).syscall(CREATE_RULESET, None, 0, 1))


def enforces(part: str) -> bool:
    return landlock_version() >= _FIRST_WITH[part]


def gaps() -> list[str]:
    """The parts of the sandbox that this kernel is too old for."""
    return [part for part in _FIRST_WITH if not enforces(part)]
