"""A dead letter: a workflow that stays open until an operator redrives or discards it."""

import asyncio
from copy import deepcopy
from dataclasses import replace

from temporalio import exceptions, workflow
from temporalio.common import RawValue

from ..core.budget import TimeLeft
from ..core.digest import digest
from ..core.journal import Ended
from ..core.outcome import Call, Outcome
from ..core.protocol import DEAD_LETTER_WORKFLOW, Discard, Letter, Open, Redrive, Settlement
from ..core.receipt import Receipt
from ..core.state import State
from .attempts import Clock
from .execution import Execution, cancel_requested, now_ms, tell, to_the_end
from .payloads import pack, workflow_input
from .tool import ToolAttempts


class _RedriveAttempts(ToolAttempts):
    def stopped(self) -> bool:
        return super().stopped() or any(isinstance(order, Discard) for order in self.run.mailbox.orders)


@workflow.defn(name=DEAD_LETTER_WORKFLOW, sandboxed=False)
class DeadLetterWorkflow:
    @workflow.run
    async def run(self, letter: RawValue) -> RawValue:
        settlement = await to_the_end(_settle(workflow_input(Letter, letter)))
        if settlement is None:
            raise asyncio.CancelledError
        return pack(settlement)


async def _settle(letter: Letter) -> Settlement | None:
    run = Execution(letter.agent, State(letter.trace, step=letter.step), letter.context)
    run.tool_queue = letter.tool_queue
    receipts: list[Receipt] = []
    redrives, settlement = 0, None
    while settlement is None:
        await workflow.wait_condition(lambda: bool(run.mailbox.orders) or cancel_requested())
        if cancel_requested():
            return None
        order = run.mailbox.orders.pop(0)
        if isinstance(order, Discard):
            settlement = Settlement(run.id, letter.call, False, order.by, order.note, tuple(receipts))
        elif order.seen == redrives:
            redrives += 1
            call = letter.call if order.input is None else replace(letter.call, input=order.input)
            outcome = await _redrive(run, letter, call, order, receipts)
            if outcome.ok:
                settlement = Settlement(run.id, call, True, order.by, outcome.text, tuple(receipts))
    await tell(letter.run, settlement)
    return settlement


async def _redrive(run: Execution, letter: Letter, call: Call, order: Redrive, receipts: list[Receipt]) -> Outcome:
    """Runs the tool as the worker now defines it, with no fallback: the operator wants this tool's answer."""
    run.state.span, run.state.started_at = digest(letter.ticket, order.seen, length=16), now_ms()
    try:
        await run.open(Open(f"{letter.ticket}-{order.seen}"))
        run.display.indexed = False
        spec = run.manifest.tools.get(call.name)
    except exceptions.ActivityError as error:
        outcome = Outcome(str(error.cause), "permanent")
    else:
        outcome = Outcome(f"The agent no longer has a tool named {call.name}.", "permanent")
        if spec:
            same, time_ms = call == letter.call, max(run.manifest.task_timeout_ms, spec.policy.limits.hard_ms)
            lane = _RedriveAttempts(
                run=run,
                call=call,
                policy=spec.policy,
                clock=Clock(TimeLeft(time_ms, time_ms)),
                role="redrive",
                spec=spec,
                key=letter.key if same else digest(letter.key, call.input),
                # An approval is for one call with its exact arguments.
                approved_by=letter.approved_by if same else None,
                redriven_by=order.by,
                number=sum(receipt.tool == call.name for receipt in (*letter.receipts, *receipts)),
            )
            outcome = (await lane.result()).outcome
            receipts += lane.receipts
    run.note(Ended("end_turn" if outcome.ok else "tool_failed", deepcopy(run.state), output=outcome.text))
    await run.record()
    return outcome
