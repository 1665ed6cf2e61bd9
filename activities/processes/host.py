"""The process in which Python tools run, one call at a time. It stays warm for as long as its calls leave nothing."""

import inspect
import os
import signal
import sys
import threading
import time
from collections.abc import Awaitable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

from ...core.outcome import Outcome
from ..endings import raised, returned
from .functions import Packed
from .messages import Began, Channel, Done, Invocation, Job

if TYPE_CHECKING:
    from asyncio import Runner

_LOST_CHANGE = (
    "It ran, but changed state that it captured. It runs in a process of its own, so that change is lost. "
    'Give the tool isolation="inline" to share state with the program.'
)


class _Terminated(BaseException):
    """Raised at the soft deadline, so that the tool's `finally` blocks run."""


class _Host:
    def __init__(self, channel: Channel, functions: Mapping[str, Packed]) -> None:
        self._channel, self._functions, self._pid = channel, functions, os.getpid()
        self._runner: Runner | None = None

    def serve(self) -> None:
        try:
            while True:
                for job in self._channel.read():
                    assert isinstance(job, Job) and isinstance(job.work, Invocation)
                    done = self._call(job, job.work)
                    _flush()
                    if os.getpid() != self._pid:
                        return
                    self._channel.send(done)
        finally:
            if self._runner:
                self._runner.close()

    def _call(self, job: Job, call: Invocation) -> Done:
        try:
            loaded = self._functions[call.function].loaded
            os.chdir(call.cwd)
        except Exception as error:
            outcome = raised(error, job.keeping)
            return Done(replace(outcome, text=f"It cannot start: {outcome.text}", failure="permanent"), spent=True)
        threads, soft_s = set(threading.enumerate()), job.budget.soft_ms / 1000
        context = replace(call.context, deadline=time.time() + soft_s, _ends_at=time.monotonic() + soft_s)
        before = {name: os.environ.get(name) for name in call.env}
        self._channel.send(Began())
        try:
            os.environ.update(call.env)
            value = loaded.function(**loaded.signature.bind(call.arguments, lambda: context))
            outcome = returned(self._await(value) if inspect.isawaitable(value) else value, job.keeping)
        except _Terminated:
            raise
        except BaseException as error:
            outcome = raised(error, job.keeping)
        for name, old in before.items():
            os.environ.pop(name, None) if old is None else os.environ.update({name: old})
        if loaded.changed:
            return Done(Outcome(_LOST_CHANGE, "tool_error", unknown=True), spent=True)
        return Done(outcome, spent=any(not t.name.startswith("asyncio_") for t in set(threading.enumerate()) - threads))

    def _await(self, awaitable: Awaitable[Any]) -> Any:
        """One loop serves every call, so that a module's client can keep its connections."""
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


def host(channel: Channel, output: int, functions: Mapping[str, Packed]) -> NoReturn:
    try:
        os.setsid()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, _terminate)
        os.dup2(output, 1)
        os.dup2(output, 2)
        _Host(channel, functions).serve()
    finally:
        _flush()
        os._exit(0)


def _terminate(*_: object) -> NoReturn:
    raise _Terminated


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        if stream and not stream.closed:
            stream.flush()
