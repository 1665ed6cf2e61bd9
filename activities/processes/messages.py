"""What the worker, a supervisor and a host tell each other over their private sockets."""

import pickle
import socket
from dataclasses import dataclass, field
from math import inf

from ...config.functions import ToolContext
from ...core.budget import Budget
from ...core.outcome import Json, Outcome
from ..capture import Keeping
from ..endings import Interruption


@dataclass(frozen=True)
class Command:
    argv: list[str]
    env: dict[str, str]
    cwd: str
    secret: bool = False
    """Its standard output is a secret's value, to be given back as it is."""


@dataclass(frozen=True)
class Invocation:
    function: str
    arguments: Json
    context: ToolContext
    env: dict[str, str]
    cwd: str


@dataclass(frozen=True)
class Job:
    work: Command | Invocation
    budget: Budget
    keeping: Keeping = field(default_factory=Keeping)
    stall_ms: int | None = None
    lease: float = inf


@dataclass(frozen=True)
class Lease:
    """Until when, on the monotonic clock, Temporal is sure to count this attempt as running."""

    until: float


@dataclass(frozen=True)
class Stop:
    cause: Interruption


@dataclass(frozen=True)
class Read:
    """Asks for the output since the last `Read`. The answer is a `Page`."""


@dataclass(frozen=True)
class Page:
    text: str


@dataclass(frozen=True)
class Began:
    """Preparation is over, and the tool's own time runs."""


@dataclass(frozen=True)
class Line:
    text: str


@dataclass(frozen=True)
class Signalled:
    name: str


@dataclass(frozen=True)
class Done:
    outcome: Outcome
    spent: bool = False
    """The sender must not be used again."""


def frame(message: object) -> bytes:
    data = pickle.dumps(message)
    return len(data).to_bytes(4) + data


class Frames:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[object]:
        buffer, messages = self._buffer, list[object]()
        buffer += data
        while len(buffer) >= (end := 4 + int.from_bytes(buffer[:4])):
            messages.append(pickle.loads(buffer[4:end]))
            del buffer[:end]
        return messages


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.socket, self._frames = connection, Frames()
        connection.setblocking(True)

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, message: object) -> None:
        self.socket.sendall(frame(message))

    def read(self) -> list[object]:
        """The messages that one read completes. Raises `ConnectionError` once the other end is gone."""
        if not (data := self.socket.recv(262_144)):
            raise ConnectionResetError
        return self._frames.feed(data)
