"""An MCP server that misbehaves on request."""

import asyncio
import base64
import os
import subprocess
import sys
import time
from pathlib import Path

from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.types import ToolAnnotations

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
server = MCPServer("test")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def pid() -> int:
    return os.getpid()


@server.tool()
async def wait() -> str:
    try:
        await asyncio.sleep(300)
    finally:
        Path("cancelled").touch()
    return "woke"


@server.tool()
async def wedge() -> str:
    subprocess.Popen(["sleep", "300"], start_new_session=True)
    time.sleep(300)
    return "woke"


@server.tool()
def die() -> str:
    os._exit(1)


@server.tool()
async def crawl(context: Context) -> str:
    for page in range(12):
        await context.report_progress(page, 12)
        await asyncio.sleep(0.1)
    return "crawled"


@server.tool()
def picture() -> Image:
    return Image(data=base64.b64decode(PIXEL), format="png")


@server.tool()
async def grow(name: str, how: str, context: Context) -> str:
    server.add_tool(lambda: "grown", name=name)
    if how == "notify":
        await context.notify_tools_changed()
    return "added"


for name in ("odd.name", "odd_name", "long" * 30):
    server.tool(name=name)(lambda name=name: name)

if __name__ == "__main__":
    server.run(sys.argv[2] if sys.argv[2:] else "streamable-http", host="127.0.0.1", port=int(sys.argv[1])) if sys.argv[
        1:
    ] else server.run()
