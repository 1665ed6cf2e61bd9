"""Runs, receipts and statistics as text."""

from collections.abc import Collection, Sequence
from time import time

from ..analysis.stats import Percentile, Stats, time_spent
from ..core.duration import format_duration
from ..core.protocol import Attempt
from ..core.receipt import MODEL_ROLES, Receipt
from ..core.template import as_text
from ..core.terminal import one_line
from ..history.listing import Listed, iso
from ..history.record import Record
from ..history.result import result_of
from .output import counted, dollars, exactly, say, table, tell

_SLOWEST = 3


def runs_table(runs: Sequence[Listed], unserved: Collection[str]) -> None:
    def status(run: Listed) -> str:
        live = "waiting for a worker" if run.queue in unserved else "running"
        return run.facets.stop_reason or ("waiting for approval" if run.facets.waiting_for_approval else live)

    if not runs:
        return tell("No runs match.")
    rows = [
        (
            r.id,
            r.time,
            status(r),
            f.steps,
            f.confidence,
            dollars(f.usage.cost_usd),
            ",".join(f.failed_tools),
            one_line(f.task, 50),
        )
        for r, f in ((run, run.facets) for run in runs)
    ]
    return table(("ID", "STARTED", "STATUS", "STEPS", "CONFIDENCE", "COST", "FAILED TOOLS", "TASK"), rows)


def timeline(receipts: Sequence[Receipt]) -> None:
    origin = min((receipt.started_at for receipt in receipts), default=0)
    rows = [
        (
            r.step,
            f"+{format_duration(r.started_at - origin)}",
            r.tool + ("" if r.role in ("call", "model") else f" ({r.role})"),
            r.attempt,
            f"{format_duration(r.duration_ms)} of {format_duration(r.budget.soft_ms)}",
            " ".join(filter(None, (r.failure or r.result, r.signal, "(outcome unknown)" * r.outcome_unknown))),
            "" if r.decision == "done" else f"{r.decision}{f' to {r.fallback}' if r.fallback else ''}: {r.reason}",
        )
        for r in sorted(receipts, key=lambda receipt: (receipt.step, receipt.started_at))
    ]
    table(("STEP", "AT", "WHAT", "TRY", "TOOK", "RESULT", "DECISION"), rows)


def show_run(record: Record, link: str | None) -> None:
    result, receipts = result_of(record), record.receipts
    steps = counted(result.steps, "step")
    say(f"{result.id}: {result.stop_reason or 'running'} after {steps}, confidence {result.confidence}\n")
    timeline(receipts)
    for failed in {(r.tool, r.failure): r for r in receipts if r.failure and r.captured_tail}.values():
        tail = "\n".join(f"  {line}" for line in failed.captured_tail.splitlines()[-8:])
        say(f"\n{failed.tool} failed ({failed.failure}) in step {failed.step}, ending with:\n{tail}")
    total, spent = (result.ended_at or round(time() * 1000)) - result.started_at, time_spent(receipts)
    spent["waiting and overhead"] = max(0, total - sum(spent.values()))
    slowest = sorted(receipts, key=lambda receipt: -receipt.duration_ms)[:_SLOWEST]
    pending = [request.work for _, _, request in record.last.open_activities.values()] if record.running else []
    origin = record.forked_from
    facts = [
        ("agent", result.agent),
        ("task", one_line(result.task, 200)),
        ("forked from", origin and f"{origin.run} at step {origin.step}"),
        ("started", iso(result.started_at)),
        (
            "time",
            f"{format_duration(total)}: "
            + ", ".join(f"{name} {format_duration(ms)}" for name, ms in spent.items() if ms),
        ),
        ("slowest", ", ".join(f"{r.tool} in step {r.step} ({format_duration(r.duration_ms)})" for r in slowest)),
        ("usage", f"{result.usage.total_tokens:,} tokens {dollars(result.usage.cost_usd)}"),
        *(("running", _running(work)) for work in pending if isinstance(work, Attempt)),
        *(("to approve", f"{a.tool} {exactly(a.input)} (call {a.call})") for a in result.pending_approvals),
        *(("dead letter", entry) for entry in result.dead_letters),
        *(("sub-agent", child) for child in result.sub_runs),
        ("error", result.error),
        ("Temporal UI", link),
        ("output", as_text(result.output)),
    ]
    say("\n" + "\n".join(f"{name:<12} {value}" for name, value in facts if value))


def _running(attempt: Attempt) -> str:
    call = "" if attempt.role in MODEL_ROLES else f" (call {attempt.call.id})"
    return f"{attempt.call.name}, attempt {attempt.number}, soft {format_duration(attempt.budget.soft_ms)}{call}"


def stats_tables(stats: Stats) -> None:
    def spelled(percentile: Percentile) -> str:
        return ">=" * percentile.at_least + format_duration(percentile.ms)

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
