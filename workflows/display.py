"""What the Temporal UI shows of a run: summaries, current details, memo and search attributes."""

from typing import Any

from temporalio import workflow
from temporalio.common import SearchAttributeKey, SearchAttributeUpdate

from ..core.duration import format_duration
from ..core.protocol import Attempt, Facets
from ..core.receipt import MODEL_ROLES
from ..core.state import State, StopReason
from ..core.template import as_text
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
"""By the field of `Facets` that each one indexes."""
TASK_CHARS = 200
_MEMO_EVERY_S = 10
_MOST_TOOLS = 25


def literal(text: str, width: int) -> str:
    """A code span: Markdown shows it as it is, with no link, image or markup."""
    line = one_line(text, width).replace("`", "'")
    return f"`{line}`" if line else ""


def attempt_summary(attempt: Attempt) -> str:
    budget = f"soft {format_duration(attempt.budget.soft_ms)}, hard {format_duration(attempt.budget.hard_ms)}"
    role = "" if attempt.role in ("call", "model") else f"{attempt.role}, "
    main = attempt.call.name if attempt.role in MODEL_ROLES else as_text(next(iter(attempt.call.input.values()), ""))
    return f"step {attempt.step}, {role}attempt {attempt.number}, {budget} {literal(main, 60)}".strip()


class Display:
    def __init__(self, agent: str, state: State) -> None:
        self._agent, self._state = agent, state
        self.task = ""
        self.indexed = False
        self._indexed_values: dict[str, Any] = {}
        self._written_at = 0.0

    def waiting_for(self, what: str) -> None:
        state = self._state
        workflow.set_current_details(
            f"**Task** {literal(self.task, TASK_CHARS)}\n\n"
            f"**Step** {state.step} of at most {state.last_step}\n\n"
            f"**Time left** {format_duration(state.task_left_ms)}\n\n"
            f"**Waiting for** {what}"
        )

    def publish(self, *, waiting_for_approval: bool = False, stop_reason: StopReason | None = None) -> None:
        """Each write is an event in history, so steps and spending alone cause one only now and then."""
        state = self._state
        facets = Facets(
            self._agent,
            self.task,
            stop_reason,
            state.confidence,
            tuple(state.failed_tools[-_MOST_TOOLS:]),
            tuple(state.failure_classes),
            waiting_for_approval,
            state.step,
            state.usage,
        )
        values = {name: getattr(facets, name) for name in ATTRIBUTES}
        changed = [name for name in values if values[name] != self._indexed_values.get(name)]
        self._indexed_values = values
        updates: list[SearchAttributeUpdate[Any]] = [
            ATTRIBUTES[name].value_unset() if values[name] in (None, ()) else ATTRIBUTES[name].value_set(values[name])
            for name in changed
        ]
        if updates and self.indexed:
            workflow.upsert_search_attributes(updates)  # pyright: ignore[reportUnknownMemberType]
        if changed or workflow.time() - self._written_at >= _MEMO_EVERY_S:
            workflow.upsert_memo({MEMO: pack(facets)})
            self._written_at = workflow.time()
