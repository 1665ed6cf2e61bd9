"""Signals: those that a workflow has received and not yet acted on, and sending one."""

from collections.abc import Sequence
from contextlib import suppress

from temporalio import exceptions, workflow
from temporalio.common import RawValue

from ..core.journal import Verdict
from ..core.protocol import (
    SIGNAL_NAMES,
    CancelCall,
    Discard,
    Forked,
    Loosen,
    Nudge,
    Redrive,
    Redriving,
    Relay,
    Send,
    Settlement,
    Signal,
)
from .payloads import PAGE_SIGNAL, Pages, pack, unpack

_SHAPES = {name: shape for shape, name in SIGNAL_NAMES.items()}


async def send_signal(workflow_id: str, signal: Signal) -> None:
    """Signal another workflow, unless it has closed."""
    with suppress(exceptions.FailureError):
        await workflow.get_external_workflow_handle(workflow_id).signal(SIGNAL_NAMES[type(signal)], pack(signal))


class Mailbox:
    """Holds each signal until the workflow comes to a place where it can act on it."""

    def __init__(self) -> None:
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
        self.nudges = 0
        """The messages that wait for a caller, until this run has answered it."""

    @property
    def has_news(self) -> bool:
        """Whether a message waits, here or for a caller."""
        return bool(self.messages or self.nudges)

    def listen(self) -> None:
        """Begin to take signals in, starting with those that have already come."""
        workflow.set_dynamic_signal_handler(self._receive)  # pyright: ignore[reportUnknownMemberType]

    def put(self, signal: Signal) -> None:
        match signal:
            case Send():
                self.messages.append(signal)
            case Settlement():
                self.settlements.append(signal)
            case Relay():
                self.relays.setdefault(signal.sender, []).append(signal)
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
            case Forked():
                pass

    def _receive(self, name: str, arguments: Sequence[RawValue]) -> None:
        try:
            if name == PAGE_SIGNAL:
                self.pages.add(arguments[0].payload)
            else:
                self.put(unpack(_SHAPES[name], arguments[0].payload))
        except (LookupError, ValueError):
            workflow.logger.warning("Ignored a signal that is not a valid, verified %r", name)
