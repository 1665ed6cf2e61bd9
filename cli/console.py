"""A person at the terminal while a run goes on: approval prompts, typed lines and Ctrl-C."""

import asyncio
import os
import signal
import sys
import termios
import threading
from collections.abc import Awaitable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from ..client.hosting import Hosting
from ..client.runs import Runs
from ..core.errors import TimewardError
from ..core.events import Event
from ..core.journal import Approval
from ..core.terminal import exactly
from ..history.result import RunResult
from ..worker.connection import connect
from .progress import Progress

_UNCONFINED_CHOICES = ", with no sandbox? [y = yes, a = yes for this run, N = no] "


def interactive() -> bool:
    with suppress(OSError):
        return sys.stderr.isatty() and os.tcgetpgrp(0) == os.getpgrp()
    return False


def _outlast_the_terminal() -> None:
    """Go on when the terminal closes, with nowhere for what would have been shown there."""
    on_terminal = [stream for stream in (0, 1, 2) if os.isatty(stream)]

    def leave_it(*_: object) -> None:
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in on_terminal:
            os.dup2(nowhere, stream)
        os.close(nowhere)

    signal.signal(signal.SIGHUP, leave_it)


class Console:
    """Takes a run's events: it shows each, and asks the person at the terminal for approvals."""

    def __init__(self, *, many: bool = False, verbose: bool = False, asks: bool = True) -> None:
        Hosting.has_terminal = asks and interactive()
        self.progress = Progress(many=many, verbose=verbose)
        _outlast_the_terminal()
        self._reading: asyncio.Future[bytes] | None = None
        self._prompts: dict[str, asyncio.Task[None]] = {}
        self._turn = asyncio.Lock()

    def __call__(self, event: Event) -> None:
        self.progress(event)
        if event.approval and interactive() and event.approval.token not in self._prompts:
            self._prompts[event.approval.token] = asyncio.create_task(self._ask(event.approval))
        elif event.verdict and (prompt := self._prompts.get(event.verdict.token)):
            prompt.cancel()

    async def read_line(self, prompt: str) -> str | None:
        """Prompt for a line. Returns None at the end of input."""
        self.progress.screen.write(prompt)
        if self._reading is None:
            line: Future[bytes] = Future()
            threading.Thread(target=lambda: line.set_result(_read_line()), daemon=True).start()
            self._reading = asyncio.wrap_future(line)
        typed = await asyncio.shield(self._reading)
        self._reading = None
        # The person's Enter has ended the line.
        self.progress.screen.mid_line = False
        return typed.decode("utf-8-sig", errors="replace").rstrip("\r\n") if typed else None

    async def confirm(self, question: str) -> bool:
        return (await self._answer_to(f"{question} [y/N] ")).lower() in ("y", "yes")

    async def _answer_to(self, question: str) -> str:
        # What was typed before the question was shown is no answer to it.
        with suppress(termios.error):
            termios.tcflush(0, termios.TCIFLUSH)
        self._reading = None if self._reading and self._reading.done() else self._reading
        return (await self.read_line(question) or "").strip()

    async def until_interrupted[T](self, work: Awaitable[T], notice: str = "") -> T | None:
        """Await the work. Ctrl-C cancels it and waits for it to wind up, and a second one leaves at once."""
        task = asyncio.ensure_future(work)
        loop = asyncio.get_running_loop()

        def interrupt() -> None:
            loop.add_signal_handler(signal.SIGINT, os._exit, 1)
            task.cancel()
            self.progress.screen.line(notice)

        loop.add_signal_handler(signal.SIGINT, interrupt)
        try:
            await asyncio.wait((task,))
        finally:
            loop.remove_signal_handler(signal.SIGINT)
        with suppress(asyncio.CancelledError):
            return task.result()
        return None

    async def drive(self, work: Awaitable[RunResult[Any]], as_json: bool) -> int:
        """See a run through, print its result, and return the exit code."""
        result = await self.until_interrupted(work, "[warn] cancelling the run; Ctrl-C again leaves it as it is")
        if not result and not self.progress.run:
            return 1
        result = result or await Runs().status(self.progress.run or "")
        return self.progress.conclude(result, as_json, (await connect()).link(result.id))

    async def _ask(self, approval: Approval) -> None:
        async with self._turn:
            # Its verdict may be among the events that came with it.
            await asyncio.sleep(0.1)
            self.progress.prompting = True
            try:
                with suppress(TimewardError):
                    await (self._put_question(approval) if approval.question else self._ask_approval(approval))
            finally:
                self.progress.prompting = False

    async def _ask_approval(self, approval: Approval) -> None:
        choices = _UNCONFINED_CHOICES if approval.unconfined else "? [y/N] "
        answer = (await self._answer_to(f"Run {approval.tool} with {exactly(approval.input)}{choices}")).lower()
        # A terminal that closes has not said no.
        if answer or interactive():
            for_run = approval.unconfined and answer in ("a", "all", "yes for this run")
            await asyncio.shield(
                Runs().decide(approval.run, approval, approved=for_run or answer in ("y", "yes"), for_run=for_run)
            )

    async def _put_question(self, asked: Approval) -> None:
        numbered = {str(number): choice for number, choice in enumerate(asked.choices, start=1)}
        for number, choice in numbered.items():
            self.progress.screen.line(f"  {number}. {choice}")
        while interactive():
            if answer := await self._answer_to("Your answer: "):
                answer = answer if answer in asked.choices else numbered.get(answer, answer)
                await asyncio.shield(Runs().answer(asked.run, answer, asked))
                return


def _read_line() -> bytes:
    """Read a line, unbuffered: a thread that waits inside `sys.stdin` holds a lock that Python needs to exit."""
    with suppress(OSError), open(0, "rb", buffering=0, closefd=False) as keyboard:
        return keyboard.readline(2_000_000)
    return b""
