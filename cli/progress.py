"""A run's events as lines on stderr, with the model's text as it arrives."""

import asyncio
import os
import shlex
from dataclasses import dataclass
from time import monotonic
from typing import Any

from ..core.attempt import MODEL_ROLES, Attempt
from ..core.duration import format_duration, format_time
from ..core.events import Event
from ..core.health import telling
from ..core.receipt import Receipt
from ..core.template import as_text, main_argument
from ..core.terminal import counted, dollars, exactly, inert, one_line
from ..history.result import RunResult
from .output import say, say_json
from .screen import Screen

_TICK_S = 0.5
_PIPE_LINE_EVERY_S = 1


@dataclass
class _Running:
    attempt: Attempt
    began: float
    line: str = ""
    told_at: float = 0

    @property
    def status(self) -> str:
        left = self.attempt.budget.soft_ms - (monotonic() - self.began) * 1000
        status = f"[tool] {self.attempt.call.name}, {format_duration(left)} left"
        return f"{status}: {self.line}" if self.line else status


class _Reply:
    """Prints the model's reply as it arrives. A retry that begins in the same way is not printed twice."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._printed: list[str] = []
        self._ahead = ""
        """What an unfinished try has printed, and this one has not yet come to."""

    def more(self, text: str) -> None:
        shared = min(len(text), len(self._ahead))
        if text[:shared] != self._ahead[:shared]:
            self._screen.line("[retry] the reply above was not finished, and this one replaces it")
            self._screen.write(inert("".join(self._printed)))
            self._ahead = ""
            shared = 0
        self._ahead = self._ahead[shared:]
        self._printed.append(text)
        self._screen.write(inert(text[shared:]))

    def retract(self) -> None:
        self._ahead = "".join(self._printed) + self._ahead
        self._printed = []

    def finish(self) -> None:
        self._printed = []
        self._ahead = ""
        self._screen.end_line()


class Progress:
    """Shows the events of a run. With `many`, of several runs, and then without their text."""

    def __init__(self, *, many: bool = False, verbose: bool = False) -> None:
        self.run: str | None = None
        self.prompting = False
        self.screen = Screen()
        self._many = many
        self._verbose = verbose
        self._questions: set[str] = set()
        """By token."""
        self._reply = _Reply(self.screen)
        self._last_reply = ""
        self._running: dict[tuple[str, str], _Running] = {}
        """By run and call."""
        self._tick: asyncio.TimerHandle | None = None

    def __call__(self, event: Event) -> None:
        self.run = self.run or event.run
        is_own = event.run == self.run and not self._many
        if event.type in ("text", "retract", "reply"):
            if is_own:
                self._speak(event)
        elif event.type == "output":
            self._output(event)
        else:
            for line in (*self._track(event), *self._lines_of(event)):
                self.screen.line(line if is_own else f"{line} ({event.run})")
        self._show_status()

    def conclude(self, result: RunResult[Any], as_json: bool, link: str | None = None) -> int:
        """Print the result and the summary, and return the exit code."""
        self._running.clear()
        self.screen.clear_status()
        self.screen.end_line()
        output = as_text(result.output)
        if as_json:
            say_json(result.to_dict())
        elif output and not (output == self._last_reply and os.path.sameopenfile(1, 2)):
            say(output)
        if result.error:
            self.screen.line(f"[warn] {result.error}")
        facts = (
            f"{result.stop_reason} after {counted(result.steps, 'step')}",
            f"confidence {result.confidence}" if telling(result.confidence, result.stop_reason) else "",
            f"{result.usage.total_tokens:,} tokens" if result.usage.total_tokens else "",
            dollars(result.usage.cost_usd),
            f"run {result.id}",
        )
        summary = f"[summary] {', '.join(filter(None, facts))}"
        self.screen.line(f"{summary} {link}" if link else summary)
        return int(result.stop_reason != "end_turn")

    def _track(self, event: Event) -> list[str]:
        """Note what runs, and return its budget line: before a call whose budget is cut, or after one that fails."""
        if event.type == "attempt" and (attempt := event.attempt) and attempt.role not in MODEL_ROLES:
            self._running[event.run, attempt.call.id] = _Running(attempt, monotonic())
            return [_budget_line(attempt)] if self._verbose or attempt.budget.cut else []
        if event.receipt and (running := self._running.pop((event.run, event.receipt.tool_use_id), None)):
            is_shown = self._verbose or running.attempt.budget.cut
            return [_budget_line(running.attempt)] if event.receipt.failure and not is_shown else []
        return []

    def _lines_of(self, event: Event) -> list[str]:
        if (asked := event.approval) and asked.question:
            self._questions.add(asked.token)
            choices = f" ({' / '.join(asked.choices)})" if asked.choices else ""
            command = f"timeward answer {shlex.quote(event.run)} TEXT --call {asked.call}"
            return [f"[ask] {asked.question}{choices}", f"[ask] answer with `{command}`"]
        if (verdict := event.verdict) and verdict.token in self._questions:
            return [f"[ask] {verdict.by}: {verdict.note or 'declined'}" if verdict.by else f"[ask] {verdict.note}"]
        if waiting := event.waiting:
            until = f"{format_time(waiting.until)}, or `timeward send {shlex.quote(event.run)} TEXT`"
            return [f"[wait] until {until}" + (f": {waiting.reason}" if waiting.reason else "")]
        return _call_lines(event)

    def _speak(self, event: Event) -> None:
        if event.type == "text":
            self._reply.more(event.text)
        elif event.type == "retract":
            self._reply.retract()
        else:
            self._reply.finish()
            self._last_reply = event.text

    def _output(self, event: Event) -> None:
        if not event.attempt or not (running := self._running.get((event.run, event.attempt.call.id))):
            return
        running.line = event.text
        if not self.screen.is_terminal and event.text and monotonic() - running.told_at >= _PIPE_LINE_EVERY_S:
            running.told_at = monotonic()
            self.screen.line(running.status)

    def _show_status(self) -> None:
        if self._tick:
            self._tick.cancel()
        if self.screen.is_terminal and self._running and not self.screen.mid_line and not self.prompting:
            self.screen.show_status(one_line(next(reversed(self._running.values())).status, 300))
            self._tick = asyncio.get_running_loop().call_later(_TICK_S, self._show_status)


def _call_lines(event: Event) -> list[str]:
    if event.receipt:
        return _receipt_lines(event.receipt)
    if approval := event.approval:
        target = f"{shlex.quote(event.run)} --call {approval.call}"
        return [
            f"[warn] {approval.tool} waits for approval: {exactly(approval.input)}",
            f"[warn] answer with `timeward approve {target}`, or with `deny`",
        ]
    if verdict := event.verdict:
        by = f" by {verdict.by}" if verdict.by else ""
        note = f": {verdict.note}" if verdict.note else ""
        return [f"[warn] {'approved' if verdict.approved else 'denied'}{by}{note}"]
    if event.type == "signal" and event.attempt:
        return [f"[warn] {event.attempt.call.name}: {event.text} sent"]
    if event.attempt and event.attempt.role not in MODEL_ROLES:
        return [_attempt_line(event.attempt)]
    return {"notice": [f"[warn] {event.text}"], "start": [f"[run] {event.run}"]}.get(event.type, [])


def _budget_line(attempt: Attempt) -> str:
    budget = attempt.budget
    times = (attempt.left.task_ms, attempt.left.step_ms, budget.hard_ms, budget.soft_ms, budget.grace_ms)
    return "[budget] task {}, step {}, tool {}: soft {}, grace {}".format(*map(format_duration, times))


def _attempt_line(attempt: Attempt) -> str:
    role = "" if attempt.role == "call" else f" ({attempt.role})"
    number = f" attempt {attempt.number}" if attempt.number > 1 else ""
    main = one_line(main_argument(attempt.call.input), 100)
    return f"[tool] {attempt.call.name}{role}{number}" + (f": {main}" if main else "")


def _receipt_lines(receipt: Receipt) -> list[str]:
    name = one_line(receipt.tool, 100)
    took = format_duration(receipt.duration_ms)
    is_model = receipt.role in MODEL_ROLES
    if receipt.result == "ok":
        changed = f"; changed {one_line(', '.join(receipt.changed), 100)}" if receipt.changed else ""
        return [] if is_model else [f"[tool] {name} ok in {took}{changed}"]
    doubt = ", outcome unknown" if receipt.outcome_unknown else ""
    tail = one_line(receipt.last_line, 160)
    failed = f"[{'warn' if is_model else 'tool'}] {name} {receipt.failure or 'cancelled'} after {took}{doubt}"
    lines = [f"{failed}: {tail}" if tail else failed]
    if receipt.decision == "retry":
        wait = f", in {format_duration(receipt.backoff_ms)}" if receipt.backoff_ms else ""
        lines.append(f"[retry] {name}, {receipt.reason}{wait}")
    if receipt.dead_letter:
        stops = "the run stops for an operator" if receipt.decision == "escalate" else f"{name} is quarantined"
        lines.append(f"[dlq] filed {receipt.dead_letter}; {stops}")
    if receipt.fallback:
        lines.append(f"[fallback] {name} -> {receipt.fallback}: {receipt.reason}")
    return lines
