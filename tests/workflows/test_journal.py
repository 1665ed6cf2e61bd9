"""The journal, and the state that is folded from it."""

import asyncio
import random

import pytest
from journals import check_journal

from support import by_step, pending, sh, story, texts
from timeward import PermanentError, RateLimitedError
from timeward.core.journal import Notice, Stepped
from timeward.testkit import TIMEOUT, ApiError, Turn, call, thinking
from timeward.workflows.lifecycle import Lifecycle
from timeward.workflows.run import Run

EFFECTS = ("read", "idempotent", "write")


@pytest.mark.parametrize("seed", range(6))
async def test_the_reader_folds_the_state_that_the_workflow_has(project, monkeypatch, seed):
    luck = random.Random(seed)
    tools = {name: sh("true", effect=name, parameters={"n": None}) for name in EFFECTS}
    tools["read"]["fallback"] = "idempotent"
    tools["write"]["fallback"] = "read"
    answers = ["fine", "fine", "words " * 200, TIMEOUT, RateLimitedError, PermanentError, ValueError("no")]
    stand_ins = {name: luck.choices(answers, k=100) for name in tools}

    def calls():
        names = luck.choices([*EFFECTS, "missing"], k=luck.randint(1, 4))
        return [thinking(), *(call(name, n=luck.choice("ab")) for name in names)]

    faults = [ApiError(529), Turn("Half", fault="break"), Turn("Long", stop_reason="max_tokens")]
    script = [luck.choice(faults) if luck.random() < 0.2 else calls() for _ in range(12)]
    own = []
    close = Lifecycle.close
    monkeypatch.setattr(Lifecycle, "close", lambda self, ended: own.append(self._run.state) or close(self, ended))
    keys = {"history_events": luck.choice([30, 4000]), "context_tokens": luck.choice([600, 150_000]), "max_steps": 7}
    agent = project.agent(tools, [*script, "Done."], stand_ins, **keys)

    await agent.run("Go.", id=project.id)
    assert (await project.read(agent)).state == own[-1]
    await agent.resume(project.id)
    assert (await project.read(agent)).state == own[-1]
    assert own[-1].step > 7
    assert own[-1].failed_tools


async def test_the_check_of_every_run_notices_a_lost_entry(project):
    agent = project.agent({"look": sh("true")}, [call("look"), "Done."])
    await agent.run("Go.", id=project.id)
    record = await project.read(agent)
    check_journal(record)
    del record.last.activities[4]
    with pytest.raises(AssertionError, match="lacks an activity"):
        check_journal(record)


async def test_cancelling_a_write_that_waits_its_turn_leaves_the_running_one_its_result(project, kit):
    tools = {"pay": sh("until [ -e go ]; do sleep 0.05; done; echo paid"), "mail": sh("touch mailed")}
    agent = project.agent(tools, [[call("pay"), {**call("mail"), "id": "mail"}], "Done."])
    running = asyncio.create_task(agent.run("Go.", id=project.id))
    await kit.running("pay")
    await agent.get(project.id).cancel("mail")
    (project.folder / "go").touch()
    result = await running
    assert result.stop_reason == "end_turn"
    assert story(result) == [("pay", "ok", "done"), ("mail", "cancelled", "report")]
    assert texts(result)[0] == "paid"
    assert not (project.folder / "mailed").exists()


async def test_a_run_goes_on_across_a_release_that_notes_one_more_entry(project, monkeypatch):
    agent = project.agent({"drop": sh("echo dropped", approval="human")}, by_step(call("drop"), "Done."))
    async with agent.worker():
        handle = await agent.start("Go.")
        await pending(handle)
    note = Run.note

    def note_more(run, entry):
        note(run, entry)
        if isinstance(entry, Stepped):
            note(run, Notice("one more"))

    monkeypatch.setattr(Run, "note", note_more)
    async with agent.worker():
        await handle.approve()
        result = await handle.result()
    assert result.stop_reason == "end_turn"
    assert texts(result) == ["dropped"]


async def test_a_terminated_run_remembers_the_key_of_a_write_in_doubt(project, kit):
    pay = sh("echo $TIMEWARD_IDEMPOTENCY_KEY >> keys; [ -e go ] || sleep 300", timeout="500ms")
    tools = {"pay": pay, "slow": sh("sleep 300")}
    agent = project.agent(tools, [call("pay"), call("slow"), call("pay"), call("pay"), "Done."])
    running = asyncio.create_task(agent.run("Go.", id=project.id))
    await kit.running("slow")
    await (await agent.hosting.connect()).client.get_workflow_handle(project.id).terminate("the disk is full")
    assert "the disk is full" in (await running).error
    (project.folder / "go").touch()
    await agent.resume(project.id)
    timed_out, repeated, fresh = project.lines("keys")
    assert repeated == timed_out
    assert fresh != timed_out
