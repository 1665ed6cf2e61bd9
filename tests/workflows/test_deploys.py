"""An agent's file changes while its runs are in flight."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from support import by_step, pending, sh, soon, story, texts, until
from timeward import RunHandle, TimewardError
from timeward.testkit import call, thinking

GATE = {"gate": sh("true", approval="human")}
PURGE = sh("echo purged >> log")


@asynccontextmanager
async def deployed(project, old, new, *lines, **keys):
    """A run that has waited at `gate` while the old worker left and the new one came."""
    script = by_step([thinking(), call("gate")], *lines)
    first = project.agent({**GATE, **old}, script, **keys)
    async with first.worker():
        handle = await first.start("Go.", id=project.id)
        await pending(handle)
    async with project.agent({**GATE, **new}, script, **keys).worker():
        await handle.approve()
        yield handle


async def asked_about(handle, tool):
    async def waits():
        return [approval for approval in (await handle.status()).pending_approvals if approval.tool == tool]

    return await soon(waits)


@pytest.mark.parametrize("strict", ["old", "new"])
async def test_an_approval_that_either_version_asks_for_holds(project, strict):
    versions = {"old": {"purge": PURGE}, "new": {"purge": PURGE}, strict: {"purge": {**PURGE, "effect": "destructive"}}}
    async with deployed(project, versions["old"], versions["new"], call("purge"), "Done.") as handle:
        await asked_about(handle, "purge")
        await handle.deny()
        assert story(await handle.result())[-1] == ("purge", "denied", "report")
    assert project.lines("log") == []


@pytest.mark.parametrize(("old", "new"), [("read", "write"), ("write", "read")])
async def test_a_call_that_either_version_calls_a_write_is_not_retried(project, old, new):
    sync = sh("echo synced | tee -a log; sleep 300", timeout="500ms", max_retries=2)
    before = {"sync": {**sync, "effect": old}}
    after = {"sync": {**sync, "effect": new}}
    async with deployed(project, before, after, call("sync"), "Done.") as handle:
        result = await handle.result()
    assert project.lines("log") == ["synced"]
    assert result.receipts[-1].outcome_unknown


async def test_a_run_takes_up_renamed_tools_and_the_model_is_told(project, kit):
    old = {"find": sh('echo "$1"', "{text}", parameters={"text": None})}
    new = {"search": sh('echo "$1"', "{query}", parameters={"query": None})}
    async with deployed(project, old, new, call("search", query="it"), "Done.") as handle:
        result = await handle.result()
    request = kit.model.requests[0]
    assert texts(result)[-1] == "it"
    assert [tool["name"] for tool in request["tools"]] == ["gate", "search"]
    assert "New: search. Gone: find." in str(request["messages"][-1])
    assert "thinking" not in str(request["messages"])
    assert kit.model.rejected == []


async def test_a_deploy_that_drops_the_last_command_tool_strands_no_run(project, kit, service):
    ping = {"ping": {"http": {"url": service.url}, "approval": "human"}}
    old = project.agent({**ping, "local": sh("true")}, by_step(call("ping"), "Done."))
    async with old.worker():
        handle = await old.start("Go.")
        await pending(handle)
    async with project.agent(ping, by_step(call("ping"), "Done.")).worker():
        await handle.approve()
        assert story(await handle.result()) == [("ping", "ok", "done")]


async def test_during_a_rolling_deploy_no_run_goes_back_to_the_older_tools(project):
    offered = []

    def script(request):
        [name] = [tool["name"] for tool in request["tools"]]
        offered.append(name)
        return "Done." if offered.count("new") > 20 else call(name, n=str(len(offered)))

    old = project.agent({"old": sh("sleep 0.05", parameters={"n": None})}, script, max_steps=1000)
    async with old.worker():
        handle = await old.start("Go.")
        await soon(lambda: len(offered) > 2)
        async with project.agent({"new": sh("true", parameters={"n": None})}, script, max_steps=1000).worker():
            result = await handle.result()
    assert set(offered[offered.index("new") :]) == {"new"}
    assert {receipt.result for receipt in result.receipts if receipt.tool == "new"} == {"ok"}


@pytest.mark.parametrize(("loosen", "lines"), [(False, []), (True, ["purged"])])
async def test_only_an_operator_loosens_an_approval_on_resume(project, loosen, lines):
    script = by_step("First.", call("purge"), "Done.")
    strict = {**PURGE, "approval": "human", "approval_timeout_ms": 200}
    await project.agent({"purge": strict}, script).run("Go.", id=project.id)
    await project.agent({"purge": PURGE}, script).resume(project.id, "Purge.", loosen=loosen)
    assert project.lines("log") == lines


def test_an_explicit_file_frees_a_run_that_waits_for_approval(project):
    project.prepare({"purge": {**PURGE, "approval": "human"}}, by_step(call("purge"), "Done."))
    project.start("run", "agent.yaml", "Go.", "--id", project.id).says("waits for approval").kill()
    project.write({"purge": PURGE}, model="openai:scripted")
    project.start("resume", project.id).says("waits for approval").kill()
    assert project.lines("log") == []
    project.cli("resume", project.id, "--file", "agent.yaml")
    assert project.lines("log") == ["purged"]


def test_show_says_what_a_run_waits_for_and_start_remembers_its_file(project):
    project.prepare(GATE, by_step(call("gate"), "Done."))
    project.cli("start", "agent.yaml", "Go.", "--id", project.id)
    [wait] = project.cli("show", project.id, "--json").json["waiting_for"]
    assert "timeward worker" in wait["remedy"]
    resumed = project.start("resume", project.id).says("waits for approval")
    [wait] = project.cli("show", project.id, "--json").json["waiting_for"]
    assert f"timeward approve {project.id}" in wait["remedy"]
    project.cli("approve", project.id)
    assert resumed.wait().code == 0


def test_a_run_never_goes_to_the_worker_of_another_project(project):
    project.prepare({}, by_step(call("where"), "Done."))
    ours = project.folder / "ours"
    theirs = project.folder / "theirs"
    for folder in (ours, theirs):
        folder.mkdir()
        (folder / "agent.yaml").write_text("agent: {model: 'openai:scripted'}\ntools: {where: {command: touch ran}}")
    project.worker(cwd=theirs)
    assert "no worker" in project.cli("start", "agent.yaml", "Go.", "--id", project.id, cwd=ours).err
    project.worker(cwd=ours)
    until((ours / "ran").exists)
    assert asyncio.run(RunHandle(project.id).result()).stop_reason == "end_turn"
    assert not (theirs / "ran").exists()


def test_a_file_that_is_named_for_one_run_touches_no_other(project):
    project.prepare({"purge": {**PURGE, "approval": "human"}}, by_step(call("purge"), "Done."))
    project.write({"purge": PURGE}, "loose.yaml", model="openai:scripted")
    other = f"{project.id}-other"
    for run in (other, project.id):
        project.cli("start", "agent.yaml", "Go.", "--id", run)
    project.cli("resume", project.id, "--file", "loose.yaml")
    assert "no worker" in str(project.cli("show", other, "--json").json["waiting_for"])
    project.start("resume", other).says("waits for approval")
    assert project.lines("log") == ["purged"]


async def test_loosening_frees_each_call_that_waits_and_denies_none(project):
    script = by_step([call("first"), call("second"), call("third")], "Done.")
    look = sh("true", effect="read")
    gated = {**look, "approval": "human"}
    strict = project.agent({"first": gated, "second": gated, "third": gated}, script)
    async with strict.worker():
        handle = await strict.start("Go.", id=project.id)
        for tool in ("first", "second", "third"):
            await asked_about(handle, tool)
    loose = project.agent({"first": look, "second": look, "third": gated}, script)
    async with loose.worker():
        resumed = asyncio.create_task(loose.resume(project.id, loosen=True))

        async def two_have_run():
            return len((await handle.status()).receipts) >= 2

        await soon(two_have_run)
        assert (await handle.approve()).tool == "third"
        assert [receipt.result for receipt in (await resumed).receipts] == ["ok"] * 3


@pytest.mark.parametrize("change", [{"memo": {"default": "none"}}, {"n": {"default": "500"}}])
async def test_a_write_in_doubt_keeps_its_key_across_a_deploy_that_adds_or_changes_a_default(project, change):
    script = by_step(call("pay", n="1"), "First.", call("pay", n="1"), "Done.")
    pay = sh("echo $TIMEWARD_IDEMPOTENCY_KEY >> keys; sleep 300", timeout="500ms", parameters={"n": {"default": "1"}})
    await project.agent({"pay": pay}, script).run("Go.", id=project.id)
    pay["parameters"] |= change
    await project.agent({"pay": pay}, script).resume(project.id, "Again.")
    first, second = project.lines("keys")
    assert first == second


async def test_a_sub_agent_that_a_rolling_deploy_adds_is_run_by_the_new_workers(project):
    def script(request):
        asked = sum(message["role"] == "assistant" for message in request["messages"])
        names = [tool["name"] for tool in request.get("tools", ())]
        if not names or asked >= 12:
            return "Done."
        return call("helper", task=f"Task {asked}.") if "helper" in names else call("look")

    project.write({}, "helper.yaml")
    old = project.agent({"look": sh("true")}, script)
    async with old.worker(), project.agent({"helper": {"agent": "helper.yaml"}}, script).worker():
        result = await (await old.start("Go.")).result()
    assert {receipt.result for receipt in result.receipts if receipt.tool == "helper"} == {"ok"}


async def test_an_approval_holds_again_when_a_tool_comes_back(project):
    script = by_step("First.", "Second.", call("purge"), "Done.")
    strict = {**PURGE, "approval": "human", "approval_timeout_ms": 200}
    await project.agent({"purge": strict}, script).run("Go.", id=project.id)
    await project.agent({}, script).resume(project.id, "And?")
    result = await project.agent({"purge": PURGE}, script).resume(project.id, "Purge.")
    assert story(result) == [("purge", "denied", "report")]


@pytest.mark.parametrize(("loosen", "lines"), [(False, []), (True, ["purged"])])
async def test_a_sub_agent_that_starts_after_a_deploy_has_the_approvals_that_its_caller_began_with(
    project, loosen, lines
):
    script = ["First.", call("helper", task="Go."), call("inner", task="Go."), call("purge"), *["Done."] * 3]
    tools = {"helper": {"agent": "helper.yaml"}}
    project.write({"inner": {"agent": "inner.yaml"}}, "helper.yaml")
    project.write({"purge": {**PURGE, "approval": "human", "approval_timeout_ms": 200}}, "inner.yaml")
    await project.agent(tools, script[:1]).run("Go.", id=project.id)
    project.write({"purge": PURGE}, "inner.yaml")
    result = await project.agent(tools, script[1:]).resume(project.id, "Purge.", loosen=loosen)
    assert story(result) == [("helper", "ok", "done")]
    assert project.lines("log") == lines


async def test_an_unnamed_agent_does_not_resume_the_run_of_another_project(project, kit):
    agents = []
    for name in ("ours", "theirs"):
        (project.folder / name).mkdir()
        (project.folder / name / "agent.yaml").write_text("agent: {}")
        agents.append(kit.agent(project.folder / name / "agent.yaml", lambda _: "Done."))
    await agents[0].run("Go.", id=project.id)
    with pytest.raises(TimewardError, match="another project"):
        await agents[1].resume(project.id, "And?")


async def test_an_approval_lapses_when_a_deploy_changes_the_default_that_was_approved(project):
    def refund(default):
        return {"gate": sh('echo "$1" >> log', "{n}", parameters={"n": {"default": default}}, approval="human")}

    async with deployed(project, refund("5"), refund("500"), "Done.") as handle:
        [approval] = await asked_about(handle, "gate")
        assert approval.input == {"n": "500"}
        await handle.deny()
        await handle.result()
    assert project.lines("log") == []


def test_each_run_that_is_waited_for_gets_a_worker_when_the_standing_one_leaves(project):
    project.prepare(GATE, by_step(call("gate"), "Done."))
    worker = project.worker()
    runs = [f"{project.id}-{name}" for name in ("first", "second")]
    waiters = []
    for run in runs:
        project.cli("start", "agent.yaml", "Go.", "--id", run)
        waiters.append(project.start("resume", run).says("waits for approval"))
    worker.process.terminate()
    worker.wait()
    # The first is still waited for, by a worker that serves no other, when the second needs one.
    project.cli("send", runs[0], "Hello.")
    until(lambda: "no worker" not in project.cli("show", runs[0]).err)
    project.cli("approve", runs[1])
    assert waiters[1].wait().code == 0


def test_a_named_file_holds_although_standing_workers_have_another(project):
    strict = {**PURGE, "approval": "human", "approval_timeout_ms": 200}
    project.write({"purge": PURGE}, "loose.yaml", model="openai:scripted")
    project.prepare({"purge": strict}, by_step("First.", call("purge"), "Done."))
    project.worker()
    project.cli("start", "agent.yaml", "Go.", "--id", project.id)
    project.cli("watch", project.id)
    project.cli("resume", project.id, "--message", "Purge.", "--file", "loose.yaml")
    assert project.lines("log") == ["purged"]
