"""Tools that are a Python function: in a supervised process, or inline in the worker."""

import asyncio
import contextvars
import inspect
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from ...config.definition import Definition, Tool
from ...config.policies import is_predicate
from ...config.signature import Signature
from ...core.classify import of_function
from ...core.errors import TimewardError
from ...core.outcome import Outcome
from ..capture import Capture
from ..endings import raised
from ..ladder import within_budget
from ..processes.functions import Packed, pickled
from ..processes.messages import Invocation
from ..processes.pool import Pool
from ..results import gathered, returned
from .environment import ToolEnvironment
from .work import Work

_FALSE = ("false", "0", "0.0", "[]", "{}", "False")
_LONG_RESULT_CHARS = 1_000_000


class Functions:
    """The runner of `python` tools."""

    def __init__(self, definition: Definition, environment: ToolEnvironment) -> None:
        tools = {name: tool for name, tool in definition.tools.items() if tool.function}
        packed = {name: _pack(tool) for name, tool in tools.items() if not tool.inline}
        self._inline = {name: Signature(tool.function) for name, tool in tools.items() if tool.inline and tool.function}
        # These are the user's own functions, which expect the program's whole environment.
        self._pool = Pool(os.environ, packed)
        self._deps = environment.deps
        self._needs_pool = bool(packed)

    def warm(self) -> None:
        if self._needs_pool:
            self._pool.warm()

    async def close(self) -> None:
        await self._pool.close()

    async def run(self, work: Work) -> Outcome:
        name = work.tool.spec.name
        if work.tool.inline:
            outcome = await self._run_inline(work, self._inline[name])
        else:
            invocation = Invocation(name, work.running.attempt.call.input, work.context, cwd=work.cwd, env=work.env)
            outcome = await work.supervised(self._pool, invocation)
        # A predicate that forgot to return anything asks a person.
        if outcome.ok and is_predicate(name) and outcome.text in _FALSE:
            return replace(outcome, text="false")
        return of_function(outcome)

    async def _run_inline(self, work: Work, signature: Signature) -> Outcome:
        running = work.running
        function = work.tool.function
        assert function
        loop = asyncio.get_running_loop()
        capture = Capture(replace(work.output_rules, folder=None))
        stopped = threading.Event()
        soft_s = running.attempt.budget.soft_ms / 1000

        def show(line: str) -> None:
            running.progress()
            capture.feed(f"{line}\n".encode(errors="replace"))
            running.show_line(capture.line())

        def report(line: str) -> None:
            if not stopped.is_set():
                loop.call_soon_threadsafe(show, line)

        context = replace(
            work.context,
            deps=self._deps,
            deadline=time.time() + soft_s,
            _ends_at=time.monotonic() + soft_s,
            _output=report,
            _stopped=stopped.is_set,
        )

        async def call() -> Outcome:
            try:
                bound = signature.bind(running.attempt.call.input, lambda: context)
                if inspect.iscoroutinefunction(function):
                    value = function(**bound)
                else:
                    value = await _in_thread(lambda: function(**bound))
                value = await gathered(value)
                if value is None or (isinstance(value, str) and len(value) < _LONG_RESULT_CHARS):
                    return returned(value, work.output_rules)
                # A generator's own code is still to run, and an image may have to be scaled.
                return await _in_thread(
                    lambda: returned(list(value) if inspect.isgenerator(value) else value, work.output_rules)
                )
            except (Exception, SystemExit) as error:
                return raised(error, work.output_rules)
            finally:
                stopped.set()

        try:
            return await within_budget(running, call, capture.tail)
        finally:
            stopped.set()


def _pack(tool: Tool) -> Packed:
    assert tool.function
    if tool.section.python:
        return Packed(reference=tool.section.python, folder=str(tool.folder))
    try:
        return pickled(tool.function)
    except Exception as error:
        raise TimewardError(
            f"{tool.spec.name} cannot be copied to a process of its own ({error}); "
            'create what it uses inside the function, or give it isolation="inline"'
        ) from None


def _in_thread(function: Callable[[], Any]) -> asyncio.Future[Any]:
    """Call a function on a daemon thread. One that never returns must not fill a pool, or keep the program alive."""
    future: Future[Any] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(RuntimeError(repr(error)) if isinstance(error, StopIteration) else error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    return asyncio.wrap_future(future)
