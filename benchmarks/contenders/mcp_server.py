"""The benchmark's tool, as an MCP server."""

import job
from mcp.server import MCPServer

server = MCPServer("bench")
server.tool()(job.work)
server.run()
