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
    """How one tool has fared lately in one run."""

    unanswered: int = 0
    """Calls in a row that got no answer."""
    probe_at: int | None = None
    """While quarantined: from when one call is let through."""

    @property
    def quarantined(self) -> bool:
        return self.probe_at is not None

    def admits(self, now_ms: int) -> bool:
        return self.probe_at is None or now_ms >= self.probe_at

    def in_quarantine(self, now_ms: int) -> Health:
        """With no call let through for a minute from now."""
        return replace(self, probe_at=now_ms + PROBE_AFTER_MS)

    def due_a_probe(self) -> Health:
        """With the next call let through, since another tool's write may have mended the cause."""
        return replace(self, probe_at=0) if self.quarantined else self

    def after(self, *, answered: bool | None, filed: bool, now_ms: int) -> Health:
        """After a call. `answered` is None if the call says nothing of the tool, and `filed` means a dead letter."""
        if answered and not filed:
            return Health()
        unanswered = answered is False
        health = replace(self, unanswered=self.unanswered + 1) if unanswered else self
        return health.in_quarantine(now_ms) if filed or (self.quarantined and unanswered) else health


def telling(confidence: Confidence, stop_reason: str | None) -> Confidence | None:
    """The confidence to show beside a run. "High" would mislead beside one that has stopped short."""
    return None if confidence == "high" and stop_reason not in (None, "end_turn") else confidence


def confidence(standings: Iterable[Standing]) -> Confidence:
    """A run's confidence, from the last call of each tool."""
    seen = set(standings)
    return "low" if "unanswered" in seen else "medium" if "fallback" in seen else "high"
