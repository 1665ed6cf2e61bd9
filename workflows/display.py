"""What the Temporal UI shows of a run: summaries, current details, memo and search attributes."""

from typing import Any

from temporalio import workflow
from temporalio.common import SearchAttributeKey, SearchAttributeUpdate

from ..core.attempt import MODEL_ROLES, Attempt
from ..core.duration import format_duration
from ..core.journal import StopReason
from ..core.protocol import Memo
from ..core.state import State
from ..core.template import main_argument
from ..core.terminal import one_line
from .payloads import MEMO, pack

ATTRIBUTES: dict[str, SearchAttributeKey[Any]] = {
    "agent": SearchAttributeKey.for_keyword("TimewardAgent"),
    "stop_reason": SearchAttributeKey.for_keyword("TimewardStopReason"),
    "confidence": SearchAttributeKey.for_keyword("TimewardConfidence"),
    "failed_tools": SearchAttributeKey.for_keyword_list("TimewardFailedTools"),
    "failure_classes": SearchAttributeKey.for_keyword_list("TimewardFailureClasses"),
    "waiting_for_approval": SearchAttributeKey.for_bool("TimewardWaitingForApproval"),
}
"""By the field of `Memo` that each one indexes."""
TASK_CHARS = 200
_MEMO_EVERY_S = 10
_KEYWORD_CHARS = 255
"""On PostgreSQL."""


def literal(text: str, width: int) -> str:
    """A code span: Markdown shows it as it is, with no link, image or markup."""
    line = one_line(text, width).replace("`", "'")
    return f"`{line}`" if line else ""


def attempt_summary(attempt: Attempt) -> str:
    budget = f"soft {format_duration(attempt.budget.soft_ms)}, hard {format_duration(attempt.budget.hard_ms)}"
    role = "" if attempt.role in ("call", "model") else f"{attempt.role}, "
    main = attempt.call.name if attempt.role in MODEL_ROLES else main_argument(attempt.call.input)
    return f"step {attempt.step}, {role}attempt {attempt.number}, {budget} {literal(main, 60)}".strip()


class Display:
    """Writes what the UI and `runs` show of one execution."""

    def __init__(self, agent: str) -> None:
        self.task = ""
        self.indexed = False
        """Whether to write search attributes."""
        self._agent = agent
        self._indexed_values: dict[str, Any] = {}
        self._written_at = 0.0

    def waiting_for(self, what: str, state: State) -> None:
        workflow.set_current_details(
            f"**Task** {literal(self.task, TASK_CHARS)}\n\n"
            f"**Step** {state.step} of at most {state.last_step}\n\n"
            f"**Time left** {format_duration(state.task_left_ms)}\n\n"
            f"**Waiting for** {what}"
        )

    def publish(self, state: State, stop_reason: StopReason | None = None) -> None:
        """Write the memo and the search attributes. Each write is an event, so steps and spending alone seldom do."""
        memo = Memo(
            agent=self._agent,
            task=self.task,
            stop_reason=stop_reason,
            confidence=state.confidence,
            failed_tools=state.failed_tools,
            failure_classes=state.failure_classes,
            waiting_for_approval=bool(state.approvals) and not stop_reason,
            steps=state.step,
            usage=state.usage,
        )
        values = {name: getattr(memo, name) for name in ATTRIBUTES}
        changed = [name for name in values if values[name] != self._indexed_values.get(name)]
        self._indexed_values = values
        if changed and self.indexed:
            updates = [_update(ATTRIBUTES[name], values[name]) for name in changed]
            workflow.upsert_search_attributes(updates)  # pyright: ignore[reportUnknownMemberType]
        if changed or workflow.time() - self._written_at >= _MEMO_EVERY_S:
            workflow.upsert_memo({MEMO: pack(memo)})
            self._written_at = workflow.time()


def _update(key: SearchAttributeKey[Any], value: object) -> SearchAttributeUpdate[Any]:
    if isinstance(value, str):
        value = value[:_KEYWORD_CHARS]
    return key.value_unset() if value in (None, ()) else key.value_set(value)
