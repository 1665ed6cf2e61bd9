"""An attempt while it runs: what it has shown so far, and whether it may go on."""

import asyncio
from collections.abc import Callable
from math import inf
from time import monotonic

from ..core.protocol import Attempt, Snapshot
from .endings import Interruption
from .processes.messages import Began, Lease, Line, Signalled, Stop
from .processes.pool import Supervisor

_SNAPSHOT_CHARS = 32_000
"""A watcher that is further behind than this gets the reply once it is whole."""


class RunningAttempt:
    """One attempt in this process. `on_output` is called whenever its snapshot has more to show."""

    def __init__(self, run_id: str, attempt: Attempt, on_output: Callable[[], object] = lambda: None) -> None:
        self.run_id = run_id
        self.attempt = attempt
        self.stop: asyncio.Future[Interruption] = asyncio.get_running_loop().create_future()
        self.lease = inf
        """Until when Temporal is sure to count this attempt as running. After that, another may have begun."""
        self.end_file: str | None = None
        """Where its supervisor is to note its end, should this worker be lost."""
        self.began: float | None = None
        self.queued = False
        self._output_at = monotonic()
        self._works_silently = False
        self._renewed_at = monotonic()
        self._on_output = on_output
        self._supervisor: Supervisor | None = None
        self._output = ""
        self._offset = 0
        self._signals: tuple[str, ...] = ()

    @property
    def snapshot(self) -> Snapshot:
        return Snapshot(
            elapsed_ms=self.elapsed_ms,
            queued=self.queued,
            output=self._output,
            offset=self._offset,
            signals=self._signals,
        )

    @property
    def halted(self) -> Interruption | None:
        if monotonic() >= self.lease:
            return "worker_lost"
        return self.stop.result() if self.stop.done() else None

    @property
    def elapsed_ms(self) -> int:
        """How long the tool or model has been at work. A pause of the whole machine does not count."""
        until = self._renewed_at if self.halted == "worker_lost" else monotonic()
        return max(0, round((until - (self.began or until)) * 1000))

    @property
    def output_at(self) -> float:
        """When it last showed that it is at work."""
        return monotonic() if self._works_silently else self._output_at

    def begin(self) -> float:
        self.began = self._output_at = self._renewed_at = monotonic()
        return self.began

    def progress(self, *, then_silent: bool = False) -> None:
        """Note that the attempt is not stalled. With `then_silent`, no silence is a stall until the next note."""
        self._output_at = monotonic()
        self._works_silently = then_silent

    def show_line(self, text: str) -> None:
        """Show a tool's latest line."""
        self._output = text
        self._on_output()

    def show_text(self, more: str) -> None:
        """Show more of a model's reply."""
        whole = self._output + more
        self._output = whole[-_SNAPSHOT_CHARS:]
        self._offset += len(whole) - len(self._output)
        self._on_output()

    def renew(self, lease: float) -> None:
        if monotonic() < self.lease and (lease > self.lease or self.lease == inf):
            self.lease = lease
            self._renewed_at = monotonic()
            if self._supervisor:
                self._supervisor.send(Lease(lease))

    def halt(self, cause: Interruption) -> None:
        if not self.stop.done():
            self.stop.set_result(cause)
        if self._supervisor:
            self._supervisor.send(Stop(cause))

    def attach(self, supervisor: Supervisor | None) -> None:
        """Pass leases and stops on to the supervisor that has this attempt's processes."""
        self._supervisor = supervisor
        if supervisor and self.stop.done():
            supervisor.send(Stop(self.stop.result()))

    def listen(self, message: object) -> None:
        """Take in what the supervisor reports."""
        match message:
            case Began():
                self.begin()
            case Line():
                self.show_line(message.text)
            case Signalled():
                self._signals += (message.name,)
                self._on_output()
            case _:
                pass
