"""How long tools take and how they fail, from receipts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ..core.attempt import MODEL_ROLES
from ..core.receipt import Receipt
from ..core.terminal import one_line

_MOST_CAUSES = 10


@dataclass(frozen=True)
class Percentile:
    """The time within which a share of attempts answer."""

    ms: int
    at_least: bool = False
    """It lies among the attempts that were stopped, so the true figure is higher."""


@dataclass(frozen=True)
class Row:
    """The figures of one tool, or of one class."""

    calls: int
    attempts: int
    p50: Percentile
    p95: Percentile
    p99: Percentile
    timeout_rate: float
    """Of attempts. The other two rates are of calls."""
    retry_rate: float
    fallback_rate: float
    lost_ms: int


@dataclass(frozen=True)
class Cause:
    """One tool's failures of one class."""

    tool: str
    failure: str
    runs: int
    attempts: int
    example: str


@dataclass(frozen=True)
class Stats:
    """What `timeward stats` shows of some runs."""

    runs: int
    classes: dict[str, Row]
    tools: dict[str, Row]
    causes: list[Cause]
    """The failures that reach the most runs."""


def stopped(receipt: Receipt) -> bool:
    return receipt.result in ("timed_out", "cancelled") or receipt.failure == "worker_lost" or bool(receipt.signal)


def percentile(receipts: Sequence[Receipt], share: float) -> Percentile:
    """Kaplan and Meier's estimate: an attempt that was stopped counts as one that would have taken longer."""
    samples = sorted(
        (min(r.duration_ms, r.budget.soft_ms) if stopped(r) else r.duration_ms, stopped(r)) for r in receipts
    )
    surviving = 1.0
    for index, (ms, was_stopped) in enumerate(samples):
        if not was_stopped:
            surviving *= 1 - 1 / (len(samples) - index)
            if surviving <= 1 - share + 1e-9:
                return Percentile(ms)
    return Percentile(samples[-1][0], at_least=True) if samples else Percentile(0)


def lost_ms(receipt: Receipt) -> int:
    """A tool that ran and said no gave an answer, so its time is not lost."""
    return receipt.backoff_ms + (0 if receipt.failure in (None, "tool_error") else receipt.duration_ms)


def time_spent(receipts: Sequence[Receipt], total_ms: int) -> dict[str, int]:
    """Where a run's time went. It is summed over attempts, so calls that overlap count in full."""
    spent = {
        "model": sum(r.duration_ms + r.backoff_ms - lost_ms(r) for r in receipts if r.role in MODEL_ROLES),
        "tools": sum(r.duration_ms + r.backoff_ms - lost_ms(r) for r in receipts if r.role not in MODEL_ROLES),
        "failed attempts": sum(lost_ms(r) - r.backoff_ms for r in receipts),
        "backoff": sum(r.backoff_ms for r in receipts),
        "queue": sum(r.queued_ms for r in receipts),
    }
    spent["waiting and overhead"] = total_ms - sum(spent.values())
    return {name: ms for name, ms in spent.items() if ms > 0}


def stats_of(runs: Mapping[str, Sequence[Receipt]]) -> Stats:
    met = [(run, receipt) for run, receipts in runs.items() for receipt in receipts if receipt.ran or receipt.spared]
    samples = [(run, receipt) for run, receipt in met if receipt.ran]
    return Stats(len(runs), _rows(samples, lambda r: r.tool_class), _rows(samples, lambda r: r.tool), _causes(met))


def _rows(samples: list[tuple[str, Receipt]], name_of: Callable[[Receipt], str]) -> dict[str, Row]:
    groups: defaultdict[str, list[tuple[str, Receipt]]] = defaultdict(list)
    for run, receipt in samples:
        groups[name_of(receipt)].append((run, receipt))
    return {name: _row(group) for name, group in sorted(groups.items())}


def _row(group: list[tuple[str, Receipt]]) -> Row:
    def calls(having: Callable[[Receipt], object]) -> int:
        return len({(run, r.step, r.tool_use_id, r.tool) for run, r in group if having(r)})

    receipts = [receipt for _, receipt in group]
    count = calls(lambda _: True)
    return Row(
        calls=count,
        attempts=len(receipts),
        p50=percentile(receipts, 0.5),
        p95=percentile(receipts, 0.95),
        p99=percentile(receipts, 0.99),
        timeout_rate=sum(receipt.result == "timed_out" for receipt in receipts) / len(receipts),
        retry_rate=calls(lambda receipt: receipt.decision == "retry") / count,
        fallback_rate=calls(lambda receipt: receipt.fallback) / count,
        lost_ms=sum(map(lost_ms, receipts)),
    )


def _causes(samples: list[tuple[str, Receipt]]) -> list[Cause]:
    groups: defaultdict[tuple[str, str], list[tuple[str, Receipt]]] = defaultdict(list)
    for run, receipt in samples:
        if receipt.failure:
            groups[receipt.tool, receipt.failure].append((run, receipt))
    causes: list[Cause] = []
    for (tool, failure), seen in groups.items():
        # An attempt that was held back has only timeward's words.
        telling = [receipt for _, receipt in seen if receipt.ran] or [seen[0][1]]
        [(example, _)] = Counter(one_line(receipt.last_line, 120) for receipt in telling).most_common(1)
        causes.append(Cause(tool, failure, len({run for run, _ in seen}), len(seen), example))
    return sorted(causes, key=lambda cause: (-cause.runs, -cause.attempts))[:_MOST_CAUSES]
