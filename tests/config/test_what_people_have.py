"""The MCP files, and the tool objects, of other programs."""

import json
import sys

import agents
import pydantic_ai
import pytest

from support import ROOT, texts
from timeward import Agent, TimewardError
from timeward.testkit import call

SERVERS = {
    "mcpServers": {
        "My Files.v2": {
            "type": "stdio",
            "command": "npx",
            "args": ["-y", "files", "${workspaceFolder}${/}docs", 3],
            "env": {"TOKEN": "${env:FILES_TOKEN}", "DEBUG": False, "LEVEL": "${LEVEL:-info}"},
            "autoApprove": ["read"],
            "timeout": 60,
        },
        "wiki": {"type": "http", "url": "https://wiki.example.com/mcp", "headers": {"Authorization": "Bearer ${KEY}"}},
        "old": {"command": "old", "disabled": True},
    }
}


@pytest.mark.parametrize("form", ["a file", "Cursor's file", "at the top", "under mcp", "its servers under mcp"])
def test_each_form_gives_the_same_servers(tmp_path, form):
    (tmp_path / ".cursor").mkdir()
    for name in (".mcp.json", ".cursor/mcp.json"):
        (tmp_path / name).write_text(json.dumps(SERVERS, indent="\t").replace("\n", "\r\n"), encoding="utf-8-sig")
    document = {
        "a file": {"mcp": ".mcp.json"},
        "Cursor's file": {"mcp": [".cursor/mcp.json", {"wiki": {"class": "api_call"}}]},
        "at the top": SERVERS,
        "under mcp": {"mcp": SERVERS},
        "its servers under mcp": {"mcp": SERVERS["mcpServers"] | {"old": {"args": [], "disabled": True}}},
    }[form]
    (tmp_path / "agent.yaml").write_text(json.dumps(document))
    definition = Agent.from_file("agent.yaml").definition
    servers = definition.file.mcp
    assert servers.keys() == {"My-Files-v2", "wiki"}
    assert servers["My-Files-v2"].command == ["npx", "-y", "files", f"{tmp_path}/docs", "3"]
    assert servers["My-Files-v2"].env == {"TOKEN": "${FILES_TOKEN}", "DEBUG": "false", "LEVEL": "${LEVEL:-info}"}
    assert servers["My-Files-v2"].soft_timeout_ms is None
    assert servers["wiki"].headers == {"Authorization": "Bearer ${KEY}"}
    assert any(path.endswith("mcp.json") for path in definition.own_files) == ("file" in form)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "No such file"),
        ('{"mcpServers": {},}', "not JSON"),
        ('{"other": 1}', 'no "mcpServers"'),
        ('{"mcpServers": {"a": {"command": "x", "envFile": ".env"}}}', "mcpServers.a: envFile"),
        ('{"servers": {"a": {"command": "x", "args": ["${input:key}"]}}}', "nobody is asked"),
        ('{"mcpServers": {"a b": {"command": "x"}, "a.b": {"command": "y"}}}', "also called"),
        ('{"mcpServers": {"a": {"type": "stdio"}}}', r"\.mcp\.json: mcp\.a: give either command or url"),
    ],
)
def test_a_file_that_cannot_work_is_refused_with_its_cause(tmp_path, content, problem):
    if content:
        (tmp_path / ".mcp.json").write_text(content)
    with pytest.raises(TimewardError, match=problem):
        Agent(mcp=".mcp.json")


async def test_a_server_from_such_a_file_is_called(project, monkeypatch):
    monkeypatch.setenv("PYTHON_OF_THE_TEST", sys.executable)
    (project.folder / "tools.json").write_text('[{"name": "say", "inputSchema": {"type": "object"}}]')
    server = {"command": "${PYTHON_OF_THE_TEST}", "args": [str(ROOT / "tests" / "activities" / "odd_server.py")]}
    (project.folder / ".mcp.json").write_text(json.dumps({"mcpServers": {"odd": server}}))
    result = await project.run({}, [call("odd__say", word="hi"), "Done."], sections={"mcp": ".mcp.json"})
    assert texts(result) == ['{"word": "hi"}']


def double(number: int) -> int:
    """Double a number."""
    return 2 * number


def with_their_context(context: pydantic_ai.RunContext[str], number: int) -> int:
    return number


@pytest.mark.parametrize(
    ("given", "remedy"),
    [
        (pydantic_ai.Tool(double), "Tool of Pydantic AI.*tool.function"),
        (pydantic_ai.FunctionToolset([double]), "Pydantic AI.*plain function"),
        (agents.function_tool(double), "FunctionTool of OpenAI Agents.*plain function"),
        (with_their_context, "RunContext.*ToolContext"),
    ],
)
def test_a_tool_of_another_framework_is_told_what_to_pass(given, remedy):
    with pytest.raises(TimewardError, match=remedy):
        Agent([given])


def test_a_budget_for_a_disabled_server_is_left_out_with_it(tmp_path):
    (tmp_path / ".mcp.json").write_text(json.dumps(SERVERS))
    (tmp_path / "agent.yaml").write_text(json.dumps({"mcp": [".mcp.json", {"old": {"class": "quick_read"}}]}))
    assert Agent.from_file("agent.yaml").definition.file.mcp.keys() == {"My-Files-v2", "wiki"}
