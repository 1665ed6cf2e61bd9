"""Tools that an MCP server provides."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from time import monotonic, time_ns

from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from ...config.definition import Definition
from ...core.budget import PREPARATION_MS
from ...core.errors import ToolError, UnavailableError
from ...core.mask import Mask
from ...core.outcome import Outcome
from ..capture import Capture
from ..endings import never_began, raised
from ..ladder import unless_halted, within_budget
from .environment import ToolEnvironment
from .mcp_listing import Listing, check_named_tools, listing_of
from .mcp_results import outcome_of
from .mcp_session import Dialect, Session
from .work import Work

_FORGOTTEN = Outcome("Its server had forgotten the session.", "unavailable")
_LEAST_PROBE_S = 0.5
_RELIST_S = 2
_PROGRESS_CHARS = 100_000


class McpServer:
    """The runner of one MCP server's tools. It starts the server, and starts it again when it has to."""

    def __init__(self, name: str, definition: Definition, environment: ToolEnvironment) -> None:
        self.changed_at = 0
        """When its tools were last seen to differ from those before."""
        self._name = name
        self._definition = definition
        self._environment = environment
        self._section = definition.file.mcp[name]
        self._session: Session | None = None
        self._dialect: Dialect = "current"
        self._listing: Listing | None = None
        self._own_names: dict[str, str] = {}

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def discover(self) -> Listing:
        """The server's tools. Raises `ToolError` if it does not start and list them in time."""
        problems: list[UnavailableError] = []
        for dialect in self._dialects():
            try:
                session = await self._connect(dialect)
                listing = await self._list_or_close(session)
            except UnavailableError as problem:
                problems.append(problem)
                continue
            self._dialect = session.dialect
            return listing
        # The second try has met the server without the first's request for its version. A third is only a guess.
        raise problems[1]

    async def look_for_changes(self) -> None:
        """List the tools again if they may have changed. A server that is busy or gone keeps those that it had."""
        if (session := self._session) and session.alive and session.may_have_changed:
            with suppress(Exception):
                await asyncio.wait_for(self._list(session), _RELIST_S)

    async def run(self, work: Work) -> Outcome:
        running = work.running
        began = monotonic()
        connecting = asyncio.ensure_future(self._connect(self._dialect))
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
                session = await self._connect(self._dialect)
            except ToolError:
                return _FORGOTTEN
            return await self._call(session, work, capture)

        outcome = await within_budget(running, call, capture.tail)
        if not outcome.killed:
            return outcome
        probed = monotonic()
        try:
            async with asyncio.timeout(max(_LEAST_PROBE_S, running.attempt.budget.grace_ms / 1000)):
                await session.probe()
        except Exception:
            await session.close()
            outcome = replace(outcome, text=f"{outcome.text}\nIts server no longer answered, and is restarted.")
        return replace(outcome, duration_ms=outcome.duration_ms + round((monotonic() - probed) * 1000))

    def _dialects(self) -> Iterator[Dialect]:
        """Those to try in turn. The last is tried only if the server has turned a POST away."""
        yield self._dialect
        yield "legacy" if self._dialect == "current" else "current"
        if self._session and self._session.refuses_posts:
            yield "sse"

    async def _connect(self, dialect: Dialect) -> Session:
        old = session = self._session
        if not session or not session.alive:
            session = self._session = Session(self._name, dialect, self._environment, self._definition)
            if old:
                await old.close()
        await session.ready()
        return session

    async def _list_or_close(self, session: Session) -> Listing:
        try:
            return await asyncio.wait_for(self._list(session), self._section.start_timeout_ms / 1000)
        except ToolError:
            raise
        except Exception as error:
            await session.close()
            cause = raised(error, self._environment.output_rules()).text
            raise session.login_problem() or UnavailableError(f"its server did not list its tools: {cause}") from None

    async def _list(self, session: Session) -> Listing:
        listed = await session.tools()
        instructions = Mask(self._environment.known_secrets).text(session.instructions)
        listing = await asyncio.to_thread(listing_of, self._name, listed, instructions, self._definition)
        # A tool that the server has had may go away later.
        check_named_tools(self._name, self._own_names | listing.own_names, self._definition)
        if self._listing and listing != self._listing:
            self.changed_at = time_ns() // 1_000_000
        self._listing = listing
        self._own_names |= listing.own_names
        return listing

    async def _call(self, session: Session, work: Work, capture: Capture) -> Outcome:
        running = work.running

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            running.progress()
            counted = f"{progress:g} of {total:g}" if total else f"{progress:g}"
            capture.feed(f"{(message or counted)[:_PROGRESS_CHARS]}\n".encode(errors="replace"))
            running.show_line(capture.line())

        try:
            arguments = work.tool.own_arguments(running.attempt.call.input)
            result = await session.call(self._own_names[work.tool.spec.name], arguments, on_progress)
        except SessionNotFoundError:
            await session.close()
            return _FORGOTTEN
        except Exception as error:
            if isinstance(error, ConnectionClosedError) or not session.alive:
                await session.close()
                return Outcome("Its server ended, or was restarted, during the call.", "unavailable", unknown=True)
            if problem := session.login_problem():
                # The next session fetches its secrets again.
                await session.close()
                return Outcome(f"It failed: {problem}.", "unavailable", unknown=True)
            outcome = raised(error, work.output_rules)
            refused = isinstance(error, MCPError) and error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
            return replace(outcome, tail="", unknown=not refused)
        return await asyncio.to_thread(outcome_of, result, work.output_rules)
