"""One attempt at a tool or a model: getting it to a worker that may make it, and reading what came of it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from temporalio import exceptions

from ..core import wire
from ..core.attempt import MODEL_ROLES, Attempt
from ..core.budget import PREPARATION_MS
from ..core.outcome import LOST_BEFORE_IT_BEGAN, NOT_BEGUN, TAIL_CHARS, Outcome
from ..core.protocol import CHECK_ACTIVITY, MODEL_ACTIVITY, REJECTIONS, Reopen, Snapshot
from .clock import cancel_requested, now_ms
from .journal import ONCE, ActivityOptions
from .page import attempt_summary, awaited_attempt
from .run import PICKUP_MS, Run

_MOST_DECLINES = 20
_NO_WORKER_FITS = Outcome("It did not run: the workers disagree about this agent's tools.", "unavailable")


@dataclass(frozen=True)
class Made:
    """An attempt's outcome, and the number of the activity whose result holds it, if one does."""

    outcome: Outcome
    source: int | None = None


async def attempt_on_worker(
    run: Run, attempt: Attempt, *, heartbeat_ms: int | None = None, stop: Callable[[], bool], may_queue: bool = False
) -> Made | None:
    """Make one attempt, as one activity. Returns None if the run took up other tools instead, and nothing ran."""
    opening = run.opening
    is_model = attempt.role in MODEL_ROLES
    usual_queue = None if is_model else opening.tool_queue
    # Any attempt may have to wait for a breaker or a Retry-After.
    wait_ms = max(0, attempt.left.ms) if may_queue else 0 if attempt.check_only else attempt.budget.soft_ms
    options = ActivityOptions(
        name=MODEL_ACTIVITY if is_model else CHECK_ACTIVITY if attempt.check_only else attempt.call.name,
        summary=attempt_summary(attempt),
        timeout_ms=attempt.budget.hard_ms + PREPARATION_MS + wait_ms,
        heartbeat_ms=heartbeat_ms or opening.heartbeat_ms,
        retry=ONCE,
    )
    queue = usual_queue
    pickup_ms = PICKUP_MS
    declines = 0
    while declines < _MOST_DECLINES:
        began = now_ms()
        routed = replace(options, queue=queue, pickup_ms=pickup_ms if queue else None)
        with run.awaiting(awaited_attempt(attempt, began)):
            sent = await run.journal.send(attempt, routed, stop)
        if sent.response and sent.response.outcome:
            return Made(sent.response.outcome, sent.number)
        declined = sent.response and not sent.never_picked_up and sent.response.declined
        if declined and declined.advice == "take_my_tools":
            declines += 1
            await run.reopen(declined.queue, Reopen(), instead_of=opening, stop=stop)
        elif declined and opening.revision_queue and queue != opening.revision_queue:
            # During a rolling deploy, a worker that has the run's own tools is to make the attempt.
            queue = opening.revision_queue
        elif declined or (sent.never_picked_up and queue != usual_queue):
            declines += 1
            attempt = replace(attempt, stranded=True)
            queue = usual_queue
            pickup_ms = _longer(pickup_ms)
        elif sent.never_picked_up and cancel_requested():
            # A reset or a notice is owed even after a cancel, but must not keep the run open for ever.
            return Made(NOT_BEGUN)
        elif sent.never_picked_up:
            # The run's host has no worker. After a deploy, the agent may no longer need that host.
            await run.reopen(None, Reopen(only_if_newer=True), instead_of=opening, stop=stop)
            pickup_ms = _longer(pickup_ms)
        else:
            return Made(replace(_outcome_of(sent.error, attempt), started_at=began))
        if run.opening is not opening:
            return None
    return Made(_NO_WORKER_FITS)


def _longer(pickup_ms: int) -> int:
    """Each wait is longer than the last, so that weeks without a worker add little to history."""
    return pickup_ms * 3 // 2


def _outcome_of(error: BaseException | None, attempt: Attempt) -> Outcome:
    """The outcome of an attempt that no worker gave one for."""
    match error:
        case exceptions.CancelledError():
            return NOT_BEGUN
        case exceptions.TimeoutError(last_heartbeat_details=[]) if attempt.fenced:
            # The fence is a heartbeat, and the server has none.
            return LOST_BEFORE_IT_BEGAN
        case exceptions.TimeoutError():
            return _lost(error)
        case exceptions.ApplicationError(type=str(kind)) if kind in REJECTIONS:
            # Anyone who reaches the server can fail an activity so, which must not lead to a retry or a fallback.
            return Outcome(f"It did not run: {REJECTIONS[kind]}.", "denied")
        case _:
            return Outcome(f"Its worker gave no result: {str(error)[:500]}", "tool_error", unknown=True)


def _lost(timeout: exceptions.TimeoutError) -> Outcome:
    last = Snapshot()
    with suppress(ValueError, IndexError):
        last = wire.convert(Snapshot, timeout.last_heartbeat_details[0])
    lost = Outcome("Its worker was lost.", "worker_lost", killed=True, unknown=True)
    return replace(lost, duration_ms=last.elapsed_ms, tail=last.output[-TAIL_CHARS:])
