"""The signals that a workflow has received and not yet acted on."""

from collections.abc import Sequence
from typing import get_args

from temporalio import workflow
from temporalio.common import RawValue

from ..core import wire
from ..core.journal import Verdict
from ..core.protocol import CancelCall, Discard, Redrive, Relay, Send, Settlement, Signal
from .payloads import PAGE_SIGNAL, Pages, unpack

SIGNALS: dict[str, type[Signal]] = {wire.kind_of(shape): shape for shape in get_args(Signal)}


class Mailbox:
    def __init__(self) -> None:
        self.pages = Pages()
        self.messages: list[Send] = []
        self.settlements: list[Settlement] = []
        self.relays: list[Relay] = []
        self.orders: list[Redrive | Discard] = []
        self.verdicts: dict[str, Verdict] = {}
        self.cancelled_calls: set[str] = set()
        workflow.set_dynamic_signal_handler(self._receive)  # pyright: ignore[reportUnknownMemberType]

    def _receive(self, name: str, arguments: Sequence[RawValue]) -> None:
        try:
            payload = arguments[0].payload
            if name == PAGE_SIGNAL:
                return self.pages.add(payload)
            signal = unpack(SIGNALS[name], payload)
        except (LookupError, ValueError):
            return workflow.logger.warning("Ignored a signal that is not a valid, verified %r", name)
        match signal:
            case Send():
                self.messages.append(signal)
            case Settlement():
                self.settlements.append(signal)
            case Relay():
                self.relays.append(signal)
            case Redrive() | Discard():
                self.orders.append(signal)
            case Verdict():
                self.verdicts.setdefault(signal.token, signal)
            case CancelCall():
                self.cancelled_calls.add(signal.call)
        return None
