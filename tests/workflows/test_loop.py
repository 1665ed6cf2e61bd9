import asyncio

import pytest

from support import QUICK, results, sh, soon, story, texts
from timeward import TimewardError
from timeward.testkit import TIMEOUT, Hang, Turn, assert_well_formed, call, thinking
from timeward.workflows import agent as loop

LOOKUP = {"lookup": {"class": "quick_read", "command": ["true"]}}
wires = pytest.mark.parametrize("model", ["claude-sonnet-5-6", "openai:scripted"])


@wires
async def test_a_timed_out_call_gets_an_error_result_and_the_model_another_turn(project, kit, model):
    leaky = "echo postgres://app:hunter2@db1.prod.internal:5432/x; echo '  File \"db.py\", line 3'; sleep 300"
    result = await project.run({"hang": sh(leaky, **QUICK)}, [{**call("hang"), "id": "call_1"}, "Done."], model=model)
    [answer] = results(result)
    assert (answer["tool_use_id"], answer["is_error"], result.stop_reason) == ("call_1", True, "end_turn")
    assert len(kit.model.requests) == 2
    sent = str(kit.model.requests[1])
    assert "call_1" in sent
    assert not any(leak in sent for leak in ("hunter2", "postgres://", "prod.internal", "db.py"))
    assert "db1.prod.internal" in result.receipts[0].captured_tail


@wires
async def test_a_late_answer_adds_nothing_and_raises_nothing(project, kit, model, caplog):
    hang = Hang()

    def script(request):
        if len(request["messages"]) == 1:
            return call("lookup")
        hang.release("too late")
        return Turn("Done, slowly.", pause=0.1)

    running = asyncio.create_task(project.run(LOOKUP, script, {"lookup": hang}, model=model))
    await kit.fire_deadline("lookup")
    result = await running
    assert story(result) == [("lookup", "timeout", "report")]
    assert "too late" not in str(result.messages)
    assert caplog.records == []


@wires
async def test_two_calls_in_a_row_each_get_their_full_timeout(project, model):
    tools = {"hang": sh("echo up; sleep 300", **QUICK)}
    result = await project.run(tools, [call("hang"), call("hang"), "Done."], model=model)
    assert [(r.budget.soft_ms, r.duration_ms >= 500, r.result) for r in result.receipts] == [
        (500, True, "timed_out")
    ] * 2


@wires
async def test_timeout_then_success_ends_in_end_turn(project, model):
    result = await project.run(
        LOOKUP, [call("lookup"), call("lookup"), "Done."], {"lookup": [TIMEOUT, "found"]}, model=model
    )
    assert [block["is_error"] for block in results(result)] == [True, False]
    assert (result.stop_reason, result.confidence, result.steps) == ("end_turn", "high", 3)


@wires
async def test_a_tool_that_always_times_out_ends_in_max_steps(project, model):
    result = await project.run(LOOKUP, lambda _: call("lookup"), {"lookup": TIMEOUT}, max_steps=5, model=model)
    assert (result.stop_reason, result.steps, result.confidence) == ("max_steps", 5, "low")
    assert [block["is_error"] for block in results(result)] == [True] * 5


async def test_one_hung_call_of_three_leaves_the_others_their_results_in_call_order(project):
    tools = {
        "slow": sh("sleep 0.2; echo slow", effect="read"),
        "hang": sh("sleep 300", effect="read", **QUICK),
        "quick": sh("echo quick", effect="read"),
    }
    result = await project.run(tools, [[call("slow"), call("hang"), call("quick")], "Done."])
    assert [block["is_error"] for block in result.messages[2]["content"]] == [False, True, False]
    assert (texts(result)[0], texts(result)[2]) == ("slow", "quick")
    assert [receipt.tool for receipt in result.receipts] == ["slow", "hang", "quick"]


async def test_writes_run_in_call_order_and_reads_side_by_side(project):
    named = {"parameters": {"n": {"type": "string"}}}
    tools = {
        "write": sh('echo "begin $1" >> log; sleep 0.1; echo "end $1" >> log', "{n}", **named),
        "meet": sh('touch "$1"; until [ -e a ] && [ -e b ]; do sleep 0.01; done', "{n}", effect="read", **named),
    }
    turn = [call("write", n="1"), call("write", n="2"), call("meet", n="a"), call("meet", n="b")]
    result = await project.run(tools, [turn, "Done."])
    assert project.lines("log") == ["begin 1", "end 1", "begin 2", "end 2"]
    assert [receipt.result for receipt in result.receipts] == ["ok"] * 4


async def test_a_cancelled_run_has_a_result_for_each_call_and_can_go_on(project, kit):
    agent = project.agent({"hang": sh("sleep 300")}, [[call("hang"), call("hang")], "Done."])
    running = asyncio.create_task(agent.run("Go.", id=project.id))
    await soon(lambda: project.processes("sleep"))
    await agent.get(project.id).cancel()
    result = await running
    assert (result.stop_reason, [r.result for r in result.receipts]) == ("cancelled", ["cancelled"])
    assert [block["is_error"] for block in results(result)] == [True, True]
    assert project.processes("sleep") == []
    assert (await agent.resume(project.id)).stop_reason == "end_turn"


async def test_the_task_budget_cuts_a_call_and_ends_the_run(project):
    result = await project.run(
        {"hang": sh("sleep 300")}, [[call("hang"), call("hang"), call("hang")]], task_timeout_ms=1600
    )
    assert result.stop_reason == "task_timeout"
    assert {receipt.budget.limited_by for receipt in result.receipts} == {"task"}
    assert (len(result.receipts), len(results(result))) == (2, 3)


async def test_the_step_budget_is_fresh_for_each_step(project):
    script = [[call("lookup")] * 2, call("lookup"), "Done."]
    result = await project.run(LOOKUP, script, {"lookup": [TIMEOUT, TIMEOUT, "found"]}, step_timeout_ms="5s")
    assert [(r.step, r.budget.hard_ms, r.budget.limited_by) for r in result.receipts][1:] == [
        (1, 5000, "step"),
        (2, 5000, "step"),
    ]


async def test_an_unknown_tool_or_a_wrong_argument_gets_an_error_that_names_the_remedy(project):
    tools = {
        "order": sh("touch ran", parameters={"number": {"type": "integer"}}),
        "secret": sh("touch ran", hidden=True),
    }
    result = await project.run(tools, [[call("nope"), call("order", number="nine"), call("secret")], "Done."])
    assert [receipt.failure for receipt in result.receipts] == ["invalid_input"] * 3
    assert "order" in texts(result)[0]
    assert "number" in texts(result)[1]
    assert not (project.folder / "ran").exists()
    assert result.confidence == "high"


async def test_blank_text_and_an_empty_reply_are_never_sent_back(project, kit):
    agent = project.agent(LOOKUP, [["", " \n", call("lookup")], [], [], "Done."])
    assert (await agent.run("Go.", id=project.id)).stop_reason == "end_turn"
    result = await agent.resume(project.id, "And now?")
    assert (result.output, kit.model.rejected) == ("Done.", [])


async def test_thinking_goes_back_as_it_came(project, kit):
    redacted = {"type": "redacted_thinking", "data": "AAE="}
    script = [[thinking(" é \n"), redacted, call("lookup")], [thinking(), call("lookup")], "Done."]
    result = await project.run(LOOKUP, script, system="Be brief.")
    thought, hidden, _ = kit.model.requests[2]["messages"][1]["content"]
    assert (thought["thinking"], thought["signature"][:7], hidden) == (" é \n", "signed-", redacted)
    assert result.stop_reason == "end_turn"


async def test_each_request_begins_with_the_one_before_across_continue_as_new(project, kit):
    tools = {"echo": {"command": ["echo", "{z}", "{a}"], "parameters": {"z": None, "a": None}}}
    script = [*([thinking("hm"), call("echo", z=f"{n}", a="x")] for n in range(8)), "Done."]
    result = await project.run(tools, script, history_events=30)
    requests = kit.model.requests
    for before, after in zip(requests, requests[1:], strict=False):  # noqa: RUF007
        assert str({**after, "messages": after["messages"][: len(before["messages"])]}) == str(before)
    assert requests[0]["cache_control"] == {"type": "ephemeral"}
    assert list(requests[-1]["messages"][1]["content"][1]["input"]) == ["z", "a"]
    assert [receipt.step for receipt in result.receipts] == list(range(1, 9))


async def test_a_bug_in_workflow_code_ends_the_run_as_internal_error(project, monkeypatch):
    monkeypatch.setattr(loop, "run_calls", lambda *_: 1 / 0)
    result = await project.run(LOOKUP, [call("lookup")])
    assert (result.stop_reason, "ZeroDivisionError" in result.error) == ("internal_error", True)


async def test_a_model_that_repeats_itself_is_told(project, kit):
    await project.run(LOOKUP, [call("lookup")] * 3 + ["Done."])
    kinds = [[block["type"] for block in request["messages"][-1]["content"]] for request in kit.model.requests[1:]]
    assert kinds == [["tool_result"], ["tool_result"], ["tool_result", "text"]]


async def test_a_message_reaches_the_model_before_its_next_step(project, kit):
    hang = Hang()
    agent = project.agent(LOOKUP, [call("lookup"), "Done."], {"lookup": hang})
    running = asyncio.create_task(agent.run("Go.", id=project.id))
    await soon(lambda: hang.calls)
    await agent.get(project.id).send("Use the blue one.")
    hang.release()
    assert_well_formed((await running).messages)
    assert kit.model.requests[1]["messages"][-1]["content"][-1]["text"] == "Use the blue one."
    with pytest.raises(TimewardError, match="has ended"):
        await agent.get(project.id).send("Too late.")


async def test_cancelling_one_call_lets_the_run_go_on(project, kit):
    agent = project.agent({"hang": sh("sleep 300")}, [{**call("hang"), "id": "c1"}, "Done."])
    running = asyncio.create_task(agent.run("Go.", id=project.id))
    await kit.running("hang")
    with pytest.raises(TimewardError, match="c1"):
        await agent.get(project.id).cancel("c2")
    await agent.get(project.id).cancel("c1")
    result = await running
    assert (result.stop_reason, result.receipts[0].result, result.receipts[0].outcome_unknown) == (
        "end_turn",
        "cancelled",
        True,
    )


async def test_resume_continues_the_conversation_with_fresh_limits(project):
    agent = project.agent(LOOKUP, [[thinking(), call("lookup")]] * 3 + ["Done."], max_steps=2)
    assert (await agent.run("Go.", id=project.id)).stop_reason == "max_steps"
    result = await agent.resume(project.id)
    assert (result.id, result.stop_reason, result.steps, len(result.receipts)) == (project.id, "end_turn", 4, 3)


async def test_resume_after_the_agent_changed_drops_the_thinking_that_was_bound_to_it(project, kit):
    await project.agent(LOOKUP, [[thinking(), call("lookup")]], max_steps=1).run("Go.", id=project.id)
    result = await project.agent(LOOKUP, ["Done."], system="New.").resume(project.id)
    assert (result.stop_reason, kit.model.rejected) == ("end_turn", [])
