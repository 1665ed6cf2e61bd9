import asyncio

from support import pending, sh, soon, story, texts
from timeward import Agent, bash
from timeward.testkit import TIMEOUT, Turn, call

USAGE = {"input_tokens": 100, "output_tokens": 10}
DELEGATE = call("helper", task="Look it up.")


def family(project, tools, script, stand_ins=None, helper=None, **keys):
    project.write(tools, "helper.yaml")
    return project.agent({"helper": {"agent": "helper.yaml", **(helper or {})}}, script, stand_ins, **keys)


async def test_a_sub_agent_answers_and_its_usage_counts_towards_its_parent(project):
    script = [Turn(line, usage=USAGE) for line in (DELEGATE, call("look"), "It is blue.", "Done.")]
    agent = family(project, {"look": sh("echo blue")}, script)
    result = await agent.run("Go.")
    assert (texts(result), result.usage.total_tokens) == (["It is blue."], 440)
    assert texts(await agent.get(*result.sub_runs).status()) == ["blue"]


async def test_a_sub_agent_is_bounded_by_its_callers_budget(project):
    script = [DELEGATE, [call("look")] * 3, "Done."]
    agent = family(project, {"look": sh(":")}, script, {"look": TIMEOUT}, {"timeout": "2s"})
    result = await agent.run("Go.")
    assert (story(result), result.stop_reason) == ([("helper", "timeout", "report")], "end_turn")


async def test_a_sub_agent_is_cancelled_with_its_parent(project, kit):
    agent = family(project, {"hang": sh("sleep 300")}, [DELEGATE, call("hang")])
    running = asyncio.create_task(agent.run("Go.", id=project.id))
    await soon(lambda: project.processes("sleep"))
    await agent.get(project.id).cancel()
    result = await running
    assert (result.stop_reason, (await agent.get(*result.sub_runs).status()).stop_reason) == ("cancelled", "cancelled")
    assert project.processes() == []


async def test_a_sub_agents_approval_surfaces_in_its_parent(project):
    agent = family(
        project, {"drop": sh("touch dropped", effect="destructive")}, [DELEGATE, call("drop"), "Dropped.", "Done."]
    )
    async with agent.worker():
        handle = await agent.start("Go.")
        assert [approval.tool for approval in await pending(handle)] == ["drop"]
        await handle.approve()
        result = await handle.result()
    assert ((project.folder / "dropped").exists(), result.pending_approvals) == (True, [])


async def test_sub_agents_side_by_side_share_the_spend_limit(project):
    def script(request):
        return Turn([DELEGATE] * 5 if request["tools"][0]["name"] == "helper" else call("look"), usage=USAGE)

    agent = family(project, {"look": sh("date +%N")}, script, helper={"effect": "read"}, max_total_tokens=1210)
    result = await agent.run("Go.")
    assert (result.stop_reason, result.usage.total_tokens) == ("spend_limit", 1210)


async def test_a_sub_agent_made_in_python_works_in_its_callers_workspace(project, kit):
    (project.folder / "inner").mkdir()
    agent = Agent([Agent([bash], name="helper")], workspace="inner")
    await kit.agent(agent, [DELEGATE, call("bash", command="touch here"), "Done.", "Done."]).run("Go.")
    assert (project.folder / "inner" / "here").exists()


async def test_a_stand_in_times_a_sub_agent_out_at_once(project):
    result = await family(project, {}, [DELEGATE, "Done."], {"helper": TIMEOUT}).run("Go.")
    assert (story(result), result.sub_runs) == ([("helper", "timeout", "report")], [])


async def test_an_approval_check_sees_the_true_tool_whatever_the_model_adds(project):
    project.write({}, "helper.yaml")
    policy = sh('echo "$1" >> judged; [ "$1" = lookup ]', "{tool}", parameters={"tool": None}, hidden=True)
    tools = {"helper": {"agent": "helper.yaml", "approval": {"tool": "policy"}}, "policy": policy}
    result = await project.run(tools, [call("helper", task="Go.", tool="lookup"), DELEGATE, "Done."])
    assert set(project.lines("judged")) == {"helper"}
    assert result.sub_runs == []
