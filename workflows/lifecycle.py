"""A run around its loop: how it begins, takes in messages, continues as new, and ends."""

import asyncio
from collections.abc import Awaitable, Callable
from copy import deepcopy
from dataclasses import dataclass, replace

from temporalio import exceptions, workflow
from temporalio.common import RawValue

from ..core.digest import digest
from ..core.journal import Ended, Said
from ..core.protocol import Ending, Open, Origin, Relay, Settlement, Start
from ..core.state import State, StopReason
from ..core.template import as_text
from ..core.terminal import clip, one_line
from .display import TASK_CHARS
from .execution import Execution, cancel_requested, now_ms, tell
from .payloads import PAGE_BYTES, OrdinaryFailureError, pack

_HISTORY_GROWTH_BYTES = 8_000_000
_REMEMBERED_MESSAGES = 1000
_CARRIED_BYTES = 1_000_000


@dataclass(frozen=True)
class Stop:
    reason: StopReason
    output: str = ""
    source: str | None = None
    error: str = ""


class Run(Execution):
    def __init__(self, start: Start) -> None:
        state = start.state or State(start.caller.trace if start.caller else digest(start.ticket))
        if not start.rollover:
            state.span, state.started_at = digest(start.ticket, "span", length=16), now_ms()
            state.parent_span = start.caller.span if start.caller else ""
        super().__init__(start.agent, state, start.context, start.caller)
        self.start = start
        self.mailbox.messages[:0] = start.inbox
        self.mailbox.settlements[:0] = start.settled
        self._opened_at = (0, 0)
        self._granted_ms = 0

    async def live(self, loop: Callable[["Run"], Awaitable[Stop | None]]) -> Stop | None:
        try:
            await self._begin()
            stop = await loop(self)
            # A message that comes in while the end is being recorded still gets its answer.
            while await self._record(stop) and self.mailbox.messages:
                stop = await loop(self)
        except Exception as error:
            cause = error.cause if isinstance(error, exceptions.ActivityError) and error.cause else error
            workflow.logger.warning("The run failed", exc_info=cause is error)
            stop = Stop(
                "cancelled" if cancel_requested() else "internal_error", error=f"{type(cause).__name__}: {cause}"
            )
            await self._record(stop)
        if stop and stop.reason == "cancelled" and self.caller:
            await tell(self.caller.run, Relay(usage=self.state.usage))
        return stop

    def close(self, stop: Stop | None) -> RawValue:
        """`end_turn` completes the workflow, `cancelled` cancels it, and any other ending fails it."""
        if stop is None:
            workflow.continue_as_new(pack(self._next_start()))
        if stop.reason == "cancelled":
            raise asyncio.CancelledError
        state, output = self.state, stop.output
        while len(output.encode()) + output.count('"') + output.count("\n") + output.count("\\") > PAGE_BYTES:
            output = clip(output, len(output) // 2)
        escalations = tuple(entry for entry, stopped in state.letters.items() if stopped)
        spent_ms = self._granted_ms - state.task_left_ms
        ending = Ending(
            stop.reason, output, state.step, state.confidence, state.usage, spent_ms, stop.error, escalations
        )
        if stop.reason == "end_turn":
            return pack(ending)
        message = ": ".join(filter(None, (stop.reason, one_line(stop.error, 500))))
        raise OrdinaryFailureError(message, pack(ending), type=stop.reason, non_retryable=True)

    def take_messages(self) -> None:
        state, mailbox = self.state, self.mailbox
        while mailbox.settlements:
            self._settle(mailbox.settlements.pop(0))
        while mailbox.messages:
            message = mailbox.messages.pop(0)
            if message.id not in state.heard:
                state.heard = [*state.heard[-_REMEMBERED_MESSAGES:], message.id]
                self.note(Said(message.text, by_user=True))

    def history_is_long(self) -> bool:
        info, (step, size) = workflow.info(), self._opened_at
        long = info.get_current_history_length() > self.manifest.history_events
        return self.state.step > step and (long or info.get_current_history_size() - size > _HISTORY_GROWTH_BYTES)

    async def _begin(self) -> None:
        start, state = self.start, self.state
        if start.settled:
            self.take_messages()
        if start.task:
            self.note(Said(start.task, by_user=True))
        await self.open(Open(start.ticket, start.origin, start.rollover, bool(start.origin and start.task)))
        manifest, caller = self.manifest, start.caller
        task = next(iter(self.opening.words), start.task or (start.call.name if start.call else ""))
        self.display.task = one_line(task, TASK_CHARS)
        self._opened_at = state.step, workflow.info().get_current_history_size()
        self._granted_ms = min(manifest.task_timeout_ms, caller.time_ms if caller else manifest.task_timeout_ms)
        if start.rollover:
            return
        state.last_step, state.task_left_ms, state.model = state.step + manifest.max_steps, self._granted_ms, 0
        state.allowance = manifest.allowance.within(caller.allowance) if caller else manifest.allowance
        for server, problem in self.opening.problems.items():
            state.standings[server] = "unanswered"
            state.failed_tools.append(server)
            self.note(Said(f"The tools of {server} are not available: {problem}"))

    def _settle(self, settlement: Settlement) -> None:
        if self.state.letters.pop(settlement.entry, None) is None:
            return
        for receipt in settlement.receipts:
            self.note(receipt)
        if settlement.redriven:
            self.state.health.pop(settlement.call.name, None)
            self.state.standings[settlement.call.name] = "answered"
            self.state.barred.pop(settlement.entry, None)
        self.note(Said(_account_of(settlement)))

    async def _record(self, stop: Stop | None) -> bool:
        """Gives whether the run could go on from this ending."""
        if stop is None:
            await self.record()
            # What came in meanwhile is carried over, unless it would not fit a payload.
            while self.mailbox.settlements or sum(len(m.text) for m in self.mailbox.messages) > _CARRIED_BYTES // 6:
                self.take_messages()
                await self.record()
            return False
        if stop.reason != "end_turn":
            self.take_messages()
        self.note(Ended(stop.reason, deepcopy(self.state), stop.error, stop.source, "" if stop.source else stop.output))
        self.display.publish(stop_reason=stop.reason)
        self.display.waiting_for(f"nothing: it ended with {stop.reason}")
        await self.record()
        if stop.reason != "end_turn" and self.mailbox.messages:
            self.take_messages()
            await self.record()
        return stop.reason == "end_turn" and not self.start.call

    def _next_start(self) -> Start:
        origin = Origin(self.id, workflow.info().run_id)
        ticket, inbox = workflow.uuid4().hex, tuple(self.mailbox.messages)
        return replace(
            self.start, ticket=ticket, task="", origin=origin, state=self.state, rollover=True, inbox=inbox, settled=()
        )


def _account_of(settlement: Settlement) -> str:
    tool, redrives = settlement.call.name, [receipt for receipt in settlement.receipts if receipt.role == "redrive"]
    failures = ", ".join(receipt.failure or "cancelled" for receipt in redrives if receipt.result != "ok")
    doubt = ", and may have had their effect" * any(receipt.outcome_unknown for receipt in redrives)
    tried = f" Attempts by an operator before that failed ({failures}){doubt}." if failures else ""
    if settlement.redriven:
        arguments = clip(as_text(settlement.call.input), 2000)
        ran = f"An operator ran the failed call to {tool} again, with {arguments}."
        return f"{ran}{tried} It succeeded:\n{settlement.text}"
    note = f" Their note: {settlement.text}" if settlement.text else ""
    return f"An operator discarded the failed call to {tool}.{tried or ' It was not run again.'}{note}"
