"""An attempt while it runs: what it has shown so far, and whether it may go on."""

import asyncio
from collections.abc import Callable
from math import inf
from time import monotonic
from typing import Literal

from ..core.events import Event
from ..core.protocol import Attempt, Pulse
from .endings import Interruption
from .processes.messages import Began, Lease, Line, Signalled, Stop
from .processes.pool import Supervisor

_PULSE_CHARS = 32_000
"""A watcher that is further behind than this gets the reply once it is whole."""


class Live:
    def __init__(self, run: str, attempt: Attempt, publish: Callable[[Event], None]) -> None:
        self.run, self.attempt, self._publish = run, attempt, publish
        self.stop: asyncio.Future[Interruption] = asyncio.get_running_loop().create_future()
        self.lease = inf
        """Until when Temporal is sure to count this attempt as running. After that, another may have begun."""
        self.began: float | None = None
        self.output_at = self.heard_at = monotonic()
        self.queued = False
        self.supervisor: Supervisor | None = None
        self._shown, self._offset = "", 0
        self._signals: tuple[str, ...] = ()

    @property
    def pulse(self) -> Pulse:
        elapsed_ms = round((monotonic() - self.began) * 1000) if self.began else 0
        return Pulse(elapsed_ms, self.queued, self._shown, self._offset, self._signals)

    @property
    def halted(self) -> Interruption | None:
        return "worker_lost" if monotonic() >= self.lease else self.stop.result() if self.stop.done() else None

    def begin(self) -> float:
        self.began = self.output_at = self.heard_at = monotonic()
        return self.began

    def progress(self) -> None:
        self.output_at = monotonic()

    def line(self, text: str) -> None:
        self._shown = text
        self.tell("output", text)

    def text(self, more: str) -> None:
        """More of a model's reply."""
        shown = self._shown + more
        self._shown, self._offset = shown[-_PULSE_CHARS:], self._offset + max(0, len(shown) - _PULSE_CHARS)
        self.tell("text", more)

    def signal(self, name: str) -> None:
        self._signals += (name,)
        self.tell("signal", name)

    def tell(self, kind: Literal["text", "retract", "reply", "output", "signal"], text: str = "") -> None:
        self._publish(Event(kind, self.run, text, self.attempt))

    def renew(self, lease: float) -> None:
        if monotonic() < self.lease:
            self.lease, self.heard_at = lease, monotonic()
            if self.supervisor:
                self.supervisor.send(Lease(lease))

    def halt(self, cause: Interruption) -> None:
        if not self.stop.done():
            self.stop.set_result(cause)
        if self.supervisor:
            self.supervisor.send(Stop(cause))

    def attach(self, supervisor: Supervisor | None) -> None:
        self.supervisor = supervisor
        if supervisor and self.stop.done():
            supervisor.send(Stop(self.stop.result()))

    def listen(self, message: object) -> None:
        """For what the supervisor reports."""
        match message:
            case Began():
                self.begin()
            case Line():
                self.line(message.text)
            case Signalled():
                self.signal(message.name)
            case _:
                pass
