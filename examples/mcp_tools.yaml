# Tools from an MCP server.
#   pip install mcp-server-time && timeward chat mcp_tools.yaml
mcp:
  time:
    command: [mcp-server-time]
    class: quick_read
    include: [get_current_time, convert_time]

tools:
  time__convert_time: {timeout: 2s}     # overrides the server's class for one tool
