"""One connection to an MCP server, which for stdio includes the server's supervised process."""

import asyncio
import socket
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio
import httpx2
import mcp
from mcp import types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from ...config.schema import McpSection
from ...core.budget import Budget
from ...core.errors import PermanentError, ToolError, UnavailableError
from ...core.template import fill_header, fill_url
from ..endings import raised
from ..processes.messages import Finished, Job, Stop
from ..processes.pool import Supervisor
from .environment import ToolEnvironment

_MESSAGE_BYTES = 64_000_000
_MOST_TOOLS = 2000
_UNTIL_STOPPED = Budget(10**13, 500, 10**13)


@dataclass(frozen=True)
class _Process:
    supervisor: Supervisor
    finished: asyncio.Future[Finished]


class Session:
    """One connection to a server. The SDK must be entered and left in one task, so a task of its own holds it."""

    client: mcp.Client

    def __init__(self, section: McpSection, environment: ToolEnvironment, folder: Path, workspace: Path) -> None:
        self._section = section
        self._environment = environment
        self._folder = folder
        self._workspace = workspace
        self._process: _Process | None = None
        self._closing = asyncio.Event()
        self._ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._holder = asyncio.create_task(self._hold())

    @property
    def alive(self) -> bool:
        return not (self._closing.is_set() or self._holder.done() or (self._process and self._process.finished.done()))

    async def ready(self) -> None:
        """Raises `ToolError` if the server did not start."""
        await asyncio.shield(self._ready)

    async def tools(self) -> list[types.Tool]:
        tools: list[types.Tool] = []
        cursor = None
        while len(tools) < _MOST_TOOLS:
            page = await self.client.list_tools(cursor=cursor)
            tools += page.tools
            if not (cursor := page.next_cursor):
                break
        return tools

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
                    transport = await self._transport(stack)
                    # Checking a result can send another request, whose failure would pass for the call's own.
                    client = mcp.Client(transport, cache=None, validate_tool_results=False)
                    self.client = await stack.enter_async_context(client)
                self._ready.set_result(None)
                await self._closing.wait()
        except Exception as error:
            problem = await self._problem(error, seconds)
        finally:
            self._closing.set()
            await self._end_process()
            if not self._ready.done():
                self._ready.set_exception(problem)
                self._ready.exception()

    async def _problem(self, error: Exception, seconds: float) -> ToolError:
        if isinstance(error, ToolError):
            return error
        if isinstance(error, TimeoutError):
            return UnavailableError(f"its server did not start within {seconds:g}s")
        if self._process and (await asyncio.wait((self._process.finished,), timeout=0.5))[0]:
            ended = self._process.finished.result().outcome
            kind = PermanentError if ended.failure == "permanent" else UnavailableError
            return kind(f"its server ended as it started: {ended.text[-500:]}")
        return UnavailableError(f"its server cannot be reached: {raised(error, self._environment.output_rules()).text}")

    async def _end_process(self) -> None:
        if self._process:
            self._process.supervisor.send(Stop("cancelled"))
            await asyncio.shield(self._process.finished)
            self._process.supervisor.close()

    async def _transport(self, stack: AsyncExitStack) -> Any:
        section = self._section
        environment = self._environment
        secrets = await environment.secrets(section.secrets, self._folder)
        if section.url:
            headers = {name: fill_header(value, secrets) for name, value in section.headers.items()}
            http = await stack.enter_async_context(httpx2.AsyncClient(headers=headers, timeout=None))
            return streamable_http_client(
                fill_url(section.url, secrets), http_client=http, max_sse_event_size=_MESSAGE_BYTES
            )
        cwd = str(self._workspace / (section.cwd or "."))
        command = environment.command(section.command or [], self._folder, cwd, {**section.env, **secrets})
        requests, its_input = socket.socketpair()
        answers, its_output = socket.socketpair()
        with its_input, its_output:
            supervisor = await environment.pool.spawn((its_input.fileno(), its_output.fileno()))
        job = Job(command, _UNTIL_STOPPED, environment.output_rules())
        self._process = _Process(supervisor, supervisor.start(job))
        return _lines(requests, answers)


@asynccontextmanager
async def _lines(requests: socket.socket, answers: socket.socket) -> AsyncGenerator[Any]:
    """MCP's stdio transport. The SDK's own starts the server itself, which would outlive a killed worker."""
    _, writer = await asyncio.open_unix_connection(sock=requests)
    reader, closer = await asyncio.open_unix_connection(sock=answers, limit=_MESSAGE_BYTES)
    arriving, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, leaving = anyio.create_memory_object_stream[SessionMessage]()

    async def receive() -> None:
        with arriving, suppress(OSError, ValueError, anyio.BrokenResourceError):
            async for line in reader:
                # Lines that are buffered come without a pause, and a server may print them without end.
                await asyncio.sleep(0)
                # Servers do print other things by mistake.
                with suppress(ValueError):
                    message = types.jsonrpc_message_adapter.validate_json(line.decode(errors="replace"), by_name=False)
                    await arriving.send(SessionMessage(message))

    async def send() -> None:
        with leaving:
            async for one in leaving:
                writer.write(one.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    tasks = [asyncio.create_task(receive()), asyncio.create_task(send())]
    try:
        with incoming, outgoing:
            yield incoming, outgoing
    finally:
        for task in tasks:
            task.cancel()
        writer.transport.abort()
        closer.transport.abort()
