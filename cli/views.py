"""Runs, receipts and statistics as text."""

from collections.abc import Sequence
from typing import Any

from ..analysis.stats import Percentile, Stats, time_spent
from ..core.duration import format_duration
from ..core.health import telling
from ..core.receipt import Receipt
from ..core.template import as_text
from ..core.terminal import counted, dollars, exactly, one_line
from ..history.dead_letters import DeadLetter
from ..history.listing import RunSummary, iso
from ..history.record import RunRecord
from ..history.result import RunResult
from .output import say, table, tell

_SLOWEST = 3
_TAIL_LINES = 8


def runs_table(runs: Sequence[RunSummary]) -> None:
    if not runs:
        tell("No runs match.")
        return
    rows = [
        (
            run.id,
            run.time,
            _status(run),
            None if run.unreadable else run.steps,
            None if run.unreadable else telling(run.confidence, run.stop_reason),
            dollars(run.usage.cost_usd),
            ",".join(run.failed_tools),
            "(unreadable: it has another key)" if run.unreadable else one_line(run.task, 50),
        )
        for run in runs
    ]
    table(("ID", "STARTED", "STATUS", "STEPS", "CONFIDENCE", "COST", "FAILED TOOLS", "TASK"), rows)


def _status(run: RunSummary) -> str:
    if run.stop_reason:
        return run.stop_reason
    if run.waiting_for_approval:
        return "waiting for approval"
    return "waiting for a worker" if run.waiting_for_worker else "running"


def dead_letters_table(dead_letters: Sequence[DeadLetter]) -> None:
    rows = [
        (
            one.id,
            one.time,
            one.tool,
            _with_doubt(one.failure or "cancelled", one.outcome_unknown),
            one.fallback,
            one.error[:80],
        )
        for one in dead_letters
    ]
    table(("ENTRY", "FILED", "TOOL", "FAILURE", "FELL BACK TO", "ERROR"), rows)


def timeline(receipts: Sequence[Receipt], record: RunRecord | None = None) -> None:
    """Print one row for each attempt. With their run's `record`, each tool has its main argument."""
    taken_back = set(record.taken_back if record else ())
    origin = min((receipt.started_at for receipt in receipts), default=0)
    rows = [
        (
            receipt.step,
            f"+{format_duration(receipt.started_at - origin)}",
            _what(receipt, record),
            receipt.attempt,
            f"{format_duration(receipt.duration_ms)} of {format_duration(receipt.budget.soft_ms)}",
            _with_doubt(f"{receipt.failure or receipt.result} {receipt.signal or ''}".strip(), receipt.outcome_unknown),
            "taken back by a reset" if taken_back and receipt in taken_back else _decision(receipt),
        )
        for receipt in sorted(receipts, key=lambda receipt: (receipt.step, receipt.started_at))
    ]
    table(("STEP", "AT", "WHAT", "TRY", "TOOK", "RESULT", "DECISION"), rows)


def _what(receipt: Receipt, record: RunRecord | None) -> str:
    if receipt.role not in ("call", "model"):
        return f"{receipt.tool} ({receipt.role})"
    return record.name_of(receipt.step, receipt.tool_use_id, receipt.tool) if record else receipt.tool


def _with_doubt(result: str, outcome_unknown: bool) -> str:
    return f"{result} (outcome unknown)" if outcome_unknown else result


def _decision(receipt: Receipt) -> str:
    if receipt.decision == "done":
        return receipt.reason
    target = f" to {receipt.fallback}" if receipt.fallback else ""
    return f"{receipt.decision}{target}: {receipt.reason}"


def show_run(result: RunResult[Any], record: RunRecord, now_ms: int, link: str | None) -> None:
    """Print a run: its attempts, its last failures, and its facts."""
    receipts = record.receipts
    confidence = telling(result.confidence, result.stop_reason)
    heading = f"{result.id}: {result.status} after {counted(result.steps, 'step')}"
    say(f"{heading}, confidence {confidence}\n" if confidence else f"{heading}\n")
    if result.whole_from_step > 1:
        say(f"This is whole from step {result.whole_from_step}. Temporal no longer keeps the steps before it.\n")
    timeline(receipts, record)
    last_failures = {(one.tool, one.failure): one for one in receipts if one.failure and one.captured_tail}
    for failed in last_failures.values():
        tail = "\n".join(f"  {line}" for line in failed.captured_tail.splitlines()[-_TAIL_LINES:])
        say(f"\n{_what(failed, record)} failed ({failed.failure}) in step {failed.step}, ending with:\n{tail}")
    total = now_ms - result.started_at
    shares = ", ".join(f"{name} {format_duration(ms)}" for name, ms in time_spent(receipts, total).items())
    slowest = sorted(receipts, key=lambda receipt: -receipt.duration_ms)[:_SLOWEST]
    origin = result.forked_from
    approvals = [one for one in result.pending_approvals if not one.question]
    facts = [
        ("agent", result.agent),
        ("task", one_line(result.task, 200)),
        ("forked from", origin and f"{origin['run']} at step {origin['step']}"),
        ("started", iso(result.started_at)),
        ("time", f"{format_duration(total)}: {shares}"),
        (
            "slowest",
            ", ".join(
                f"{_what(one, record)} in step {one.step} ({format_duration(one.duration_ms)})" for one in slowest
            ),
        ),
        ("usage", f"{result.usage.total_tokens:,} tokens {dollars(result.usage.cost_usd)}"),
        *(("to approve", f"{one.tool} {exactly(one.input)} (call {one.call})") for one in approvals),
        *(("choices", " / ".join(one.choices)) for one in result.pending_approvals),
        *(fact for wait in result.waiting_for for fact in (("waiting for", wait.what), ("  freed by", wait.remedy))),
        *(("dead letter", entry) for entry in result.dead_letters),
        *(("sub-agent", child) for child in result.sub_runs),
        ("error", result.error),
        ("Temporal UI", link),
        ("output", as_text(result.output)),
    ]
    say("\n" + "\n".join(f"{name:<12} {value}" for name, value in facts if value))


def stats_tables(stats: Stats) -> None:
    def spelled(percentile: Percentile) -> str:
        duration = format_duration(percentile.ms)
        return f">={duration}" if percentile.at_least else duration

    say(counted(stats.runs, "run"))
    for title, rows in (("CLASS", stats.classes), ("TOOL", stats.tools)):
        say()
        table(
            (title, "CALLS", "P50", "P95", "P99", "TIMEOUTS", "RETRIED", "FELL BACK", "TIME LOST"),
            [
                (
                    *(name, row.calls, *map(spelled, (row.p50, row.p95, row.p99))),
                    *(f"{rate:.0%}" for rate in (row.timeout_rate, row.retry_rate, row.fallback_rate)),
                    format_duration(row.lost_ms),
                )
                for name, row in rows.items()
            ],
        )
    if stats.causes:
        say()
        causes = [(cause.tool, cause.failure, cause.runs, cause.attempts, cause.example) for cause in stats.causes]
        table(("FAILING", "CLASS", "RUNS", "ATTEMPTS", "MOST OFTEN"), causes)
