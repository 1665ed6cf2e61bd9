"""A whole run, folded from its executions. Every command reads a run through this."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..core.conversation import Conversation
from ..core.errors import TimewardError
from ..core.journal import (
    Answered,
    Approval,
    Asked,
    Attempted,
    Decided,
    Ended,
    Entry,
    Filed,
    Replied,
    Requested,
    Retooled,
    Stepped,
    StopReason,
    Verdict,
    Waiting,
    WriteBegan,
    source_of,
)
from ..core.manifest import ON_END_CALL
from ..core.messages import Message, append, open_calls
from ..core.native import public
from ..core.outcome import Call, Outcome
from ..core.placement import Placement
from ..core.protocol import FailedCall, Opening, Origin, Start
from ..core.receipt import Receipt
from ..core.state import State
from ..core.template import main_argument
from ..core.terminal import one_line
from .execution import Execution, Reset
from .unfinished import closing_entries

_GROWING = (
    "executions", "conversation", "messages", "journal", "calls", "receipts", "taken_back", "writes", "dead_letters",
    "_approvals", "_requested",
)  # fmt: skip
"""What a record adds to in place, as it folds."""


@dataclass(frozen=True)
class Write:
    """One attempt at a call that is not a read."""

    step: int
    began: WriteBegan
    at: int
    receipt: Receipt | None = None
    """None while the attempt is under way."""

    @property
    def may_be_made(self) -> bool:
        return not self.receipt or self.receipt.result == "ok" or self.receipt.outcome_unknown

    @property
    def digests(self) -> set[str]:
        return {self.began.digest, *self.began.aliases, self.began.fallback_digest or self.began.digest}


@dataclass(frozen=True)
class Noted:
    """An entry of the journal, with its step, its time, and the outcome that it names as its source."""

    step: int
    at: int
    entry: Entry
    outcome: Outcome | None

    @property
    def answer(self) -> str:
        """For `Answered`: what the model was told, without the runtime's remark."""
        lead = self.entry.text if isinstance(self.entry, Answered) else ""
        return "\n".join(filter(None, (lead, self.outcome and self.outcome.text)))


class RunRecord:
    """A run, or a dead letter, as history has it."""

    last: Execution
    state: State

    def __init__(
        self, executions: Sequence[Execution], *, before_step: int | None = None, original: RunRecord | None = None
    ) -> None:
        """Fold executions, oldest first.

        With `before_step`, the record is the run as that step found it. `original` is what a fork was made from.
        """
        self.executions: list[Execution] = []
        self.size = 0
        """The bytes of payload in them."""
        self.opening: Opening | None = None
        self.conversation = Conversation()
        """What the model would be sent next."""
        self.messages: list[Message] = []
        """All that was said, with the turns that compaction has replaced."""
        self.inherited: list[Message] = []
        """Those of `messages` that are from before the first entry of `journal`."""
        self.journal: list[Noted] = []
        self.calls: dict[tuple[int, str], Call] = {}
        """By step and ID, with a person's arguments in place of the model's where one has changed them."""
        self.receipts: list[Receipt] = []
        self.taken_back: list[Receipt] = []
        """Those of `receipts` that a reset has left out of the conversation."""
        self.writes: list[Write] = []
        self.dead_letters: set[str] = set()
        """Each one that was open at some time in these executions."""
        self.ended: Ended | None = None
        self.endings = 0
        self.waiting: Waiting | None = None
        """The call to `wait` that has not ended."""
        self.output = ""
        self.copied_at = 0
        """When the last execution began that holds a copy of the conversation."""
        self.borrowers = 0
        """How many executions have begun since, without a copy."""
        self._approvals: dict[str, Approval] = {}
        self._requested: dict[str, Call] = {}
        self._original = original
        self._fold(executions, before_step)

    def extended(self, executions: Sequence[Execution]) -> RunRecord:
        """A new record, with later executions folded in."""
        other = copy.copy(self)
        for name in _GROWING:
            setattr(other, name, getattr(self, name).copy())
        other._fold(executions, None)
        return other

    def take_back(self, replaced: RunRecord, step: int) -> None:
        """Add the attempts that a run had made from a step on, before a reset had it take those steps again."""
        known = set(self.receipts)
        receipts = [receipt for receipt in replaced.receipts if receipt.step >= step and receipt not in known]
        self.taken_back += receipts
        self.receipts += receipts
        self.calls = replaced.calls | self.calls

    def name_of(self, step: int, call: str, tool: str) -> str:
        """A tool with the main argument of one call to it."""
        made = self.calls.get((step, call))
        return f"{tool} {one_line(main_argument(made.input), 60) if made else ''}".strip()

    @property
    def reset(self) -> Reset | None:
        """The reset that has stopped it, or that no worker has yet ruled on."""
        return self.last.held_by

    @property
    def id(self) -> str:
        return self.last.run_id

    @property
    def start(self) -> Start:
        """The input of its latest execution. Raises `TimewardError` for a dead letter."""
        if not self.last.start:
            raise TimewardError(f'"{self.id}" is a dead letter, not a run; see `timeward dlq --help`')
        return self.last.start

    @property
    def failed_call(self) -> FailedCall:
        """The input of a dead letter. Raises `TimewardError` for a run."""
        if not self.last.failed_call:
            raise TimewardError(f'"{self.id}" is a run, not a dead letter; `timeward dlq list` shows those')
        return self.last.failed_call

    @property
    def agent(self) -> tuple[str, ...]:
        return (self.last.failed_call or self.start).agent

    @property
    def placement(self) -> Placement:
        return (self.last.failed_call or self.start).placement

    @property
    def tool_queue(self) -> str | None:
        """The queue of the host that has its files, if it needs one."""
        subject = self.last.failed_call or self.opening
        return subject.tool_queue if subject else None

    @property
    def running(self) -> bool:
        return self.last.closed in (None, "continued")

    @property
    def stop_reason(self) -> StopReason | None:
        if self.running:
            return None
        if self.reset and self.last.closed == "failed":
            return "escalated"
        return self.ended.stop_reason if self.ended else stop_reason_from_outside(self.last)

    @property
    def task(self) -> str:
        first = self.executions[0].start
        return next(iter(self.conversation.user_messages), first.task if first else "")

    @property
    def forked_from(self) -> Origin | None:
        first = self.executions[0].start
        return first.origin if first and first.origin and first.origin.step else None

    @property
    def sub_runs(self) -> list[str]:
        """The IDs of the runs of its sub-agents."""
        return list(dict.fromkeys(child for execution in self.executions for child in execution.children))

    @property
    def callers_step(self) -> int | None:
        """For a sub-agent: the step of its caller that it is a part of."""
        caller = self.executions[0].start and self.executions[0].start.caller
        return caller.steps.get(caller.run) if caller else None

    @property
    def first_own_step(self) -> int:
        """The first step that it has not taken over from an original."""
        return (self.forked_from and self.forked_from.step) or 0

    @property
    def steps_are_known(self) -> bool:
        """False for the copy that a reset has made, if the executions that it replaced are gone."""
        return not self.executions[0].held_by

    @property
    def whole_from_step(self) -> int:
        """The first step of which this has everything. Earlier ones were not read, or the server has dropped them."""
        first = self.executions[0]
        if self._original:
            return min(self._original.whole_from_step, first.start.state.step + 1 if first.start else 1)
        if not first.start or not first.start.origin or (first.version1 and self.forked_from):
            return 1
        return first.start.state.step + 1

    @property
    def lineage(self) -> set[str]:
        """Its ID, and those of the runs whose steps it has taken over."""
        return {self.id} | (self._original.lineage if self._original else set())

    def writes_from(self, step: int, *, with_on_end: bool = False) -> list[str]:
        """The calls from a step on that may have changed the world. To take those steps again may repeat them.

        A fork tells of its own ending, so for one a call to `on_end` repeats nothing.
        """
        writes: list[tuple[int, str, str, str]] = []
        for receipt in self.receipts:
            if receipt.may_have_written and (with_on_end or not receipt.tool_use_id.startswith(ON_END_CALL)):
                result = "outcome unknown" if receipt.outcome_unknown else receipt.failure or receipt.result
                writes.append((receipt.step, receipt.tool_use_id, receipt.tool, result))
        writes += [
            (one.step, one.began.call, one.began.tool, "outcome unknown") for one in self.writes if not one.receipt
        ]
        named = (
            f"{self.name_of(at, call, tool)} in step {at} ({result})" for at, call, tool, result in writes if at >= step
        )
        return list(dict.fromkeys(named))

    @property
    def open_calls(self) -> list[Call]:
        """The calls that have no result yet."""
        if self.last.start and self.last.start.call and not self.ended:
            return [self.last.start.call]
        return [*open_calls(self.conversation.messages), *self._requested.values()]

    @property
    def pending_approvals(self) -> list[Approval]:
        return [approval for token, approval in self._approvals.items() if token not in self.last.verdicts]

    def _fold(self, executions: Sequence[Execution], before_step: int | None) -> None:
        for execution in executions:
            if execution.held_by and self.executions:
                # The copy has done nothing, so all stays as the execution before it has left it.
                self.executions.append(execution)
                self.last = execution
                self.ended = None
                continue
            self._begin(execution)
            for activity in execution.activities.values():
                for entry in activity.request.entries:
                    if isinstance(entry, Stepped) and entry.step == before_step:
                        return
                    self._apply(entry, activity.scheduled_at)
            if execution.closed not in (None, "continued"):
                self._close(execution)

    def _begin(self, execution: Execution) -> None:
        self.executions.append(execution)
        self.size += execution.size
        self.last = execution
        self.ended = None
        self.output = ""
        if execution.failed_call:
            self.state = State(execution.failed_call.trace, step=execution.failed_call.step)
        else:
            self.state = self.start.state
        self.dead_letters.update(self.state.dead_letters)
        if failed := execution.failed_call:
            self.calls[failed.step, failed.call.id] = failed.call
        elif self.start.call:
            self.calls[1, self.start.call.id] = self.start.call
        if not (opening := execution.opening):
            return
        if not self.opening:
            self._inherit(execution, opening)
        self.opening = opening
        if opening.borrowed:
            self.borrowers += 1
        else:
            self.conversation = Conversation(opening.messages, opening.user_messages)
            self.conversation.unreadable = opening.unreadable
            self.copied_at = execution.started_at
            self.borrowers = 0

    def _inherit(self, execution: Execution, opening: Opening) -> None:
        """Begin with what came before: a fork's original, or else whatever the conversation still holds."""
        if self._original:
            self.messages = list(self._original.messages)
            self.receipts = list(self._original.receipts)
            self.inherited = self._original.inherited
            self.journal = list(self._original.journal)
            self.calls |= self._original.calls
            return
        if execution.version1:
            self.messages = list(execution.version1.inherited or opening.messages)
            self.receipts = list(execution.version1.inherited_receipts)
        else:
            for message in opening.messages:
                append(self.messages, message["role"], public(message["content"]))
        self.inherited = list(self.messages)

    def _apply(self, entry: Entry, at: int) -> None:
        source = self.last.activities.get(source_of(entry) or 0)
        outcome = source and source.outcome
        self.state = self.state.apply(entry)
        self.journal.append(Noted(self.state.step, at, entry, outcome))
        if added := self.conversation.apply(entry, outcome):
            append(self.messages, added["role"], public(added["content"]))
        match entry:
            case Attempted():
                self._take_receipt(entry.receipt)
            case Replied() if outcome and outcome.reply:
                self.calls |= {(self.state.step, call.id): call for call in outcome.reply.calls}
            case Requested():
                self.calls[self.state.step, entry.call.id] = self._requested[entry.call.id] = entry.call
            case WriteBegan():
                self.writes.append(Write(self.state.step, entry, at))
            case Stepped():
                self.ended = None
                self.output = ""
            case Filed():
                self.dead_letters.add(entry.dead_letter)
            case Retooled() if source and source.response:
                self.opening = source.response.opening
            case Waiting():
                self.waiting = entry
            case Answered():
                self.waiting = None
                self._requested.pop(entry.call, None)
            case Asked():
                self._approvals[entry.approval.token] = entry.approval
            case Decided():
                self._take_verdict(entry.verdict)
            case Ended():
                self.ended = entry
                self.endings += 1
                self.output = (outcome.reply.text if outcome.reply else outcome.text) if outcome else entry.output
            case _:
                pass

    def _take_verdict(self, verdict: Verdict) -> None:
        approval = self._approvals.pop(verdict.token, None)
        if approval and approval.run == self.id and verdict.approved and verdict.input is not None:
            key = (self.state.step, approval.call)
            if key in self.calls and self.calls[key].name == approval.tool:
                self.calls[key] = replace(self.calls[key], input=verdict.input)

    def _take_receipt(self, receipt: Receipt) -> None:
        self.receipts.append(receipt)
        # One write runs at a time, so those that are under way are the last.
        for index in reversed(range(len(self.writes))):
            write = self.writes[index]
            if write.receipt or (write.began.call, write.began.tool) != (receipt.tool_use_id, receipt.tool):
                break
            self.writes[index] = replace(write, receipt=receipt)

    def _close(self, execution: Execution) -> None:
        """Wind up what an execution has left open."""
        if execution.version1 and execution.version1.ending_state and self.ended:
            self.state = execution.version1.ending_state
        for token in list(self._approvals):
            self._apply(Decided(Verdict(token, False, "")), execution.last_event_at)
        if (calls := self.open_calls) and self.opening:
            for entry in closing_entries(execution, calls, self.opening.manifest):
                self._apply(entry, execution.last_event_at)


def stop_reason_from_outside(execution: Execution) -> StopReason:
    """The stop reason of an execution that closed without recording one."""
    if execution.closed == "timed_out":
        return "task_timeout"
    by_a_person = execution.closed in ("terminated", "canceled") and not execution.terminated_by_server
    return "cancelled" if by_a_person else "internal_error"
