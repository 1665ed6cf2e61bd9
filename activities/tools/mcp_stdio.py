"""MCP's stdio transport over sockets. The SDK's own starts the server itself, which would outlive a killed worker."""

import asyncio
import socket
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from mcp import types
from mcp.shared.message import SessionMessage

MESSAGE_BYTES = 64_000_000


@asynccontextmanager
async def stdio_transport(requests: socket.socket, answers: socket.socket) -> AsyncGenerator[Any]:
    _, writer = await asyncio.open_unix_connection(sock=requests)
    reader, closer = await asyncio.open_unix_connection(sock=answers, limit=MESSAGE_BYTES)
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
