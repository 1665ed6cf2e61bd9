# pyright: reportGeneralTypeIssues=false
# Each kind of event requires a field that is optional in the others.
"""What happens in a run, as it happens."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from .attempt import Attempt
from .journal import Approval, Asked, Attempted, Compacted, Decided, Ended, Notice, Verdict, Waiting
from .protocol import Request
from .receipt import Receipt

if TYPE_CHECKING:
    from ..history.result import RunResult
else:
    # This package imports none above it, and annotations must still resolve.
    type RunResult[Output] = Any


@dataclass(frozen=True, kw_only=True)
class _Event:
    """One thing that has happened in a run. Every event has every field, and those of other kinds are empty."""

    type: str
    run: str
    """The ID of the run, which may be a sub-agent's."""
    text: str = ""
    attempt: Attempt | None = None
    receipt: Receipt | None = None
    approval: Approval | None = None
    verdict: Verdict | None = None
    waiting: Waiting | None = None
    ended: Ended | None = None
    result: RunResult[Any] | None = None


@dataclass(frozen=True, kw_only=True)
class StartEvent(_Event):
    """The run begins, or is picked up."""

    type: Literal["start"] = "start"


@dataclass(frozen=True, kw_only=True)
class AttemptEvent(_Event):
    """An attempt at a tool or at the model begins."""

    type: Literal["attempt"] = "attempt"
    attempt: Attempt = field()


@dataclass(frozen=True, kw_only=True)
class TextEvent(_Event):
    """`text` is more of the model's reply, and `reply` all of it. `retract` says that what came so far is void."""

    type: Literal["text", "reply", "retract"]
    attempt: Attempt = field()
    text: str = ""


@dataclass(frozen=True, kw_only=True)
class OutputEvent(_Event):
    """`output` is a running tool's latest line, and `signal` the name of a signal that it was sent."""

    type: Literal["output", "signal"]
    attempt: Attempt = field()
    text: str = ""


@dataclass(frozen=True, kw_only=True)
class ReceiptEvent(_Event):
    """An attempt has ended, and what follows is decided."""

    type: Literal["receipt"] = "receipt"
    receipt: Receipt = field()


@dataclass(frozen=True, kw_only=True)
class ApprovalEvent(_Event):
    """A call waits for a person."""

    type: Literal["approval"] = "approval"
    approval: Approval = field()


@dataclass(frozen=True, kw_only=True)
class VerdictEvent(_Event):
    """The wait for a person is over."""

    type: Literal["verdict"] = "verdict"
    verdict: Verdict = field()


@dataclass(frozen=True, kw_only=True)
class WaitEvent(_Event):
    """The model has begun to wait."""

    type: Literal["wait"] = "wait"
    waiting: Waiting = field()


@dataclass(frozen=True, kw_only=True)
class NoticeEvent(_Event):
    """Anything else that is worth a line."""

    type: Literal["notice"] = "notice"
    text: str = ""


@dataclass(frozen=True, kw_only=True)
class EndEvent(_Event):
    """The run has ended. As the last event of `Agent.stream` or `RunHandle.events`, this has the `result`."""

    type: Literal["end"] = "end"
    ended: Ended | None = None
    result: RunResult[Any] | None = None


# A type checker narrows the union by `type`, while `case Event(...)` needs a class.
if TYPE_CHECKING:
    Event = (
        StartEvent | AttemptEvent | TextEvent | OutputEvent | ReceiptEvent | ApprovalEvent | VerdictEvent | WaitEvent
        | NoticeEvent | EndEvent
    )  # fmt: skip
else:
    Event = _Event
OnEvent = Callable[[Event], object]


def events_of(run_id: str, request: Request) -> Iterator[Event]:
    """The events in the input of one activity."""
    for entry in request.entries:
        match entry:
            case Attempted():
                yield ReceiptEvent(run=run_id, receipt=entry.receipt)
            case Asked():
                yield ApprovalEvent(run=run_id, approval=entry.approval)
            case Decided():
                yield VerdictEvent(run=run_id, verdict=entry.verdict)
            case Waiting():
                yield WaitEvent(run=run_id, waiting=entry)
            case Notice():
                yield NoticeEvent(run=run_id, text=entry.text)
            case Compacted():
                yield NoticeEvent(run=run_id, text="the context was compacted")
            case Ended():
                yield EndEvent(run=run_id, ended=entry)
            case _:
                pass
    if isinstance(request.work, Attempt) and not request.work.check_only:
        yield AttemptEvent(run=run_id, attempt=request.work)
