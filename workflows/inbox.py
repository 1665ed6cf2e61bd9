"""Taking in what was sent to a run between its steps: messages, and the settlements of its dead letters."""

from ..core.journal import Attempted, Said, Settled
from ..core.protocol import Settlement
from .run import Run


def take_inbox(run: Run) -> None:
    """Tell the model what has come since its last step."""
    mailbox = run.mailbox
    while mailbox.settlements:
        _settle(run, mailbox.settlements.pop(0))
    while mailbox.messages:
        message = mailbox.messages.pop(0)
        if message.id not in run.state.message_ids:
            run.note(Said(message.text, by_user=True, message_id=message.id))


def _settle(run: Run, settlement: Settlement) -> None:
    run.mailbox.redriving.pop(settlement.dead_letter, None)
    if settlement.dead_letter not in run.state.dead_letters:
        return
    for receipt in settlement.receipts:
        run.note(Attempted(receipt))
    run.note(Settled(settlement.dead_letter, settlement.tool if settlement.redriven else None))
    if settlement.tool:
        run.note(Said(_account_of(settlement)))


def _account_of(settlement: Settlement) -> str:
    redrives = [receipt for receipt in settlement.receipts if receipt.role == "redrive"]
    failures = ", ".join(receipt.failure or "cancelled" for receipt in redrives if receipt.result != "ok")
    doubt = ", and may have had their effect" if any(receipt.outcome_unknown for receipt in redrives) else ""
    tried = f" Attempts by an operator before that failed ({failures}){doubt}." if failures else ""
    if settlement.redriven:
        ran = f"An operator ran the failed call to {settlement.tool} again, with {settlement.arguments}."
        return f"{ran}{tried} It succeeded:\n{settlement.text}"
    note = f" Their note: {settlement.text}" if settlement.text else ""
    return f"An operator discarded the failed call to {settlement.tool}.{tried or ' It was not run again.'}{note}"
