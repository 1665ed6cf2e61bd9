"""MCP servers that bend the protocol, or use its rarer parts."""

import json
import socket
import sys
from pathlib import Path

import pytest

from support import Started, story, texts, until
from timeward import Agent
from timeward.activities.capture import OutputRules
from timeward.activities.tools.mcp_results import outcome_of
from timeward.testkit import call, thinking
from timeward.worker.server import free_ports

HERE = Path(__file__).parent
ODD = {
    "pair": {"type": "object", "properties": {"p": {"type": "array", "items": [{"type": "integer"}] * 2}}},
    "positive": {"type": "object", "properties": {"n": {"type": "number", "minimum": 0, "exclusiveMinimum": True}}},
    "find": {"type": "object", "properties": {"filter[name]": {"type": "string"}}, "required": ["filter[name]"]},
    "rootless": {"properties": {"word": {"type": "string", "pattern": r"^\p{L}+$", "required": True}}},
    "any": None,
    "hopeless": {"type": "string"},
}


def odd_server(project, *arguments):
    tools = [{"name": name, "inputSchema": schema, "annotations": 5} for name, schema in ODD.items()]
    (project.folder / "tools.json").write_text(json.dumps([*tools, "no tool", {"title": "no name"}]))
    return {"mcp": {"s": {"command": [sys.executable, str(HERE / "odd_server.py"), *arguments], "class": "quick_read"}}}


def offered(request):
    return [tool.get("name") or tool["function"]["name"] for tool in request["tools"]]


@pytest.mark.parametrize("model", ["claude-sonnet-5-6", "openai:m", "openai-responses:m"])
async def test_odd_schemas_are_mended_and_their_arguments_reach_the_server_as_it_expects(project, kit, model):
    good = [call("s__pair", p=[1, "2"]), call("s__positive", n=1), call("s__find", filter_name="a")]
    good += [call("s__rootless", word="größe"), call("s__any")]
    bad = [
        call("s__pair", p=["a"]),
        call("s__positive", n=0),
        call("s__find", **{"filter[name]": "a"}),
        call("s__rootless", word="a1"),
    ]
    events = []
    agent = project.agent({}, [good, bad, "Done."], sections=odd_server(project), model=model)
    result = await agent.run("Go.", on_event=events.append)
    assert kit.model.rejected == []
    assert list(map(json.loads, texts(result)[:5])) == [
        {"p": [1, 2]},
        {"n": 1},
        {"filter[name]": "a"},
        {"word": "größe"},
        {},
    ]
    assert [receipt.failure for receipt in result.receipts[5:]] == ["invalid_input"] * 4
    assert "s__hopeless" not in offered(kit.model.requests[0])
    assert any(event.type == "notice" and "s__hopeless is left out" in event.text for event in events)
    assert "Look before you leap." in json.dumps(kit.model.requests[0])


async def test_a_server_that_exits_on_any_request_before_initialize_is_used(project):
    result = await project.run({}, [call("s__any", n=1), "Done."], sections=odd_server(project, "strict"))
    assert story(result) == [("s__any", "ok", "done")]
    assert result.confidence == "high"


async def test_a_tool_that_a_server_adds_reaches_the_model(project, kit):
    script = [[thinking("hm"), call("s__any")], call("s__any", add="new"), call("s__any"), call("s__new"), "Done."]
    result = await project.run({}, script, sections=odd_server(project), history_events=30)
    assert story(result)[-1] == ("s__new", "ok", "done")
    assert ["s__new" in offered(request) for request in kit.model.requests] == [False, False, True, True, True]
    assert json.dumps(result.messages).count("New: s__new") == 1


@pytest.mark.parametrize("how", ["notify", "quietly"])
async def test_a_tool_that_a_server_on_the_current_protocol_adds_reaches_the_model(project, how):
    sections = {"mcp": {"s": {"command": [sys.executable, str(HERE / "mcp_server.py")]}}}
    first = [call("s__grow", name="early", how="quietly")] if how == "notify" else []
    script = [*first, call("s__grow", name="new", how=how), call("s__pid"), call("s__new"), "Done."]
    assert story(await project.run({}, script, sections=sections))[-1] == ("s__new", "ok", "done")


BLOB = {"type": "resource", "resource": {"mimeType": "text/plain", "blob": "cGxhaW4="}}


def text(value):
    return {"type": "text", "text": value}


@pytest.mark.parametrize(
    ("result", "told"),
    [
        ({"content": [text("Found 1.")], "structuredContent": {"id": 7}}, 'Found 1.\n{"id": 7}'),
        ({"content": [text('{ "id": 7 }')], "structuredContent": {"id": 7}}, '{ "id": 7 }'),
        ({"content": [text("7")], "structuredContent": {"result": 7}}, "7"),
        ({"content": [text("a"), text("b")], "structuredContent": {"result": ["a", "b"]}}, "a\nb"),
        ({"structuredContent": {"id": 7}}, '{"id": 7}'),
        ({"content": [{"type": "json", "json": [1]}, text("b")]}, '{"type": "json", "json": [1]}\nb'),
        ({"content": "bare"}, "bare"),
        ({"content": [BLOB], "structuredContent": {"content": [BLOB]}}, "plain"),
        ({"content": [text("[1]")], "structuredContent": {"rows": [1]}}, "[1]"),
    ],
)
def test_all_of_a_result_reaches_the_model_once(result, told):
    assert outcome_of(result, OutputRules()).text == told


async def test_a_result_that_the_sdk_would_refuse_still_arrives(project):
    odd = {"content": [{"type": "table", "text": "rows"}], "structuredContent": [1]}
    result = await project.run({}, [call("s__any", result=odd), "Done."], sections=odd_server(project))
    assert texts(result) == ["rows\n[1]"]


async def test_a_server_on_the_old_sse_transport_is_used(project):
    [port] = free_ports(0)
    server = Started([sys.executable, str(HERE / "mcp_server.py"), str(port), "sse"], project.folder, None)
    project.callback(server.kill)

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    until(listens)
    sections = {"mcp": {"s": {"url": f"http://127.0.0.1:{port}/sse"}}}
    assert texts(await project.run({}, [call("s__pid"), "Done."], sections=sections)) == [str(server.process.pid)]


async def test_a_server_that_needs_oauth_is_named_as_such(service, monkeypatch):
    monkeypatch.setenv("WIKI", service.url)
    monkeypatch.setenv("WIKI_LOGIN", "abc")
    service.answers = [(401, "", {"WWW-Authenticate": 'Bearer resource_metadata="/.well-known/x"'})]
    server = {"url": "${WIKI}/mcp", "headers": {"Authorization": "Bearer ${WIKI_LOGIN}"}}
    found = await Agent(mcp={"wiki": server}).check(connect=True)
    assert "OAuth" in found.servers["wiki"].error
    assert service.requests[0].headers["authorization"] == "Bearer abc"


def test_check_connect_lists_each_servers_tools_with_their_budgets(project):
    sections = odd_server(project)
    project.write({"s__find": {"timeout": "9s"}}, sections=sections)
    assert "not started" in project.cli("check", "agent.yaml").out
    found = project.cli("check", "agent.yaml", "--connect", "--json").json
    assert found["tools"]["s__find"]["soft_ms"] == 9000
    assert found["tools"]["s__pair"]["class"] == "quick_read"
    assert set(found["servers"]["s"]["mended"]) == {"s__pair", "s__positive", "s__find", "s__rootless", "s__any"}
    assert list(found["servers"]["s"]["left_out"]) == ["s__hopeless"]

    sections["mcp"]["broken"] = {"command": ["sh", "-c", "echo no database >&2; exit 3"]}
    project.write(sections=sections)
    printed = project.cli("check", "agent.yaml", "--connect", code=1).out
    for part in ("[mended] s__find", "[left out] s__hopeless", "[error] broken", "no database"):
        assert part in printed
    assert project.processes() == []
