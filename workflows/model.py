"""Asking the model: its retries, the next model in the list, and compaction."""

from dataclasses import replace

from temporalio import workflow

from ..core.attempt import Attempt, SummaryOrder
from ..core.budget import MODEL_HOLD_MS, TimeLeft, resolve_budget
from ..core.duration import format_duration
from ..core.journal import Attempted, Charged, Compacted, NotCompacted, Said, Shed, Switched
from ..core.outcome import Call, Failure, Outcome
from ..core.policy import Situation, decide_for_model, out_of_patience
from ..core.receipt import receipt_of
from .attempt import Made, attempt_on_worker
from .clock import cancel_requested, now_ms
from .run import Run

CONTEXT_BYTES = 12_000_000
"""Compact beyond this whatever the tokens, as images weigh little in tokens and much in history."""
FREE_WAIT_MS = 86_400_000
"""The most that one question to the model waits, free of budget, for rate limits to end."""
_COMPACTIONS = 3
_MOST_TOOL_CHANGES = 10
_EMPTY_REPLY = "Your reply was empty. Go on with the task, or give your answer if it is done."


async def ask_model(run: Run) -> Made:
    """Get the model's next reply. After an empty one it is asked once more."""
    made = await _ask_within_context(run)
    if made.outcome.reply and made.outcome.reply.is_empty:
        run.note(Said(_EMPTY_REPLY))
        return await _ask_within_context(run)
    return made


async def _ask_within_context(run: Run) -> Made:
    """Ask the model. The conversation is compacted first if it is long, or if the API says so."""
    state = run.state
    limit = _context_limit(run)
    # What one compaction could not remove, the next cannot either, so the conversation must have grown since.
    grown = state.compacted_tokens is not None and state.context_tokens > state.compacted_tokens + limit // 4
    too_heavy = state.context_bytes > CONTEXT_BYTES
    if too_heavy or (state.context_tokens > limit and grown):
        await _compact(run, limit, must=too_heavy)
    for halvings in range(1, _COMPACTIONS + 1 if run.state.step > 1 else 0):
        made = await _ask(run, may_shorten=True)
        if not made.outcome.overflow:
            return made
        limit = _context_limit(run)
        await _compact(run, min(limit, run.state.context_tokens or limit) >> halvings, must=True)
    return await _ask(run)


def _context_limit(run: Run) -> int:
    return run.manifest.context_tokens_of(run.manifest.models[run.state.model])


async def _compact(run: Run, limit: int, *, must: bool) -> None:
    """Put a summary in place of the old turns. Without one they stay, unless the run cannot go on with them."""
    keep = min(limit, run.state.context_tokens or limit) // 4
    if run.state.summary_failed:
        # The model has replied since, so it is there, and only cannot summarise.
        run.note(Compacted(keep))
        return
    made = await _ask(run, SummaryOrder(keep, limit // 2), may_shorten=True)
    if made.outcome.overflow:
        made = await _ask(run, SummaryOrder(keep, limit // 8))
    reply = made.outcome.reply
    if reply and reply.stop == "done" and reply.text.strip():
        run.note(Compacted(keep, made.source))
    elif must and not run.interruption():
        run.note(Compacted(keep))
    else:
        run.note(NotCompacted(refused=bool(reply and reply.stop == "refused")))


async def _ask(run: Run, summary: SummaryOrder | None = None, *, may_shorten: bool = False) -> Made:
    """Attempt the model in charge, and the others in turn, until one replies or the policy gives up.

    A prompt that is too long goes to the next model only if the caller cannot shorten it.
    """
    failures: dict[int, tuple[Failure, ...]] = {}
    """By model."""
    hopeless: set[int] = set()
    changes = 0
    free_ms = FREE_WAIT_MS
    while not run.interruption():
        index = run.state.model
        retried = failures.get(index, ())
        attempt = _next_attempt(run, number=len(retried) + 1, summary=summary, retooled=changes > 0)
        policy = run.manifest.model_policy
        made = await attempt_on_worker(
            run,
            attempt,
            heartbeat_ms=policy.limits.heartbeat_ms,
            stop=cancel_requested,
            may_queue=run.manifest.model_queues,
        )
        if not made:
            if (changes := changes + 1) == _MOST_TOOL_CHANGES:
                return Made(Outcome("The workers disagree about this agent's tools.", "unavailable"))
            continue
        outcome = replace(made.outcome, unknown=False)
        run.note(Charged(outcome.spent_ms))

        successor = None if outcome.overflow and may_shorten else _successor(run, hopeless)
        named_ms = outcome.retry_after_ms or 0
        is_distant = outcome.failure == "rate_limited" and named_ms >= MODEL_HOLD_MS
        is_free = is_distant and named_ms <= free_ms and successor is None
        # A distant end is waited for only if that is free, and then the task's time does not bear on it.
        left_ms = run.state.task_left_ms
        left_ms = left_ms + named_ms if is_free else min(left_ms, named_ms) if is_distant else left_ms
        situation = Situation(
            budget=attempt.budget,
            left_ms=left_ms,
            retried=retried,
            jitter=workflow.random().random(),
            no_retry=_no_retry(run, attempt, outcome, retried),
        )
        decision = decide_for_model(outcome, policy, situation, has_successor=successor is not None)
        receipt = receipt_of(attempt, policy, outcome, decision, now_ms=now_ms())
        if outcome.failure:
            failures[index] = (*retried, outcome.failure)

        if decision.falls_back and successor is not None:
            if decide_for_model(outcome, policy, situation, has_successor=False).action == "report":
                hopeless.add(index)
            run.note(Attempted(replace(receipt, fallback=run.manifest.models[successor])))
            await _switch(run, successor, may_compact=not summary)
            continue
        run.note(Attempted(receipt))
        if decision.action != "retry":
            return made
        if outcome.unfit:
            run.note(Shed(outcome.unfit))
        if decision.wait_ms:
            why = f"backoff of {format_duration(decision.wait_ms)} after {decision.reason}"
            await run.pause(decision.wait_ms, why, cancel_requested)
            free_ms -= decision.wait_ms if is_free else 0
            run.note(Charged(0 if is_free else decision.wait_ms))
    return Made(Outcome(cancelled=True))


async def _switch(run: Run, index: int, *, may_compact: bool) -> None:
    """Hand over to another model. If its context is smaller, the conversation may have to be compacted for it."""
    before = _context_limit(run)
    run.note(Switched(run.manifest.models[index], index))
    limit = _context_limit(run)
    if may_compact and limit < before and run.state.context_tokens > limit:
        await _compact(run, limit, must=False)


def _next_attempt(run: Run, *, number: int, summary: SummaryOrder | None, retooled: bool) -> Attempt:
    role = "summary" if summary else "model"
    limits = run.manifest.model_policy.limits
    left = TimeLeft(run.state.task_left_ms, run.state.task_left_ms)
    return Attempt(
        call=Call(role, run.manifest.models[run.state.model]),
        step=run.state.step,
        budget=resolve_budget(limits, left),
        left=left,
        number=number,
        role=role,
        stall_ms=limits.stall_ms,
        long_reply=run.state.long_replies and not summary,
        retooled=retooled,
        summary=summary,
    )


def _successor(run: Run, hopeless: set[int]) -> int | None:
    """The next model in the list, going round, that has not failed for good."""
    count = len(run.manifest.models)
    others = [(run.state.model + offset) % count for offset in range(1, count)]
    return next((index for index in others if index not in hopeless), None)


def _no_retry(run: Run, attempt: Attempt, outcome: Outcome, retried: tuple[Failure, ...]) -> str:
    if attempt.summary and out_of_patience(outcome, retried):
        return "the run can go on without a summary"
    if outcome.usage and run.state.allowance.after(outcome.usage).used_up:
        return "the spend limit is reached"
    return "cancelled" if cancel_requested() else ""
