"""What the runs of a worker learn together about one tool or model: that it is down, or has asked them to wait."""

from dataclasses import dataclass, field, replace

from .outcome import Failure

NO_ANSWER: tuple[Failure, ...] = ("timeout", "stalled", "unavailable", "rate_limited")
"""The failures that speak of a dependency. The others speak of one call, its credentials, or its worker."""
STRIKES = 5
RUNS = 3
FIRST_PAUSE_S = 1
LONGEST_PAUSE_S = 15
_REMEMBERED = 50
_FORGOTTEN_AFTER_S = 300


@dataclass(frozen=True)
class Asker:
    """Who makes an attempt. `user` and `input` are digests of its run's context and of its arguments."""

    run: str
    user: str = ""
    input: str = ""


@dataclass(frozen=True)
class Breaker:
    """The attempts in a row that got no answer. Once enough runs have had one, only probes are let through.

    It holds only for what those attempts have in common. So while all were one user's, or had one input, every other
    call goes ahead.
    """

    failed: tuple[Asker, ...] = ()
    failed_at: float = 0
    probe_at: float = 0
    pause_s: float = FIRST_PAUSE_S

    def is_open_for(self, asker: Asker, now: float) -> bool:
        if len(self.failed) < STRIKES or len({one.run for one in self.failed}) < RUNS or self._is_stale(now):
            return False
        users = {one.user for one in self.failed}
        inputs = {one.input for one in self.failed}
        return (len(users) > 1 or asker.user in users) and (len(inputs) > 1 or asker.input in inputs)

    def after_failure(self, asker: Asker, now: float, *, was_probe: bool) -> Breaker:
        before = Breaker() if self._is_stale(now) else self
        pause_s = min(before.pause_s * 2, LONGEST_PAUSE_S) if was_probe else before.pause_s
        # An attempt that began before the breaker opened does not put the probe off.
        probe_at = before.probe_at if before.is_open_for(asker, now) and not was_probe else now + pause_s
        failed = before.failed
        if len(failed) < STRIKES or asker not in failed:
            failed = (*failed[1 - _REMEMBERED :], asker)
        return Breaker(failed, failed_at=now, probe_at=probe_at, pause_s=pause_s)

    def _is_stale(self, now: float) -> bool:
        return now - self.failed_at > _FORGOTTEN_AFTER_S


@dataclass(frozen=True)
class Hold:
    """Until when a Retry-After holds, by user. One that two users have been given holds for everyone."""

    until: dict[str, float] = field(default_factory=dict[str, float])

    def left_s(self, user: str, now: float) -> float:
        for_everyone = sorted(self.until.values())[-2] if len(self.until) > 1 else 0
        return max(0, self.until.get(user, 0) - now, for_everyone - now)

    def after_refusal(self, user: str, now: float, wait_s: float) -> Hold:
        until = {other: at for other, at in self.until.items() if at > now}
        return replace(self, until=until | {user: max(until.get(user, 0), now + wait_s)})
