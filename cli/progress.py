"""A run's events as lines on stderr, with the model's text as it arrives."""

import asyncio
import os
import shlex
import shutil
import sys
from contextlib import suppress
from time import monotonic
from typing import Any

from ..core.duration import format_duration
from ..core.events import Event
from ..core.protocol import Attempt
from ..core.receipt import MODEL_ROLES, Receipt
from ..core.template import as_text
from ..core.terminal import inert, one_line
from ..history.result import RunResult
from .output import counted, dollars, exactly, say, say_json

_TICK_S = 0.5
_PIPE_LINE_EVERY_S = 1


class Progress:
    def __init__(self, *, many: bool = False) -> None:
        self.run: str | None = None
        self.prompting = False
        self._many, self._terminal = many, sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._running: dict[tuple[str, str], tuple[Attempt, float, str]] = {}
        self._told_at: dict[tuple[str, str], float] = {}
        self._on_screen = self._reply = self._last_reply = ""
        """Of the current reply: what has been printed, and what has arrived. A retry may be behind the screen."""
        self._mid_line = self._status = False
        self._tick: asyncio.TimerHandle | None = None

    def __call__(self, event: Event) -> None:
        self.run = self.run or event.run
        key = event.run, event.attempt.call.id if event.attempt else event.receipt.tool_use_id if event.receipt else ""
        if event.type in ("text", "retract", "reply"):
            if event.run == self.run and not self._many:
                self._speak(event)
        elif event.type == "output":
            self._output(event, key)
        else:
            if event.attempt and event.type == "attempt" and event.attempt.role not in MODEL_ROLES:
                self._running[key] = event.attempt, monotonic(), ""
            elif event.receipt:
                self._running.pop(key, None)
                self._told_at.pop(key, None)
            for line in _lines(event):
                self.line(line if event.run == self.run and not self._many else f"{line} ({event.run})")
        self._show_status()

    def line(self, text: str) -> None:
        self.write("\n" * self._mid_line + inert(text) + "\n")

    def write(self, text: str) -> None:
        if text:
            with suppress(OSError):
                sys.stderr.write("\r\x1b[K" * self._status + text)
                sys.stderr.flush()
            self._mid_line, self._status = not text.endswith("\n"), False

    def typed(self) -> None:
        """The person's Enter has ended the line."""
        self._mid_line = False

    def conclude(self, result: RunResult[Any], as_json: bool, link: str | None = None) -> int:
        """Print the result and the summary, and give the exit code."""
        self._running.clear()
        self.write("\n" * self._mid_line or "\r" * self._status)
        self._mid_line = False
        output = as_text(result.output)
        if as_json:
            say_json(result.to_dict())
        elif output and not (output == self._last_reply and os.path.sameopenfile(1, 2)):
            say(output)
        if result.error:
            self.line(f"[warn] {result.error}")
        facts = (
            f"{result.stop_reason} after {counted(result.steps, 'step')}",
            f"confidence {result.confidence}",
            result.usage.total_tokens and f"{result.usage.total_tokens:,} tokens",
            dollars(result.usage.cost_usd),
            f"run {result.id}",
        )
        self.line(f"[summary] {', '.join(fact for fact in facts if fact)}" + (f" {link}" if link else ""))
        return int(result.stop_reason != "end_turn")

    def _speak(self, event: Event) -> None:
        if event.type != "text":
            self._reply = ""
            if event.type == "reply":
                self._speak(Event("text", event.run, event.text))
                self._on_screen, self._reply, self._last_reply = "", "", event.text
                self.write("\n" * self._mid_line)
            return
        self._reply += event.text
        if self._on_screen.startswith(self._reply):
            return
        if not self._reply.startswith(self._on_screen):
            self.line("[retry] the reply above was not finished, and this one replaces it")
            self._on_screen = ""
        self.write(inert(self._reply[len(self._on_screen) :]))
        self._on_screen = self._reply

    def _output(self, event: Event, key: tuple[str, str]) -> None:
        if key not in self._running:
            return
        attempt, began, _ = self._running[key]
        self._running[key] = attempt, began, event.text
        if not self._terminal and event.text and monotonic() - self._told_at.get(key, 0) >= _PIPE_LINE_EVERY_S:
            self._told_at[key] = monotonic()
            self.line(_status(attempt, began, event.text))

    def _show_status(self) -> None:
        if self._tick:
            self._tick.cancel()
        if self._terminal and self._running and not self._mid_line and not self.prompting:
            text = one_line(_status(*next(reversed(self._running.values()))), shutil.get_terminal_size().columns - 1)
            # With wrapping off, wide characters cannot spill into a second line.
            self.write(f"\x1b[?7l\x1b[2m{text}\x1b[0m\x1b[?7h")
            self._mid_line, self._status = False, True
            self._tick = asyncio.get_running_loop().call_later(_TICK_S, self._show_status)


def _status(attempt: Attempt, began: float, line: str) -> str:
    left = attempt.budget.soft_ms - (monotonic() - began) * 1000
    return f"[tool] {attempt.call.name}, {format_duration(left)} left" + (f": {line}" if line else "")


def _lines(event: Event) -> list[str]:
    if event.receipt:
        return receipt_lines(event.receipt)
    if approval := event.approval:
        target = f"{shlex.quote(event.run)} --call {approval.call}"
        return [
            f"[warn] {approval.tool} waits for approval: {exactly(approval.input)}",
            f"[warn] answer with `timeward approve {target}`, or with `deny`",
        ]
    if verdict := event.verdict:
        words = ("approved" if verdict.approved else "denied", verdict.by and f"by {verdict.by}")
        return [f"[warn] {' '.join(filter(None, words))}" + (f": {verdict.note}" if verdict.note else "")]
    if event.type == "signal" and event.attempt:
        return [f"[warn] {event.attempt.call.name}: {event.text} sent"]
    if event.attempt and event.attempt.role not in MODEL_ROLES:
        return _attempt_lines(event.attempt)
    return {"notice": [f"[warn] {event.text}"], "start": [f"[run] {event.run}"]}.get(event.type, [])


def _attempt_lines(attempt: Attempt) -> list[str]:
    times = (
        attempt.left.task_ms,
        attempt.left.step_ms,
        attempt.budget.hard_ms,
        attempt.budget.soft_ms,
        attempt.budget.grace_ms,
    )
    role = "" if attempt.role == "call" else f" ({attempt.role})"
    main = one_line(as_text(next(iter(attempt.call.input.values()), "")), 100)
    return [
        "[budget] task {}, step {}, tool {}: soft {}, grace {}".format(*map(format_duration, times)),
        f"[tool] {attempt.call.name}{role} attempt {attempt.number}" + (f": {main}" if main else ""),
    ]


def receipt_lines(receipt: Receipt) -> list[str]:
    lines, name = list[str](), one_line(receipt.tool, 100)
    took, tail = format_duration(receipt.duration_ms), one_line(receipt.last_line, 160)
    if receipt.result == "ok":
        return [] if receipt.role in MODEL_ROLES else [f"[tool] {name} ok in {took}"]
    tag, doubt = "warn" if receipt.role in MODEL_ROLES else "tool", ", outcome unknown" * receipt.outcome_unknown
    lines.append(f"[{tag}] {name} {receipt.failure or 'cancelled'} after {took}{doubt}" + (f": {tail}" if tail else ""))
    if receipt.decision == "retry":
        lines.append(
            f"[retry] {name}, {receipt.reason}"
            + (f", in {format_duration(receipt.backoff_ms)}" if receipt.backoff_ms else "")
        )
    if receipt.dead_letter:
        stops = "the run stops for an operator" if receipt.decision == "escalate" else f"{name} is quarantined"
        lines.append(f"[dlq] filed {receipt.dead_letter}; {stops}")
    if receipt.fallback:
        lines.append(f"[fallback] {name} -> {receipt.fallback}: {receipt.reason}")
    return lines
