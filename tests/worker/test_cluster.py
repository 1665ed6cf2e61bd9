"""On any server but the embedded one, heartbeats are billed, and so are few."""

import asyncio
import signal

import pytest
from temporalio.client import AsyncActivityHandle

from support import sh, soon, story, until
from timeward import Agent
from timeward.testkit import Turn, call

HANG = sh("touch began; sleep 300", timeout="5m")


@pytest.fixture
def agent_on(project, cluster, monkeypatch):
    def make(tools, script):
        project.prepare(tools, script)
        for name, value in project.env.items():
            monkeypatch.setenv(name, value)
        return Agent.from_file("agent.yaml")

    return make


async def test_a_long_turn_and_a_write_cost_two_heartbeats(agent_on, monkeypatch):
    beats = []
    send = AsyncActivityHandle.heartbeat

    async def counted(handle, *details):
        beats.append(details)
        await send(handle, *details)

    monkeypatch.setattr(AsyncActivityHandle, "heartbeat", counted)
    slow = Turn(["word " * 10, call("write")], pause=0.45)
    result = await agent_on({"write": sh("sleep 1")}, [slow, "Done."]).run("Go.")
    assert 4000 < result.model_receipts[0].duration_ms < 8000
    assert len(beats) == 2


async def test_a_server_that_does_not_answer_for_eight_seconds_kills_no_call(agent_on, project, cluster):
    agent = agent_on({"write": sh("touch began; sleep 13; echo made", timeout="1m")}, [call("write"), "Done."])
    running = asyncio.create_task(agent.run("Go."))
    await soon((project.folder / "began").exists)
    await asyncio.sleep(3)
    cluster.process.suspend()
    try:
        await asyncio.sleep(8)
    finally:
        cluster.process.resume()
    assert story(await running) == [("write", "ok", "done")]


@pytest.mark.parametrize("how", ["Ctrl-C", "from elsewhere"])
def test_a_cancel_does_not_wait_for_the_next_heartbeat(project, cluster, how):
    project.prepare({"hang": HANG | {"heartbeat_timeout_ms": "5m"}}, [call("hang")])
    running = project.start("run", "agent.yaml", "Go.", "--id", project.id, "--json")
    until((project.folder / "began").exists)
    if how == "Ctrl-C":
        running.process.send_signal(signal.SIGINT)
    else:
        project.cli("cancel", project.id)
    [receipt] = running.wait().json["receipts"]
    assert receipt["result"] == "cancelled"
    if how == "Ctrl-C":
        assert receipt["duration_ms"] < 3900, "the first heartbeat after the fence is due at 4 s"
    assert project.processes("sleep") == []
