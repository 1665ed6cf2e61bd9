import asyncio

import pytest

from support import sh, soon, story, texts
from timeward import PermanentError, TimewardError
from timeward.core.health import PROBE_AFTER_MS, Health
from timeward.testkit import TIMEOUT, Hang, call

RULES = [{"exit_code": 3, "as": "permanent"}, {"exit_code": 4, "as": "lock_wait"}]
SEND = sh('echo "$1" >> sent; [ -e mended ] || exit 3; echo delivered', "{to}", parameters={"to": None}, classify=RULES)
READ = {"command": ["true"], "class": "quick_read"}


async def test_three_calls_without_an_answer_file_one_letter_and_quarantine_the_tool(project):
    notify = sh('echo "$1" >> told', "{entry}", parameters={"entry": None}, hidden=True)
    tools = {"read": {**READ}, "notify": notify}
    result = await project.run(tools, [call("read")] * 5 + ["Done."], {"read": TIMEOUT}, on_dead_letter="notify")
    assert [r.decision for r in result.receipts if r.tool == "read"] == ["report", "report", "dead_letter"]
    assert (project.lines("told"), len(result.dead_letters), len(texts(result))) == (result.dead_letters, 1, 5)


async def test_a_quarantined_tool_goes_straight_to_its_fallback(project):
    tools = {"read": {**READ, "fallback": "cache"}, "cache": READ}
    result = await project.run(tools, [call("read"), call("read"), "Done."], {"read": PermanentError})
    assert story(result) == [("read", "permanent", "dead_letter"), ("cache", "ok", "done"), ("cache", "ok", "done")]


async def test_another_tools_write_lets_one_call_through_and_an_answer_lifts_the_quarantine(project):
    tools = {"send": SEND, "mend": sh("touch mended")}
    script = [
        call("send", to="1"),
        call("send", to="2"),
        call("mend"),
        call("send", to="3"),
        call("send", to="4"),
        "Done.",
    ]
    result = await project.run(tools, script)
    assert (project.lines("sent"), result.confidence) == (["1", "3", "4"], "high")


def test_one_call_is_let_through_after_a_minute():
    health = Health().after(answered=False, filed=True, now_ms=1000)
    assert (health.admits(PROBE_AFTER_MS), health.admits(PROBE_AFTER_MS + 1000)) == (False, True)


async def test_built_in_tools_are_never_quarantined_for_timeouts(project):
    result = await project.run(
        {"bash": {"builtin": "bash"}}, [call("bash", command="x")] * 4 + ["Done."], {"bash": TIMEOUT}
    )
    assert [receipt.decision for receipt in result.receipts] == ["report"] * 4


async def test_a_redrive_that_succeeds_lifts_the_quarantine_of_a_live_run(project):
    hang = Hang()
    script = [call("send", to="1"), call("wait"), call("send", to="2"), "Done."]
    agent, filed = project.agent({"send": SEND, "wait": READ}, script, {"wait": hang}), []
    running = asyncio.create_task(
        agent.run("Go.", on_event=lambda e: e.receipt and filed.append(e.receipt.dead_letter))
    )
    await soon(lambda: hang.calls)
    (project.folder / "mended").touch()
    assert (await agent.redrive(*filter(None, filed))).status == "redriven"
    hang.release()
    result = await running
    assert project.lines("sent") == ["1", "1", "2"]
    assert "delivered" in str(result.messages[4])


async def test_two_redrives_at_once_run_the_tool_once(project):
    agent = project.agent({"send": SEND}, [call("send", to="1"), "Done."])
    [entry] = (await agent.run("Go.")).dead_letters
    both = await asyncio.gather(agent.redrive(entry), agent.redrive(entry))
    assert ([letter.status for letter in both], project.lines("sent")) == (["open", "open"], ["1", "1"])


def test_list_show_redrive_and_discard(project):
    project.prepare({"send": SEND}, [call("send", to="nobody"), "Done."] * 2)
    first, second = (project.cli("run", "agent.yaml", "Go.", "--json").json for _ in range(2))
    listed = project.cli("dlq", "list", "--agent", project.name, "--run", first["id"], "--json").json
    [entry] = first["dead_letters"]
    assert [(e["id"], e["tool"], e["input"], e["failure"], e["outcome_unknown"]) for e in listed] == [
        (entry, "send", {"to": "nobody"}, "permanent", False)
    ]
    assert first["id"] in project.cli("dlq", "show", entry).out
    assert project.cli("dlq", "redrive", entry, "--json", code=1).json["status"] == "open"
    (project.folder / "mended").touch()
    redriven = project.cli("dlq", "redrive", entry, "--input", '{"to": "ops"}', "--by", "on-call", "--json").json
    assert [(r["attempt"], r["result"], r["redriven_by"]) for r in redriven["receipts"]] == [
        (1, "failed", None), (2, "failed", redriven["receipts"][1]["redriven_by"]), (3, "ok", "on-call"),
    ]  # fmt: skip
    assert "already" in project.cli("dlq", "redrive", entry, code=2).err
    project.cli("dlq", "discard", *second["dead_letters"])
    assert project.lines("sent") == ["nobody"] * 3 + ["ops"]
    assert project.cli("dlq", "list", "--agent", project.name, "-q").out == ""


@pytest.mark.parametrize("settle", ["redrive", "discard"])
async def test_an_escalated_run_resumes_only_once_its_entry_is_settled(project, kit, settle):
    migrate = sh("[ -e mended ] || exit 4; echo migrated", classify=RULES)
    agent = project.agent({"migrate": migrate, "next": sh("touch next")}, [[call("migrate"), call("next")], "Done."])
    result = await agent.run("Go.", id=project.id)
    assert (result.stop_reason, (project.folder / "next").exists()) == ("escalated", False)
    with pytest.raises(TimewardError, match="redrive"):
        await agent.resume(project.id)
    (project.folder / "mended").touch()
    await (
        agent.redrive(*result.dead_letters)
        if settle == "redrive"
        else agent.discard(*result.dead_letters, "Did it by hand.")
    )
    resumed = await agent.resume(project.id)
    assert ("migrated" if settle == "redrive" else "Did it by hand.") in str(kit.model.requests[-1]["messages"][-1])
    assert (resumed.stop_reason, len(resumed.receipts)) == ("end_turn", 1 + (settle == "redrive"))


async def test_a_redrive_with_other_arguments_needs_a_new_approval(project):
    agent = project.agent(
        {"send": {**SEND, "approval": "human", "approval_timeout_ms": "3s"}}, [call("send", to="1"), "Done."]
    )
    async for event in agent.stream("Go."):
        if event.approval:
            await agent.get(event.run).approve()
    entry = await agent.redrive(*event.result.dead_letters, {"to": "2"})
    assert (entry.receipts[-1].failure, project.lines("sent")) == ("denied", ["1"])


async def test_only_a_redrive_runs_an_escalated_call_again(project):
    tools = {"send": sh("echo once >> sent; exit 4", classify=RULES), "mend": sh("touch mended")}
    agent = project.agent(tools, [call("send"), call("mend"), call("send"), "Done."])
    await agent.discard(*(await agent.run("Go.", id=project.id)).dead_letters)
    assert (story(await agent.resume(project.id))[-1], project.lines("sent")) == (
        ("send", "denied", "report"),
        ["once"],
    )


async def test_a_redrive_that_may_have_had_its_effect_shows_in_the_entry_and_reaches_the_model(project, kit):
    agent = project.agent(
        {"send": SEND}, [call("send", to="1"), "Done."], {"send": [PermanentError, TIMEOUT]}, max_steps=1
    )
    entry = await agent.redrive(*(await agent.run("Go.", id=project.id)).dead_letters)
    assert (entry.status, entry.failure, entry.outcome_unknown) == ("open", "timeout", True)
    await agent.discard(entry.id)
    await agent.resume(project.id)
    assert "may have had" in kit.model.requests[-1]["messages"][-1]["content"][-1]["text"]


async def test_a_write_that_the_run_has_since_made_is_redriven_only_with_its_input(project, kit):
    script = [call("send", to="1"), call("mend"), call("send", to="1"), "Done.", "Noted."]
    agent = project.agent({"send": SEND, "mend": sh("touch mended")}, script)
    [entry] = (await agent.run("Go.", id=project.id)).dead_letters
    with pytest.raises(TimewardError, match="step 3"):
        await agent.redrive(entry)
    await agent.redrive(entry, {"to": "ops"})
    await agent.resume(project.id, "And?")
    assert (project.lines("sent"), '"ops"' in str(kit.model.requests[-1]["messages"][-1])) == (["1", "1", "ops"], True)
