"""An MCP server on stdio, written without the SDK. It lists the tools in tools.json, and answers with what it got.

A call's `result` argument is sent back as the result. With `strict`, it exits on any request before `initialize`.
"""

import json
import sys
from pathlib import Path

tools = json.loads(Path("tools.json").read_text())
initialized = False


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def called(arguments):
    if "add" in arguments:
        tools.append({"name": arguments["add"], "inputSchema": {"type": "object"}})
        send(method="notifications/tools/list_changed")
    return arguments.get("result") or {"content": [{"type": "text", "text": json.dumps(arguments)}]}


for line in sys.stdin:
    request = json.loads(line)
    method = request.get("method")
    if method == "initialize":
        initialized = True
        facts = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "odd", "version": "1"}}
        send(id=request["id"], result={**facts, "capabilities": {"tools": {}}, "instructions": "Look before you leap."})
    elif not initialized and "strict" in sys.argv:
        sys.exit("expected initialize")
    elif method == "tools/list":
        send(id=request["id"], result={"tools": tools})
    elif method == "tools/call":
        send(id=request["id"], result=called(request["params"]["arguments"]))
    elif "id" in request:
        send(id=request["id"], error={"code": -32601, "message": "no such method"})
