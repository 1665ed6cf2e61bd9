"""A dead letter: a workflow that stays open until an operator redrives or discards it."""

import asyncio
from dataclasses import replace

from temporalio import workflow
from temporalio.common import RawValue

from ..core.budget import TimeLeft
from ..core.digest import digest
from ..core.journal import Ended
from ..core.outcome import Call
from ..core.protocol import (
    CHECK_ACTIVITY,
    DEAD_LETTER_WORKFLOW,
    FailedCall,
    FindRepeat,
    Open,
    Redriving,
    ResetRuling,
    Settlement,
    Span,
)
from ..core.receipt import Receipt
from ..core.signals import Discard, Redrive
from ..core.state import State
from ..core.template import as_text
from ..core.terminal import clip
from .call import MOST_RECEIPTS
from .clock import Clock, cancel_requested, input_age_ms, now_ms, to_the_end
from .journal import UNTIL_DONE, ActivityOptions
from .mailbox import send_signal
from .page import literal
from .payloads import OrdinaryFailureError, pack, workflow_input
from .reset import unless_reset
from .run import OpenError, Run
from .tool import pass_gates, use_tool
from .use import Use

_ARGUMENT_CHARS = 2000
_LOOK_FOR_REPEAT = ActivityOptions(
    name=CHECK_ACTIVITY, summary="look for the same write", timeout_ms=600_000, heartbeat_ms=5000, retry=UNTIL_DONE
)


@workflow.defn(name=DEAD_LETTER_WORKFLOW, sandboxed=False)
class DeadLetterWorkflow:
    """One dead letter, from its filing until it is settled."""

    @workflow.run
    async def run(self, failed: RawValue) -> RawValue:
        dead_letter = _DeadLetter(workflow_input(FailedCall, failed))
        settlement = await to_the_end(unless_reset(dead_letter.run, dead_letter.settle()))
        if isinstance(settlement, ResetRuling) and settlement.stays_open:
            # The next command that settles it puts a new execution in this one's place.
            await workflow.wait_condition(lambda: False)
        if isinstance(settlement, ResetRuling):
            raise OrdinaryFailureError(settlement.objection, type="escalated")
        if settlement is None:
            raise asyncio.CancelledError
        return pack(settlement)


class _DeadLetter:
    def __init__(self, failed: FailedCall) -> None:
        self._failed = failed
        self.run = Run(
            agent=failed.agent,
            state=State(
                failed.trace,
                step=failed.step,
                saw_mask=failed.saw_mask,
                standings={failed.call.name: "unanswered"},
                failed_tools=failed.memo.failed_tools,
                failure_classes=failed.memo.failure_classes,
            ),
            span=Span(""),
            placement=failed.placement,
            context=failed.context,
            above={**failed.above, failed.run: failed.step},
            dead_call=failed.call.id,
        )
        self.run.display.task = failed.error
        self.run.mailbox.listen()
        self._receipts = [receipt for receipt in failed.receipts if receipt.role == "redrive"]
        """Of the redrives."""
        self._in_doubt: tuple[str, ...] = ()
        """The digests of redrives whose outcome is unknown."""

    async def settle(self) -> Settlement | None:
        """Carry out orders until one closes the dead letter, and tell its run. Returns None if it is cancelled."""
        run = self.run
        awaited = "a person to redrive or discard it"
        settlement = None
        while settlement is None:
            with run.awaiting(awaited):
                await workflow.wait_condition(lambda: bool(run.mailbox.orders) or cancel_requested())
            if cancel_requested():
                return None
            order = run.mailbox.orders.pop(0)
            if isinstance(order, Discard):
                settlement = self._settlement(order.by, order.note, redriven=None)
            elif order.seen == run.mailbox.redrives:
                call = self._failed.call if order.input is None else replace(self._failed.call, input=order.input)
                ended = await self._redrive(call, order)
                if ended.stop_reason != "end_turn":
                    await send_signal(self._failed.run, Redriving(run.id, self._in_doubt))
                    awaited = f"a person, as the last redrive failed: {literal(ended.error or ended.output, 300)}"
                run.note_ending(ended)
                run.mailbox.redrives += 1
                await run.journal.drain()
                if ended.stop_reason == "end_turn":
                    settlement = self._settlement(order.by, ended.output, redriven=call)
        await send_signal(self._failed.run, settlement)
        return settlement

    async def _redrive(self, call: Call, order: Redrive) -> Ended:
        """Run the call with no fallback, since the operator wants this tool. `refusal` means it was not run."""
        try:
            await self._open(order)
        except OpenError as error:
            return Ended("tool_failed", output=str(error))
        if not (use := self._use(call, order)):
            return Ended("tool_failed", output=f"The agent no longer has a tool named {call.name}.")
        insists = order.force or order.input is not None
        objection = await self._objection(use)
        if objection and not insists:
            return Ended("refusal", error=objection)
        if order.force or objection:
            use.remark = f"forced, although {objection}" if objection else "forced"
        refusal = await pass_gates(use) if use.spec.gates else None
        # The run has gone on while a person was asked.
        if use.spec.gates and not refusal and not insists and (objection := await self._objection(use)):
            return Ended("refusal", error=objection)
        outcome = (use.refuse(refusal) if refusal else await use_tool(use)).outcome
        self._receipts += use.receipts
        if any(receipt.outcome_unknown for receipt in use.receipts):
            self._in_doubt += use.digests
        return Ended("end_turn" if outcome.ok else "tool_failed", output=outcome.text)

    async def _open(self, order: Redrive) -> None:
        failed = self._failed
        self.run.journal.span = Span(digest(failed.nonce, order.seen, length=16), now_ms())
        await self.run.open(
            Open(
                nonce=failed.nonce,
                age_ms=input_age_ms(failed.issued_at),
                context=failed.context,
                project=failed.placement.project,
                tool_queue=failed.tool_queue,
                terms={failed.call.name: failed.terms},
                family_terms=failed.family_terms,
                loosen=order.loosen and order.loosen.revision,
            ),
            queue=order.loosen and order.loosen.queue,
        )

    def _use(self, call: Call, order: Redrive) -> Use | None:
        failed = self._failed
        if not (spec := self.run.manifest.tools.get(call.name)):
            return None
        time_ms = max(self.run.manifest.task_timeout_ms, spec.policy.limits.hard_ms)
        earlier: list[Receipt] = [*(one for one in failed.receipts if one.role != "redrive"), *self._receipts]
        use = Use(
            run=self.run,
            spec=spec,
            call=call,
            role="redrive",
            clock=Clock(TimeLeft(time_ms, time_ms)),
            key=failed.key if call == failed.call else digest(failed.key, call.input),
            redriven_by=order.by,
            attempts=sum(receipt.tool == call.name for receipt in earlier),
        )
        use.acts_for = use.digest
        # An approval is for one call with its exact arguments.
        if failed.approved_by and call == failed.call and failed.approved_digest in (None, use.digest_to_approve):
            use.approved_by = failed.approved_by
            use.approved_digest = use.digest_to_approve
        return use

    async def _objection(self, use: Use) -> str:
        """Why running the call might repeat a write; nothing if it would not."""
        failed = self._failed
        if use.spec.policy.repeatable:
            return ""
        # The run is told first, so either it holds its own call back, or the look at its history finds that call.
        await send_signal(failed.run, Redriving(self.run.id, (*self._in_doubt, *use.digests)))
        if use.call == failed.call:
            if any(receipt.outcome_unknown or receipt.result == "ok" for receipt in self._receipts):
                return "an earlier redrive may have made this write"
            # An escalation asks the operator to judge its own call's doubt, so their redrive is the answer to that.
            if failed.in_doubt or (failed.outcome_unknown and not failed.escalated):
                return "its run may have made this write already, in a call whose outcome is unknown"
        work = FindRepeat(
            run=failed.run,
            step=failed.step,
            call=failed.call.id,
            tool=failed.call.name,
            digest=use.digest,
            since=failed.filed_at,
        )
        sent = await self.run.journal.send(work, _LOOK_FOR_REPEAT)
        if sent.response and sent.response.outcome:
            return sent.response.outcome.text
        return "its run could not be read, so it is not known whether this write was made since"

    def _settlement(self, by: str, text: str, *, redriven: Call | None) -> Settlement:
        return Settlement(
            dead_letter=self.run.id,
            tool=self._failed.call.name,
            redriven=bool(redriven),
            by=by,
            text=text,
            arguments=clip(as_text(redriven.input), _ARGUMENT_CHARS) if redriven else "",
            receipts=tuple(self._receipts[-MOST_RECEIPTS:]),
        )
