"""Which pending approval or question a person means."""

from collections.abc import Sequence

from ..core.errors import TimewardError
from ..core.journal import Approval
from ..core.signals import ANSWER_CHARS
from .starts import checked_text


def meant(run_id: str, pending: Sequence[Approval], call: str | Approval | None, *, question: bool | None) -> Approval:
    """The one that `call` names, or the only one. `question` says which kind is wanted, if only one will do."""
    named = [approval for approval in pending if call in (None, approval, approval.call)]
    fitting = [approval for approval in named if question in (None, bool(approval.question))]
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        waiting = "questions wait for an answer" if question else "calls wait for approval"
        problem = f"several {waiting}; pick one with --call, and see them all with `timeward show`"
    elif question:
        problem = "it has asked no such question" + ("; use `approve` or `deny`" if named else "")
    else:
        problem = "no such call waits for approval" + ("; it asks a question, so use `answer`" if named else "")
    calls = ", ".join(f"{approval.call} ({approval.tool})" for approval in pending)
    raise TimewardError(f"{run_id}: {problem}" + (f". Pending: {calls}" if calls else ""))


def checked_answer(text: object) -> str:
    if isinstance(text, str) and not 0 < len(text.strip()) <= ANSWER_CHARS:
        raise TimewardError(f"an answer has 1 to {ANSWER_CHARS:,} characters; the question still waits")
    return checked_text(text, "answer")
