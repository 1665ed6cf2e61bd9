"""Waiting for a person. The wait is a timer, so it is durable and holds no worker."""

from collections.abc import Callable
from dataclasses import replace

from temporalio import workflow

from ..core.journal import Approval, Asked, Decided, Verdict
from ..core.manifest import Gate
from ..core.protocol import Relay
from .clock import now_ms, sleep_unless
from .mailbox import send_signal
from .page import approval_summary
from .run import Run
from .use import Notify, Use

_NO_APPROVAL = "the file that they named asks for no approval"


async def ask_person(use: Use, gate: Gate, notify: Notify, *, question: str | None = None) -> Verdict:
    """Ask for approval of a call, or ask its question. Silence and a cancel are a denial by nobody."""
    run = use.run
    approval = Approval(
        run=run.id,
        call=use.call.id,
        tool=use.call.name,
        input=use.call.input if use.spec.kind == "builtin" else use.arguments,
        token=workflow.uuid4().hex,
        expires_at=now_ms() + gate.timeout_ms,
        unconfined=gate.by == "unconfined",
        question=question,
    )
    earlier = next((one for one in run.asked_before if _same_question(one, approval)), None)
    if earlier:
        run.asked_before.remove(earlier)
        approval = earlier
    if approval.token not in run.mailbox.verdicts:
        await announce(run, Asked(approval))
    if not earlier:
        await notify(approval)
    verdict = await _answer(use, approval)
    await announce(run, Decided(verdict))
    return verdict


async def announce(run: Run, entry: Asked | Decided) -> None:
    """Show an approval, or its end, in this run and in every run above it."""
    run.note(entry)
    await run.journal.flush()
    run.display.publish(run.state)
    if run.caller and isinstance(entry, Asked):
        await send_signal(run.caller.run, Relay(run.id, approval=entry.approval))
    elif run.caller and isinstance(entry, Decided):
        await send_signal(run.caller.run, Relay(run.id, verdict=entry.verdict))


async def _answer(use: Use, approval: Approval) -> Verdict:
    run = use.run
    mailbox = run.mailbox
    why = approval_summary(approval)

    def is_over() -> bool:
        return approval.token in mailbox.verdicts or use.stopped()

    while not is_over() and now_ms() < approval.expires_at:
        await _until_answer_or_new_tools(run, is_over, approval.expires_at - now_ms(), why)
        spec = run.manifest.tools.get(use.spec.name)
        if run.loosened_by and spec and not spec.gates and not approval.question:
            mailbox.put(Verdict(approval.token, True, run.loosened_by, _NO_APPROVAL))
    silence = Verdict(
        approval.token, False, "", "the call was cancelled" if use.stopped() else "nobody answered in time"
    )
    return mailbox.verdicts.pop(approval.token, silence)


async def _until_answer_or_new_tools(run: Run, is_over: Callable[[], bool], ms: int, why: str) -> None:
    opening = run.opening
    await sleep_unless(lambda: is_over() or bool(run.mailbox.loosen) or run.opening is not opening, ms, why)
    if not is_over():
        await run.loosen_if_told()


def _same_question(one: Approval, other: Approval) -> bool:
    return replace(one, token=other.token, expires_at=other.expires_at) == other
