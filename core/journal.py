"""The workflow's decisions. Each entry rides in the input of the next activity, and so enters history.

An entry names the activity whose result holds its content (`source`) and does not repeat it.
"""

from dataclasses import dataclass
from typing import Annotated

from .health import Standing
from .outcome import Json
from .receipt import Receipt
from .state import State, StopReason
from .wire import tagged


@dataclass(frozen=True)
class Said:
    """Text for the model: the user's own words, or a remark by the runtime."""

    text: str
    by_user: bool = False


@dataclass(frozen=True)
class Stepped:
    step: int


@dataclass(frozen=True)
class Replied:
    source: str


@dataclass(frozen=True)
class Answered:
    """A call's result: `text`, then what the source said, then `remark`."""

    call: str
    tool: str
    is_error: bool = False
    text: str = ""
    source: str | None = None
    remark: str = ""
    standing: Standing | None = None


@dataclass(frozen=True)
class Compacted:
    keep_tokens: int
    source: str | None = None


@dataclass(frozen=True)
class Switched:
    model: str


@dataclass(frozen=True)
class Approval:
    """A call that waits for a person. `run` is the run that waits, which may be a sub-agent's."""

    run: str
    call: str
    tool: str
    input: Json
    token: str
    expires_at: int


@dataclass(frozen=True)
class Verdict:
    """The answer to the one approval with this token."""

    token: str
    approved: bool
    by: str
    note: str = ""


@dataclass(frozen=True)
class Ended:
    stop_reason: StopReason
    state: State
    error: str = ""
    source: str | None = None
    """The activity whose text is the run's output."""
    output: str = ""
    """The output, where no activity holds it."""


_Entry = Said | Stepped | Replied | Answered | Compacted | Switched | Approval | Verdict | Receipt | Ended
Entry = Annotated[_Entry, tagged(_Entry)]


def source_of(entry: Entry) -> str | None:
    return entry.source if isinstance(entry, Replied | Answered | Compacted | Ended) else None
