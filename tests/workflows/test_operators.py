"""The signals that people type, and what Temporal and the CLI tell an operator."""

import asyncio
import json
import re

import pytest
from temporalio.api.sdk.v1 import WorkflowMetadata
from temporalio.client import Client

from support import by_step, sh, soon, until
from timeward import Agent, Runs, TimewardError
from timeward.core.protocol import RECORD_ACTIVITY
from timeward.testkit import ApiError, call

REFUND = sh('echo "$1" >> refunds', "{order}", parameters={"order": None}, approval="human")
HANG = sh("touch began; sleep 300", parameters={"path": None}, effect="read", timeout="15m")
GONE = sh("test -e open || exit 3", classify=[{"exit_code": [3], "as": "permanent"}]) | {
    "failures": {"permanent": {"then": "dead_letter"}}
}


async def client_of(agent):
    return (await agent.hosting.connect()).client


async def details_with(client, run_id, text):
    async def details():
        handle = client.get_workflow_handle(run_id)
        shown = (await handle.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)).current_details
        return text in shown and shown

    return await soon(details)


async def waiting(handle, call_other_than=None):
    async def first():
        return next((one for one in (await handle.status()).pending_approvals if one.call != call_other_than), None)

    return await soon(first)


async def test_typed_signals_are_each_bound_to_one_call(project, cluster, monkeypatch):
    tools = {"refund": REFUND, "ask": {"builtin": "ask"}, "gone": GONE}
    script = [call("refund", order="1"), call("refund", order="2"), call("ask", question="Which?"), call("gone"), "Ok."]
    project.prepare(tools, script)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    agent = Agent.from_file("agent.yaml")
    typist = await Client.connect(cluster.address)
    run = typist.get_workflow_handle(project.id)
    async with agent.worker():
        handle = await agent.start("Go.", id=project.id)
        first = await waiting(handle)
        for wrong, why in (
            ({"call": "other", "by": "ops"}, "no call other waits"),
            ({"call": first.call}, "by: Field required"),
            ({"call": first.call, "by": "ops", "imput": {}}, "imput"),
        ):
            await run.signal("approve", wrong)
            await details_with(typist, project.id, why)
        await run.signal("approve", args=[{"call": first.call, "by": "ops"}, "more"])
        await details_with(typist, project.id, "one JSON object")
        assert (await handle.status()).pending_approvals == [first]

        await run.signal("approve", {"call": first.call, "by": "ops"})
        second = await waiting(handle, first.call)
        await run.signal("approve", {"call": first.call, "by": "ops"})
        await run.signal("deny", {"call": second.call, "by": "ops", "note": "Too much."})
        question = await waiting(handle, second.call)
        await run.signal("send", {"text": "Hurry."})
        await run.signal("answer", {"call": question.call, "by": "ops", "text": "The blue one."})
        result = await handle.result()
        assert project.lines("refunds") == ["1"]
        assert all(text in json.dumps(result.messages) for text in ("Too much.", "The blue one.", "Hurry."))

        [entry] = result.dead_letters
        query = f"TimewardAgent = '{project.name}' AND TimewardFailedTools = 'gone' AND WorkflowId = '{entry}'"

        async def is_found():
            return (await typist.count_workflows(f"{query} AND TimewardFailureClasses = 'permanent'")).count

        await soon(is_found)
        dead_letter = typist.get_workflow_handle(entry)
        assert f"timeward dlq redrive {entry}" in await (await dead_letter.describe()).static_details()
        await dead_letter.signal("redrive", {"by": "ops"})

        async def was_redriven():
            return any(one.redriven_by == "ops" for one in (await Runs().dead_letter(entry)).receipts)

        await soon(was_redriven)
        await dead_letter.signal("discard", {"by": "ops"})
        await dead_letter.result()
    assert (await Runs().dead_letter(entry)).status == "discarded"


async def test_an_unsigned_signal_is_refused_where_payloads_are_signed_and_the_page_says_so(project):
    agent = project.agent({"refund": REFUND}, [call("refund", order="1"), "Ok."])
    connection = await agent.hosting.connect()
    async with agent.worker():
        handle = await agent.start("Go.", id=project.id)
        approval = await waiting(handle)
        typist = await Client.connect(connection.server.address)
        await typist.get_workflow_handle(project.id).signal("approve", {"call": approval.call, "by": "ops"})
        shown = await details_with(typist, project.id, "signed or encrypted")
        assert "timeward ui" in shown
        assert (await handle.status()).pending_approvals == [approval]

        await typist.get_workflow_handle(project.id).terminate()
    assert project.lines("refunds") == []
    assert await soon(lambda: agent.runs(stop_reason="cancelled"))
    assert await agent.runs(waiting=True) == []


async def test_the_page_names_the_one_call_that_hangs_and_filters_find_the_one_that_failed(project):
    tools = {"quick": sh("true", effect="read"), "hang": HANG, "bad": sh("exit 1", effect="read")}
    agent = project.agent(tools, [[call("quick"), call("hang", path="/var/log"), call("bad")]])
    async with agent.worker():
        handle = await agent.start("Go.", id=project.id)
        await soon(lambda: agent.runs(failed_tool="bad", running=True))
        shown = await details_with(await client_of(agent), project.id, "hang")
        [awaited] = re.findall(r"\*\*Waiting for\*\* (.*)", shown)
        assert re.match(r"`hang` `/var/log`, attempt 1, until its deadline at \d{4}-.*Z", awaited)
        await handle.cancel()
        assert (await handle.result()).stop_reason == "cancelled"
    assert "confidence high" not in (await asyncio.to_thread(project.cli, "show", project.id)).out


async def test_a_run_is_found_while_its_model_is_down(project):
    agent = project.agent({}, lambda _: ApiError(529, headers={"retry-after": "30"}), backoff=True)
    async with agent.worker():
        handle = await agent.start("Go.", id=project.id)
        assert await soon(lambda: agent.runs(failure="unavailable", running=True))
        await handle.cancel()
        await handle.result()


async def test_a_call_that_never_ran_has_a_red_row_and_the_ending_names_earlier_failures(project):
    tools = {"bad": sh("exit 1", effect="read"), "fine": sh("echo $RANDOM", effect="read")}
    script = by_step(call("no_such_tool"), call("bad"), call("fine"))
    agent = project.agent(tools, script, max_steps=14, history_events=100)
    await agent.run("Go.", id=project.id)
    record = await project.read(agent)
    assert len(record.executions) > 1
    assert re.search(r"max_steps.*no_such_tool.*step 1.*bad.*step 2", record.last.reason)

    first = (await client_of(agent)).get_workflow_handle(project.id, run_id=record.executions[0].id)
    events = (await first.fetch_history()).events
    failed = [event.activity_task_failed_event_attributes.scheduled_event_id for event in events]
    names = [events[at - 1].activity_task_scheduled_event_attributes.activity_type.name for at in failed if at]
    assert names == ["no_such_tool", "bad"]
    assert RECORD_ACTIVITY not in names


async def test_a_run_whose_every_call_failed_is_not_of_high_confidence(project):
    result = await project.run({"bad": sh("exit 1")}, [call("bad"), "Done."])
    assert result.confidence == "low"


async def test_the_longest_id_and_task_can_be_started(project):
    agent = project.agent({}, ["Done."])
    result = await agent.run("😀" * 500, id=project.id + "é" * 180)
    assert result.stop_reason == "end_turn"


def test_runs_and_show_agree_that_a_run_waits_for_a_worker(project):
    project.prepare({"hang": HANG, "fine": sh("true")}, [call("fine"), call("hang", path="x")])
    running = project.start("run", "agent.yaml", "Go.", "--id", project.id)
    until((project.folder / "began").exists)
    running.kill()
    until(lambda: "waiting for a worker after 2 steps" in project.cli("show", project.id).out)
    assert re.search(r"waiting for a worker +2 ", project.cli("runs", "--agent", project.name).out)
    assert "hang x, attempt 1" not in project.cli("show", project.id).out
    project.cli("cancel", project.id)


async def test_dead_letters_are_listed_by_run_counted_in_stats_and_seen_to_be_cancelled(project):
    agent = project.agent({"gone": GONE}, by_step(call("gone"), "Done."))
    [entry] = (await agent.run("Go.", id=project.id)).dead_letters
    [other] = (await agent.run("Go.", id=f"{project.id}.b")).dead_letters

    async def both_are_listed():
        return len(await agent.dead_letters()) == 2

    await soon(both_are_listed)
    assert [one.id for one in await agent.dead_letters(run=project.id)] == [entry]

    await agent.redrive(entry)
    stats = await asyncio.to_thread(project.cli, "stats", "--agent", project.name, "--json")
    assert stats.json["tools"]["gone"]["attempts"] == 3

    await (await client_of(agent)).get_workflow_handle(other).cancel()
    assert [one.id for one in await agent.dead_letters()] == [entry]
    with pytest.raises(TimewardError, match="already cancelled"):
        await agent.redrive(other)


async def test_a_redrive_that_waits_for_approval_is_among_the_waiting(project):
    agent = project.agent(
        {"gone": GONE | {"approval": "human", "parameters": {"to": None}}}, [call("gone", to="a"), "Ok."]
    )
    async with agent.worker():
        handle = await agent.start("Go.", id=project.id)
        await waiting(handle)
        await handle.approve()
        [entry] = (await handle.result()).dead_letters
        redrive = asyncio.create_task(agent.redrive(entry, {"to": "b"}))

        async def is_listed():
            return [one.id for one in await agent.runs(waiting=True)] == [entry]

        await soon(is_listed)
        await agent.get(entry).deny()
        assert (await redrive).status == "open"


def test_a_download_from_the_ui_is_replayed_with_its_true_range(project):
    project.prepare({"fine": sh("echo $$", effect="read")}, by_step(call("fine")), max_steps=14, history_events=100)
    project.cli("run", "agent.yaml", "Go.", "--id", project.id, code=1)
    history = project.cli("export", project.id).json["histories"][-1]
    (project.folder / "download.json").write_text(json.dumps(history))
    assert re.search(r"(steps \d+ to|step) 14 replayed", project.cli("replay", "download.json").out)

    history["events"][0]["workflowExecutionStartedEventAttributes"]["input"]["payloads"][0]["data"] = {"task": "Go."}
    (project.folder / "download.json").write_text(json.dumps(history))
    assert 'download it as "Encoded"' in project.cli("replay", "download.json", code=2).err
