"""A run as its workflow holds it: its state, its journal, and the agent that it has."""

import asyncio
from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from temporalio import workflow

from ..core.duration import format_time
from ..core.journal import (
    Approval,
    Asked,
    Attached,
    Attempted,
    Decided,
    Ended,
    Entry,
    Notice,
    Retooled,
    Said,
    StopReason,
    Unreachable,
)
from ..core.manifest import Manifest
from ..core.placement import Placement
from ..core.protocol import OPEN_ACTIVITY, Caller, Open, Opening, Parcel, Reopen, ResetRuling, Span, Unpack
from ..core.state import State
from .clock import cancel_requested, now_ms, sleep_unless
from .display import Display
from .journal import UNTIL_DONE, ActivityOptions, Journal
from .mailbox import Mailbox
from .nearby import mention
from .page import awaited_person, literal

PICKUP_MS = 15_000
"""How long a run waits on a queue that a deploy may have left without workers, before it looks for others."""
_PARCEL_MS = 120_000
_LOAD_AGENT = ActivityOptions(
    name=OPEN_ACTIVITY, summary="load the agent", timeout_ms=600_000, heartbeat_ms=5000, retry=UNTIL_DONE
)


class OpenError(Exception):
    """The run cannot begin: no worker could load its agent, or its attachments are missing."""


class Run:
    """One execution of a run, or of a dead letter. Every change to it is a journal entry that goes through `note`."""

    opening: Opening

    def __init__(
        self,
        *,
        agent: tuple[str, ...],
        state: State,
        span: Span,
        placement: Placement,
        context: Any,
        above: dict[str, int],
        caller: Caller | None = None,
        dead_call: str | None = None,
    ) -> None:
        self.id = workflow.info().workflow_id
        self.agent = agent
        self.state = state
        self.placement = placement
        self.context = context
        self.caller = caller
        self.above = above
        """By run, the step that this one is a part of."""
        self.mailbox = Mailbox(dead_call=dead_call, on_change=self.show)
        self.journal = Journal(agent, state.trace, span, self.mailbox.pages)
        self.display = Display("/".join(agent))
        self.writing = asyncio.Lock()
        """Held by the one tool that may write at a time."""
        self.asked_before: list[Approval] = []
        """Approvals that an earlier execution asked for, and whose answers still count."""
        self.loosened_by: str | None = None
        """The operator who last named an agent file for this execution."""
        self._reopening = asyncio.Lock()
        self._objection = ""

    @property
    def manifest(self) -> Manifest:
        return self.opening.manifest

    def note(self, entry: Entry) -> None:
        """Add an entry to the journal, and apply it to the state."""
        self.journal.add(entry)
        self.state = self.state.apply(entry)
        mention(self.id, entry)
        if isinstance(entry, Asked | Decided):
            self.mailbox.approvals.apply(entry)
            self.show()
        elif isinstance(entry, Attempted) and entry.receipt.failure:
            # At once, since an outage or a hung call can keep the step from ending.
            self.display.publish(self.state)

    def note_ending(self, ended: Ended) -> None:
        output = "" if ended.source else ended.output
        self.note(replace(ended, output=output, steps=self.state.step, confidence=self.state.confidence))

    @contextmanager
    def awaiting(self, what: str) -> Generator[None]:
        """Name something on the run's page for as long as the block waits for it."""
        self.display.awaited.append(what)
        self.show()
        # With no `finally`, which would run outside the workflow when its worker drops it.
        yield
        if what in self.display.awaited:
            self.display.awaited.remove(what)
        self.show()

    def show(self) -> None:
        """Bring the run's page up to date."""
        if self._objection:
            self.display.show(self.state, [f"**Stopped for a person:** {literal(self._objection, 4000)}"])
            return
        approvals = self.mailbox.approvals
        first = [
            awaited_person(self.id, one, with_token=approvals.needs_token(one), sealed=self.opening.sealed)
            for one in approvals.pending.values()
        ]
        if refusal := self.mailbox.refusal:
            first.insert(0, f"**Refused** the signal {literal(refusal[0], 60)}: {literal(refusal[1], 300)}")
        self.display.show(self.state, first)

    def show_ending(self, stop_reason: StopReason) -> None:
        self.display.stop_reason = stop_reason
        self.display.awaited.clear()
        self.display.publish(self.state)
        self.show()

    def stop_for_reset(self, ruling: ResetRuling) -> None:
        """Show the run as it stood before the reset, and why it stops."""
        self._objection = ruling.objection
        if ruling.stays_open:
            self.show()
        else:
            self.state = ruling.state or self.state
            self.show_ending("escalated")

    def interruption(self) -> StopReason | None:
        """Why the run must not ask the model again, if there is a reason."""
        if cancel_requested():
            return "cancelled"
        if self.state.escalated:
            return "escalated"
        if self.state.task_left_ms <= 0:
            return "task_timeout"
        return "spend_limit" if self.state.allowance.used_up else None

    async def pause(self, ms: int, why: str, stop: Callable[[], bool]) -> None:
        """Wait on a timer, with all that has happened so far in history."""
        await self.journal.flush()
        with self.awaiting(f"{why}, until {format_time(now_ms() + ms)}"):
            await sleep_unless(stop, ms, why)

    async def pause_until(self, at: int, why: str, stop: Callable[[], bool]) -> None:
        """As `pause`, but its end stays where it is, however long a worker takes to come."""
        await self.journal.flush()
        if at > now_ms():
            with self.awaiting(why):
                await sleep_unless(stop, at - now_ms(), why)

    async def open(self, work: Open, queue: str | None = None) -> None:
        """Have a worker load the agent, and the conversation so far. The workers on `queue` are asked first."""
        while True:
            options = replace(_LOAD_AGENT, queue=queue, pickup_ms=PICKUP_MS if queue else None)
            sent = await self.journal.send(work, options)
            declined = sent.response and sent.response.declined
            if cancel_requested() or not (declined or (queue and sent.never_picked_up)):
                break
            if declined and queue:
                await self.pause(PICKUP_MS, "a worker that has this sub-agent", cancel_requested)
            queue = declined.queue if declined else None
        if not sent.response or not sent.response.opening:
            raise OpenError(getattr(sent.error, "message", None) or str(sent.error))
        self._take_up(sent.response.opening, sent.number)

    async def await_parcel(self, parcel: Parcel, what: str) -> None:
        """Wait until the pages that follow the run's input are in history, where a worker reads them."""
        pages = self.mailbox.pages

        def have_come() -> bool:
            return pages.has(parcel.digest, parcel.pages)

        await sleep_unless(lambda: have_come() or cancel_requested(), _PARCEL_MS, f"the {what}")
        if not have_come():
            raise OpenError(f"its {what} did not arrive, since the process that started it ended; start it anew")
        pages.take(parcel.digest, parcel.pages)

    async def take_attachments(self, parcel: Parcel) -> None:
        """Add the attachments to the conversation, once they have come."""
        await self.await_parcel(parcel, "attachments")
        sent = await self.journal.send(Unpack(), replace(_LOAD_AGENT, summary="read the attachments"))
        if not sent.response:
            raise OpenError(f"its attachments could not be read: {sent.error}")
        self.note(Attached(sent.number))

    async def reopen(self, queue: str | None, work: Reopen, *, instead_of: Opening, stop: Callable[[], bool]) -> None:
        """Take up the tools of a worker on this queue. Nothing changes if no worker there gives any."""
        async with self._reopening:
            # Calls that run side by side meet the same deploy.
            if self.opening is instead_of:
                await self._reopen(queue, work, stop)

    async def loosen_if_told(self) -> None:
        """Take up the terms of a file that an operator has named."""
        if not self.mailbox.loosen:
            return
        async with self._reopening:
            if loosen := self.mailbox.loosen:
                self.mailbox.loosen = None
                self.loosened_by = loosen.by
                await self._reopen(loosen.queue, Reopen(loosen=loosen.revision), cancel_requested)

    async def _reopen(self, queue: str | None, work: Reopen, stop: Callable[[], bool]) -> None:
        options = replace(_LOAD_AGENT, summary="look for new tools", queue=queue, pickup_ms=PICKUP_MS)
        sent = await self.journal.send(work, options, stop)
        if sent.response and (opening := sent.response.opening):
            self.note(Retooled(sent.number, new_prefix=opening.manifest.prefix != self.manifest.prefix))
            self._take_up(opening, sent.number)

    def _take_up(self, opening: Opening, number: int) -> None:
        self.opening = opening
        mention(self.id, opening)
        self.journal.opening = (number, opening.revision.digest)
        if opening.indexed:
            self.display.use_index()
        for server, problem in opening.problems.items():
            self.note(Unreachable(server))
            self.note(Notice(f"{server}: {problem}"))
            self.note(Said(f"The tools of {server} are not available: {problem}"))
        for tool, problem in opening.left_out.items():
            self.note(Notice(f"{tool} is left out: {problem}"))
        if opening.changes:
            self.note(Notice(f"the model is told: {opening.changes}"))
            self.note(Said(opening.changes))
        if opening.notice:
            self.note(Notice(opening.notice))
