import asyncio
import os
import sys
from contextlib import aclosing, nullcontext

import pytest
from pydantic import BaseModel, field_validator

from support import Started, by_step, sh, soon, texts
from timeward import Agent, TimewardError, tool
from timeward.history.read import histories
from timeward.testkit import Hang, ScriptedModel, Turn, call

SCRIPT = """
import dataclasses, functools
from timeward import Agent
@dataclasses.dataclass
class Pair:
    n: int
@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
def count(pair: Pair):
    return fibonacci(pair.n)
print(Agent([count]).run_sync("Count.").messages[2]["content"][0]["content"])
"""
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
    [stored] = [events async for _, events in histories((await agent.hosting.connect()).client, events[-1].run)]
    assert len(stored) < 40


async def test_leaving_a_stream_cancels_the_run(project):
    agent = project.agent({"hang": sh("echo up; sleep 300")}, [call("hang")])
    async with aclosing(agent.stream("Go.", id=project.id)) as events:
        async for event in events:
            if event.type == "output":
                assert project.processes("s")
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


@pytest.mark.parametrize("standing", [False, True])
async def test_two_messages_that_continue_a_run_at_once_both_arrive(project, standing):
    agent = project.agent({}, lambda _: Turn("Yes.", pause=0.3))
    async with agent.worker() if standing else nullcontext():
        await agent.run("Hello.", id=project.id)
        await asyncio.gather(agent.resume(project.id, "First."), agent.resume(project.id, "Second."))
    said = str((await agent.get(project.id).status()).messages)
    assert (said.count("First."), said.count("Second.")) == (1, 1)


@pytest.mark.parametrize("ending", ["end_turn", "cancelled"])
async def test_a_run_that_is_awaited_outlasts_the_worker_block(project, kit, ending):
    agent = project.agent({"nap": sh("sleep 0.5")}, [call("nap"), call("nap"), "Done."])
    async with agent.worker():
        running = asyncio.create_task(agent.run("Go.", id=project.id))
        await kit.running("nap")
    if ending == "cancelled":
        running.cancel()
    await asyncio.wait((running,), timeout=60)
    assert (await agent.get(project.id).status()).stop_reason == ending


async def test_a_bug_in_a_validator_or_a_callback_is_no_outage_of_the_model(kit):
    class Place(BaseModel):
        country: str

        @field_validator("country")
        @classmethod
        def spelled_out(cls, code):
            return {"de": "Germany"}[code]

    agent = kit.agent(Agent(output_type=Place), ['{"country": "fr"}', '{"country": "de"}'])
    result = await agent.run("Where?", on_event=lambda event: event.missing)
    assert (result.output.country, result.steps, len(kit.model.requests)) == ("Germany", 2, 2)


async def test_max_concurrent_holds_across_runs_with_deps_of_their_own(project):
    turn = sh("echo in >> log; sleep 0.3; echo out >> log", max_concurrent=1)
    agent = project.agent({"turn": turn}, by_step(call("turn"), "Done."))
    await asyncio.gather(*(agent.run("Go.", deps=deps) for deps in ("a", "b", "c")))
    assert project.lines("log") == ["in", "out"] * 3


def test_a_scripts_tool_may_take_a_dataclass_and_call_a_cached_function(project):
    model = project.enter_context(ScriptedModel([call("count", pair={"n": 10}), "Done."]))
    ran = Started([sys.executable, "-c", SCRIPT], project.folder, {**os.environ, **model.env}).wait()
    assert ran.out == "55\n", ran.err
