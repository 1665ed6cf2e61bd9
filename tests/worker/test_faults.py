"""Things that go wrong in the worker, and not in the tool."""

import asyncio
import errno
import os
import shutil
import time

import pytest
from temporalio.bridge.worker import Worker as SdkCore

from support import by_step, expire, sh, story, texts, until
from timeward import Agent, TimewardError
from timeward.activities.processes.pool import Pool
from timeward.testkit import Kit, call
from timeward.worker.claims import Claims
from timeward.worker.server import running_server, start_server


async def test_a_write_runs_though_the_claims_folder_was_deleted(project, kit):
    tools = {"clean": sh("true"), "pay": sh("echo paid")}
    stand_ins = {"clean": lambda: shutil.rmtree(kit.home / "claims")}
    result = await project.run(tools, [call("clean"), call("pay"), "Done."], stand_ins)
    assert story(result) == [("clean", "ok", "done"), ("pay", "ok", "done")]


async def test_a_write_waits_out_a_shortage_of_descriptors(project, monkeypatch):
    shortages = [OSError(errno.EMFILE, "Too many open files")] * 2
    run = Pool.run

    async def short(*arguments):
        if shortages:
            raise shortages.pop()
        return await run(*arguments)

    monkeypatch.setattr(Pool, "run", short)
    result = await project.run({"pay": sh("echo paid >> log")}, [call("pay"), "Done."])
    assert shortages == []
    assert story(result) == [("pay", "ok", "done")]
    assert project.lines("log") == ["paid"]


async def test_an_error_before_a_write_begins_gives_its_cause_and_no_doubt(project, monkeypatch):
    def read_only(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(Claims, "claim_write", read_only)
    result = await project.run({"pay": sh("echo paid >> log", max_retries=0)}, [call("pay"), "Done."])
    assert "Read-only file system" in texts(result)[0]
    assert not result.receipts[0].outcome_unknown
    assert project.lines("log") == []


async def test_claims_go_with_the_runs_that_they_guard(project, own_home):
    with Kit(own_home) as kit:
        agent = kit.agent(project.write({"pay": sh("true")}), by_step(call("pay"), "Done."))
        await agent.run("Go.", id="kept")
        kept = set((own_home / "claims").iterdir())
        await agent.run("Go.", id="dropped")
        await expire(agent, (await project.read(agent, "dropped")).last)
        claims = set((own_home / "claims").iterdir())
        for claim in claims:
            os.utime(claim, (0, 0), follow_symlinks=False)
        await Claims(own_home).prune((await agent.hosting.connect()).client, retention_ms=1000)
    assert len(claims) == 4
    assert set((own_home / "claims").iterdir()) == kept


def test_a_result_outlasts_an_outage_that_is_shorter_than_its_heartbeat_timeout(project, own_home):
    script = "echo up; until [ -e go ]; do sleep 0.05; done; echo finished; touch done"
    project.prepare({"bash": {"builtin": "bash"}}, by_step(call("bash", command=script), "Done."))
    project.env["TEMPORAL_ADDRESS"] = start_server(own_home).address
    running = project.start("run", "agent.yaml", "Go.", "--json").says("left: up")
    running_server(own_home).process.kill()
    (project.folder / "go").touch()
    until((project.folder / "done").exists)
    time.sleep(14)
    start_server(own_home)
    result = running.wait().json
    assert [receipt["result"] for receipt in result["receipts"]] == ["ok"]
    assert "finished" in str(result["messages"][2])


async def test_a_fatal_error_of_the_worker_leaves_the_run_open(project, monkeypatch):
    errors = []
    poll = SdkCore.poll_workflow_activation

    async def poll_or_fail(core):
        if errors:
            raise errors.pop()
        return await poll(core)

    monkeypatch.setattr(SdkCore, "poll_workflow_activation", poll_or_fail)
    agent = project.agent({"drop": sh("echo dropped", approval="human")}, by_step(call("drop"), "Done."))
    asked = asyncio.Event()
    running = asyncio.create_task(agent.run("Go.", id=project.id, on_event=lambda e: e.approval and asked.set()))
    await asked.wait()
    errors.append(RuntimeError("the poller broke"))
    # The message ends the poll that is open, and the next one fails.
    await agent.get(project.id).send("Hello.")
    with pytest.raises(TimewardError, match="the worker has failed"):
        await running
    await agent.get(project.id).approve()
    assert texts(await agent.resume(project.id)) == ["dropped"]


@pytest.mark.parametrize("standing", [False, True])
async def test_an_on_event_that_raises_is_logged(project, caplog, standing):
    agent = project.agent({"look": sh("echo seen")}, by_step(call("look"), "Done."))
    if standing:
        async with agent.worker():
            result = await agent.run("Go.", on_event=lambda _: 1 / 0)
    else:
        result = await agent.run("Go.", on_event=lambda _: 1 / 0)
    assert result.stop_reason == "end_turn"
    assert "ZeroDivisionError" in caplog.text


def test_a_run_whose_key_is_lost_is_listed_and_can_be_ended(project, own_home):
    project.prepare({"drop": sh("true", approval="human")}, [call("drop")])
    project.start("run", "agent.yaml", "Go.", "--id", project.id).says("waits for approval").kill()
    for key in own_home.glob("*key*"):
        key.unlink()
    [listed] = project.cli("runs", "--json").json
    assert listed["id"] == project.id
    assert listed["unreadable"]
    project.cli("cancel", project.id)
    until(lambda: not project.cli("runs", "--running", "-q").out)


def test_a_home_in_other_use_keeps_its_mode(project, own_home):
    own_home.chmod(0o755)
    project.write({"ok": sh("true")})
    project.cli("exec", "agent.yaml", "ok")
    assert own_home.stat().st_mode & 0o777 == 0o755
    assert {entry.stat().st_mode & 0o077 for entry in own_home.iterdir() if entry.suffix != ".lock"} == {0}


def test_a_kit_stops_the_server_that_it_started(own_home):
    with Kit(own_home) as kit:
        kit.agent(Agent(), ["Done."]).run_sync("Go.")
        assert running_server(own_home)
    assert not running_server(own_home)


async def test_an_error_in_the_block_of_a_worker_keeps_its_cause(project):
    with pytest.raises(ValueError, match="outer") as raised:
        async with project.agent({}, []).worker():
            raise ValueError("outer") from KeyError("inner")
    assert isinstance(raised.value.__cause__, KeyError)
