"""`timeward mcp`, with real clients."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager

import mcp
import pytest
from pydantic_ai import Agent as PydanticAgent
from pydantic_ai.mcp import MCPToolset, StdioTransport
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from support import sh, soon, story
from timeward import Runs

COMMAND = {"command": sys.executable, "args": ["-m", "timeward", "mcp", "agent.yaml"]}
HANG = sh("echo working; sleep 300 & sleep 300", timeout="1500ms", max_retries=0, effect="read")
SLOW = sh("echo working; touch began; sleep 300", timeout="5m", effect="read")
ECHO = sh('echo "$1"', "{text}", parameters={"text": None}, effect="read", description="Says it back.")


@asynccontextmanager
async def connected(project, tools, mode="auto", **keys):
    project.write(tools, **keys)
    async with mcp.Client(mcp.StdioServerParameters(**COMMAND, env=dict(os.environ)), mode=mode) as client:
        yield client


async def run_of(project):
    [summary] = await soon(lambda: Runs().find(agent=project.name))
    return summary.id


async def ended(project):
    run_id = await run_of(project)
    await Runs().until_ended(run_id)
    return await Runs().status(run_id)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_hanging_tool_gives_an_error_result_with_progress_and_leaves_no_process(project, mode):
    progress = []

    async def note(_, __, message):
        progress.append(message)

    async with connected(project, {"hang": HANG, "echo": ECHO, "secret": ECHO | {"hidden": True}}, mode) as client:
        listed = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert listed.keys() == {"hang", "echo"}
        assert listed["echo"].input_schema["required"] == ["text"]
        hung = await client.call_tool("hang", {}, progress_callback=note)
        assert hung.is_error
        assert "timed out" in hung.content[0].text
        assert project.processes("sleep") == []
        assert (await client.call_tool("secret", {"text": "x"})).is_error
        assert (await client.call_tool("echo", {"text": "hello"})).content[0].text.strip() == "hello"
    assert "working" in progress
    result = await ended(project)
    assert result.stop_reason == "end_turn"
    assert [receipt.failure for receipt in result.receipts] == ["timeout", "invalid_input", None]


async def test_a_pydantic_ai_agent_keeps_its_loop_and_gets_our_deadline(project):
    project.write({"hang": HANG})

    def model(messages, _):
        told = messages[-1].parts[-1]
        return ModelResponse([ToolCallPart("hang", {}) if len(messages) == 1 else TextPart(str(told.content))])

    toolset = MCPToolset(StdioTransport(**COMMAND, env=dict(os.environ), keep_alive=False), init_timeout=60)
    result = await PydanticAgent(FunctionModel(model), toolsets=[toolset]).run("Go.")
    assert "hang failed (timeout)" in result.output
    assert project.processes("sleep") == []
    assert story(await ended(project)) == [("hang", "timeout", "report")]


async def test_a_slow_call_holds_no_other_up_and_a_cancel_stops_it(project):
    async with connected(project, {"slow": SLOW, "echo": ECHO}) as client:
        slow = asyncio.create_task(client.call_tool("slow", {}))
        await soon((project.folder / "began").exists)
        assert not (await client.call_tool("echo", {"text": "meanwhile"})).is_error
        slow.cancel()
        await soon(lambda: not project.processes("sleep"))
        assert not (await client.call_tool("echo", {"text": "after"})).is_error
    assert sorted(story(await ended(project))) == [*[("echo", "ok", "done")] * 2, ("slow", "cancelled", "report")]


async def test_keys_quarantine_and_limits_carry_over_calls_and_executions(project):
    tools = {
        "pay": sh('echo "$TIMEWARD_IDEMPOTENCY_KEY" >> keys; echo sent; sleep 30', timeout="300ms"),
        "gone": {"command": "./missing"},
        "echo": ECHO,
    }
    async with connected(project, tools, history_events=40, max_steps=2) as client:
        assert "may have happened" in (await client.call_tool("pay", {})).content[0].text
        await client.call_tool("gone", {})
        echoes = await asyncio.gather(*(client.call_tool("echo", {"text": str(number)}) for number in range(20)))
        assert [one.content[0].text.strip() for one in echoes] == list(map(str, range(20)))
        assert "quarantined" in (await client.call_tool("gone", {})).content[0].text
        await client.call_tool("pay", {})
    first, second = project.lines("keys")
    assert first == second
    result = await ended(project)
    assert len(result.dead_letters) == 1
    assert len((await Runs().read(result.id)).executions) > 1


async def test_an_approval_waits_for_a_person_and_an_escalation_stops_all_calls(project):
    drop = sh("echo x >> drops; sleep 30", effect="destructive", timeout="500ms")
    async with connected(project, {"drop": drop, "echo": ECHO}) as client:
        dropping = asyncio.create_task(client.call_tool("drop", {}))
        runs = Runs()
        await soon(lambda: runs.find(agent=project.name, waiting=True))
        assert project.lines("drops") == []
        await runs.decide(await run_of(project), None, approved=True)
        assert (await dropping).is_error
        assert "until an operator" in (await client.call_tool("echo", {"text": "x"})).content[0].text
        [entry] = await soon(lambda: runs.dead_letters(agent=project.name))
        await runs.discard(entry.id, "It was dropped.")
        assert "It was dropped." in (await client.call_tool("echo", {"text": "x"})).content[1].text
    assert project.lines("drops") == ["x"]


async def test_a_run_that_an_operator_cancels_fails_its_calls_and_cannot_be_resumed(project):
    async with connected(project, {"slow": SLOW}) as client:
        slow = asyncio.create_task(client.call_tool("slow", {}))
        await soon((project.folder / "began").exists)
        run_id = await run_of(project)
        await Runs().request_cancel(run_id)
        assert (await slow).is_error
        await Runs().until_ended(run_id)
        assert "has ended with cancelled" in (await client.call_tool("slow", {})).content[0].text
    assert "cannot be resumed" in (await asyncio.to_thread(project.cli, "resume", run_id, code=2)).err


async def test_a_write_that_waited_behind_one_that_escalates_does_not_run(project):
    pay = sh("echo x >> payments; sleep 30", effect="destructive", timeout="1s")
    async with connected(project, {"pay": pay}) as client:
        calls = asyncio.gather(client.call_tool("pay", {}), client.call_tool("pay", {}))
        runs = Runs()
        await soon(lambda: runs.find(agent=project.name, waiting=True))
        await runs.decide(await run_of(project), None, approved=True)
        assert sum("until an operator" in one.content[0].text for one in await calls) == 1
    assert project.lines("payments") == ["x"]
    assert (await ended(project)).confidence == "low"


async def test_a_read_with_a_write_for_a_fallback_is_not_listed_as_read_only(project):
    async with connected(project, {"look": ECHO | {"fallback": "mend"}, "mend": sh("true"), "echo": ECHO}) as client:
        hints = {tool.name: tool.annotations.read_only_hint for tool in (await client.list_tools()).tools}
    assert hints == {"look": False, "mend": False, "echo": True}


def test_what_a_module_prints_does_not_reach_the_client(project):
    (project.folder / "noisy.py").write_text("print('loading')\ndef look() -> str:\n    return 'seen'\n")
    project.write({"look": {"python": "noisy:look", "effect": "read"}})
    served = subprocess.run(
        [COMMAND["command"], *COMMAND["args"]], input="", capture_output=True, text=True, check=True
    )
    assert served.stdout == ""
    assert "loading" in served.stderr


async def test_a_file_that_lists_itself_as_a_server_is_served_once(project):
    (project.folder / ".mcp.json").write_text(json.dumps({"mcpServers": {"itself": COMMAND}}))
    async with connected(project, {"echo": ECHO}, sections={"mcp": ".mcp.json"}) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["echo"]
        assert await run_of(project)
