"""How each tool has fared in a run: its quarantine, and the run's confidence."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

Standing = Literal["answered", "fallback", "unanswered"]
Confidence = Literal["high", "medium", "low"]

STRIKES = 3
PROBE_AFTER_MS = 60_000


@dataclass(frozen=True)
class Health:
    unanswered: int = 0
    """Calls in a row that got no answer."""
    probe_at: int | None = None
    """While quarantined: from when one call is let through."""

    @property
    def quarantined(self) -> bool:
        return self.probe_at is not None

    def admits(self, now_ms: int) -> bool:
        return self.probe_at is None or now_ms >= self.probe_at

    def closed(self, now_ms: int) -> "Health":
        return replace(self, probe_at=now_ms + PROBE_AFTER_MS)

    def reopened(self) -> "Health":
        """Another tool's write may have mended the cause."""
        return replace(self, probe_at=0) if self.quarantined else self

    def after(self, answered: bool | None, filed: bool, now_ms: int) -> "Health":
        if answered and not filed:
            return Health()
        health = replace(self, unanswered=self.unanswered + (answered is False))
        return health.closed(now_ms) if filed or (self.quarantined and answered is False) else health


def confidence(standings: Iterable[Standing]) -> Confidence:
    """From the last call of each tool."""
    seen = set(standings)
    return "low" if "unanswered" in seen else "medium" if "fallback" in seen else "high"
