"""What happens around a run's loop: how an execution begins, continues as new, and ends."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from itertools import starmap

from temporalio import workflow
from temporalio.common import RawValue

from ..core import wire
from ..core.journal import Ended, Granted, Said
from ..core.messages import last_calls, last_words, open_calls
from ..core.protocol import Open, Origin, Redriving, Relay, ResetRuling, Start, WorkflowResult
from ..core.terminal import clip, one_line
from .clock import cancel_requested, input_age_ms, now_ms
from .ending import tell_of_end
from .inbox import take_inbox
from .mailbox import send_signal
from .page import TASK_CHARS, about_run
from .payloads import PAGE_BYTES, OrdinaryFailureError, pack
from .run import OpenError, Run
from .step import Turn

BORROW_MS = 3_600_000
"""How long a conversation may be left in closed executions, which expire, before it is copied."""
_FULL_EVENTS = 25_000
_FULL_BYTES = 24_000_000
"""Temporal terminates a workflow at 51,200 events or 50 MB."""
_CARRIED_CHARS = 150_000
_ERROR_CHARS = 4000
_ABOUT = "about"

Loop = Callable[[Run, "Lifecycle"], Awaitable[Ended | None]]


class Lifecycle:
    """One execution of a run, from its `Start` to the way that its workflow closes."""

    def __init__(self, start: Start) -> None:
        self.start = start
        self.turn = Turn.of([], {})
        """The model's latest calls. The execution before this one may have left some open."""
        self.last_words = ""
        """The model's latest text, which is the output of a run that stops short."""
        self.run = Run(
            agent=start.agent,
            state=start.state,
            span=start.span,
            placement=start.placement,
            context=start.context,
            caller=start.caller,
            above=start.caller.steps if start.caller else {},
        )
        self.run.asked_before += start.approvals
        for signal in (*start.redrives, *start.settlements, *start.messages, *start.verdicts):
            self.run.mailbox.put(signal)
        if start.loosen and start.rollover:
            self.run.mailbox.put(start.loosen)
        self.run.mailbox.nudges = start.nudges
        self.run.mailbox.requests += start.requests
        self.run.mailbox.last_request = start.last_request
        self.run.mailbox.listen()
        self._is_open = False
        self._opened_bytes = 0
        self._borrows_since: int | None = None

    async def live(self, loop: Loop) -> Ended | None:
        """Run the loop, and record how it ends. Returns None if the run is to continue as new."""
        run = self.run
        try:
            await self._begin()
            while True:
                if ended := await loop(run, self):
                    ended = await self._record_ending(ended)
                else:
                    await self._prepare_rollover()
                if not self._must_go_on(ended):
                    break
        except Exception as error:
            workflow.logger.warning("The run failed: %s", error, exc_info=not isinstance(error, OpenError))
            cause = str(error) if isinstance(error, OpenError) else f"{type(error).__name__}: {error}"
            ended = Ended("cancelled" if cancel_requested() else "internal_error", error=clip(cause, _ERROR_CHARS))
            ended = await self._record_ending(ended)
        if ended and ended.stop_reason == "cancelled" and run.caller:
            await send_signal(run.caller.run, Relay(run.id, result=self._result(ended)))
        return ended

    def close(self, ended: Ended | ResetRuling | None) -> RawValue:
        """Close the workflow: `end_turn` completes it, `cancelled` cancels it, and any other ending fails it."""
        if ended is None:
            workflow.continue_as_new(pack(self._next_start()))
        if isinstance(ended, ResetRuling):
            ended = Ended("escalated", error=ended.objection)
        if ended.stop_reason == "cancelled":
            raise asyncio.CancelledError
        result = pack(self._result(ended))
        if ended.stop_reason == "end_turn":
            return result
        message = ": ".join(filter(None, (ended.stop_reason, one_line(ended.error, 1000))))
        if failures := self.run.state.last_failures:
            message += f". Last failures: {', '.join(failures)}"
        raise OrdinaryFailureError(message, result, type=ended.stop_reason)

    def history_is_long(self) -> bool:
        """Whether to continue as new before the next step. Each execution takes one step at least."""
        if self.run.state.step == self.start.state.step:
            return False
        info = workflow.info()
        # Each execution begins with a copy of the conversation, which must not be most of its history.
        worth_a_copy = info.get_current_history_size() > 2 * self._opened_bytes
        suggested = info.is_continue_as_new_suggested() and worth_a_copy
        too_many_events = info.get_current_history_length() > self.run.manifest.history_events
        return suggested or too_many_events or self.history_is_full()

    def history_is_full(self) -> bool:
        """Whether to continue as new at once, even between the calls of a step."""
        info = workflow.info()
        if self._borrows_since is not None and now_ms() - self._borrows_since > BORROW_MS:
            return True
        return info.get_current_history_length() > _FULL_EVENTS or info.get_current_history_size() > _FULL_BYTES

    def _must_go_on(self, ended: Ended | None) -> bool:
        """Whether something has come in, while the execution was about to close, that would be lost with it."""
        mailbox = self.run.mailbox
        if ended:
            return ended.stop_reason == "end_turn" and not self.start.call and bool(mailbox.messages)
        calls = (*self.turn.open, *(request.call for request in mailbox.requests))
        has_cancelled_call = any(call.id in mailbox.cancelled_calls for call in calls)
        return cancel_requested() or mailbox.hung_up or has_cancelled_call or not mailbox.requests_fit_a_start

    async def _begin(self) -> None:
        start = self.start
        run = self.run
        if start.rollover and not workflow.memo_value(_ABOUT, None, type_hint=RawValue):
            # An execution that continues another cannot be given a summary or details, but it has a memo.
            workflow.upsert_memo({_ABOUT: pack(about_run(run.id).replace("`", "").splitlines())})
        if start.settlements:
            take_inbox(run)
        if start.imported:
            await run.await_parcel(start.imported, "conversation")
        loosen = None if start.rollover else start.loosen
        if start.remark:
            run.note(Said(start.remark))
        if start.task:
            run.note(Said(start.task, by_user=True))
        await run.open(
            Open(
                nonce=start.nonce,
                age_ms=input_age_ms(start.issued_at),
                context=start.context,
                origin=start.origin,
                imported=bool(start.imported),
                rollover=start.rollover,
                with_message=bool(start.origin and start.task),
                project=start.placement.project,
                tool_queue=start.caller and start.caller.tool_queue,
                caller_queue=start.caller and start.caller.revision_queue,
                family_terms=start.caller.family_terms if start.caller and not start.origin else {},
                loosen=loosen and loosen.revision,
            ),
            queue=loosen and loosen.queue,
        )
        if start.attachments and not start.rollover:
            await run.take_attachments(start.attachments)
        opening = run.opening
        run.display.task = one_line(opening.task or start.task or (start.call.name if start.call else ""), TASK_CHARS)
        self.turn = Turn(last_calls(opening.messages), open_calls(opening.messages), opening.unreadable)
        self.last_words = "" if start.task else last_words(opening.messages)
        self._is_open = True
        self._opened_bytes = workflow.info().get_current_history_size()
        self._borrows_since = now_ms() if opening.borrowed else None
        if not start.rollover:
            run.note(self.fresh_limits())

    def fresh_limits(self) -> Granted:
        manifest = self.run.manifest
        granted = Granted(steps=manifest.max_steps, time_ms=manifest.task_timeout_ms, allowance=manifest.allowance)
        if not (caller := self.start.caller):
            return granted
        time_ms = min(granted.time_ms, caller.time_ms)
        return replace(granted, time_ms=time_ms, allowance=granted.allowance.within(caller.allowance))

    async def _record_ending(self, ended: Ended) -> Ended:
        """Tell people of an ending, and put it into history. Returns it with its output."""
        run = self.run
        goes_on = ended.stop_reason == "end_turn"
        if not ended.source and not ended.output:
            ended = replace(ended, output=clip(self.last_words, _CARRIED_CHARS))
        if self._is_open and not self.start.call and not self._must_go_on(ended):
            await tell_of_end(run, ended)
        if not goes_on:
            take_inbox(run)
        run.note_ending(ended)
        run.show_ending(ended.stop_reason)
        await run.journal.drain()
        while run.mailbox.messages and not goes_on:
            take_inbox(run)
            await run.journal.drain()
        return ended

    async def _prepare_rollover(self) -> None:
        run = self.run
        await run.journal.drain()
        # Messages that came meanwhile are carried over, unless they would not fit a payload.
        while run.mailbox.settlements or sum(len(message.text) for message in run.mailbox.messages) > _CARRIED_CHARS:
            take_inbox(run)
            await run.journal.drain()

    def _next_start(self) -> Start:
        run = self.run
        return replace(
            self.start,
            nonce=workflow.uuid4().hex,
            issued_at=now_ms(),
            state=run.state,
            task="",
            remark="",
            origin=Origin(run.id, workflow.info().run_id),
            imported=None,
            rollover=True,
            messages=tuple(run.mailbox.messages),
            nudges=run.mailbox.nudges,
            requests=tuple(run.mailbox.requests),
            last_request=run.mailbox.last_request,
            settlements=(),
            redrives=tuple(starmap(Redriving, run.mailbox.redriving.items())),
            loosen=run.mailbox.loosen,
            approvals=(),
            verdicts=(),
        )

    def _result(self, ended: Ended) -> WorkflowResult:
        state = self.run.state
        caller = self.start.caller
        output = clip(ended.output, caller.output_chars) if caller else ended.output
        while len(wire.dump(output)) > PAGE_BYTES:
            output = clip(output, len(output) // 2)
        return WorkflowResult(
            stop_reason=ended.stop_reason,
            output=output,
            steps=state.step,
            confidence=state.confidence,
            usage=state.usage,
            spent_ms=state.granted_ms - state.task_left_ms,
            error=ended.error,
            escalations=tuple(entry for entry, escalated in state.dead_letters.items() if escalated),
            saw_mask=state.saw_mask,
        )
