"""What happens in a run, as it happens."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from .attempt import Attempt
from .journal import Approval, Asked, Attempted, Compacted, Decided, Ended, Notice, Verdict, Waiting
from .protocol import Request
from .receipt import Receipt


@dataclass(frozen=True)
class Event:
    """One thing that happened in a run.

    | type | means | fields |
    |---|---|---|
    | `start` | the run begins, or is picked up | |
    | `attempt` | a tool or model attempt begins | `attempt` |
    | `text` | more of the model's reply | `text`, `attempt` |
    | `retract` | the reply so far is void | `attempt` |
    | `reply` | the reply is whole | `text`, `attempt` |
    | `output` | a running tool's latest line | `text`, `attempt` |
    | `signal` | a signal went to a tool | `text`, `attempt` |
    | `receipt` | an attempt ended, and what follows is decided | `receipt` |
    | `approval`, `verdict` | a call waits for a person; the wait is over | `approval`, `verdict` |
    | `wait` | the model has begun to wait | `waiting` |
    | `notice` | anything else worth a line | `text` |
    | `end` | the run ended; as the last event of `Agent.stream`, it has the `RunResult` | `ended`, `result` |
    """

    type: Literal[
        "start",
        "attempt",
        "text",
        "retract",
        "reply",
        "output",
        "signal",
        "receipt",
        "approval",
        "verdict",
        "wait",
        "notice",
        "end",
    ]
    run: str
    text: str = ""
    attempt: Attempt | None = None
    receipt: Receipt | None = None
    approval: Approval | None = None
    verdict: Verdict | None = None
    waiting: Waiting | None = None
    ended: Ended | None = None
    result: Any = None


OnEvent = Callable[[Event], object]


def events_of(run_id: str, request: Request) -> Iterator[Event]:
    """The events in the input of one activity."""
    for entry in request.entries:
        match entry:
            case Attempted():
                yield Event("receipt", run_id, receipt=entry.receipt)
            case Asked():
                yield Event("approval", run_id, approval=entry.approval)
            case Decided():
                yield Event("verdict", run_id, verdict=entry.verdict)
            case Waiting():
                yield Event("wait", run_id, waiting=entry)
            case Notice():
                yield Event("notice", run_id, entry.text)
            case Compacted():
                yield Event("notice", run_id, "the context was compacted")
            case Ended():
                yield Event("end", run_id, ended=entry)
            case _:
                pass
    if isinstance(request.work, Attempt) and not request.work.check_only:
        yield Event("attempt", run_id, attempt=request.work)
