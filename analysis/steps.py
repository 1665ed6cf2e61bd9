"""A run as a reader follows it: step by step, with each call beside its attempts and its result."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from ..core.attempt import MODEL_ROLES, Attempt
from ..core.journal import (
    Answered,
    Approval,
    Asked,
    Attached,
    Compacted,
    Decided,
    Notice,
    Replied,
    Said,
    Switched,
    Verdict,
    Waiting,
)
from ..core.outcome import Json
from ..core.receipt import Receipt
from ..history.dead_letters import status_of
from ..history.family import Family
from ..history.record import Noted


@dataclass
class CallStory:
    """All that came of one call."""

    tool: str
    name: str
    """The tool with its main argument."""
    input: Json | None
    attempts: list[Receipt] = field(default_factory=list[Receipt])
    running: Attempt | None = None
    running_since: int = 0
    waiting: Waiting | None = None
    asked: list[tuple[Approval, Verdict | None]] = field(default_factory=list[tuple[Approval, Verdict | None]])
    dead_letters: dict[str, str] = field(default_factory=dict[str, str])
    """The status of each."""
    answer: str | None = None
    media: tuple[Json, ...] = ()
    is_error: bool = False


@dataclass
class Step:
    """One reply of the model's, and its calls. Step 0 has only what was said before the first."""

    number: int
    anchor: str
    model: CallStory = field(default_factory=lambda: CallStory("model", "model", None))
    thinking: str = ""
    words: str = ""
    calls: dict[str, CallStory] = field(default_factory=dict[str, CallStory])
    sub_runs: list[Story] = field(default_factory=list["Story"])
    remarks: list[str] = field(default_factory=list[str])
    """The runtime's."""
    said: list[Json] = field(default_factory=list[Json])
    """The text and attachments that the user gave after it, as blocks."""

    @cached_property
    def attempts(self) -> list[Receipt]:
        return [receipt for call in (self.model, *self.calls.values()) for receipt in call.attempts]

    @cached_property
    def failed(self) -> bool:
        """Whether anything in it has failed, also in a sub-agent."""
        own = any(one.failure for one in self.attempts) or any(call.is_error for call in self.calls.values())
        return own or any(step.failed for sub_run in self.sub_runs for step in sub_run.steps)

    @cached_property
    def began_at(self) -> int:
        return min((one.started_at - one.queued_ms for one in self.attempts), default=0)

    @cached_property
    def duration_ms(self) -> int:
        """From its first attempt to its last, with any wait for a person between them."""
        return max(
            (one.started_at + one.duration_ms + one.backoff_ms - self.began_at for one in self.attempts), default=0
        )

    @property
    def is_open(self) -> bool:
        calls = (self.model, *self.calls.values())
        return any(call.running or (call.answer is None and (call.waiting or call.asked)) for call in calls)


class Story:
    """The steps of one run. Its anchors begin with `prefix`."""

    def __init__(self, family: Family, prefix: str = "") -> None:
        self.record = family.record
        self.taken_back = set(self.record.taken_back)
        self._family = family
        self._prefix = prefix
        self._steps: dict[int, Step] = {}
        self._asked: dict[str, CallStory] = {}
        for (step, call), made in self.record.calls.items():
            self._call(step, call, made.name)
        for receipt in (*self.record.receipts, *family.redrives):
            self._add_attempt(receipt)
        for noted in self.record.journal:
            self._add_entry(noted)
        self._add_running()
        self._add_sub_runs()
        self.opening = self._steps.pop(0, None) or Step(0, "")
        self.steps = sorted(self._steps.values(), key=lambda step: step.number)

    @property
    def members(self) -> Iterator[Story]:
        """This one, and those of all sub-agents below it."""
        yield self
        for step in self.steps:
            for sub_run in step.sub_runs:
                yield from sub_run.members

    def _step(self, number: int) -> Step:
        if number not in self._steps:
            self._steps[number] = Step(number, f"{self._prefix}step-{number}")
        return self._steps[number]

    def _call(self, step: int, call: str, tool: str) -> CallStory:
        calls = self._step(step).calls
        if call not in calls:
            made = self.record.calls.get((step, call))
            calls[call] = CallStory(tool, self.record.name_of(step, call, tool), made.input if made else None)
        return calls[call]

    def _call_of(self, step: int, call: str, tool: str, role: str) -> CallStory:
        # A run that ends before its first step may still tell people so.
        step = max(1, step)
        return self._step(step).model if role in MODEL_ROLES else self._call(step, call, tool)

    def _add_attempt(self, receipt: Receipt) -> None:
        call = self._call_of(receipt.step, receipt.tool_use_id, receipt.tool, receipt.role)
        call.attempts.append(receipt)
        if entry := receipt.dead_letter:
            its = self._family.dead_letters.get(entry)
            call.dead_letters[entry] = status_of(its) if its else "no longer kept"

    def _add_entry(self, noted: Noted) -> None:
        step = self._step(noted.step)
        outcome = noted.outcome
        match entry := noted.entry:
            case Replied() if outcome and outcome.reply:
                step.words = outcome.reply.text
                step.thinking = "\n".join(filter(None, (block.get("thinking") for block in outcome.reply.content)))
            case Answered():
                call = self._call(noted.step, entry.call, entry.tool)
                call.answer = "\n".join(filter(None, (noted.answer, entry.remark)))
                call.media = outcome.images if outcome else ()
                call.is_error = entry.is_error
            case Said(by_user=True):
                step.said.append({"type": "text", "text": entry.text})
            case Attached() if outcome:
                step.said += outcome.images
            case Said() | Notice():
                step.remarks.append(entry.text)
            case Compacted():
                step.remarks.append("The conversation was compacted.")
            case Switched():
                step.remarks.append(f"The model {entry.model} took over.")
            case Waiting():
                self._call(noted.step, entry.call, "wait").waiting = entry
            case Asked(approval=approval) if approval.run in self.record.lineage and approval.token not in self._asked:
                call = self._asked[approval.token] = self._call(noted.step, approval.call, approval.tool)
                call.asked.append((approval, self.record.last.verdicts.get(approval.token)))
            case Decided(verdict=verdict) if call := self._asked.get(verdict.token):
                call.asked = [(one, verdict if one.token == verdict.token else its) for one, its in call.asked]
            case _:
                pass

    def _add_running(self) -> None:
        for activity in self.record.last.open_activities.values() if self.record.running else ():
            if attempt := activity.attempt:
                call = self._call_of(attempt.step, attempt.call.id, attempt.call.name, attempt.role)
                call.running = attempt
                call.running_since = activity.scheduled_at

    def _add_sub_runs(self) -> None:
        for index, sub_run in enumerate(self._family.sub_runs, start=1):
            story = Story(sub_run, f"{self._prefix}agent-{index}-")
            self._step(sub_run.record.callers_step or self.record.state.step).sub_runs.append(story)
