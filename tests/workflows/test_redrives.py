"""A redrive repeats a write only when it is told to."""

import asyncio

import pytest

from support import by_step, expire, sh, soon, story
from timeward import PermanentError, Runs, TimewardError
from timeward.testkit import TIMEOUT, Hang, call

PAY = sh(
    '[ -e mended ] || exit 3; echo "$1" >> paid',
    "{currency}",
    parameters={"currency": {"type": "string", "default": "EUR"}},
    classify=[{"exit_code": 3, "as": "permanent"}],
)
MEND = sh("touch mended")


async def test_a_write_that_was_made_since_with_its_default_spelled_out_needs_force(project):
    agent = project.agent({"pay": PAY, "mend": MEND}, [call("pay"), call("mend"), call("pay", currency="EUR"), "Done."])
    [entry] = (await agent.run("Go.")).dead_letters
    with pytest.raises(TimewardError, match="step 3"):
        await agent.redrive(entry)
    assert project.lines("paid") == ["EUR"]
    forced = await agent.redrive(entry, force=True)
    assert project.lines("paid") == ["EUR", "EUR"]
    assert "forced" in forced.receipts[-1].reason


async def test_another_write_by_the_same_tool_does_not_stand_in_the_way(project):
    agent = project.agent({"pay": PAY, "mend": MEND}, [call("pay"), call("mend"), call("pay", currency="USD"), "Done."])
    redriven = await agent.redrive(*(await agent.run("Go.")).dead_letters)
    assert project.lines("paid") == ["USD", "EUR"]
    assert "forced" not in redriven.receipts[-1].reason


def test_a_write_that_its_fallback_made_is_refused(project):
    tools = {"pay": {**PAY, "fallback": "post"}, "post": sh("echo posted >> paid", hidden=True)}
    project.prepare(tools, [call("pay"), "Done."])
    [entry] = project.cli("run", "agent.yaml", "Go.", "--json").json["dead_letters"]
    (project.folder / "mended").touch()
    assert "post" in project.cli("dlq", "redrive", entry, code=2).err
    assert project.lines("paid") == ["posted"]
    project.cli("dlq", "redrive", entry, "--force")
    assert project.lines("paid") == ["posted", "EUR"]


async def test_a_write_that_may_have_been_made_since_is_refused(project):
    script = [call("pay"), call("mend"), call("pay"), "Done."]
    agent = project.agent({"pay": PAY, "mend": MEND}, script, {"pay": [PermanentError, TIMEOUT, "paid"]})
    [entry] = (await agent.run("Go.")).dead_letters
    with pytest.raises(TimewardError, match="may have"):
        await agent.redrive(entry)


async def test_a_write_whose_run_has_expired_is_refused(project):
    agent = project.agent({"pay": PAY}, [call("pay"), "Done."])
    [entry] = (await agent.run("Go.", id=project.id)).dead_letters
    await expire(agent, (await project.read(agent)).last)
    (project.folder / "mended").touch()
    with pytest.raises(TimewardError, match="not redriven"):
        await agent.redrive(entry)
    assert project.lines("paid") == []


async def test_python_lists_runs_and_dead_letters(project):
    agent = project.agent({"pay": PAY}, [call("pay"), "Done."])
    result = await agent.run("Go.")
    [summary] = await soon(lambda: agent.runs(stop_reason="end_turn"))
    [dead_letter] = await soon(agent.dead_letters)
    assert summary.id == result.id
    assert [dead_letter.id] == result.dead_letters
    assert await Runs().dead_letters(run=result.id, tool="other") == []


async def test_an_escalated_call_is_redriven_once_and_then_needs_force(project):
    purge = sh("echo purged | tee -a log; sleep 300", effect="destructive", approval="none", timeout="500ms")
    agent = project.agent({"purge": purge}, [call("purge")])
    [entry] = (await agent.run("Go.")).dead_letters
    assert (await agent.redrive(entry)).status == "open"
    with pytest.raises(TimewardError, match="an earlier redrive"):
        await agent.redrive(entry)
    assert project.lines("log") == ["purged", "purged"]


async def test_a_fork_warns_of_a_write_that_a_redrive_has_made(project):
    agent = project.agent({"pay": PAY}, [call("pay"), "Done."])
    result = await agent.run("Go.")
    (project.folder / "mended").touch()
    await agent.redrive(*result.dead_letters)
    with pytest.raises(TimewardError, match=r"pay in step 1 \(redriven\)"):
        await agent.fork(result.id, at=2)


async def test_a_redrive_with_other_input_is_told_that_another_came_first(project, kit):
    hang = Hang()
    agent = project.agent({"pay": PAY}, [call("pay"), "Done."], {"pay": [PermanentError, hang]})
    [entry] = (await agent.run("Go.")).dead_letters
    first = asyncio.create_task(agent.redrive(entry))
    await soon(lambda: hang.calls)
    second = asyncio.create_task(agent.redrive(entry, {"currency": "USD"}))
    handle = (await agent.hosting.connect()).client.get_workflow_handle(entry)

    async def both_are_in():
        events = (await handle.fetch_history()).events
        return sum(event.HasField("workflow_execution_signaled_event_attributes") for event in events) == 2

    await soon(both_are_in)
    hang.release()
    assert (await first).status == "redriven"
    with pytest.raises(TimewardError, match="came first"):
        await second
    assert hang.calls == [{"currency": "EUR"}]


async def test_a_write_that_a_fork_of_a_fork_has_made_is_refused(project):
    agent = project.agent({"pay": PAY}, by_step(call("pay"), "Done."))
    original = await agent.run("Go.")
    first = await agent.fork(original.id, at=1, repeat_writes=True)
    (project.folder / "mended").touch()
    second = await agent.fork(first.id, at=1, repeat_writes=True)
    for entry in (*original.dead_letters, *first.dead_letters):
        with pytest.raises(TimewardError, match=second.id):
            await agent.redrive(entry)
    assert project.lines("paid") == ["EUR"]


async def test_a_write_that_a_renamed_tool_may_have_made_is_refused(project):
    script = by_step(call("pay"), "Failed.", call("charge"), "Done.")
    old = project.agent({"pay": PAY}, script)
    [entry] = (await old.run("Go.", id=project.id)).dead_letters
    (project.folder / "mended").touch()
    await project.agent({"charge": PAY}, script).resume(project.id, "Again.")
    with pytest.raises(TimewardError, match="charge"):
        await old.redrive(entry)
    assert project.lines("paid") == ["EUR"]


@pytest.mark.parametrize("stopped", [False, True])
async def test_a_run_does_not_make_the_write_that_a_redrive_is_making(project, stopped):
    redriving = Hang()
    waiting = Hang()
    script = [call("pay"), "Failed." if stopped else call("wait"), call("mend"), call("pay"), "Done."]
    stand_ins = {"pay": [PermanentError, redriving, "paid twice"], "wait": waiting}
    agent = project.agent({"pay": PAY, "mend": MEND, "wait": sh("true", effect="read")}, script, stand_ins)
    running = asyncio.create_task(agent.run("Go.", id=project.id))
    await soon(lambda: waiting.calls or running.done())
    redrive = asyncio.create_task(agent.redrive(*(await agent.get(project.id).status()).dead_letters))
    await soon(lambda: redriving.calls)
    waiting.release()
    result = await (agent.resume(project.id, "Again.") if stopped else running)
    redriving.release()
    assert story(result)[-1] == ("pay", "denied", "report")
    assert (await redrive).status == "redriven"


@pytest.mark.parametrize("filters", [{"since": "2h"}, {"stop_reason": "maxsteps"}, {"failure": "slow"}, {"limit": 0}])
async def test_a_filter_that_could_match_nothing_is_an_error(filters):
    with pytest.raises(TimewardError, match=next(iter(filters))):
        await Runs().find(**filters)
