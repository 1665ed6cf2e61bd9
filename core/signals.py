"""The signals that runs and dead letters take. People type six of them, so those are read strictly."""

from collections import Counter
from dataclasses import dataclass
from typing import Annotated, ClassVar

from pydantic import AfterValidator, ConfigDict, StringConstraints, ValidationError

from . import wire
from .journal import Approval, Asked, Decided, Entry, Verdict
from .outcome import Json
from .typed import storable

NOTE_CHARS = 10_000
ANSWER_CHARS = 30_000
CORRECTION_BYTES = 250_000
UNVERIFIED = b'"unverified"'
"""What a codec makes of a payload that lacks its signature, or its encryption."""
_MOST_BYTES = 1_600_000

_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Note = Annotated[str, StringConstraints(max_length=NOTE_CHARS)]
_Arguments = Annotated[Json, AfterValidator(storable)]


class RefusedError(ValueError):
    """A signal has no effect. The message says why, for the person who sent it."""


class _Typed:
    """A signal that a person may type.

    A misspelt key is an error, since it could change what is approved. And `by` has no default, so that no other
    signed payload of the workflow's could be sent again as one of these.
    """

    __pydantic_config__: ClassVar[ConfigDict] = ConfigDict(extra="forbid")


@dataclass(frozen=True, kw_only=True)
class Send(_Typed):
    """A message for the model. Of two with the same `id`, one counts."""

    id: str | None = None
    text: Annotated[str, StringConstraints(pattern=r"\S")]


@dataclass(frozen=True, kw_only=True)
class _Reply(_Typed):
    """A person's reply to the one pending call with this ID."""

    call: str
    by: _Name
    token: str | None = None
    """Tells apart two approvals with one call ID, such as those of a tool and of its fallback."""


@dataclass(frozen=True, kw_only=True)
class Approve(_Reply):
    """Let a pending call run."""

    note: _Note = ""
    input: _Arguments | None = None


@dataclass(frozen=True, kw_only=True)
class Deny(_Reply):
    """Refuse a pending call, or decline a question."""

    note: _Note = ""


@dataclass(frozen=True, kw_only=True)
class Answer(_Reply):
    """Answer a pending question."""

    text: Annotated[str, StringConstraints(pattern=r"\S", max_length=ANSWER_CHARS)]


@dataclass(frozen=True)
class Loosen:
    """An operator has named an agent file, whose effects and approvals now hold even if they are weaker."""

    revision: str
    by: str
    queue: str | None = None
    """Where the workers with that revision listen, if they are standing ones."""


@dataclass(frozen=True, kw_only=True)
class Redrive(_Typed):
    """To a dead letter: run its call again."""

    seen: int | None = None
    """How many redrives the sender knew of, so that two sent at once run the tool once. By default, all that ended."""
    by: _Name
    call: str | None = None
    input: _Arguments | None = None
    force: bool = False
    loosen: Loosen | None = None


@dataclass(frozen=True, kw_only=True)
class Discard(_Typed):
    """To a dead letter: close without running the call."""

    by: _Name
    call: str | None = None
    note: _Note = ""


Reply = Approve | Deny | Answer
REPLIES: dict[str, type[Reply]] = {"approve": Approve, "deny": Deny, "answer": Answer}


def read_signal[T](shape: type[T], data: bytes) -> T:
    """A signal's value. Raises `RefusedError` if it is not one."""
    if data == UNVERIFIED:
        remedy = "use the `timeward` command or `timeward ui`, which have the key"
        raise RefusedError(f"this server takes only payloads that are signed or encrypted; {remedy}")
    if len(data) > _MOST_BYTES and issubclass(shape, _Typed):
        raise RefusedError("it is over the limit of 1 MB")
    try:
        return wire.load(shape, data)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        where = ".".join(map(str, first["loc"])) or "its data"
        raise RefusedError(f"{where}: {first['msg']}") from None


def check_call(order: Redrive | Discard, call: str) -> None:
    """Raise `RefusedError` if an order names another call than its dead letter's."""
    if order.call not in (None, call):
        raise RefusedError(f"this dead letter is for the call {call}")


class Approvals:
    """The approvals and questions of one execution. Its workflow and its readers bind replies to them alike."""

    def __init__(self) -> None:
        self.pending: dict[str, Approval] = {}
        """By token."""
        self._times_asked: Counter[str] = Counter()

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, Asked):
            self.pending[entry.approval.token] = entry.approval
            self._times_asked[entry.approval.call] += 1
        elif isinstance(entry, Decided):
            self.pending.pop(entry.verdict.token, None)

    def needs_token(self, approval: Approval) -> bool:
        """Whether a reply that names only its call could have been meant for another approval."""
        return self._times_asked[approval.call] > 1

    def verdict_of(self, reply: Reply, *, may_correct: bool) -> Verdict:
        """What a reply comes to. Raises `RefusedError` unless it fits exactly one pending call."""
        named = [one for one in self.pending.values() if one.call == reply.call and reply.token in (None, one.token)]
        if not named:
            raise RefusedError(f"no call {reply.call} waits for a person")
        approval = named[0]
        if not reply.token and self.needs_token(approval):
            raise RefusedError(f"the call {reply.call} was asked about more than once, so give its token too")
        if isinstance(reply, Deny):
            return Verdict(approval.token, False, reply.by, reply.note)
        if isinstance(reply, Answer) != bool(approval.question):
            raise RefusedError(f"{reply.call} takes the signal {'answer' if approval.question else 'approve'}, or deny")
        if isinstance(reply, Answer):
            return Verdict(approval.token, True, reply.by, reply.text)
        if reply.input is not None and not may_correct:
            raise RefusedError("a redrive's input cannot change; deny this, and redrive with the new input")
        if len(wire.dump(reply.input)) > CORRECTION_BYTES:
            raise RefusedError("input is over the limit of 250 KB")
        return Verdict(approval.token, True, reply.by, reply.note, reply.input)
