"""What the worker, a supervisor and an interpreter tell each other over their private sockets."""

import pickle
import socket
from dataclasses import dataclass, field
from math import inf

from ...config.functions import ToolContext
from ...core.budget import PREPARATION_MS, Budget
from ...core.outcome import Json, Outcome
from ..capture import OutputRules
from ..endings import Interruption
from .confinement import Confinement

LOADING_S = PREPARATION_MS * 0.6 / 1000
"""The most that may pass between a job and its `Began`."""


@dataclass(frozen=True)
class Command:
    """A program to run."""

    argv: list[str]
    env: dict[str, str]
    cwd: str
    secret: bool = False
    """Its standard output is a secret's value, to be given back as it is."""
    confinement: Confinement | None = None


@dataclass(frozen=True)
class Invocation:
    """A Python function to call, by its name in the pool."""

    function: str
    arguments: Json
    context: ToolContext
    cwd: str
    env: dict[str, str] = field(default_factory=dict[str, str])


@dataclass(frozen=True)
class Job:
    """Work for a supervisor, with the deadlines that it is to keep."""

    work: Command | Invocation
    budget: Budget
    output_rules: OutputRules = field(default_factory=OutputRules)
    stall_ms: int | None = None
    lease: float = inf
    end_file: str | None = None
    """Made once the job is dead, if its worker was lost. Its time says when the job stopped changing files."""


@dataclass(frozen=True)
class Lease:
    """Until when, on the monotonic clock, Temporal is sure to count this attempt as running."""

    until: float


@dataclass(frozen=True)
class Stop:
    """Tells the supervisor to end its job now."""

    cause: Interruption


@dataclass(frozen=True)
class Read:
    """Asks for the output since the last `Read`. The answer is a `Page`."""


@dataclass(frozen=True)
class Page:
    """The answer to a `Read`."""

    text: str


@dataclass(frozen=True)
class Ready:
    """A supervisor's first message. One that is lost before this has run nothing."""

    pid: int


@dataclass(frozen=True)
class Began:
    """Preparation is over, and the tool's own time runs."""


@dataclass(frozen=True)
class Line:
    """The job's latest line of output."""

    text: str


@dataclass(frozen=True)
class Signalled:
    """The job's processes were sent this signal."""

    name: str


@dataclass(frozen=True)
class Finished:
    """The job is over."""

    outcome: Outcome
    reusable: bool = True
    """The sender can take another job."""
    shortage: bool = False
    """The job never began, for want of descriptors, processes or memory."""


def frame(message: object) -> bytes:
    data = pickle.dumps(message)
    return len(data).to_bytes(4) + data


class Frames:
    """Cuts a stream of bytes back into messages."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[object]:
        messages: list[object] = []
        self._buffer += data
        while len(self._buffer) >= (end := 4 + int.from_bytes(self._buffer[:4])):
            messages.append(pickle.loads(self._buffer[4:end]))
            del self._buffer[:end]
        return messages


class Channel:
    """One end of a blocking socket that carries messages."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._frames = Frames()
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
