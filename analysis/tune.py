"""Proposing soft deadlines from receipts."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..config.definition import Definition
from ..core.attempt import MODEL_ROLES
from ..core.duration import format_duration
from ..core.manifest import WAITING_KINDS
from ..core.policy import Policy
from ..core.receipt import Receipt
from .stats import percentile, stopped

MIN_SAMPLES = 20
_HEADROOM = 3
_SLOWER_BY = 1.5
_NOISE_MS = 50
_ROUND_S = (1, 2, 3, 5, 8, 10, 15, 20, 30, 45, 60, 90, 120, 180, 300, 600, 900, 1200, 1800, 3600)


@dataclass(frozen=True)
class Proposal:
    """A new soft deadline for a tool, or the reason why it keeps its own."""

    tool: str
    samples: int
    soft_ms: int
    proposed_ms: int | None
    reason: str
    slower: bool = False


def propose(definition: Definition, receipts: Sequence[Receipt]) -> list[Proposal]:
    """A proposal for each tool but those whose deadline the model picks."""
    samples = sorted(
        (r for r in receipts if r.ran and r.role not in MODEL_ROLES), key=lambda receipt: receipt.started_at
    )
    return [
        _proposal(name, tool.spec.policy, [receipt for receipt in samples if receipt.tool == name])
        for name, tool in {**definition.tools, **definition.budget_only}.items()
        if tool.spec.max_timeout_ms is None and tool.spec.kind not in WAITING_KINDS
    ]


def _proposal(tool: str, policy: Policy, receipts: list[Receipt]) -> Proposal:
    soft_ms = policy.limits.soft_ms
    # A quick refusal says nothing of how long the work takes.
    receipts = [
        r for r in receipts if r.result == "timed_out" or (not stopped(r) and r.failure in (None, "tool_error"))
    ]
    if len(receipts) < MIN_SAMPLES:
        return Proposal(tool, len(receipts), soft_ms, None, f"too few samples; it takes {MIN_SAMPLES}")
    split = len(receipts) - max(5, len(receipts) // 4)
    before = percentile(receipts[:split], 0.5).ms
    lately = percentile(receipts[split:], 0.5).ms
    slower = lately > before * _SLOWER_BY + _NOISE_MS
    proposed, reason = _deadline(soft_ms, receipts, slower)
    if proposed and proposed < soft_ms and (policy.effect == "destructive" or policy.limits.stall_ms):
        why = "its stall timeout notices a hang" if policy.limits.stall_ms else "a timeout would stop the run"
        proposed = None
        reason = f"it is quick, but {why}"
    if slower:
        reason += (
            f"; it has become slower, its median going from {format_duration(before)} to {format_duration(lately)}"
        )
    return Proposal(tool, samples=len(receipts), soft_ms=soft_ms, proposed_ms=proposed, reason=reason, slower=slower)


def _deadline(soft_ms: int, receipts: list[Receipt], slower: bool) -> tuple[int | None, str]:
    answers = [receipt for receipt in receipts if not stopped(receipt)]
    timeouts = len(receipts) - len(answers)
    p99 = percentile(answers, 0.99).ms
    wanted = _rounded(max(_HEADROOM * p99, *(receipt.duration_ms * 3 // 2 for receipt in answers), 1))
    measured = f"p99 of its answers is {format_duration(p99)}"
    if timeouts:
        hitting = f"{timeouts} of {len(receipts)} attempts hit a deadline"
        if not answers and any(receipt.budget.soft_ms >= soft_ms for receipt in receipts):
            return _rounded(2 * soft_ms), f"{hitting}, so how long it needs is not known"
        if p99 * 2 > soft_ms:
            return wanted, f"{hitting}, and {measured}"
        return None, f"{hitting}; {measured}, so those look hung, and more time would not help"
    if p99 * 1.5 > soft_ms:
        return wanted, f"{measured}, close to the deadline"
    if wanted * 1.5 <= soft_ms and not slower:
        return wanted, f"{measured}, so a hang can be noticed sooner"
    return None, measured


def _rounded(ms: int) -> int:
    return next((seconds * 1000 for seconds in _ROUND_S if seconds * 1000 >= ms), -(-ms // 3_600_000) * 3_600_000)
