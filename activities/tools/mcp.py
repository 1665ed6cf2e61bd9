"""Tools that an MCP server provides."""

import asyncio
from dataclasses import replace
from time import monotonic

from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from ...config.definition import Definition, Tool
from ...config.tools import mcp_tool
from ...core.budget import PREPARATION_MS
from ...core.errors import PermanentError, ToolError, UnavailableError, suggest
from ...core.manifest import server_of
from ...core.outcome import Json, Outcome
from ...core.terminal import encodable
from ..capture import Capture
from ..endings import never_began, raised
from ..ladder import unless_halted, within_budget
from .environment import ToolEnvironment
from .mcp_session import Session
from .mcp_shapes import object_schema, outcome_of, tool_name
from .work import Work

_FORGOTTEN = Outcome("Its server had forgotten the session.", "unavailable")
_LEAST_PROBE_S = 0.5
_PROGRESS_CHARS = 100_000


class McpServer:
    """The runner of one MCP server's tools. It starts the server, and starts it again when it has to."""

    def __init__(self, name: str, definition: Definition, environment: ToolEnvironment) -> None:
        self._name = name
        self._definition = definition
        self._environment = environment
        self._section = definition.file.mcp[name]
        self._session: Session | None = None
        self._listed: dict[str, types.Tool] = {}

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def discover(self) -> dict[str, Tool]:
        """The server's tools. Raises `ToolError` if it does not start and list them in time."""
        session = await self._connect()
        include = self._section.include
        try:
            async with asyncio.timeout(self._section.start_timeout_ms / 1000):
                listed = await session.tools()
        except Exception as error:
            await session.close()
            raise UnavailableError(
                f"its server did not list its tools: {raised(error, self._environment.output_rules()).text}"
            ) from None
        names = sorted({tool.name for tool in listed})
        named = {tool_name(self._name, tool.name, names): tool for tool in sorted(listed, key=lambda tool: tool.name)}
        # A misspelt entry may have been meant to add an approval, so the server is not used without it.
        entries = [name for name in self._definition.budget_only if server_of(name) == self._name]
        for name in (*entries, *(include or ())):
            if name not in named and name not in names:
                raise PermanentError(f'the agent names "{name}", which its server lacks; {suggest(name, named)}')
        named = {name: tool for name, tool in named.items() if include is None or {name, tool.name} & set(include)}
        self._listed |= named
        return {name: self._tool(name, tool) for name, tool in named.items() if name not in self._definition.tools}

    def schema(self, name: str) -> Json:
        return self._listed[name].input_schema

    async def run(self, work: Work) -> Outcome:
        running = work.running
        began = monotonic()
        connecting = asyncio.ensure_future(self._connect())
        if not await unless_halted(running, connecting, PREPARATION_MS * 0.8 / 1000):
            late = Outcome(
                "Its server did not start in time.", "unavailable", duration_ms=round((monotonic() - began) * 1000)
            )
            return never_began(running.halted) if running.halted else late
        session = connecting.result()
        capture = Capture(replace(work.output_rules, folder=None))

        async def call() -> Outcome:
            nonlocal session
            if (outcome := await self._call(session, work, capture)) is not _FORGOTTEN:
                return outcome
            # The server has refused the call unread, so it is sent once more, in a new session.
            try:
                session = await self._connect()
            except ToolError:
                return _FORGOTTEN
            return await self._call(session, work, capture)

        outcome = await within_budget(running, call, capture.tail)
        if not outcome.killed:
            return outcome
        probed = monotonic()
        try:
            async with asyncio.timeout(max(_LEAST_PROBE_S, running.attempt.budget.grace_ms / 1000)):
                await session.client.list_tools()
        except Exception:
            await session.close()
            outcome = replace(outcome, text=f"{outcome.text}\nIts server no longer answered, and is restarted.")
        return replace(outcome, duration_ms=outcome.duration_ms + round((monotonic() - probed) * 1000))

    async def _connect(self) -> Session:
        old = session = self._session
        if not session or not session.alive:
            definition = self._definition
            session = self._session = Session(self._section, self._environment, definition.folder, definition.workspace)
            if old:
                await old.close()
        await session.ready()
        return session

    async def _call(self, session: Session, work: Work, capture: Capture) -> Outcome:
        running = work.running

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            running.progress()
            counted = f"{progress:g} of {total:g}" if total else f"{progress:g}"
            capture.feed(f"{(message or counted)[:_PROGRESS_CHARS]}\n".encode(errors="replace"))
            running.show_line(capture.line())

        try:
            name = self._listed[work.tool.spec.name].name
            result = await session.client.call_tool(name, running.attempt.call.input, progress_callback=on_progress)
        except SessionNotFoundError:
            await session.close()
            return _FORGOTTEN
        except Exception as error:
            if isinstance(error, ConnectionClosedError) or not session.alive:
                await session.close()
                return Outcome("Its server ended, or was restarted, during the call.", "unavailable", unknown=True)
            outcome = raised(error, work.output_rules)
            refused = isinstance(error, MCPError) and error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
            return replace(outcome, tail="", unknown=not refused)
        return await asyncio.to_thread(outcome_of, result, work.output_rules, running.attempt.image_bytes)

    def _tool(self, name: str, listed: types.Tool) -> Tool:
        hinted = self._section.trust_hints and listed.annotations and listed.annotations.read_only_hint
        tool = mcp_tool(self._definition.file, name, self._definition.folder, reads=bool(hinted))
        description = encodable(tool.spec.description or listed.description or listed.title or "")
        return replace(
            tool, spec=replace(tool.spec, description=description, schema=object_schema(listed.input_schema))
        )
