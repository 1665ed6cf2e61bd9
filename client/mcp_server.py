"""`timeward mcp`: an agent's tools as an MCP server on stdio."""

import asyncio
from contextlib import suppress
from importlib.metadata import version
from itertools import count
from typing import Any, TextIO

import anyio
from mcp import types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.session import ServerSession
from mcp.server.stdio import stdio_server
from temporalio.service import RPCError

from ..core.errors import TimewardError
from ..core.manifest import Manifest, ToolSpec
from ..core.offer import offer_of
from ..core.outcome import Json
from ..core.tasks import alongside
from .tool_connection import Told, ToolConnection

_PROGRESS_EVERY_S = 0.25
_SAME_PROGRESS_EVERY = 20
"""Ticks. Some clients give a call up unless they hear of it now and then."""

_Context = ServerRequestContext[Any, Any]


class McpServer:
    """Speaks MCP for one connection. All policy is the run's."""

    def __init__(self, connection: ToolConnection) -> None:
        self._connection = connection
        self._has_new_tools = False
        connection.on_new_tools = self._note_new_tools
        manifest = connection.manifest
        self._server: Server[Any] = Server(
            manifest.name,
            version=version("timeward"),
            instructions="\n\n".join(manifest.instructions.values()) or None,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )

    async def serve(self, output: TextIO) -> None:
        """Answer on `output` until the client closes standard input."""
        options = self._server.create_initialization_options(NotificationOptions(tools_changed=True))
        async with stdio_server(stdout=anyio.wrap_file(output)) as (incoming, outgoing):
            await self._server.run(incoming, outgoing, options)

    def _note_new_tools(self) -> None:
        self._has_new_tools = True

    async def _list_tools(self, _: _Context, __: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        manifest = self._connection.manifest
        return types.ListToolsResult(tools=[_listed(tool, manifest) for tool in manifest.offered])

    async def _call_tool(self, context: _Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        call: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        try:
            async with alongside(self._report_progress(context.session, call)):
                told = await self._connection.call(params.name, params.arguments or {}, call.set_result)
        except TimewardError as error:
            told = Told(f"{params.name}: {error}.", is_error=True)
        except RPCError as error:
            told = Told(f"{params.name}: Temporal did not answer ({error}). The call may still be made.", is_error=True)
        if self._has_new_tools:
            self._has_new_tools = False
            await context.session.send_tool_list_changed()
        content = [types.TextContent(text=told.text or "(no output)"), *map(_content_of, told.media)]
        content += [types.TextContent(text=f"[from timeward, not from the tool] {text}") for text in told.news]
        return types.CallToolResult(content=content, is_error=told.is_error)

    async def _report_progress(self, session: ServerSession, call: asyncio.Future[str]) -> None:
        last = ""
        for tick in count(1):
            await asyncio.sleep(_PROGRESS_EVERY_S)
            status = self._connection.status_of(await call)
            if status != last or tick % _SAME_PROGRESS_EVERY == 0:
                last = status
                # The client may be gone, which must not be what ends the call.
                with suppress(Exception):
                    await session.report_progress(tick * _PROGRESS_EVERY_S, message=status or None)


def _listed(tool: ToolSpec, manifest: Manifest) -> types.Tool:
    may_write = manifest.may_write(tool.name)
    hints = types.ToolAnnotations(
        read_only_hint=not may_write,
        idempotent_hint=all(one.policy.repeatable for one in manifest.with_fallbacks(tool.name)),
        destructive_hint=may_write,
    )
    schema = tool.schema if tool.kind == "mcp" else offer_of(tool.schema).schema
    return types.Tool(name=tool.name, description=tool.description, input_schema=schema, annotations=hints)


def _content_of(block: Json) -> types.ContentBlock:
    source = block["source"]
    if block["type"] == "image":
        return types.ImageContent(data=source["data"], mime_type=source["media_type"])
    blob = types.BlobResourceContents(uri="timeward:result.pdf", mime_type=source["media_type"], blob=source["data"])
    return types.EmbeddedResource(resource=blob)
