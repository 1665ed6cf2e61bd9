"""The journal, and the state that is folded from it."""

import asyncio
import random

import pytest
from journals import check_journal
from temporalio import activity

from support import by_step, pending, sh, soon, story, texts
from timeward import PermanentError, RateLimitedError
from timeward.core.journal import Notice, Stepped
from timeward.history.record import RunRecord
from timeward.testkit import TIMEOUT, ApiError, Turn, call, thinking
from timeward.worker.delivery import Deliveries
from timeward.worker.dispatch import Dispatch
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
    monkeypatch.setattr(Lifecycle, "close", lambda self, ended: own.append(self.run.state) or close(self, ended))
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
    await (await agent.hosting.connect()).client.get_workflow_handle(project.id).terminate(reason="the disk is full")
    assert "the disk is full" in (await running).error
    (project.folder / "go").touch()
    await agent.resume(project.id)
    timed_out, repeated, fresh = project.lines("keys")
    assert repeated == timed_out
    assert fresh != timed_out


@pytest.mark.parametrize("cancel", ["run", "call"])
async def test_a_cancel_that_comes_while_an_execution_continues_as_new_is_not_lost(project, monkeypatch, cancel):
    observe = Dispatch._observe
    calls = [{**call("note", n=n), "id": f"call-{n}"} for n in "12"]
    agent = project.agent({"note": sh('echo "$1" >> log', "{n}", parameters={"n": None})}, by_step(calls, "Done."))
    sent = []

    async def cancel_at_the_last_record(dispatch, request):
        if request.work is None and not sent:
            sent.append(await agent.get(project.id).cancel("call-2" if cancel == "call" else None))
        await observe(dispatch, request)

    monkeypatch.setattr(Dispatch, "_observe", cancel_at_the_last_record)
    monkeypatch.setattr(Lifecycle, "history_is_full", lambda self: self.run.state.step > self.start.state.step)
    result = await agent.run("Go.", id=project.id)
    assert result.stop_reason == ("cancelled" if cancel == "run" else "end_turn")
    assert project.lines("log") == ["1"]


async def test_a_cancel_while_a_result_is_on_its_way_does_not_unsay_the_write(project, monkeypatch):
    deliver = Deliveries.deliver
    agent = project.agent({"pay": sh("echo paid")}, [call("pay"), "Done."])

    async def interrupted(deliveries, request, response, running):
        if request.work.fenced:
            await agent.get(project.id).cancel()
            await soon(activity.is_cancelled)
        return await deliver(deliveries, request, response, running)

    monkeypatch.setattr(Deliveries, "deliver", interrupted)
    assert story(await agent.run("Go.", id=project.id)) == [("pay", "ok", "done")]


async def test_a_fallbacks_answer_is_not_taken_for_the_tools_after_a_termination(project, monkeypatch):
    tools = {"pay": sh("true", fallback="look", max_retries=0), "look": sh("echo balance", effect="read")}
    agent = project.agent({**tools, "hang": sh("sleep 300")}, [call("pay"), "Done."], {"pay": RateLimitedError})
    await agent.run("Go.", id=project.id)
    execution = (await project.read(agent)).last
    answered = next(n for n, one in execution.activities.items() if one.attempt and one.attempt.role == "fallback")
    execution.activities = {number: one for number, one in execution.activities.items() if number <= answered}
    execution.closed = "terminated"
    assert texts(RunRecord([execution])) == ["pay failed, so look ran in its place:\nbalance"]
