"""The seccomp filter of a confined command. It closes what Landlock does not see."""

import errno
import platform
import struct

from ...config.kernel import MACHINES

_ARCHITECTURES = (0xC000003E, 0xC00000B7)
_NUMBERS = {
    "socket": (41, 198), "sendto": (44, 206), "sendmsg": (46, 211), "sendmmsg": (307, 269), "kill": (62, 129),
    "tkill": (200, 130), "tgkill": (234, 131), "rt_sigqueueinfo": (129, 138), "rt_tgsigqueueinfo": (297, 240),
    "pidfd_open": (434, 434), "io_uring_setup": (425, 425),
}  # fmt: skip
"""These two are in the order of `MACHINES`."""
_SIGNALLING = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo", "pidfd_open")
_FLAGS_ARGUMENT = {"sendto": 3, "sendmsg": 2, "sendmmsg": 3}
_MSG_FASTOPEN = 0x20000000
_AF_SMC = 43
_TCP_BY_ANOTHER_NAME = (256, 262)
"""The protocols SMC and MPTCP."""
_X32_CALLS = 0x40000000
_LOAD = 0x20
_IF_EQUAL = 0x15
_IF_ANY_BIT = 0x45
_RETURN = 0x06
_ALLOW = 0x7FFF0000
_FAIL = 0x00050000


def seccomp_program(*, has_network: bool, launcher: int) -> bytes:
    """The filter as BPF. It also keeps signals from the launcher, which shares its commands' sandbox."""
    machine = MACHINES.index(platform.machine())

    def refuse(call: str, error: int, argument: int | None = None, test: int = _IF_EQUAL, value: int = 0) -> bytes:
        condition = b"" if argument is None else _step(_LOAD, 16 + 8 * argument) + _step(test, value, otherwise=1)
        body = condition + _step(_RETURN, _FAIL | error)
        return _step(_LOAD, 0) + _step(_IF_EQUAL, _NUMBERS[call][machine], otherwise=len(body) // 8) + body

    no_such_call = _step(_RETURN, _FAIL | errno.ENOSYS)
    program = [
        # The calls of another architecture have other numbers.
        _step(_LOAD, 4) + _step(_IF_EQUAL, _ARCHITECTURES[machine], then=1) + no_such_call,
        _step(_LOAD, 0) + _step(_IF_ANY_BIT, _X32_CALLS, otherwise=1) + no_such_call,
        refuse("io_uring_setup", errno.ENOSYS),
        *(refuse(call, errno.EPERM, 0, value=launcher) for call in _SIGNALLING),
        *(refuse("kill", errno.EPERM, 0, value=group) for group in (-1, -launcher)),
        # Each of these reaches a TCP port with no `connect` that Landlock would check.
        *(refuse(call, errno.EOPNOTSUPP, at, _IF_ANY_BIT, _MSG_FASTOPEN) for call, at in _FLAGS_ARGUMENT.items()),
        *(refuse("socket", errno.EPROTONOSUPPORT, 2, value=protocol) for protocol in _TCP_BY_ANOTHER_NAME),
        refuse("socket", errno.EAFNOSUPPORT, 0, value=_AF_SMC),
        b"" if has_network else refuse("socket", errno.EACCES),
        _step(_RETURN, _ALLOW),
    ]
    return b"".join(program)


def _step(code: int, value: int, *, then: int = 0, otherwise: int = 0) -> bytes:
    """One instruction. A test skips `then` instructions if it holds, and `otherwise` many if not."""
    return struct.pack("HBBI", code, then, otherwise, value & 0xFFFFFFFF)
