"""export, replay, fork, runs, show and stats."""

import asyncio
import json
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from support import by_step, holds, sh, soon, story, texts
from timeward import TimewardError
from timeward.client.replaying import replay_run
from timeward.config.programs import temporal_binary
from timeward.history.listing import Filter, list_runs
from timeward.history.result import result_of
from timeward.testkit import Kit, assert_well_formed, call, thinking
from timeward.worker.connection import Connection
from timeward.worker.server import start_server
from timeward.workflows import agent as loop
from timeward.workflows import use

NOTE = {"note": sh('echo "$1" | tee -a log', "{n}", parameters={"n": None}), "look": sh("echo seen", effect="read")}
SCRIPT = by_step(
    *([thinking(), call(tool, **({"n": n} if n else {}))] for tool, n in (("note", "1"), ("note", "2"), ("look", ""))),
    "Done.",
)


RECORDED = Path(__file__).with_name("recorded")


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["failures", "long_run", "approvals", "dead_letter", "cancelled"])
async def test_a_recorded_run_still_replays_and_reads_the_same(name, version):
    file = RECORDED / f"version{version}" / f"{name}.json"
    replayed = await replay_run(str(file), None)
    stored = json.loads(file.read_text())["result"]
    assert replayed.difference == ""
    assert replayed.only_read == (version == 1)
    assert holds(result_of(replayed.record).to_dict(), stored)


async def test_a_changed_decision_fails_a_replay_though_the_activities_stay_the_same(monkeypatch):
    decide = use.decide
    monkeypatch.setattr(use, "decide", lambda *facts: replace(decide(*facts), reason="another reason"))
    replayed = await replay_run(str(RECORDED / "version2" / "failures.json"), None)
    assert replayed.diverged_at == 1
    assert replayed.difference


def test_replay_needs_no_model_tool_file_or_server(project, timeward_home):
    project.prepare(NOTE, SCRIPT, history_events=20)
    result = project.cli("run", "agent.yaml", "Go.", "--id", project.id, "--json").json
    exported = project.cli("export", project.id).json
    assert exported["version"] == 2
    assert exported["result"] == result
    assert len(exported["histories"]) > 1
    (project.folder / "run.json").write_text(json.dumps(exported), encoding="utf-16")
    (project.folder / "agent.yaml").write_text("tools: changed beyond repair")
    assert project.cli("replay", project.id, "--json").json["messages"] == result["messages"]
    project.env["TEMPORAL_ADDRESS"] = "127.0.0.1:9"
    assert "4 steps" in project.cli("replay", "run.json").out
    assert (project.lines("log"), len(project.model.requests)) == (["1", "2"], 4)
    (project.folder / "keys").write_text("p state.step, len(messages)\ncontinue\n")
    with (project.folder / "keys").open() as keys:
        assert "(3, 5)" in project.cli("replay", "run.json", "--break-at", 3, stdin=keys).out


async def test_a_history_from_temporals_own_tools_replays_and_a_divergence_names_its_step(project, kit, monkeypatch):
    result = await project.run(NOTE, SCRIPT)
    show = [
        temporal_binary(),
        "workflow",
        "show",
        "--address",
        start_server(kit.home).address,
        "-w",
        result.id,
        "-o",
        "json",
    ]
    (project.folder / "ui.json").write_bytes(subprocess.check_output(show))
    assert (await replay_run("ui.json", None)).diverged_at is None
    run_calls = loop.run_calls
    monkeypatch.setattr(
        loop, "run_calls", lambda run, *rest: asyncio.sleep(1) if run.state.step == 2 else run_calls(run, *rest)
    )
    assert (await replay_run("ui.json", None)).diverged_at == 2


@pytest.mark.parametrize(
    "content",
    ["", "[]", "null", '{"events": []}', '{"events": [{"eventId": "x"}]}', '{"version": 99}', "[" * 99_999],
    ids=range(7),
)
async def test_a_damaged_file_is_a_clear_error(project, content):
    (project.folder / "run.json").write_text(content)
    with pytest.raises(TimewardError, match=r"run\.json"):
        await replay_run("run.json", None)


async def test_a_fork_keeps_what_came_before_and_goes_on_live_with_a_changed_agent(project, kit):
    original = await project.run(NOTE, SCRIPT, history_events=20)
    changed = project.agent({**NOTE, "look": sh("echo seen anew", effect="read")}, SCRIPT, system="Changed.")
    fork = await changed.fork(original.id, at=3)
    assert (texts(fork), project.lines("log"), len(kit.model.requests)) == (["1", "2", "seen anew"], ["1", "2"], 2)
    assert (fork.forked_from, story(fork), kit.model.rejected) == ({"run": original.id, "step": 3}, story(original), [])
    assert_well_formed(fork.messages)
    assert await changed.get(original.id).status() == original
    with pytest.raises(TimewardError, match="steps 1 to 4"):
        await changed.fork(original.id, at=5)


def test_fork_lists_the_writes_that_it_may_repeat_and_asks_first(project):
    project.prepare(NOTE, SCRIPT)
    project.cli("run", "agent.yaml", "Go.", "--id", project.id)
    assert "note 2 in step 2" in project.cli("fork", project.id, "--at", 2, code=2).err
    assert project.cli("fork", project.id, "--at", 2, "--yes", "--json").json["id"] != project.id
    assert project.lines("log") == ["1", "2", "2"]


async def test_a_terminated_run_reads_whole_and_can_be_resumed(project, kit):
    agent = project.agent({"hang": sh("sleep 300")}, [call("hang"), "Done."])
    running = asyncio.create_task(agent.run("Go.", id=project.id))
    await soon(lambda: project.processes("sleep"))
    await (await agent.hosting.connect()).client.get_workflow_handle(project.id).terminate()
    assert_well_formed((await running).messages)
    assert ((await agent.resume(project.id)).stop_reason, project.processes()) == ("end_turn", [])


async def test_an_outage_is_found_explained_and_redriven_with_one_command_each(project, own_home, service):
    service.answers = [(503, "inventory is down", {})]
    tools = {"stock": {"class": "api_call", "effect": "read", "max_retries": 0, "http": {"url": service.url}}}
    with Kit(own_home) as kit:
        file = project.write(tools)
        agent, short = (
            kit.agent(f, by_step(*[call("stock")] * 3, "Done."))
            for f in (file, project.write(tools, "short.yaml", max_steps=3))
        )
        async with agent.worker():
            hit = await asyncio.gather(*(agent.run("Go.") for _ in range(36)))
        hit += [await short.run("Go.") for _ in range(4)]
        service.answers = [200]
        await agent.run("Go.")
    assert sum(result.stop_reason == "end_turn" for result in hit) == 36
    assert set(project.cli("runs", "--failed-tool", "stock", "--since", "1h", "-q").out.split()) == {
        result.id for result in hit
    }
    assert len(project.cli("runs", "--stop-reason", "max_steps", "--limit", 3, "--page", 2, "--json").json) == 1
    [cause] = project.cli("stats", "--json").json["causes"]
    assert (cause["tool"], cause["failure"], cause["runs"], cause["example"]) == (
        "stock",
        "unavailable",
        40,
        "inventory is down",
    )
    entries = project.cli("dlq", "list", "--tool", "stock", "-q").out.split()
    assert project.cli("dlq", "redrive", *entries).out.count("redriven") == len(entries) == 40
    assert project.cli("dlq", "list", "--json").json == []


async def test_a_resumed_run_is_listed_once_as_it_now_stands(project):
    agent = project.agent(NOTE, SCRIPT, max_steps=3)
    await agent.run("Go.", id=project.id)
    await agent.resume(project.id)
    [listed] = project.cli("runs", "--agent", project.name, "--json").json
    assert (listed["stop_reason"], listed["steps"], listed["usage"]["cost_usd"] > 0) == ("end_turn", 4, True)
    assert project.cli("runs", "--agent", project.name, "--stop-reason", "max_steps", "-q").out == ""
    assert project.cli("runs", "--agent", "' OR 1=1 --", "--failed-tool", "'", "-q").out == ""


async def test_a_filter_finds_a_run_from_before_the_server_had_search_attributes(project, monkeypatch):
    async def refused(_, **options):
        return False

    agent = project.agent(NOTE, SCRIPT, max_steps=1)
    with monkeypatch.context() as patch:
        patch.setattr(Connection, "indexed", refused)
        await agent.run("Go.", id=project.id)
    connection = await agent.hosting.connect()
    wanted = Filter(agent=project.name, stop_reason="max_steps")
    found = list_runs(connection.client, wanted, indexed=await connection.indexed())
    assert [run.id async for run in found] == [project.id]


async def test_fork_counts_a_write_that_is_under_way(project, kit):
    agent = project.agent({"hang": sh("sleep 300")}, [call("hang")])
    running = asyncio.create_task(agent.run("Go.", id=project.id))
    await kit.running("hang")
    with pytest.raises(TimewardError, match="hang in step 1"):
        await agent.fork(project.id, at=1)
    running.cancel()
    await asyncio.wait((running,))
