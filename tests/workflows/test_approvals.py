import asyncio

import pytest

from support import QUICK, pending, sh, story, texts
from timeward import Agent, TimewardError, UnavailableError, tool
from timeward.testkit import TIMEOUT, call

DROP = sh('echo "$1" >> dropped', "{table}", effect="destructive", parameters={"table": None})
ONCE = [call("drop", table="users"), "Done."]


async def started(project, tools, script=ONCE, stand_ins=None, **keys):
    agent, begun = project.agent(tools, script, stand_ins, **keys), asyncio.Event()
    running = asyncio.create_task(
        agent.run("Go.", id=project.id, on_event=lambda event: event.approval and begun.set())
    )
    await asyncio.wait_for(begun.wait(), 60)
    return agent.get(project.id), running


async def test_a_destructive_call_waits_for_a_person_and_records_who(project):
    notify = sh('echo "$1" > told', "{message}", parameters={"message": None}, hidden=True)
    handle, running = await started(project, {"drop": DROP, "notify": notify}, on_approval="notify")
    [approval] = await pending(handle)
    assert (approval.tool, approval.input, project.lines("dropped")) == ("drop", {"table": "users"}, [])
    with pytest.raises(TimewardError, match="no such call"):
        await handle.approve("another")
    await handle.approve(approval.call, by="on-call")
    result = await running
    assert (project.lines("dropped"), result.receipts[-1].approved_by, result.pending_approvals) == (
        ["users"],
        "on-call",
        [],
    )
    assert project.id in project.lines("told")[0]


async def test_an_approval_is_for_one_call_and_a_denial_runs_nothing(project):
    handle, running = await started(
        project, {"drop": DROP}, [[call("drop", table="a"), call("drop", table="b")], "Done."]
    )
    first = await handle.approve()
    [second] = await pending(handle)
    with pytest.raises(TimewardError):
        await handle.approve(first.call)
    await handle.deny(second, note="Keep b.")
    result = await running
    assert (project.lines("dropped"), result.receipts[1].failure, "Keep b." in texts(result)[1]) == (
        ["a"],
        "denied",
        True,
    )


async def test_no_answer_is_a_denial_and_the_wait_costs_no_budget(project):
    result = await project.run({"drop": {**DROP, **QUICK, "approval_timeout_ms": 3000}}, ONCE, task_timeout_ms=2900)
    assert (story(result), result.stop_reason) == ([("drop", "denied", "report")], "end_turn")


@pytest.mark.parametrize(
    "check",
    [
        ["sleep", "300"],
        ["sh", "-c", "kill -SEGV $$"],
        ["./missing"],
        ["false"],
        ["sh", "-c", "echo mind >&2; echo false"],
    ],
)
async def test_an_approval_check_that_does_not_succeed_denies(project, check):
    tools = {"drop": {**DROP, "approval": {"tool": "check"}}, "check": {"command": check, "hidden": True, **QUICK}}
    result = await project.run(tools, ONCE)
    assert (result.receipts[-1].failure, project.lines("dropped")) == ("denied", [])


async def test_an_approval_check_that_succeeds_lets_the_call_run(project):
    check = {"command": ["test", "{table}", "=", "users"], "parameters": {"table": None}, "hidden": True}
    await project.run({"drop": {**DROP, "approval": {"tool": "check"}}, "check": check}, ONCE)
    assert project.lines("dropped") == ["users"]


async def test_a_predicate_asks_a_person_only_above_an_amount(kit, project):
    @tool(effect="destructive", approval=lambda amount: amount > 100)
    def refund(amount: int) -> str:
        return "refunded"

    agent = kit.agent(
        Agent([refund], name=project.name), [call("refund", amount=5), call("refund", amount=500), "Done."]
    )
    async with agent.worker():
        handle = await agent.start("Go.")
        assert [approval.input for approval in await pending(handle)] == [{"amount": 500}]
        await handle.deny()
        assert [r.failure for r in (await handle.result()).receipts if r.tool == "refund"] == [None, "denied"]


@pytest.mark.parametrize("link", ["fallback", "reset"])
async def test_neither_a_fallback_nor_a_reset_gets_around_an_approval(project, link):
    first = {"command": ["true"], "parameters": {"table": None}, "effect": "read", "max_retries": 0, link: "drop"}
    tools = {"first": first, "drop": {**DROP, "approval_timeout_ms": 100}}
    result = await project.run(tools, [call("first", table="users"), "Done."], {"first": TIMEOUT})
    assert (result.receipts[-1].failure, project.lines("dropped")) == ("denied", [])


async def test_exec_does_not_get_around_an_approval(project):
    result = await project.agent({"drop": {**DROP, "approval_timeout_ms": 100}}, []).exec("drop", {"table": "users"})
    assert (result.stop_reason, project.lines("dropped")) == ("tool_failed", [])


async def test_a_destructive_call_on_a_cut_budget_is_denied(project):
    result = await project.run({"drop": {**DROP, "approval": "none"}}, ONCE, task_timeout_ms="10s")
    assert (story(result), project.lines("dropped")) == ([("drop", "denied", "report")], [])


@pytest.mark.parametrize(("ending", "decisions"), [(TIMEOUT, ["escalate"]), (UnavailableError, ["retry", "report"])])
async def test_a_destructive_call_escalates_only_if_it_may_have_happened(project, ending, decisions):
    result = await project.run({"drop": {**DROP, "approval": "none"}}, ONCE, {"drop": ending})
    assert [receipt.decision for receipt in result.receipts] == decisions


async def test_of_two_opposite_answers_at_once_only_the_one_that_counts_succeeds(project):
    handle, running = await started(project, {"drop": DROP})
    answers = await asyncio.gather(handle.approve(), handle.deny(), return_exceptions=True)
    ran = (await running).receipts[0].result == "ok"
    assert [isinstance(answer, TimewardError) for answer in answers] == [not ran, ran]
