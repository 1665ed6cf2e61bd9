"""The process in which Python tools run, one call at a time. It stays warm for as long as its calls leave nothing."""

import inspect
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Awaitable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

from ...core.outcome import Outcome
from ..endings import raised
from ..results import gathered, returned
from .functions import Packed
from .messages import Began, Channel, Finished, Invocation, Job

if TYPE_CHECKING:
    from asyncio import Runner

_LOST_CHANGE = (
    "It ran, but changed state that it captured. It runs in a process of its own, so that change is lost. "
    'Give the tool isolation="inline" to share state with the program.'
)


class _Terminated(BaseException):
    """Raised at the soft deadline, so that the tool's `finally` blocks run."""


class _Interpreter:
    def __init__(self, channel: Channel, functions: Mapping[str, Packed]) -> None:
        self._channel = channel
        self._functions = functions
        self._pid = os.getpid()
        self._runner: Runner | None = None

    def serve(self) -> None:
        try:
            while True:
                for job in self._channel.read():
                    assert isinstance(job, Job) and isinstance(job.work, Invocation)
                    finished = self._call(job, job.work)
                    _flush()
                    # A tool that forks comes back here twice.
                    if os.getpid() != self._pid:
                        return
                    self._channel.send(finished)
        finally:
            if self._runner and not _pool_is_busy():
                self._runner.close()

    def _call(self, job: Job, call: Invocation) -> Finished:
        try:
            loaded = self._functions[call.function].loaded
            os.chdir(call.cwd)
        except Exception as error:
            outcome = raised(error, job.output_rules)
            outcome = replace(outcome, text=f"It cannot start: {outcome.text}", failure="permanent", unknown=False)
            return Finished(outcome, reusable=False)
        threads_before = set(threading.enumerate())
        env_before = {name: os.environ.get(name) for name in call.env}
        soft_s = job.budget.soft_ms / 1000
        context = replace(call.context, deadline=time.time() + soft_s, _ends_at=time.monotonic() + soft_s)
        self._channel.send(Began())
        try:
            os.environ.update(call.env)
            value = loaded.function(**loaded.signature.bind(call.arguments, lambda: context))
            if inspect.isawaitable(value) or inspect.isasyncgen(value):
                value = self._await(gathered(value))
            outcome = returned(list(value) if inspect.isgenerator(value) else value, job.output_rules)
        except _Terminated:
            raise
        except BaseException as error:
            outcome = raised(error, job.output_rules)
        _restore(env_before)
        if loaded.changed:
            return Finished(Outcome(_LOST_CHANGE, "tool_error", unknown=True), reusable=False)
        return Finished(outcome, reusable=not _left_a_thread(threads_before))

    def _await(self, awaitable: Awaitable[Any]) -> Any:
        """Run an async tool. One loop serves every call, so that a module's client can keep its connections."""
        import asyncio

        async def alone() -> Any:
            try:
                return await awaitable
            finally:
                left = asyncio.all_tasks() - {asyncio.current_task()}
                for task in left:
                    task.cancel()
                await asyncio.gather(*left, return_exceptions=True)

        self._runner = self._runner or asyncio.Runner()
        return self._runner.run(alone())


def interpret(channel: Channel, output: int, functions: Mapping[str, Packed]) -> NoReturn:
    """Become the interpreter, in a process that a supervisor has just forked."""
    try:
        os.setsid()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, _terminate)
        os.dup2(output, 1)
        os.dup2(output, 2)
        _Interpreter(channel, functions).serve()
    finally:
        _flush()
        os._exit(0)


def _restore(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _left_a_thread(before: set[threading.Thread]) -> bool:
    """Whether a call has left a thread at work. asyncio's own may stay, as long as they are idle."""
    new = set(threading.enumerate()) - before
    return any(not thread.name.startswith("asyncio_") for thread in new) or _pool_is_busy()


def _pool_is_busy() -> bool:
    """Whether a thread of any `ThreadPoolExecutor` is inside a task, as after a `to_thread` that was given up on."""
    if threading.active_count() == 1:
        return False
    # A thread needs a moment to take up a task that is queued, or to leave one that is done.
    time.sleep(0.001)
    return any(
        frame.f_code.co_qualname == "_WorkItem.run"
        for top in sys._current_frames().values()  # pyright: ignore[reportPrivateUsage]
        for frame, _ in traceback.walk_stack(top)
    )


def _terminate(*_: object) -> NoReturn:
    raise _Terminated


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        if stream and not stream.closed:
            stream.flush()
