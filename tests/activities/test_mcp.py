import base64
import io
import json
import socket
import subprocess
import sys
from pathlib import Path
from uuid import uuid4

import pytest
from PIL import Image

from support import Started, results, story, texts, until
from timeward.activities.capture import OutputRules
from timeward.activities.tools.mcp_results import outcome_of
from timeward.testkit import call
from timeward.worker.server import free_ports

SERVER = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]


async def use(project, *calls, tools=None, model="claude-sonnet-5-6", **server):
    server = {
        "timeout": "1s",
        "grace_timeout_ms": 500,
        "max_retries": 0,
        **({} if "url" in server else {"command": SERVER}),
        **server,
    }
    return await project.run(tools, [*calls, "Done."], sections={"mcp": {"s": server}}, model=model)


async def test_a_timed_out_call_is_cancelled_and_a_healthy_server_stays(project):
    result = await use(project, call("s__pid"), call("s__wait"), call("s__pid"))
    assert (result.receipts[1].failure, (project.folder / "cancelled").exists()) == ("timeout", True)
    assert texts(result)[0] == texts(result)[2]


@pytest.mark.parametrize(("tool", "failure"), [("s__wedge", "timeout"), ("s__die", "unavailable")])
async def test_a_server_that_wedges_or_dies_is_restarted_and_its_other_calls_are_told(project, tool, failure):
    tools = {"s__wait": {"timeout": "1m", "effect": "read"}, tool: {"effect": "read"}}
    result = await use(project, call("s__pid"), [call("s__wait"), call(tool)], call("s__pid"), tools=tools)
    assert [receipt.failure for receipt in result.receipts] == [None, "unavailable", failure, None]
    first, *_, second = texts(result)
    assert int(first) != int(second)
    assert project.processes() == []


async def test_a_server_that_never_answers_is_ended(project):
    await use(project, command=["sh", "-c", "echo $$ > began; exec sleep 300"], start_timeout_ms=500)
    assert project.lines("began")
    assert project.processes() == []


@pytest.mark.parametrize("command", [["sleep", "300"], ["false"], ["./missing"]])
async def test_a_server_that_does_not_start_is_bounded_and_the_model_is_told(project, kit, command):
    result = await use(project, command=command, start_timeout_ms=500)
    assert (result.stop_reason, result.confidence, len(result.messages[0]["content"])) == ("end_turn", "low", 2)


async def test_progress_counts_as_output(project):
    assert texts(await use(project, call("s__crawl"), timeout="10s", stall_timeout_ms=600)) == ["crawled"]


@pytest.mark.parametrize(("trusted", "effect"), [(False, "write"), (True, "read")])
async def test_a_read_only_hint_counts_only_if_the_file_says_so(project, kit, trusted, effect):
    result = await use(project, call("s__pid"), trust_hints=trusted, include=["pid"])
    assert (result.receipts[0].effect, [tool["name"] for tool in kit.model.requests[0]["tools"]]) == (
        effect,
        ["s__pid"],
    )


@pytest.mark.parametrize("model", ["claude-sonnet-5-6", "openai:scripted"])
async def test_images_and_odd_names_reach_the_model(project, kit, model):
    result = await use(project, call("s__picture"), call("s__odd_name"), model=model)
    assert (results(result)[0]["content"][1]["source"]["media_type"], texts(result)[1]) == ("image/png", "odd_name")
    assert ("iVBORw0KGgo" in str(kit.model.requests[1]), len(kit.model.requests[0]["tools"])) == (True, 10)


async def test_a_server_over_http(project):
    [port] = free_ports(0)
    server = Started([*SERVER, str(port)], project.folder, None)
    project.callback(server.kill)

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    until(listens)
    result = await use(project, call("s__wait"), call("s__pid"), url=f"http://127.0.0.1:{port}/mcp")
    assert (result.receipts[0].failure, texts(result)[1]) == ("timeout", str(server.process.pid))


async def test_two_servers_that_others_wrote(project):
    programs = Path(sys.executable).parent
    subprocess.run(["git", "init", "-q"], check=True)
    (project.folder / "notes.txt").touch()
    servers = {
        name: {"command": [str(programs / f"mcp-server-{name}")], "class": "quick_read"} for name in ("git", "time")
    }
    convert = call("time__convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo")
    result = await project.run(
        {}, [[call("git__git_status", repo_path="."), convert], "Done."], sections={"mcp": servers}
    )
    assert story(result) == [("git__git_status", "ok", "done"), ("time__convert_time", "ok", "done")]
    assert ("notes.txt" in texts(result)[0], "21:00" in texts(result)[1]) == (True, True)


@pytest.mark.parametrize("keys", [{"tools": {"s__pidd": {"approval": "human"}}}, {"include": ["pid", "pidd"]}])
async def test_a_server_is_not_used_if_it_lacks_a_tool_that_the_file_names(project, keys):
    result = await use(project, call("s__pid"), **keys)
    assert (result.receipts[0].failure, result.confidence) == ("invalid_input", "low")
    assert "pidd" in str(result.messages[0])


async def test_a_stand_in_takes_the_place_of_a_servers_tool(project):
    sections = {"mcp": {"s": {"command": SERVER, "timeout": "7s"}}}
    result = await project.run({}, [call("s__die"), "Done."], {"s__die": "spared"}, sections=sections)
    assert (texts(result), result.receipts[0].budget.soft_ms) == (["spared"], 7000)


@pytest.mark.parametrize(
    ("kind", "height", "cut", "passed"),
    [
        ("JPEG", 10, None, ["image/jpeg"]),
        ("WEBP", 10, None, ["image/webp"]),
        ("JPEG", 9000, None, ["image/jpeg"]),
        ("BMP", 10, None, ["image/png"]),
        ("PNG", 10, -20, []),
    ],
)
def test_an_image_gets_its_true_type_and_one_that_the_api_would_refuse_is_left_out(kind, height, cut, passed):
    Image.new("RGB", (10, height)).save(file := io.BytesIO(), kind)
    part = {"type": "image", "data": base64.b64encode(file.getvalue()[:cut]).decode(), "mimeType": "image/png"}
    outcome = outcome_of({"content": [part]}, OutputRules())
    assert [image["source"]["media_type"] for image in outcome.images] == passed


async def test_a_write_is_sent_once_to_a_server_that_drops_its_session_after_each(project, service):
    sessions = []
    writes = []

    def answer(handler):
        message = json.loads(service.requests[-1].body or "{}")
        method = message.get("method")
        if method == "initialize":
            sessions[:] = [uuid4().hex]
        elif handler.headers.get("Mcp-Session-Id") not in sessions:
            return handler.send_error(404 if handler.headers.get("Mcp-Session-Id") else 400)
        result = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "forgetful", "version": "1"},
            },
            "tools/list": {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": "paid"}]},
        }.get(method)
        body = json.dumps({"jsonrpc": "2.0", "id": message.get("id"), "result": result}).encode() if result else b""
        handler.send_response(200 if result else 202 if method else 405)
        headers = {"Content-Type": "application/json", "Content-Length": len(body), "Mcp-Session-Id": sessions[0]}
        if method == "tools/call":
            writes.append(message["params"]["arguments"]["n"])
            sessions.clear()
        for name, value in headers.items():
            handler.send_header(name, value)
        handler.end_headers()
        return handler.wfile.write(body)

    service.answers = [answer]
    result = await use(project, call("s__pay", n=1), call("s__pay", n=2), url=service.url, timeout="10s")
    assert writes == [1, 2]
    assert texts(result) == ["paid", "paid"]
