"""All that a run remembers besides its conversation. It changes only through `State.apply`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from .attempt import MODEL_ROLES
from .health import Confidence, Health, Standing, confidence
from .journal import (
    Answered,
    Asked,
    Attempted,
    Charged,
    Compacted,
    CutOff,
    Decided,
    Entry,
    Fared,
    Filed,
    Granted,
    NotCompacted,
    Replied,
    Said,
    Settled,
    Stepped,
    Switched,
    Unreachable,
    Verdict,
    Waiting,
    Warned,
    WriteBegan,
)
from .manifest import TOOL_NAME
from .outcome import Failure
from .receipt import Receipt
from .usage import Allowance, Usage

# The state has to fit one payload, however long the run.
_MOST_REMEMBERED = 1000
_MOST_FAILED_TOOLS = 25
_NAMED_FAILURES = 5
_RECENT = 12
_REPEATS = 3


@dataclass(frozen=True)
class State:
    """The fold of a run's journal. The workflow, the reader, `resume` and `fork` all get it from `apply`."""

    trace: str
    """Names the run for good: it is the trace ID, and idempotency keys are made from it."""
    step: int = 0
    last_step: int = 0
    granted_ms: int = 0
    task_left_ms: int = 0
    step_spent_ms: int = 0
    allowance: Allowance = field(default_factory=Allowance)
    granted_allowance: Allowance = field(default_factory=Allowance)
    usage: Usage = field(default_factory=Usage)
    warned: tuple[str, ...] = ()
    """The limits that the model knows to be near."""

    model: int = 0
    """Which of the agent's models is in charge."""
    long_replies: bool = False
    cut_offs: int = 0
    """Replies in a row that were cut off."""
    context_tokens: int = 0
    context_bytes: int = 0
    compacted_tokens: int | None = 0
    """The size of the conversation after the last compaction; None until a reply has told."""
    summary_failed: bool = False
    saw_mask: bool = False
    unconfined_by: str | None = None
    """The person who has let this run's calls go without the sandbox that the system lacks."""

    health: dict[str, Health] = field(default_factory=dict[str, Health])
    standings: dict[str, Standing] = field(default_factory=dict[str, Standing])
    in_doubt: dict[str, str] = field(default_factory=dict[str, str])
    """By a call's digest, the idempotency key of a write that may have happened."""
    dead_letters: dict[str, bool] = field(default_factory=dict[str, bool])
    """The open ones, and whether each stopped the run."""
    escalated_calls: dict[str, tuple[str, ...]] = field(default_factory=dict[str, tuple[str, ...]])
    """By dead letter, the digests of a call that was left to an operator. Only a redrive runs that again."""
    recent: tuple[str, ...] = ()
    """The fingerprints of the last calls, to notice a model that repeats itself."""
    failed_tools: tuple[str, ...] = ()
    failure_classes: tuple[Failure, ...] = ()
    last_failures: tuple[str, ...] = ()
    """In words, with their steps."""
    only_errors: bool | None = None
    """Whether every call has failed. None before the first."""
    message_ids: tuple[str, ...] = ()
    """Of the messages taken in, so that one sent twice counts once."""
    approvals: tuple[str, ...] = ()
    """The tokens of those that are pending, here or in a sub-agent."""

    @property
    def confidence(self) -> Confidence:
        return "low" if self.only_errors or self.escalated else confidence(self.standings.values())

    @property
    def escalated(self) -> bool:
        return any(self.dead_letters.values())

    def health_of(self, tool: str) -> Health:
        return self.health.get(tool) or Health()

    def would_repeat(self, fingerprint: str | None) -> bool:
        """Whether one more call with this fingerprint shows that the model is going round in circles."""
        return self.recent[1 - _RECENT :].count(fingerprint) + 1 >= _REPEATS

    def apply(self, entry: Entry) -> State:
        """The state after one more entry."""
        match entry:
            case Attempted():
                return self._after_attempt(entry.receipt)
            case Charged():
                step_spent_ms = self.step_spent_ms + (entry.ms if entry.by_tools else 0)
                return replace(self, task_left_ms=self.task_left_ms - entry.ms, step_spent_ms=step_spent_ms)
            case Stepped():
                return replace(self, step=entry.step, step_spent_ms=0)
            case Replied():
                return self._after_reply(entry)
            case WriteBegan():
                return self._with_write_in_doubt(entry)
            case Answered():
                return self._after_answer(entry)
            case Granted():
                return self._with_fresh_limits(entry)
            case Said(message_id=str(message_id)):
                return replace(self, message_ids=(*self.message_ids[-_MOST_REMEMBERED:], message_id))
            case CutOff():
                return replace(self, long_replies=True, cut_offs=self.cut_offs + 1)
            case Warned():
                return replace(self, warned=(*self.warned, entry.limit))
            case Waiting():
                # To look again after a wait is not to go round in circles.
                return replace(self, recent=())
            case Fared():
                return self._with_health(entry.tool, entry.health)
            case Unreachable():
                standings = _with(self.standings, entry.server, "unanswered")
                return replace(self, standings=standings)._with_failed_tool(entry.server)
            case Filed():
                return self._after_filing(entry)
            case Settled():
                return self._after_settling(entry)
            case Compacted():
                return replace(self, compacted_tokens=None, context_bytes=0, summary_failed=False)
            case NotCompacted(refused=True):
                # The model is not asked again until the conversation has grown.
                return replace(self, compacted_tokens=self.context_tokens)
            case NotCompacted():
                return replace(self, summary_failed=True)
            case Switched():
                return replace(self, model=entry.index)
            case Asked():
                return replace(self, approvals=(*self.approvals, entry.approval.token))
            case Decided():
                return self._after_verdict(entry.verdict)
            case _:
                return self

    def _with_fresh_limits(self, granted: Granted) -> State:
        return replace(
            self,
            last_step=self.step + granted.steps,
            granted_ms=granted.time_ms,
            task_left_ms=granted.time_ms,
            step_spent_ms=0,
            allowance=granted.allowance,
            granted_allowance=granted.allowance,
            warned=(),
            cut_offs=0,
            model=0,
            summary_failed=False,
        )

    def _with_write_in_doubt(self, write: WriteBegan) -> State:
        in_doubt = self.in_doubt
        for digest in (write.digest, *write.aliases):
            in_doubt = _with(in_doubt, digest, write.key)
        return replace(self, in_doubt=in_doubt)

    def _after_verdict(self, verdict: Verdict) -> State:
        return replace(
            self,
            approvals=tuple(token for token in self.approvals if token != verdict.token),
            unconfined_by=verdict.by if verdict.approved and verdict.for_run else self.unconfined_by,
        )

    def _after_reply(self, reply: Replied) -> State:
        return replace(
            self,
            cut_offs=0,
            context_tokens=reply.context_tokens,
            context_bytes=reply.context_bytes,
            compacted_tokens=reply.context_tokens if self.compacted_tokens is None else self.compacted_tokens,
        )

    def _after_attempt(self, receipt: Receipt) -> State:
        state = self
        if receipt.usage:
            state = replace(state, usage=state.usage + receipt.usage, allowance=state.allowance.after(receipt.usage))
        if receipt.failure:
            state = state._after_failure(receipt, receipt.failure)
        if receipt.role in ("call", "fallback", "redrive") and state.only_errors is not False and receipt.ran:
            state = replace(state, only_errors=receipt.result != "ok")
        wrote = receipt.result == "ok" and receipt.effect in ("write", "destructive")
        if wrote and state.health and receipt.role in ("call", "fallback"):
            state = replace(state, health={tool: health.due_a_probe() for tool, health in state.health.items()})
        return state

    def _after_failure(self, receipt: Receipt, failure: Failure) -> State:
        named = f"{receipt.tool} ({failure}) in step {receipt.step}"
        state = replace(
            self,
            failure_classes=tuple(dict.fromkeys((*self.failure_classes, failure))),
            last_failures=tuple(dict.fromkeys((*self.last_failures, named)))[-_NAMED_FAILURES:],
        )
        return state if receipt.role in MODEL_ROLES else state._with_failed_tool(receipt.tool)

    def _after_answer(self, answer: Answered) -> State:
        recent = self.recent
        if answer.fingerprint and self.would_repeat(answer.fingerprint):
            # The model is told now, and the count starts afresh.
            recent = tuple(other for other in recent if other != answer.fingerprint)
        elif answer.fingerprint:
            recent = (*recent[1 - _RECENT :], answer.fingerprint)
        in_doubt = self.in_doubt
        if settled := in_doubt.get(answer.certain or ""):
            in_doubt = {digest: key for digest, key in in_doubt.items() if key != settled}
        return replace(
            self,
            standings=_with(self.standings, answer.tool, answer.standing) if answer.standing else self.standings,
            in_doubt=in_doubt,
            context_tokens=self.context_tokens + answer.tokens,
            context_bytes=self.context_bytes + answer.bytes,
            saw_mask=self.saw_mask or answer.masked,
            recent=recent,
        )

    def _after_filing(self, filed: Filed) -> State:
        state = replace(self, dead_letters=_with(self.dead_letters, filed.dead_letter, filed.escalated))
        if filed.escalated and filed.digests:
            return replace(state, escalated_calls=_with(self.escalated_calls, filed.dead_letter, filed.digests))
        return state

    def _after_settling(self, settled: Settled) -> State:
        state = replace(self, dead_letters=_without(self.dead_letters, settled.dead_letter))
        if not settled.redriven_tool:
            return state
        return replace(
            state._with_health(settled.redriven_tool, Health()),
            standings=_with(self.standings, settled.redriven_tool, "answered"),
            escalated_calls=_without(self.escalated_calls, settled.dead_letter),
        )

    def _with_health(self, tool: str, health: Health) -> State:
        return replace(
            self, health=_without(self.health, tool) if health == Health() else {**self.health, tool: health}
        )

    def _with_failed_tool(self, tool: str) -> State:
        # These become a search attribute, which has a size limit, and a model can make up any name.
        if tool in self.failed_tools or not TOOL_NAME.fullmatch(tool.removesuffix(".approval")):
            return self
        return replace(self, failed_tools=(*self.failed_tools[1 - _MOST_FAILED_TOOLS :], tool))


def _with[V](mapping: Mapping[str, V], key: str, value: V) -> dict[str, V]:
    """A copy with one more item, and without the oldest if it is full."""
    copy = {**mapping, key: value}
    if len(copy) > _MOST_REMEMBERED:
        del copy[next(iter(copy))]
    return copy


def _without[V](mapping: dict[str, V], key: str | None) -> dict[str, V]:
    return {other: value for other, value in mapping.items() if other != key} if key in mapping else mapping
