"""What the Temporal UI shows of an execution as it goes on: its current details, memo and search attributes."""

from collections.abc import Iterable
from typing import Any

from temporalio import workflow
from temporalio.common import SearchAttributeKey, SearchAttributePair, SearchAttributeUpdate, TypedSearchAttributes

from ..core.duration import format_duration, format_time
from ..core.health import telling
from ..core.journal import StopReason
from ..core.protocol import Memo
from ..core.state import State
from .clock import now_ms
from .page import TASK_CHARS, literal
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
_MEMO_EVERY_S = 10
_KEYWORD_CHARS = 255
"""On PostgreSQL."""


def attributes_of(memo: Memo) -> TypedSearchAttributes:
    """The search attributes to start a workflow with, so that it can be found before any worker has taken it."""
    values = _indexed_values(memo)
    return TypedSearchAttributes([SearchAttributePair(ATTRIBUTES[name], one) for name, one in values.items() if one])


class Display:
    """Writes what the UI and `runs` show of one execution."""

    def __init__(self, agent: str) -> None:
        self.task = ""
        self.stop_reason: StopReason | None = None
        self.awaited: list[str] = []
        """All that the run waits for now, besides people."""
        self._agent = agent
        self._indexed = False
        self._indexed_values: dict[str, Any] = {}
        self._written_at = 0.0

    def use_index(self) -> None:
        """Write search attributes from now on."""
        if not self._indexed:
            self._indexed = True
            self._indexed_values = {}

    def show(self, state: State, first: Iterable[str]) -> None:
        """Write the current details, which cost no event. The paragraphs in `first` need a person."""
        paragraphs = [*first, *(f"**Waiting for** {what}" for what in self.awaited)]
        if self.stop_reason:
            paragraphs.append(f"**Ended** with `{self.stop_reason}`")
        if state.granted_ms:
            paragraphs.append(f"**Task** {literal(self.task, TASK_CHARS)}")
            paragraphs.append(f"**Step** {state.step} of at most {state.last_step}")
            paragraphs.append(f"**Budget** {format_duration(state.task_left_ms)} was left at {format_time(now_ms())}")
        if state.last_failures:
            paragraphs.append(f"**Last failures** {', '.join(literal(one, 120) for one in state.last_failures)}")
        workflow.set_current_details("\n\n".join(paragraphs))

    def publish(self, state: State) -> None:
        """Write the memo and the search attributes. Each write is an event, so steps and spending alone seldom do."""
        memo = Memo(
            agent=self._agent,
            task=self.task,
            stop_reason=self.stop_reason,
            confidence=state.confidence,
            failed_tools=state.failed_tools,
            failure_classes=state.failure_classes,
            waiting_for_approval=bool(state.approvals) and not self.stop_reason,
            steps=state.step,
            usage=state.usage,
        )
        values = _indexed_values(memo)
        changed = [name for name in values if values[name] != self._indexed_values.get(name)]
        self._indexed_values = values
        if changed and self._indexed:
            updates = [_update(ATTRIBUTES[name], values[name]) for name in changed]
            workflow.upsert_search_attributes(updates)  # pyright: ignore[reportUnknownMemberType]
        if changed or workflow.time() - self._written_at >= _MEMO_EVERY_S:
            workflow.upsert_memo({MEMO: pack(memo)})
            self._written_at = workflow.time()


def _indexed_values(memo: Memo) -> dict[str, Any]:
    values = {name: getattr(memo, name) for name in ATTRIBUTES}
    return values | {"agent": memo.agent[:_KEYWORD_CHARS], "confidence": telling(memo.confidence, memo.stop_reason)}


def _update(key: SearchAttributeKey[Any], value: object) -> SearchAttributeUpdate[Any]:
    return key.value_unset() if value in (None, ()) else key.value_set(value)
