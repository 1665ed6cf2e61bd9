"""A whole run, folded from the facts of its executions. Every command reads a run through this."""

from collections.abc import Sequence

from ..core.conversation import Message, append, close_calls
from ..core.health import Standing
from ..core.journal import Answered, Approval, Ended, Entry, Stepped, Switched, Verdict, source_of
from ..core.outcome import Outcome
from ..core.protocol import Opening, Origin
from ..core.receipt import Receipt
from ..core.state import StopReason
from ..core.transcript import Transcript
from ..core.usage import Usage
from .events import Facts

_CLOSED_FROM_OUTSIDE: dict[str | None, StopReason] = {
    "terminated": "cancelled",
    "canceled": "cancelled",
    "timed_out": "task_timeout",
}


class Record:
    def __init__(self, executions: Sequence[Facts], before_step: int | None = None) -> None:
        """`executions` come oldest first. With `before_step`, the record is the run as that step found it."""
        self.executions, self.last = executions, executions[-1]
        self.id = self.last.run
        self.opening: Opening | None = None
        self.transcript = Transcript()
        self.messages: list[Message] = []
        self.receipts: list[Receipt] = []
        """Of tools and models, as they were recorded."""
        self.standings: dict[str, Standing] = {}
        self.usage = Usage()
        self.step = 0
        self.ended: Ended | None = None
        self.switched = False
        """Whether a model other than the first has been in charge."""
        self.endings = 0
        self.output = ""
        self._approvals: dict[str, Approval] = {}
        for facts in executions:
            self._open(facts)
            for entry in facts.entries:
                if isinstance(entry, Stepped) and entry.step == before_step:
                    return
                self._apply(entry, facts.outcomes.get(source_of(entry) or ""))
            if facts.closed and not facts.successor:
                close_calls(self.messages)
                close_calls(self.transcript.context)
                self._approvals.clear()

    @property
    def running(self) -> bool:
        return self.last.closed in (None, "continued")

    @property
    def stop_reason(self) -> StopReason | None:
        if self.running:
            return None
        return self.ended.stop_reason if self.ended else _CLOSED_FROM_OUTSIDE.get(self.last.closed, "internal_error")

    @property
    def agent(self) -> tuple[str, ...]:
        subject = self.last.start or self.last.letter
        return subject.agent if subject else ()

    @property
    def task(self) -> str:
        first = self.executions[0].start
        return next(iter(self.transcript.words), first.task if first else "")

    @property
    def forked_from(self) -> Origin | None:
        first = self.executions[0].start
        return first.origin if first and first.origin and first.origin.step else None

    @property
    def pending_approvals(self) -> list[Approval]:
        return [approval for token, approval in self._approvals.items() if token not in self.last.verdicts]

    def _open(self, facts: Facts) -> None:
        self.ended, self.output = None, ""
        if facts.start and facts.start.state:
            state = facts.start.state
            self.step, self.usage, self.standings = state.step, state.usage, dict(state.standings)
            self.switched = facts.start.rollover and state.model > 0
        if not (opening := facts.opening):
            return
        if self.opening is None:
            # A fork, or a run whose earlier executions the server no longer keeps.
            self.messages, self.receipts = list(opening.inherited or opening.context), list(opening.receipts)
        self.opening, self.transcript = opening, Transcript(opening.context, opening.words)

    def _apply(self, entry: Entry, source: Outcome | None) -> None:
        if added := self.transcript.apply(entry, source):
            append(self.messages, added["role"], added["content"])
        match entry:
            case Stepped():
                self.step, self.ended, self.output = entry.step, None, ""
            case Receipt():
                self.receipts.append(entry)
                self.usage = self.usage + entry.usage if entry.usage else self.usage
            case Answered() if entry.standing:
                self.standings[entry.tool] = entry.standing
            case Switched():
                self.switched = True
            case Approval():
                self._approvals[entry.token] = entry
            case Verdict():
                self._approvals.pop(entry.token, None)
            case Ended():
                self.ended, self.endings = entry, self.endings + 1
                self.usage, self.standings = entry.state.usage, dict(entry.state.standings)
                self.output = (source.reply.text if source.reply else source.text) if source else entry.output
            case _:
                pass
