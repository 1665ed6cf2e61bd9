"""Reading format 1, which timeward 0.1 stored, as today's values. No other file knows what it looked like."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, cast

from ..core import wire
from ..core.attempt import Attempt
from ..core.digest import digest, full_call_digest
from ..core.health import Health
from ..core.journal import (
    Answered,
    Approval,
    Asked,
    Attempted,
    Charged,
    Compacted,
    Decided,
    Ended,
    Entry,
    Fared,
    Filed,
    Granted,
    Replied,
    Said,
    Settled,
    Stepped,
    Switched,
    Verdict,
    WriteBegan,
)
from ..core.manifest import Gate
from ..core.mask import MASK
from ..core.messages import Message
from ..core.outcome import Call, Json, Outcome
from ..core.placement import Placement, own_placement, shared_placement
from ..core.protocol import FailedCall, Open, Opening, Request, Response, Settlement, Span, Start
from ..core.receipt import Receipt
from ..core.revision import Terms
from ..core.signals import Send
from ..core.state import State
from ..core.template import as_text
from ..core.terminal import clip

_OWN_QUEUE = re.compile(r".*/(?:run|dlq)/(?P<place>[0-9a-f]{16})(?:/[0-9a-f]+)?", re.DOTALL)
_RENAMED_IN_STATE = {"letters": "dead_letters", "barred": "escalated_calls", "heard": "message_ids"}


def is_version1(data: bytes) -> bool:
    """Whether a payload is the input of a workflow or of an activity in format 1."""
    if data.startswith(b'{"version":'):
        return False
    with suppress(ValueError, RecursionError):
        fields = json.loads(data)
        return isinstance(fields, dict) and ("ticket" in fields or "address" in fields)
    return False


@dataclass
class Version1:
    """Translates the payloads of one execution, in the order of its events.

    That format left out decisions which today's journal holds, so they are worked out from the attempts.
    """

    queue: str
    started_at: int
    ending_state: State | None = None
    """What the workflow held when it ended."""
    inherited: list[Message] = field(default_factory=list[Message])
    """For a fork: the conversation before it, which was copied."""
    inherited_receipts: list[Receipt] = field(default_factory=list[Receipt])
    messages: list[Send] = field(default_factory=list[Send])
    """Those that the run has not taken in."""
    settlements: list[Settlement] = field(default_factory=list[Settlement])
    """Those that the run has not taken in."""

    _start: Start | None = None
    _opening: Opening | None = None
    _due: list[Entry] = field(default_factory=list[Entry])
    _outcomes: dict[int, Outcome] = field(default_factory=dict[int, Outcome])
    _asked: dict[str, str] = field(default_factory=dict[str, str])
    """By call ID, the digest of what the model asked for."""
    _given: dict[tuple[str, str], str] = field(default_factory=dict[tuple[str, str], str])
    """By call ID and tool, the digest of what that tool was given."""
    _time_left_ms: int = 0

    def start(self, data: bytes) -> Start:
        old: Json = json.loads(data)
        state: Json = old.get("state") or {"trace": old.get("caller", {}).get("trace") or digest(old["ticket"])}
        self._start = wire.convert(
            Start,
            {
                **old,
                "version": 1,
                "nonce": old["ticket"],
                "issued_at": self.started_at,
                "placement": self._placement(old["agent"][0]),
                "state": _state(state),
                "span": Span(state.get("span") or digest(old["ticket"], "span", length=16), self.started_at),
            },
        )
        self.messages += [wire.convert(Send, message) for message in old.get("inbox", ())]
        self.settlements += [_settlement(settlement) for settlement in old.get("settled", ())]
        self._time_left_ms = self._start.state.task_left_ms
        return self._start

    def failed_call(self, data: bytes) -> FailedCall:
        old: Json = json.loads(data)
        own = [receipt for receipt in old["receipts"] if receipt["tool"] == old["call"]["name"]]
        effect = own[-1].get("effect", "read") if own else "write"
        # The ID of a sub-agent's run is its caller's, and one more part.
        callers = [old["run"].rsplit(".", parts)[0] for parts in range(1, len(old["agent"]))]
        return wire.convert(
            FailedCall,
            {
                **old,
                "version": 1,
                "nonce": old["ticket"],
                "issued_at": self.started_at,
                "filed_at": self.started_at,
                "above": dict.fromkeys(callers, 0),
                "placement": self._placement(old["agent"][0]),
                "terms": Terms(effect, (Gate("human"),) if old.get("approved_by") else ()),
            },
        )

    def settlement(self, data: bytes) -> Settlement:
        return _settlement(json.loads(data))

    def signal(self, name: str, data: bytes) -> None:
        if name == "send":
            self.messages.append(wire.load(Send, data))
        elif name == "settlement":
            self.settlements.append(self.settlement(data))

    def request(self, data: bytes) -> Request:
        old: Json = json.loads(data)
        execution, _, number = old["address"].rpartition("/")
        trace, _, span = old.get("trace", "").partition("-")
        entries = self._due
        self._due = []
        entries += [entry for fields in old.get("entries", ()) for entry in self._entries(fields)]
        work: Open | Attempt | None = None
        if (fields := old.get("work")) and fields["kind"] == "open":
            work = Open(nonce=fields["ticket"], age_ms=0)
        elif fields:
            work = wire.convert(Attempt, fields)
            entries += self._before(work)
        return Request(
            agent=tuple(old["agent"]),
            execution=execution,
            number=int(number),
            work=work,
            entries=tuple(entries),
            trace=trace,
            span=Span(span),
        )

    def response(self, request: Request, data: bytes) -> Response:
        if isinstance(request.work, Open):
            return Response(opening=self._open(json.loads(data)))
        self._outcomes[request.number] = wire.load(Outcome, data)
        return Response(outcome=self._outcomes[request.number])

    def _placement(self, agent: str) -> Placement:
        own = _OWN_QUEUE.fullmatch(self.queue)
        return replace(own_placement(agent, own["place"], "") if own else shared_placement(agent), queue=self.queue)

    def _open(self, old: Json) -> Opening:
        for tool in old["manifest"]["tools"].values():
            tool["gates"] = [tool["gate"]] if tool.get("gate") else []
        renamed = {"messages": old.get("context", []), "user_messages": old.get("words", [])}
        self._opening = wire.convert(Opening, {**old, **renamed})
        self.inherited = old.get("inherited", [])
        self.inherited_receipts = [wire.convert(Receipt, receipt) for receipt in old.get("receipts", ())]
        if self._start and not self._start.rollover:
            manifest = self._opening.manifest
            self._time_left_ms = manifest.task_timeout_ms
            self._due.append(
                Granted(steps=manifest.max_steps, time_ms=self._time_left_ms, allowance=manifest.allowance)
            )
        return self._opening

    def _before(self, attempt: Attempt) -> Iterator[Entry]:
        """What today's journal would hold just before this attempt."""
        call = attempt.call
        if attempt.role == "model":
            yield Charged(self._time_left_ms - attempt.left.task_ms)
            self._time_left_ms = attempt.left.task_ms
        if attempt.role not in ("call", "fallback", "redrive") or attempt.check_only:
            return
        given = self._given[call.id, call.name] = self._digest(call)
        asked = self._asked.setdefault(call.id, given)
        if attempt.fenced:
            own = given if given != asked else None
            yield WriteBegan(call=call.id, tool=call.name, digest=asked, key=attempt.key, fallback_digest=own)

    def _digest(self, call: Call) -> str:
        spec = self._opening and self._opening.manifest.tools.get(call.name)
        return full_call_digest(call, spec.defaults if spec else {})

    def _entries(self, old: Json) -> Iterator[Entry]:
        source = int(old["source"]) if old.get("source") else None
        outcome = self._outcomes.get(source or 0) or Outcome()
        match old["kind"]:
            case "said":
                yield from self._said(wire.convert(Said, old))
            case "stepped":
                yield Stepped(old["step"])
            case "replied" if source and outcome.reply:
                self._asked = {call.id: self._digest(call) for call in outcome.reply.calls}
                yield Replied(source, outcome.reply.context_tokens, outcome.reply.context_bytes)
            case "answered":
                certain = None if old.get("remark") else self._asked.get(old["call"])
                yield wire.convert(
                    Answered, {**old, "source": source, "certain": certain, "masked": MASK in outcome.text}
                )
            case "receipt":
                yield from self._attempted(wire.convert(Receipt, old))
            case "compacted":
                yield Compacted(old["keep_tokens"], source)
            case "switched" if self._opening:
                yield Switched(old["model"], self._opening.manifest.models.index(old["model"]))
            case "approval":
                yield Asked(wire.convert(Approval, old))
            case "verdict":
                yield Decided(wire.convert(Verdict, old))
            case "ended":
                state = self.ending_state = _state(old["state"])
                yield wire.convert(
                    Ended, {**old, "source": source, "steps": state.step, "confidence": state.confidence}
                )
            case _:
                pass

    def _said(self, said: Said) -> Iterator[Entry]:
        if said.by_user and (sent := next((one for one in self.messages if one.text == said.text), None)):
            self.messages.remove(sent)
        if not said.by_user and said.text.startswith("An operator ") and self.settlements:
            settlement = self.settlements.pop(0)
            yield Settled(settlement.dead_letter, settlement.tool if settlement.redriven else None)
        yield said

    def _attempted(self, receipt: Receipt) -> Iterator[Entry]:
        yield Attempted(receipt)
        if receipt.dead_letter:
            given = self._given.get((receipt.tool_use_id, receipt.tool))
            yield Filed(receipt.dead_letter, receipt.decision == "escalate", (given,) if given else ())
            yield Fared(receipt.tool, Health().in_quarantine(receipt.started_at))


def _state(old: Json) -> State:
    fields = {_RENAMED_IN_STATE.get(name, name): value for name, value in old.items()}
    fields["escalated_calls"] = {entry: (call,) for entry, call in old.get("barred", {}).items()}
    return wire.convert(State, {**fields, "granted_ms": old.get("task_left_ms", 0)})


def _settlement(old: Json) -> Settlement:
    call = cast(dict[str, Any], old["call"])
    arguments = clip(as_text(call.get("input", {})), 2000)
    return wire.convert(Settlement, {**old, "dead_letter": old["entry"], "tool": call["name"], "arguments": arguments})
