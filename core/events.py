"""What happens in a run, as it happens."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from .journal import Approval, Compacted, Ended, Verdict
from .protocol import Attempt, Request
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
        "notice",
        "end",
    ]
    run: str
    text: str = ""
    attempt: Attempt | None = None
    receipt: Receipt | None = None
    approval: Approval | None = None
    verdict: Verdict | None = None
    ended: Ended | None = None
    result: Any = None


def events_of(run: str, request: Request) -> Iterator[Event]:
    """What the input of an activity tells."""
    for entry in request.entries:
        match entry:
            case Receipt():
                yield Event("receipt", run, receipt=entry)
            case Approval():
                yield Event("approval", run, approval=entry)
            case Verdict():
                yield Event("verdict", run, verdict=entry)
            case Compacted():
                yield Event("notice", run, "the context was compacted")
            case Ended():
                yield Event("end", run, ended=entry)
            case _:
                pass
    if isinstance(request.work, Attempt) and not request.work.check_only:
        yield Event("attempt", run, attempt=request.work)
