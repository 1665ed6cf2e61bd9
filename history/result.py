"""A run as users see it."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..core import wire
from ..core.attempt import MODEL_ROLES
from ..core.duration import format_duration, format_time
from ..core.health import Confidence
from ..core.journal import Approval, StopReason
from ..core.messages import Message, blocks_of
from ..core.outcome import Json
from ..core.receipt import Receipt
from ..core.typed import parse_answer
from ..core.usage import Usage
from .record import RunRecord
from .resets import account_of_reset, remedy_of_reset, step_of_reset

A_WORKER = "a worker"
"""How the wait for one begins."""


@dataclass(frozen=True)
class Wait:
    """One thing that a run waits for, and what would free it."""

    what: str
    remedy: str


@dataclass(frozen=True)
class RunResult[Output = Any]:
    """A run as it stands. `stop_reason` is None while it runs."""

    id: str
    stop_reason: StopReason | None
    output: Output
    """The final answer: text, or with an output type its value, which is None unless the run ended in `end_turn`."""
    steps: int
    confidence: Confidence
    usage: Usage
    messages: list[Message] = field(repr=False)
    receipts: list[Receipt] = field(repr=False)
    model_receipts: list[Receipt] = field(repr=False)
    pending_approvals: list[Approval]
    agent: str = ""
    task: str = field(default="", repr=False)
    error: str = ""
    dead_letters: list[str] = field(default_factory=list[str])
    sub_runs: list[str] = field(default_factory=list[str])
    forked_from: Json | None = None
    started_at: int = 0
    ended_at: int | None = None
    whole_from_step: int = 1
    """Temporal has dropped the receipts and messages of the steps before this one."""
    waiting_for: list[Wait] = field(default_factory=list[Wait])

    @property
    def status(self) -> str:
        """In a few words: how it ended, or what keeps it from running."""
        if self.stop_reason:
            return self.stop_reason
        if any(wait.what.startswith(A_WORKER) for wait in self.waiting_for):
            return "waiting for a worker"
        return "waiting for a person" if self.pending_approvals else "running"

    def to_dict(self) -> Json:
        """What `--json` prints."""
        return {**wire.plain(self), "messages": self.messages}


def result_of(record: RunRecord, missing_workers: Sequence[Wait] = ()) -> RunResult[Any]:
    """All that history says of a run. While it has `missing_workers`, none of its attempts is running."""
    # Calls that overlap finish in any order; their receipts are given in call order.
    places = {block["id"]: place for place, block in enumerate(blocks_of(record.messages, "tool_use"))}
    tools = [receipt for receipt in record.receipts if receipt.role not in MODEL_ROLES]
    tools.sort(key=lambda receipt: (receipt.step, places.get(receipt.tool_use_id, 0)))
    filed = [receipt.dead_letter for receipt in tools if receipt.dead_letter]
    origin = record.forked_from
    return RunResult(
        id=record.id,
        stop_reason=record.stop_reason,
        output=_output(record),
        steps=0 if record.last.failed_call else record.state.step,
        confidence=record.state.confidence,
        usage=record.state.usage,
        messages=list(record.messages),
        receipts=tools,
        model_receipts=[receipt for receipt in record.receipts if receipt.role in MODEL_ROLES],
        pending_approvals=record.pending_approvals,
        agent="/".join(record.agent),
        task=record.task,
        error=_error(record),
        dead_letters=list(dict.fromkeys([*filed, *record.state.dead_letters])),
        sub_runs=record.sub_runs,
        forked_from={"run": origin.run, "step": origin.step} if origin else None,
        started_at=record.executions[0].started_at,
        ended_at=None if record.running else record.last.last_event_at,
        whole_from_step=record.whole_from_step,
        waiting_for=[*missing_workers, *_waits(record, has_worker=not missing_workers)],
    )


def _output(record: RunRecord) -> Any:
    is_exec = record.last.start and record.last.start.call
    if not record.opening or record.opening.manifest.output_schema is None or is_exec or record.last.failed_call:
        return record.output
    return parse_answer(record.output) if record.stop_reason == "end_turn" else None


def _error(record: RunRecord) -> str:
    if record.running:
        return ""
    if record.ended:
        return record.ended.error
    if record.reset:
        return account_of_reset(record)
    last = record.last
    if last.closed in ("failed", "completed"):
        hint = "a worker with another key may have taken it, so give all the same TIMEWARD_ENCRYPTION_KEY"
        return f"the workflow has {last.closed} with no ending that can be read ({last.reason or 'no reason'}); {hint}"
    closer = "by Temporal" if last.terminated_by_server else "from outside"
    return f"the workflow was {last.closed} {closer}" + (f": {last.reason}" if last.reason else "")


def _waits(record: RunRecord, *, has_worker: bool) -> Iterator[Wait]:
    run_id = shlex.quote(record.id)
    if record.reset and record.last.start:
        yield Wait(f"a person, since it was reset to step {step_of_reset(record)}", remedy_of_reset(record))
        return
    if record.stop_reason == "escalated":
        for dead_letter, escalated in record.state.dead_letters.items():
            if escalated:
                remedy = f"settle it with `timeward dlq redrive` or `dlq discard`, then `timeward resume {run_id}`"
                yield Wait(f"an operator, for the dead letter {dead_letter}", remedy)
    if not record.running:
        return
    for approval in record.pending_approvals:
        if approval.question:
            remedy = f"`timeward answer {run_id} TEXT --call {approval.call}`, or {format_time(approval.expires_at)}"
            yield Wait(f"an answer to: {approval.question}", remedy)
        else:
            yield Wait(f"approval of {approval.tool}", f"`timeward approve {run_id} --call {approval.call}`, or `deny`")
    if waiting := record.waiting:
        yield Wait(waiting.reason or "its own wait", f"{format_time(waiting.until)}, or `timeward send {run_id} TEXT`")
    for activity in record.last.open_activities.values() if has_worker else ():
        if not (attempt := activity.attempt):
            continue
        deadline = f"its answer, or its soft deadline of {format_duration(attempt.budget.soft_ms)}"
        if attempt.role not in MODEL_ROLES:
            deadline += f", or `timeward cancel {run_id} --call {attempt.call.id}`"
        name = record.name_of(attempt.step, attempt.call.id, attempt.call.name)
        yield Wait(f"{name}, attempt {attempt.number}", deadline)
    for child_id, child in record.last.children.items():
        if not child.closed:
            yield Wait(f"the sub-agent {child_id}", f"its ending; see `timeward show {shlex.quote(child_id)}`")
    last = record.receipts[-1] if record.receipts else None
    if last and last.backoff_ms and last.step == record.state.step and not record.last.open_activities:
        end = format_time(last.started_at + last.duration_ms + last.backoff_ms)
        yield Wait(f"a retry of {last.tool}", f"the end of a backoff of {format_duration(last.backoff_ms)}, at {end}")
