"""`max_concurrent` and `rate_limit`: how many attempts a tool, a class or a server may have."""

import re
from contextlib import suppress
from dataclasses import dataclass

from ..core.duration import parse_duration

_RATE = re.compile(r"(\d{1,7}) *(?:/|per) *([\d.]*) *([a-z]+)")
_UNITS = {"sec": "s", "second": "s", "min": "m", "minute": "m", "hr": "h", "hour": "h", "day": "d"}


@dataclass(frozen=True)
class Quota:
    """One limit. All the attempts with an equal one count towards it."""

    owner: str
    """The tool, class or server that sets it."""
    count: int
    period_ms: int = 0
    """With a period it limits the attempts that begin in one, and otherwise those at once."""


def parse_rate(text: object) -> tuple[int, int]:
    """The count and the period in a text such as `50/m` or `3/10s`."""
    if found := _RATE.fullmatch(str(text).strip().lower()):
        count, length, unit = found.groups()
        with suppress(ValueError):
            period_ms = parse_duration(f"{length or 1}{_UNITS.get(unit.removesuffix('s'), unit)}")
            if int(count) and period_ms:
                return int(count), period_ms
    raise ValueError("write a count of at least 1 and a time, such as 50/m, 5/s or 3/10s")


def quotas_of(owner: str, max_concurrent: int | None, rate_limit: str | None) -> tuple[Quota, ...]:
    at_once = [Quota(owner, max_concurrent)] if max_concurrent else []
    rate = [Quota(owner, *parse_rate(rate_limit))] if rate_limit else []
    return (*at_once, *rate)
