"""The entries that an execution would have noted, had it not been closed from outside in the middle of a step."""

from collections.abc import Iterator, Sequence

from ..core.attempt import Attempt
from ..core.journal import MAY_HAVE_HAPPENED, Answered, Attempted, Entry, WriteBegan
from ..core.manifest import Manifest
from ..core.outcome import Call, Outcome
from ..core.policy import Decision
from ..core.receipt import Receipt, receipt_of
from .execution import Execution

_NOT_RECORDED = Outcome("The run stopped before this call's result was recorded.", cancelled=True, unknown=True)


def closing_entries(execution: Execution, calls: Sequence[Call], manifest: Manifest) -> Iterator[Entry]:
    """A receipt for each attempt that lacks one, and a result for each of the open calls.

    An execution that was moved leaves those calls open that the next one can safely make.
    """
    step = execution.last_step
    entries = [entry for activity in step for entry in activity.request.entries]
    receipts = {_identity(entry.receipt): entry.receipt for entry in entries if isinstance(entry, Attempted)}
    writes = {entry.call: entry.digest for entry in entries if isinstance(entry, WriteBegan)}
    delegated = bool(step) and any(
        child.after_activity >= step[0].request.number for child in execution.children.values()
    )
    for call in calls:
        spec = manifest.tools.get(call.name)
        attempts = [
            (one, one.attempt) for one in step if one.attempt and _acts_for(one.attempt, call) and not one.never_began
        ]
        writes_nothing = all(not attempt.fenced for _, attempt in attempts)
        may_have_delegated = delegated and spec is not None and spec.kind == "agent"
        if execution.moved and writes_nothing and not may_have_delegated:
            continue
        unknown = may_have_delegated
        for activity, attempt in attempts:
            outcome = activity.outcome or _NOT_RECORDED
            unknown = unknown or (outcome.unknown and attempt.fenced)
            tool = manifest.tools.get(attempt.call.name)
            if tool and (call.id, tool.name, attempt.role, attempt.number) not in receipts:
                decision = Decision("done") if outcome.ok else Decision("report", "the run was stopped from outside")
                yield Attempted(receipt_of(attempt, tool.policy, outcome, decision, now_ms=activity.scheduled_at))
        last = attempts[-1][0] if attempts else None
        stood_in = bool(attempts) and attempts[-1][1].role == "fallback"
        if last and last.outcome:
            text = f"{call.name} failed, so {attempts[-1][1].call.name} ran in its place:" if stood_in else ""
        elif last or may_have_delegated:
            text = _NOT_RECORDED.text
        else:
            text = f"{call.name} did not run: the run stopped first."
        succeeded = bool(last and last.outcome and last.outcome.ok)
        yield Answered(
            call=call.id,
            tool=call.name,
            is_error=not succeeded,
            text=text,
            source=last.request.number if last and last.outcome else None,
            remark=MAY_HAVE_HAPPENED.format(call.name) if unknown else "",
            certain=writes.get(call.id) if succeeded and not unknown and not stood_in else None,
            masked=bool(last and last.outcome and last.outcome.masked),
        )


def _acts_for(attempt: Attempt, call: Call) -> bool:
    return attempt.call.id == call.id and attempt.role in ("call", "fallback")


def _identity(receipt: Receipt) -> tuple[str, str, str, int]:
    return receipt.tool_use_id, receipt.tool, receipt.role, receipt.attempt
