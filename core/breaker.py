"""What the runs of a worker learn together about one tool or model: that it is down, or has asked them to wait."""

from collections.abc import Iterable
from dataclasses import dataclass

from .outcome import Failure

NO_ANSWER: tuple[Failure, ...] = ("timeout", "stalled", "unavailable", "rate_limited")
"""The failures that speak of a dependency. The others speak of one call, its credentials, or its worker."""
STRIKES = 5
RUNS = 3
FIRST_PAUSE_S = 1
LONGEST_PAUSE_S = 15
_REMEMBERED = 50
_SHARED_AT_ONCE_S = 60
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
class _Refusal:
    user: str
    input: str
    at: float
    until: float


@dataclass(frozen=True)
class Hold:
    """The Retry-Afters that have not ended.

    One holds for its own user: to its end for the same input, and for a minute for any other. Once two inputs have had
    one, it holds to its end for all inputs. Once two users have, it holds for everyone.
    """

    refusals: tuple[_Refusal, ...] = ()

    def left_s(self, user: str, input: str, now: float) -> float:
        own = [one for one in self.refusals if one.user == user]
        ends = [one.until if one.input == input else min(one.until, one.at + _SHARED_AT_ONCE_S) for one in own]
        ends.append(_second_latest((one.input, one.until) for one in own))
        ends.append(_second_latest((one.user, one.until) for one in self.refusals))
        return max(0, max(ends) - now)

    def after_refusal(self, user: str, input: str, now: float, wait_s: float) -> Hold:
        open_ones = [one for one in self.refusals if one.until > now][-_REMEMBERED:]
        return Hold((*open_ones, _Refusal(user, input, now, now + wait_s)))


def _second_latest(ends: Iterable[tuple[str, float]]) -> float:
    """Until when two different keys are both held."""
    latest = dict(sorted(ends, key=lambda end: end[1]))
    return sorted(latest.values())[-2] if len(latest) > 1 else 0
