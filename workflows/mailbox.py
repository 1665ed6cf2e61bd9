"""Signals: those that a workflow has received and not yet acted on, and sending one."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import wraps

from temporalio import exceptions, workflow
from temporalio.common import RawValue

from ..core import wire
from ..core.journal import Verdict
from ..core.protocol import (
    SIGNAL_NAMES,
    CallRequest,
    CancelCall,
    Forked,
    HangUp,
    Nudge,
    Redriving,
    Relay,
    Settlement,
    Signal,
)
from ..core.signals import REPLIES, Approvals, Discard, Loosen, Redrive, RefusedError, Send, check_call, read_signal
from .payloads import PAGE_SIGNAL, Pages, pack

_CARRIED_BYTES = 500_000
_SHAPES = {name: shape for shape, name in SIGNAL_NAMES.items()}
_FOR_A_RUN = (*REPLIES, "send")
_FOR_A_DEAD_LETTER = ("redrive", "discard", *REPLIES)
"""The signals that people type. A dead letter takes replies, since its redrive may need an approval."""


def _takes_a_raw_value(data: RawValue) -> None:
    """The signature that the SDK is shown, so that it hands a signal's payload over as it is."""


async def send_signal(workflow_id: str, signal: Signal) -> None:
    """Signal another workflow, unless it has closed."""
    with suppress(exceptions.FailureError):
        await workflow.get_external_workflow_handle(workflow_id).signal(SIGNAL_NAMES[type(signal)], pack(signal))


class Mailbox:
    """Holds each signal until the workflow comes to a place where it can act on it."""

    def __init__(self, *, dead_call: str | None, on_change: Callable[[], None]) -> None:
        """`dead_call` is the ID of a dead letter's call. `on_change` is called when `refusal` changes."""
        self.approvals = Approvals()
        self.refusal: tuple[str, str] | None = None
        """The name of the latest signal, and why it had no effect, if it had none."""
        self.redrives = 0
        """How many of a dead letter's have ended."""
        self._dead_call = dead_call
        self._typed = _FOR_A_RUN if dead_call is None else _FOR_A_DEAD_LETTER
        self._on_change = on_change
        self.pages = Pages()
        self.messages: list[Send] = []
        self.settlements: list[Settlement] = []
        self.relays: dict[str, list[Relay]] = {}
        """By sub-agent run."""
        self.orders: list[Redrive | Discard] = []
        self.verdicts: dict[str, Verdict] = {}
        """By token. The first answer counts."""
        self.cancelled_calls: set[str] = set()
        self.redriving: dict[str, tuple[str, ...]] = {}
        """By dead letter, the digests of writes that a redrive may be making, until the model is told of that."""
        self.loosen: Loosen | None = None
        self.requests: list[CallRequest] = []
        self.last_request = 0
        self.hung_up = False
        self.nudges = 0
        """The messages that wait for a caller, until this run has answered it."""

    @property
    def requests_fit_a_start(self) -> bool:
        return len(wire.dump(self.requests)) <= _CARRIED_BYTES

    @property
    def has_news(self) -> bool:
        """Whether a message waits, here or for a caller."""
        return bool(self.messages or self.nudges)

    def listen(self) -> None:
        """Begin to take signals in, starting with those that have already come."""
        for name in self._typed:
            # The UI offers only those that have a handler of their own.
            workflow.set_signal_handler(name, self._handler(name))  # pyright: ignore[reportUnknownMemberType]
        # This comes last, or it would be given the signals of those names that have already come.
        workflow.set_dynamic_signal_handler(self._receive)  # pyright: ignore[reportUnknownMemberType]

    def put(self, signal: Signal) -> None:
        match signal:
            case Send():
                self.messages.append(signal)
            case Settlement():
                self.settlements.append(signal)
            case Relay():
                self.relays.setdefault(signal.sender, []).append(signal)
            case Redrive(seen=None):
                self.orders.append(replace(signal, seen=self.redrives))
            case Redrive() | Discard():
                self.orders.append(signal)
            case Verdict():
                self.verdicts.setdefault(signal.token, signal)
            case CancelCall():
                self.cancelled_calls.add(signal.call)
            case Loosen():
                self.loosen = signal
            case Redriving():
                self.redriving[signal.dead_letter] = signal.digests
            case Nudge():
                self.nudges += 1
            case CallRequest() if signal.call_number > self.last_request:
                self.last_request = signal.call_number
                self.requests.append(signal)
            case HangUp():
                self.hung_up = True
            case Forked() | CallRequest():
                pass

    def _handler(self, name: str) -> Callable[..., None]:
        # A handler that could not take the number of payloads that were sent would stop the workflow for good.
        @wraps(_takes_a_raw_value)
        def handle(*arguments: RawValue) -> None:
            self._receive(name, arguments)

        return handle

    def _receive(self, name: str, arguments: Sequence[RawValue]) -> None:
        if name == PAGE_SIGNAL and arguments:
            self.pages.add(arguments[0].payload)
            return
        before = self.refusal
        try:
            self.put(self._read(name, arguments))
            self.refusal = None if name in self._typed else self.refusal
        except RefusedError as error:
            workflow.logger.warning("Refused a signal %r: %s", name, error)
            self.refusal = (name, str(error))
        if self.refusal != before:
            self._on_change()

    def _read(self, name: str, arguments: Sequence[RawValue]) -> Signal:
        """Raises `RefusedError` for a signal that is to have no effect."""
        is_for_the_other = name in (*_FOR_A_RUN, *_FOR_A_DEAD_LETTER) and name not in self._typed
        if is_for_the_other or not (name in REPLIES or name in _SHAPES):
            raise RefusedError(f"this workflow takes only {', '.join(self._typed)}")
        # A signal with no payload has passed no codec, so nobody has signed it.
        if len(arguments) != 1:
            raise RefusedError('its data must be one JSON object, such as {"by": "ops"}')
        data = arguments[0].payload.data
        if name in REPLIES:
            return self.approvals.verdict_of(read_signal(REPLIES[name], data), may_correct=self._dead_call is None)
        signal = read_signal(_SHAPES[name], data)
        if isinstance(signal, Redrive | Discard):
            check_call(signal, self._dead_call or "")
        if isinstance(signal, Redrive) and signal.seen is not None and signal.seen < self.redrives:
            raise RefusedError("another redrive has come first")
        return signal
