import itertools
import os

import pytest

from support import pending, results, sh
from timeward import Agent, TimewardError, tool
from timeward.history.read import histories
from timeward.testkit import ApiError, ScriptedModel, assert_well_formed, call, thinking

TASK = "Count the  blue widgets."


@tool("quick_read")
def fetch(size: int) -> str:
    return os.urandom(size // 2).hex()


@tool("quick_read")
def measure(text: str) -> int:
    return len(text)


def fetching(steps, size):
    counter = itertools.count()
    return lambda _: [thinking("next"), call("fetch", size=size)] if next(counter) < steps else "Done."


async def executions(agent, run):
    return [events async for _, events in histories((await agent.hosting.connect()).client, run)]


async def finished(kit, script, **keys):
    agent = kit.agent(Agent([fetch, measure], max_steps=1000, **keys), script)
    result = await agent.run(TASK)
    assert (result.stop_reason, result.error, kit.model.rejected) == ("end_turn", "", [])
    assert_well_formed(result.messages)
    return agent, result


async def test_five_hundred_steps_of_20_kb_finish_and_history_grows_linearly(kit):
    model = ScriptedModel(fetching(500, 20_000))
    model.keeps_requests = False
    agent, result = await finished(kit, model, context_tokens=40_000)
    assert [receipt.step for receipt in result.receipts] == list(range(1, 501))
    stored = await executions(agent, result.id)
    assert len(stored) > 1
    assert sum(event.ByteSize() for events in stored for event in events) < 500 * 30_000


async def test_sixty_calls_of_100_kb_in_one_turn_finish(kit):
    _, result = await finished(kit, [[call("fetch", size=100_000)] * 60, "Done."])
    assert [block["is_error"] for block in results(result)] == [False] * 60


async def test_a_context_of_a_million_tokens_crosses_continue_as_new(kit):
    script = [[call("fetch", size=30_000)] * 35] * 4 + [call("fetch", size=2), "Done."]
    agent, result = await finished(kit, script, context_tokens=2_000_000, history_events=100)
    assert kit.model.requests[-1]["messages"] == result.messages[:-1]
    assert (len(str(result.messages)) > 4_000_000, len(await executions(agent, result.id)) > 3) == (True, True)


async def test_large_inputs_and_a_large_answer_meet_no_limit(kit):
    answer = "word " * 1_000_000
    turn = [*[call("measure", text="é" * 450_000)] * 4, call("measure", text="x" * 3_000_000)]
    _, result = await finished(kit, [turn, answer], context_tokens=5_000_000)
    assert [receipt.failure for receipt in result.receipts] == [None] * 4 + ["invalid_input"]
    assert result.output == answer


async def test_a_task_over_a_megabyte_is_refused_before_the_run_starts(kit):
    agent = kit.agent(Agent(), ["Done."])
    with pytest.raises(TimewardError, match="1 MB"):
        await agent.run("x" * 1_100_000)
    assert (await agent.run("x" * 1_000_000)).stop_reason == "end_turn"


@pytest.mark.parametrize("summary", ["The widgets so far.", ApiError(400, "no summaries today")])
@pytest.mark.parametrize(("own_limit", "api_limit"), [(4000, None), (150_000, 6000)])
async def test_compaction_keeps_the_task_and_the_pairs_and_history_keeps_all(kit, summary, own_limit, api_limit):
    model = ScriptedModel(fetching(20, 3000), summary=summary, context_tokens=api_limit)
    _, result = await finished(kit, model, context_tokens=own_limit, history_events=100)
    last = kit.model.requests[-1]["messages"]
    assert (last[0]["content"][0]["text"], len(last) < 20, len(results(result))) == (TASK, True, 20)
    assert any(receipt.role == "summary" for receipt in result.model_receipts)


async def test_compaction_succeeds_when_one_turn_is_far_over_the_models_limit(kit):
    await finished(kit, ScriptedModel([[call("fetch", size=30_000)] * 10, "Done."], context_tokens=8000))


async def test_messages_approvals_and_quarantine_survive_continue_as_new(project):
    tools = {
        "gated": sh("echo ran >> log", approval="human"),
        "broken": {"command": ["./missing"]},
        "read": sh(":", effect="read"),
    }
    script = [call("broken"), call("read"), call("broken"), *[call("read"), call("gated")] * 4, "Done."]
    agent = project.agent(tools, script, history_events=20)
    async with agent.worker():
        handle = await agent.start("Go.")
        for round_ in range(4):
            await pending(handle)
            await handle.approve()
            for n in range(5 * (round_ < 3)):
                await handle.send(f"note {round_}.{n}")
        result = await handle.result()
    said = [b["text"] for m in result.messages for b in m["content"] if b.get("text", "").startswith("note")]
    assert said == [f"note {round_}.{n}" for round_ in range(3) for n in range(5)]
    assert (len(project.lines("log")), len(await executions(agent, handle.id)) > 8) == (4, True)
    assert [receipt.tool for receipt in result.receipts].count("broken") == 1
