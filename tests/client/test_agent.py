import asyncio
import os
import sys
from contextlib import aclosing

import pytest
from pydantic import BaseModel, field_validator

from support import Started, by_step, sh, soon, texts
from timeward import Agent, TimewardError, tool
from timeward.history.reader import histories
from timeward.testkit import Hang, ScriptedModel, Turn, call

NOTEBOOK = '''
import asyncio
cell = """
from timeward import Agent, tool
RATE = 3
@tool("quick_read")
async def price(count: int) -> int:
    return count * RATE
print(Agent([price]).run_sync("Price?").messages[2]["content"][0]["content"])
"""
async def kernel():
    exec(cell, globals())
asyncio.run(kernel())
'''


def test_run_sync_works_in_a_notebook_whose_loop_is_running(project):
    with ScriptedModel([call("price", count=2), "Done."]) as model:
        ran = Started([sys.executable, "-c", NOTEBOOK], project.folder, {**os.environ, **model.env}).wait()
    assert (ran.out, ran.err) == ("6\n", "")


@pytest.mark.parametrize("standing", [False, True])
async def test_a_stream_retracts_a_broken_reply_and_history_does_not_grow_by_the_token(project, standing):
    words = " ".join(["word"] * 40)
    agent = project.agent({}, [Turn("Broken reply.", fault="break", pause=0.3), Turn(words, pause=0.01)])
    async with agent.worker() if standing else asyncio.timeout(60):
        events = [event async for event in agent.stream("Go.")]
    retracted = [event.type for event in events].index("retract")
    said = [event.text for event in events[retracted:] if event.type == "text"]
    assert ("".join(said), len(said) > 3, events[-1].result.output) == (words, True, words)
    [stored] = [events async for _, events in histories((await agent.driver.connect()).client, events[-1].run)]
    assert len(stored) < 40


async def test_leaving_a_stream_cancels_the_run(project):
    agent = project.agent({"hang": sh("echo up; sleep 300")}, [call("hang")])
    async with aclosing(agent.stream("Go.", id=project.id)) as events:
        async for event in events:
            if event.type == "output":
                break
    assert ((await agent.get(project.id).status()).stop_reason, project.processes()) == ("cancelled", [])


async def test_two_runs_with_one_id_are_one_run(project):
    agent = project.agent({"note": sh("echo once >> log")}, by_step(call("note"), "Done."))
    first, second = await asyncio.gather(agent.run("Go.", id=project.id), agent.run("Go.", id=project.id))
    assert (first.stop_reason, first == second, project.lines("log")) == ("end_turn", True, ["once"])
    with pytest.raises(TimewardError, match="another"):
        await agent.start("Go.", id=project.id, context={"user": "someone else"})


class Even(BaseModel):
    number: int

    @field_validator("number")
    @classmethod
    def even(cls, number):
        if number % 2:
            raise ValueError("must be even")
        return number


async def test_an_answer_that_its_type_rejects_goes_back_within_max_steps(kit):
    script = ['{"number": 1}', '{"number": 2}']
    assert (await kit.agent(Agent(output_type=Even), script).run("Go.")).output == Even(number=2)
    assert "must be even" in str(kit.model.requests[1]["messages"][-1])
    result = await kit.agent(Agent(output_type=Even, max_steps=1), script).run("Go.")
    assert (result.stop_reason, result.output) == ("max_steps", None)


async def test_a_files_output_schema_gives_a_value(project):
    assert (await project.run({}, ['["a"]', "[1, 2]"], output_schema={"items": {"type": "integer"}})).output == [1, 2]


async def test_many_hung_tools_starve_neither_the_model_nor_a_quick_read(kit, project):
    @tool(timeout="5m")
    def slow(): ...

    @tool("quick_read")
    def quick():
        return "quick"

    def script(request):
        return call(request["messages"][0]["content"][0]["text"]) if len(request["messages"]) == 1 else "Done."

    hang = Hang()
    agent = kit.agent(
        Agent([slow, quick], name=project.name, defaults={"heartbeat_timeout_ms": "1m"}), script, {"slow": hang}
    )
    async with agent.worker():
        hung = [await agent.start("slow") for _ in range(120)]
        await soon(lambda: len(hang.calls) == 120)
        assert texts(await agent.run("quick")) == ["quick"]
        hang.release()
        assert {(await handle.result()).stop_reason for handle in hung} == {"end_turn"}
