"""The words on a run's page in the Temporal UI, as Markdown. Text from a model or a tool stays in code spans."""

import json
import re
import shlex
import textwrap

from ..core.attempt import MODEL_ROLES, Attempt
from ..core.duration import format_duration, format_time
from ..core.journal import Approval
from ..core.protocol import FailedCall
from ..core.template import main_argument
from ..core.terminal import clip, exactly, inert, one_line

TASK_CHARS = 200
_BLOCK_CHARS = 12_000
_ID_CHARS = 1000
_SIGNALS_MAY_BE_REFUSED = (
    "Where payloads are signed or encrypted, as on the embedded server, a signal that is typed here is refused. "
    "Use the commands, or `timeward ui`."
)


def literal(text: str, width: int) -> str:
    """A code span: Markdown shows it as it is, with no link, image or markup."""
    line = one_line(text, width).replace("`", "'")
    return f"`{line}`" if line else ""


def command(verb: str, run_id: str, rest: str = "") -> str:
    return literal(f"timeward {verb} {shlex.quote(run_id)} {rest}", _ID_CHARS)


def attempt_summary(attempt: Attempt) -> str:
    budget = f"soft {format_duration(attempt.budget.soft_ms)}, hard {format_duration(attempt.budget.hard_ms)}"
    role = "" if attempt.role in ("call", "model") else f"{attempt.role}, "
    main = attempt.call.name if attempt.role in MODEL_ROLES else main_argument(attempt.call.input)
    return f"step {attempt.step}, {role}attempt {attempt.number}, {budget} {literal(main, 60)}".strip()


def awaited_attempt(attempt: Attempt, now_ms: int) -> str:
    """An attempt that is about to begin. Its deadline is a clock time, since the page does not count down."""
    name = literal(attempt.call.name, 64)
    if attempt.check_only:
        return f"a worker to check the call to {name}"
    main = literal(main_argument(attempt.call.input), 100)
    what = f"the model {name}" if attempt.role in MODEL_ROLES else f"{name} {main}".strip()
    deadline = format_time(now_ms + attempt.budget.soft_ms)
    return f"{what}, attempt {attempt.number}, until its deadline at {deadline} (later, if it had to queue)"


def run_summary(agent: str, task: str) -> str:
    return f"A run of the agent {literal(agent, 60)} {literal(task, 80)}".strip()


def about_run(run_id: str) -> str:
    """What a run's page says of it whatever happens, and with no worker."""
    return (
        "This is a timeward run. Each activity is one attempt at the model or at a tool.\n\n"
        f"- {command('show', run_id)} says what it waits for, or how it ended.\n"
        f"- {command('report', run_id, '-o report.html')} writes its steps as one page.\n"
        f"- {command('approve', run_id)}, `deny`, `answer` and `send` reply to it. So do signals of those names.\n"
        f"- {command('resume', run_id)} goes on with it, if it has no worker or has stopped short.\n"
        f"- {command('cancel', run_id)} ends it and its tools.\n"
        f"- {command('fork', run_id, '--at STEP')} goes back to a step. "
        "A Reset past a write stops the run, and `resume` then forks it.\n\n"
        f"{_SIGNALS_MAY_BE_REFUSED}"
    )


def dead_letter_summary(failed: FailedCall) -> str:
    return f"dead letter: {literal(failed.call.name, 64)} {failed.failure or 'cancelled'}"


def about_dead_letter(entry: str, failed: FailedCall) -> str:
    """What a dead letter's page says of it, and of how to settle it."""
    doubt = " It may have had its effect." if failed.outcome_unknown else ""
    stopped = f" Then {command('resume', failed.run)} goes on with its run." if failed.escalated else ""
    return (
        f"A call to {literal(failed.call.name, 64)} failed in step {failed.step} of {literal(failed.run, _ID_CHARS)}."
        f"{doubt} {literal(failed.error, 300)}\n\n"
        f"{_block(exactly(failed.call.input, indent=2))}\n\n"
        f"This workflow stays open until a person settles it.{stopped}\n\n"
        f"- {command('dlq redrive', entry)} runs the call again. "
        'So does the signal `redrive` with `{"by": "NAME"}`.\n'
        f"- {command('dlq discard', entry)} closes it. So does the signal `discard` with the same data.\n\n"
        f"{_SIGNALS_MAY_BE_REFUSED}"
    )


def approval_summary(approval: Approval) -> str:
    """One line for the timeline, which needs no worker."""
    if approval.question:
        what = f"an answer to {literal(approval.question, 100)}"
    else:
        what = f"approval of {literal(approval.tool, 64)} {literal(exactly(approval.input), 100)}"
    return f"{what}, call {literal(approval.call, 128)}, until {format_time(approval.expires_at)}"


def awaited_person(run_id: str, approval: Approval, *, with_token: bool, sealed: bool) -> str:
    """The exact arguments or the question, its deadline, and how to reply."""
    data = {"call": approval.call, **({"token": approval.token} if with_token else {}), "by": "NAME"}
    if approval.question:
        what = "an answer to this question"
        lines = [*approval.question.splitlines(), *(f"- {choice}" for choice in approval.choices)]
        shown = "\n".join(textwrap.fill(line, 70) for line in lines)
        verb = "answer"
        data["text"] = "TEXT"
    else:
        what = f"approval of {literal(approval.tool, 64)}{', with no sandbox' if approval.unconfined else ''}"
        shown = exactly(approval.input, indent=2)
        verb = "approve"
    asker = "" if approval.run == run_id else f", for the sub-agent {literal(approval.run, _ID_CHARS)}"
    options = f"{'TEXT ' if approval.question else ''}--call {shlex.quote(approval.call)}"
    by_signal = f"Or send the signal `{verb}` or `deny` with:\n\n{_block(json.dumps(data))}"
    return (
        f"**Waiting for** {what}{asker}, until {format_time(approval.expires_at)}\n\n"
        f"{_block(shown)}\n\n"
        f"Reply with {command(verb, run_id, options)} or `timeward deny`, or in `timeward ui`. "
        f"{'This server refuses a signal that is typed here.' if sealed else by_signal}"
    )


def _block(text: str) -> str:
    """A code block that nothing in the text can close."""
    shown = clip(inert(text), _BLOCK_CHARS)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", shown))])
    rest = "\n\nThat is cut short. `timeward ui` has all of it." if len(text) > _BLOCK_CHARS else ""
    return f"{fence}\n{shown}\n{fence}{rest}"
