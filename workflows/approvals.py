"""Waiting for a person. The wait is a timer, so it is durable and holds no worker."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from temporalio import workflow

from ..core.journal import Approval, Verdict
from ..core.outcome import Call
from ..core.protocol import Relay
from .display import literal
from .execution import Execution, now_ms, tell

Notify = Callable[[Approval], Awaitable[None]]


async def ask_person(run: Execution, call: Call, timeout_ms: int, stop: Callable[[], bool], notify: Notify) -> Verdict:
    token = workflow.uuid4().hex
    await announce(run, Approval(run.id, call.id, call.name, call.input, token, now_ms() + timeout_ms), notify)
    why = f"approval of {literal(call.name, 64)}"
    run.display.waiting_for(why)
    with suppress(TimeoutError):
        await workflow.wait_condition(
            lambda: token in run.mailbox.verdicts or stop(), timeout=timeout_ms / 1000, timeout_summary=why
        )
    silence = Verdict(token, False, "", "the call was cancelled" if stop() else "nobody answered in time")
    verdict = run.mailbox.verdicts.pop(token, silence)
    await announce(run, verdict, notify)
    return verdict


async def announce(run: Execution, entry: Approval | Verdict, notify: Notify) -> None:
    """Show an approval, or its end, in this run and in every run above it."""
    run.note(entry)
    await run.record()
    run.display.publish(waiting_for_approval=bool(run.approvals))
    if run.caller:
        await tell(run.caller.run, Relay(approval=entry) if isinstance(entry, Approval) else Relay(verdict=entry))
    if isinstance(entry, Approval):
        await notify(entry)
        await run.record()
