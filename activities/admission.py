"""The one step that every attempt passes before it begins: the breaker, a Retry-After, its slots, and its rates.

One `Admission` serves all the runs of an agent in a process, on whichever threads they are.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from time import monotonic

from ..config.quotas import Quota
from ..core.breaker import NO_ANSWER, Asker, Breaker, Hold
from ..core.duration import format_duration
from ..core.outcome import Outcome
from .endings import never_began
from .ladder import unless_halted
from .running import RunningAttempt

_LOOK_EVERY_S = 0.1
_DOWN = Outcome("It did not run: it has not answered any run lately, and is being spared.", "unavailable", spared=True)
_NO_TURN = Outcome("It did not run: the step's time ran out while it waited for its turn.", "timeout", spared=True)


@dataclass(frozen=True, kw_only=True)
class Applicant:
    """An attempt that asks to begin."""

    dependency: tuple[str, ...]
    """Names the tool or the model."""
    asker: Asker
    quotas: Sequence[Quota]
    patience_s: float
    """How long it waits for a breaker or a Retry-After."""
    has_breaker: bool = False
    account: str = ""
    """Whose Retry-After it shares. It is empty unless the dependency may know users apart."""


@dataclass
class _Knowledge:
    breaker: Breaker = field(default_factory=Breaker)
    hold: Hold = field(default_factory=Hold)
    prober: Applicant | None = None


class _Slots:
    """A semaphore for tasks on any thread, which serves them in order."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._waiting: deque[Future[None]] = deque()
        self._lock = threading.Lock()

    async def take(self) -> None:
        turn: Future[None] = Future()
        with self._lock:
            if self._free:
                self._free -= 1
                return
            self._waiting.append(turn)
        try:
            await asyncio.wrap_future(turn)
        except asyncio.CancelledError:
            if not turn.cancel():
                self.give_back()
            raise

    def give_back(self) -> None:
        with self._lock:
            while self._waiting:
                if (turn := self._waiting.popleft()).set_running_or_notify_cancel():
                    turn.set_result(None)
                    return
            self._free += 1


class _Window:
    """Lets no more than `count` attempts begin within any one period."""

    def __init__(self, count: int, period_s: float) -> None:
        self._starts: deque[float] = deque(maxlen=count)
        self._period_s = period_s
        self._first_in_line = _Slots(1)

    async def take(self) -> None:
        await self._first_in_line.take()
        try:
            if len(self._starts) == self._starts.maxlen:
                await asyncio.sleep(self._starts[0] + self._period_s - monotonic())
            self._starts.append(monotonic())
        finally:
            self._first_in_line.give_back()


class Admission:
    """What the runs of a worker share."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: dict[tuple[str, ...], _Knowledge] = {}
        self._slots: dict[Quota, _Slots] = {}
        self._windows: dict[Quota, _Window] = {}

    async def run(
        self, applicant: Applicant, running: RunningAttempt, work: Callable[[], Awaitable[Outcome]]
    ) -> Outcome:
        """Do an attempt's work in its turn, and learn from the outcome. One that is refused has an outcome too."""
        arrived = monotonic()
        with ExitStack() as held:
            refusal = await self.admit(applicant, running, held)
            queued_ms = round((monotonic() - arrived) * 1000)
            outcome = refusal or await work()
            if running.began is not None:
                self._learn(applicant, running, outcome)
        if queued_ms <= 1 or outcome.failure == "worker_lost":
            return outcome
        return replace(outcome, queued_ms=outcome.queued_ms + queued_ms)

    async def admit(self, applicant: Applicant, running: RunningAttempt, held: ExitStack) -> Outcome | None:
        """Wait for an attempt's turn, or return why it gets none. Closing `held` gives the turn up."""
        known = self._known.setdefault(applicant.dependency, _Knowledge())
        held.callback(self._stop_probing, known, applicant)
        if not applicant.quotas and not self._obstacle(known, applicant):
            return None
        running.queued = True
        waiting = asyncio.ensure_future(self._wait(known, applicant, running.attempt.has_fallback, held))
        is_over = await unless_halted(running, waiting, max(1, running.attempt.left.ms) / 1000)
        # A wait that was cancelled gives its slots back as it ends.
        await asyncio.wait([waiting])
        running.queued = False
        if is_over:
            return waiting.result()
        return never_began(running.halted) if running.halted else self._obstacle(known, applicant) or _NO_TURN

    async def _wait(
        self, known: _Knowledge, applicant: Applicant, has_fallback: bool, held: ExitStack
    ) -> Outcome | None:
        patience_s = applicant.patience_s
        while True:
            until = monotonic() + patience_s
            while obstacle := self._obstacle(known, applicant):
                wait_s = (obstacle.retry_after_ms or 0) / 1000
                if monotonic() + wait_s >= until or (has_fallback and obstacle is _DOWN):
                    return obstacle
                await asyncio.sleep(wait_s or _LOOK_EVERY_S)
            patience_s = until - monotonic()
            with ExitStack() as slots:
                await self._take_quotas(applicant.quotas, slots)
                # The dependency may have gone down while this stood in line.
                if not self._obstacle(known, applicant):
                    held.push(slots.pop_all())
                    return None

    async def _take_quotas(self, quotas: Sequence[Quota], held: ExitStack) -> None:
        # Rates come last, so that an attempt begins as soon as it has been counted.
        for quota in sorted(quotas, key=lambda quota: bool(quota.period_ms)):
            if quota.period_ms:
                await self._windows.setdefault(quota, _Window(quota.count, quota.period_ms / 1000)).take()
            else:
                slots = self._slots.setdefault(quota, _Slots(quota.count))
                await slots.take()
                held.callback(slots.give_back)

    def _obstacle(self, known: _Knowledge, applicant: Applicant) -> Outcome | None:
        """What keeps an attempt from its dependency now. If a probe is due, this attempt becomes it."""
        now = monotonic()
        with self._lock:
            if left_ms := round(known.hold.left_s(applicant.account, applicant.asker.input, now) * 1000):
                text = f"It did not run: it has asked all callers to wait for {format_duration(left_ms)} more."
                return Outcome(text, "rate_limited", retry_after_ms=left_ms, spared=True)
            if known.prober is applicant or not known.breaker.is_open_for(applicant.asker, now):
                return None
            if known.prober or now < known.breaker.probe_at:
                return _DOWN
            known.prober = applicant
            return None

    def _stop_probing(self, known: _Knowledge, applicant: Applicant) -> None:
        with self._lock:
            if known.prober is applicant:
                known.prober = None

    def _learn(self, applicant: Applicant, running: RunningAttempt, outcome: Outcome) -> None:
        known = self._known[applicant.dependency]
        now = monotonic()
        had_too_little_time = outcome.failure == "timeout" and running.attempt.budget.cut
        with self._lock:
            if outcome.retry_after_ms and outcome.failure in NO_ANSWER:
                known.hold = known.hold.after_refusal(
                    applicant.account, applicant.asker.input, now, outcome.retry_after_ms / 1000
                )
            elif outcome.failure in NO_ANSWER and applicant.has_breaker and not had_too_little_time:
                known.breaker = known.breaker.after_failure(applicant.asker, now, was_probe=known.prober is applicant)
            elif outcome.ok or outcome.failure == "tool_error":
                known.breaker = Breaker()
