"""One connection to an MCP server, which for stdio includes the server's supervised process."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, cast

import httpx2
import mcp
from mcp import types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from ...config.definition import Definition
from ...config.sandboxes import server_sandbox
from ...core.budget import Budget
from ...core.errors import PermanentError, ToolError, UnavailableError
from ...core.outcome import Json
from ...core.tasks import alongside
from ...core.template import expand, fill_header, fill_url
from ..endings import raised
from ..processes.messages import Finished, Job, Stop
from ..processes.pool import Supervisor
from .environment import ToolEnvironment
from .mcp_stdio import MESSAGE_BYTES, stdio_transport

Dialect = Literal["current", "legacy", "sse"]
"""How a session begins: by asking for the server's version, by `initialize` at once, or on the old SSE transport."""
OnProgress = Callable[[float, float | None, str | None], Awaitable[None]]
_MOST_TOOLS = 2000
_UNTIL_STOPPED = Budget(10**13, 500, 10**13)
_AS_SENT = "timeward/as-sent"
_NEEDS_OAUTH = (
    "its server asks for a login (HTTP {}), and timeward does not sign in with OAuth; give it a token in `headers`, "
    "or reach it through a bridge on stdio, such as mcp-remote"
)


@dataclass(frozen=True)
class _Process:
    supervisor: Supervisor
    finished: asyncio.Future[Finished]


class Session:
    """One connection to a server. The SDK must be entered and left in one task, so a task of its own holds it."""

    _client: mcp.Client

    def __init__(self, name: str, dialect: Dialect, environment: ToolEnvironment, definition: Definition) -> None:
        self.dialect: Dialect = dialect
        self.may_have_changed = True
        """Whether its tools may differ from those that were last listed."""
        self._name = name
        self._section = definition.file.mcp[name]
        self._environment = environment
        self._definition = definition
        self._process: _Process | None = None
        self._http_status = 0
        self._called: set[str] = set()
        self._closing = asyncio.Event()
        self._ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._holder = asyncio.create_task(self._hold())

    @property
    def alive(self) -> bool:
        return not (self._closing.is_set() or self._holder.done() or (self._process and self._process.finished.done()))

    @property
    def instructions(self) -> str:
        return self._client.instructions or ""

    @property
    def refuses_posts(self) -> bool:
        return self._http_status in (400, 404, 405)

    def login_problem(self) -> PermanentError | None:
        """What to say if the server has turned the last request away for want of a login."""
        return PermanentError(_NEEDS_OAUTH.format(self._http_status)) if self._http_status in (401, 403) else None

    async def ready(self) -> None:
        """Raises `ToolError` if the server did not start."""
        await asyncio.shield(self._ready)

    async def probe(self) -> None:
        await self._client.list_tools()

    async def tools(self) -> list[Json]:
        """The server's tools, as it sent them."""
        self.may_have_changed = False
        try:
            return await self._all_pages()
        except BaseException:
            self.may_have_changed = True
            raise

    async def _all_pages(self) -> list[Json]:
        tools: list[Json] = []
        cursors: list[str | None] = [None]
        while len(tools) < _MOST_TOOLS:
            page = await self._client.list_tools(cursor=cursors[-1])
            tools += _named_tools(_as_sent(page))
            if not page.next_cursor or page.next_cursor in cursors:
                break
            cursors.append(page.next_cursor)
        return tools

    async def call(self, tool: str, arguments: Json, on_progress: OnProgress) -> Json:
        """A call's result, as the server sent it."""
        result = await self._client.call_tool(tool, arguments, progress_callback=cast(Any, on_progress))
        # Some servers add tools when one is first used, and their word of that does not always arrive.
        self.may_have_changed |= tool not in self._called
        self._called.add(tool)
        return _as_sent(result)

    async def close(self) -> None:
        self._closing.set()
        await self._end_process()
        if not self._ready.done() or not (await asyncio.wait((self._holder,), timeout=0.5))[0]:
            self._holder.cancel()

    async def _hold(self) -> None:
        seconds = self._section.start_timeout_ms / 1000
        problem: ToolError = UnavailableError("it was stopped as it started")
        try:
            async with AsyncExitStack() as stack:
                async with asyncio.timeout(seconds):
                    client = mcp.Client(
                        await self._transport(stack),
                        mode="auto" if self.dialect == "current" else "legacy",
                        cache=None,
                        middleware=[_keep_as_sent],
                        message_handler=self._hear,
                        # Checking a result can send another request, whose failure would pass for the call's own.
                        validate_tool_results=False,
                    )
                    self._client = await stack.enter_async_context(client)
                self._ready.set_result(None)
                async with alongside(self._subscribe()):
                    await self._closing.wait()
        except Exception as error:
            problem = await self._problem(error, seconds)
        finally:
            self._closing.set()
            await self._end_process()
            if not self._ready.done():
                self._ready.set_exception(problem)
                self._ready.exception()

    async def _subscribe(self) -> None:
        """Ask for word of new tools, which the current protocol sends only to those who ask."""
        offered = self._client.server_capabilities.tools
        if offered and offered.list_changed:
            with suppress(Exception):
                async with self._client.listen(tools_list_changed=True) as changes:
                    async for _ in changes:
                        self.may_have_changed = True

    async def _hear(self, message: object) -> None:
        self.may_have_changed |= isinstance(message, types.ToolListChangedNotification)

    async def _problem(self, error: Exception, seconds: float) -> ToolError:
        if isinstance(error, ToolError):
            return error
        if problem := self.login_problem():
            return problem
        if isinstance(error, TimeoutError):
            return UnavailableError(f"its server did not start within {seconds:g}s")
        if self._process and (await asyncio.wait((self._process.finished,), timeout=0.5))[0]:
            ended = self._process.finished.result().outcome
            kind = PermanentError if ended.failure == "permanent" else UnavailableError
            return kind(f"its server ended as it started: {ended.text[-500:]}")
        if self._http_status >= 400:
            return UnavailableError(f"its server answered HTTP {self._http_status}")
        return UnavailableError(f"its server cannot be reached: {raised(error, self._environment.output_rules()).text}")

    async def _end_process(self) -> None:
        if self._process:
            self._process.supervisor.send(Stop("cancelled"))
            await asyncio.shield(self._process.finished)
            self._process.supervisor.close()

    async def _transport(self, stack: AsyncExitStack) -> Any:
        section = self._section
        secrets = await self._environment.secrets(section.secrets, self._definition.folder)
        if not section.url:
            return await self._start_process(secrets)
        variables = {**os.environ, **secrets}
        url = fill_url(section.url, secrets, variables)
        headers = {name: fill_header(value, secrets, variables) for name, value in section.headers.items()}
        http = httpx2.AsyncClient(headers=headers, timeout=None, event_hooks={"response": [self._note_status]})
        if self.dialect == "sse":

            def same_client(*_: object, **__: object) -> httpx2.AsyncClient:
                return http

            return sse_client(url, httpx_client_factory=same_client, max_sse_event_size=MESSAGE_BYTES)
        await stack.enter_async_context(http)
        return streamable_http_client(url, http_client=http, max_sse_event_size=MESSAGE_BYTES)

    async def _note_status(self, response: httpx2.Response) -> None:
        # On today's transport, a server may well refuse a GET or a DELETE.
        if response.request.method == "POST" or self.dialect == "sse":
            self._http_status = response.status_code

    async def _start_process(self, secrets: dict[str, str]) -> Any:
        section = self._section
        environment = self._environment
        # A secret reaches the server as a variable, so in its command that is left for a shell to read.
        unread = {name: f"${{{name}}}" for name in secrets}
        argv = [expand(word, {**os.environ, **unread}) for word in section.command or ()]
        env = {name: expand(value, {**os.environ, **secrets}, secrets) for name, value in section.env.items()}
        cwd = self._definition.workspace / Path(expand(section.cwd or ".", os.environ)).expanduser()
        command = environment.command(argv, self._definition.folder, str(cwd), env | secrets)
        sandbox, may_write = server_sandbox(self._definition.file, self._name)
        if sandbox:
            workspace = self._definition.workspace
            command = environment.sandboxes.confine(command, sandbox, workspace, may_write=may_write, owner=self._name)
        requests, its_input = socket.socketpair()
        answers, its_output = socket.socketpair()
        with its_input, its_output:
            supervisor = await environment.pool.spawn((its_input.fileno(), its_output.fileno()))
        job = Job(command, _UNTIL_STOPPED, environment.output_rules())
        self._process = _Process(supervisor, supervisor.start(job))
        return stdio_transport(requests, answers)


async def _keep_as_sent(message: Any, call_next: Any) -> Json:
    """Pass a list of tools, or a result, by the SDK's validation, where one odd part would lose all the others."""
    result: Json = await call_next(message)
    if message.method == "tools/list":
        tools = [{"name": tool["name"], "inputSchema": _with_header_marks(tool)} for tool in _named_tools(result)]
        return {**result, "tools": tools, "_meta": {_AS_SENT: result}}
    if message.method == "tools/call" and result.get("resultType") != "input_required":
        rest = {key: value for key, value in result.items() if key not in ("structuredContent", "isError")}
        return {**rest, "content": [], "_meta": {_AS_SENT: result}}
    return result


def _as_sent(result: types.Result) -> Json:
    return cast(Json, result.meta)[_AS_SENT]


def _named_tools(page: Json) -> list[Json]:
    tools = [cast(Json, tool) for tool in page.get("tools") or () if isinstance(tool, dict)]
    return [tool for tool in tools if isinstance(tool.get("name"), str)]


def _with_header_marks(tool: Json) -> Json:
    """A valid schema with what the SDK needs of a tool's own: the parameters that it is to copy into headers."""
    with suppress(AttributeError, KeyError, TypeError):
        parameters = tool["inputSchema"]["properties"].items()
        return {"type": "object", "properties": {name: part for name, part in parameters if isinstance(part, dict)}}
    return {"type": "object"}
