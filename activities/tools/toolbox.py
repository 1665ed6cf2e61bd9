"""One attempt at a tool of any kind: validate, queue, fetch secrets, fence, run, classify, scrub."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from time import monotonic
from typing import TYPE_CHECKING

from ...config.definition import Definition, Tool
from ...core.budget import PREPARATION_MS
from ...core.classify import by_rules
from ...core.errors import InvalidInputError, PermanentError, ToolError
from ...core.manifest import ToolSpec, server_of
from ...core.outcome import TAIL_CHARS, Outcome
from ...core.scrub import scrub
from ...core.typed import checker
from ..endings import never_began, raised
from ..ladder import unless_halted
from ..live import Live
from .builtins import Builtins
from .command import Commands
from .python import Functions
from .shared import Shared
from .work import Runner, Work

if TYPE_CHECKING:
    from .mcp import McpServer


class Toolbox:
    def __init__(self, definition: Definition, shared: Shared) -> None:
        self._definition, self._shared, self._tools = definition, shared, dict(definition.tools)
        self._functions, self.builtins = Functions(definition, shared), Builtins(shared)
        self._runners: dict[str, Runner] = {
            "command": Commands(shared),
            "python": self._functions,
            "builtin": self.builtins,
        }
        self._servers: dict[str, McpServer] = {}
        self._checks: dict[str, Callable[[object], str]] = {}

    def prepare(self) -> None:
        """The slow imports, and the processes that should be warm by the first call."""
        definition, kinds = self._definition, {tool.spec.kind for tool in self._tools.values()}
        self._functions.warm()
        if kinds & {"command", "builtin"} or any(server.command for server in definition.file.mcp.values()):
            self._shared.pool.warm()
        self._checks = {name: checker(tool.spec.schema) for name, tool in self._tools.items()}
        if "http" in kinds:
            from .http import Requests

            self._runners["http"] = Requests()
        if definition.file.mcp:
            from .mcp import McpServer

            self._servers = {name: McpServer(name, definition, self._shared) for name in definition.file.mcp}

    async def close(self) -> None:
        await asyncio.gather(*(runner.close() for runner in (*self._runners.values(), *self._servers.values())))

    async def discover(self) -> tuple[dict[str, ToolSpec], dict[str, str]]:
        """The tools of the MCP servers, and by server what kept one from starting."""
        specs: dict[str, ToolSpec] = {}
        problems: dict[str, str] = {}
        found = await asyncio.gather(*map(self._discover, self._servers), return_exceptions=True)
        for name, tools in zip(self._servers, found, strict=True):
            if isinstance(tools, BaseException):
                problems[name] = scrub(raised(tools, self._shared.keeping()).text)
            else:
                specs |= {tool.spec.name: tool.spec for tool in tools}
        return specs, problems

    async def attempt(self, live: Live, fence: Callable[[], Awaitable[None]]) -> Outcome:
        began, tool = monotonic(), None
        try:
            tool = await self._tool(live)
            if problem := self._checks[tool.spec.name](live.attempt.call.input):
                raise InvalidInputError(problem)
            outcome = Outcome() if live.attempt.check_only else await self._in_turn(tool, live, fence)
        except Exception as error:
            outcome = replace(raised(error, self._shared.keeping()), duration_ms=round((monotonic() - began) * 1000))
            refused = isinstance(error, ToolError)
            outcome = replace(outcome, tail="") if refused else replace(outcome, unknown=live.began is not None)
        if outcome.ok:
            return outcome
        if outcome.failure == "timeout" and outcome.killed:
            # The test kit fires deadlines early, and they cost what the real ones would.
            outcome = replace(outcome, duration_ms=max(outcome.duration_ms, live.attempt.budget.soft_ms))
        outcome = by_rules(outcome, tool.rules if tool and outcome.failure != "invalid_input" else ())
        return replace(outcome, text=scrub(outcome.text), tail=outcome.tail or outcome.text[-TAIL_CHARS:])

    async def _discover(self, name: str, *, again: bool = True) -> list[Tool]:
        server = self._servers[name]
        try:
            tools = await server.discover()
        except ToolError as error:
            if again and error.failure == "unavailable":
                return await self._discover(name, again=False)
            raise
        self._tools |= tools
        self._checks |= {name: checker(server.schema(name)) for name in tools}
        return list(tools.values())

    async def _tool(self, live: Live) -> Tool:
        name = live.attempt.call.name
        if name not in self._tools and (server := server_of(name)) in self._servers:
            await unless_halted(live, self._discover(server, again=False), PREPARATION_MS / 2000)
        if name not in self._tools:
            raise PermanentError(f"This worker's agent has no tool {name}.")
        return self._tools[name]

    async def _in_turn(self, tool: Tool, live: Live, fence: Callable[[], Awaitable[None]]) -> Outcome:
        arrived, attempt = monotonic(), live.attempt
        async with AsyncExitStack() as held:
            live.queued = bool(tool.slots)
            admitted = not tool.slots or await unless_halted(
                live, self._take_slots(tool, held), max(1, attempt.left.ms) / 1000
            )
            live.queued, queued_ms = False, round((monotonic() - arrived) * 1000) if tool.slots else 0
            if admitted:
                outcome = await self._run(tool, live, fence)
            else:
                waited = Outcome("It did not run: the step's time ran out while it waited for its turn.", "timeout")
                outcome = never_began(live.halted) if live.halted else waited
        return replace(outcome, queued_ms=0 if outcome.failure == "worker_lost" else queued_ms)

    async def _take_slots(self, tool: Tool, held: AsyncExitStack) -> None:
        for name, limit in tool.slots.items():
            await held.enter_async_context(self._shared.slots.setdefault((name, limit), asyncio.Semaphore(limit)))

    async def _run(self, tool: Tool, live: Live, fence: Callable[[], Awaitable[None]]) -> Outcome:
        spec, shared = tool.spec, self._shared
        secrets = await shared.secrets(tool.section.secrets, tool.folder) if tool.section.secrets else {}
        if live.attempt.fenced:
            await fence()
        work = Work(tool, live, self._definition.workspace, secrets, shared.keeping(live.attempt.output_chars))
        kind = "python" if tool.function else spec.kind
        runner = self._servers[server_of(spec.name)] if kind == "mcp" else self._runners[kind]
        return await runner.run(work)
