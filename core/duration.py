"""Durations as people write and read them."""

import re
from datetime import UTC, datetime

_UNITS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_PART = re.compile(r"(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)\s*")


def parse_duration(text: str) -> int:
    """Milliseconds in a text such as `90s` or `1h 30m`."""
    spelled = text.strip().lower()
    if spelled.startswith("-"):
        raise ValueError(f"a time cannot be negative; write {spelled.lstrip('- ')}")
    if not spelled or len(spelled) > 40 or _PART.sub("", spelled):
        raise ValueError(f'"{text[:40]}" is not a time; write a number with ms, s, m, h or d, such as 30s')
    return round(sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(spelled)))


def format_duration(ms: float) -> str:
    """A short form, rounded for reading."""
    for unit, least in (("d", 172_800_000), ("h", 3_597_000), ("m", 120_000), ("s", 1000)):
        if ms >= least:
            return f"{round(ms / _UNITS[unit], 1):g}{unit}"
    return f"{max(0, round(ms))}ms"


def format_time(ms: int) -> str:
    """A moment, given since the epoch, in ISO 8601."""
    return datetime.fromtimestamp(ms / 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def exact_duration(ms: int) -> str:
    """The shortest form that parses back to the same value."""
    unit = next(unit for unit in ("h", "m", "s", "ms") if ms % _UNITS[unit] == 0)
    return f"{ms // _UNITS[unit]}{unit}"
