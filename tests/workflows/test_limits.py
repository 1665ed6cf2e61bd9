"""Nothing that a model or a tool sends holds the worker, or takes a run past a limit of Temporal's."""

import asyncio
import statistics
import time

from support import by_step, expire, sh, story, texts
from timeward.testkit import ApiError, ScriptedModel, Turn, call

SENTENCE = "a sentence that has quite a few words in it and that ends badly!"
WORDS = {"type": "string", "pattern": r"^(\w+\s?)*$"}
READ = sh("true", effect="read", parameters={"n": None})


async def test_an_open_code_fence_gets_another_turn(project):
    result = await project.run({}, ["```" + "\n" * 8000, '{"a": 1}'], output_schema={"type": "object"})
    assert result.output == {"a": 1}
    assert result.steps == 2


async def test_a_pattern_that_backtracks_is_an_error_result_and_the_loop_stays_free(project):
    script = [call("say", text=SENTENCE), call("say", text="fine words"), "Done."]
    running = asyncio.create_task(project.run({"say": sh("true", parameters={"text": WORDS})}, script))
    longest_wait = 0
    while not running.done():
        before = time.thread_time()
        await asyncio.sleep(0.01)
        longest_wait = max(longest_wait, time.thread_time() - before)
    assert story(running.result()) == [("say", "invalid_input", "report"), ("say", "ok", "done")]
    assert longest_wait < 1.9


async def test_a_classify_rule_that_backtracks_does_not_hold_the_run(project):
    rules = [{"output": WORDS["pattern"], "as": "permanent"}]
    result = await project.run({"say": sh(f"echo '{SENTENCE}'; exit 1", classify=rules)}, [call("say"), "Done."])
    assert story(result) == [("say", "tool_error", "report")]


async def test_fifty_parallel_reads_with_a_large_context(project):
    agent = project.agent({"read": READ}, [[call("read", n=str(n)) for n in range(50)], "Done."], {"read": "fine"})
    result = await agent.run("Go.", context={"notes": "x" * 94_000})
    assert texts(result) == ["fine"] * 50


async def test_a_step_of_large_calls_fits_temporals_limits(project):
    calls = [call("read", n=str(n) * 900_000) for n in range(8)]
    result = await project.run({"read": READ}, [calls, "Done."], {"read": "fine"}, context_tokens=10_000_000)
    assert result.stop_reason == "end_turn"
    assert texts(result) == ["fine"] * 8


async def test_a_reply_that_history_could_not_hold_counts_as_cut_off(project):
    result = await project.run({}, ["word " * 1_700_000, "Done."])
    assert result.output == "Done."
    assert len(str(result.messages)) < 1000


async def test_a_run_with_55_mb_of_output_can_be_forked(project):
    script = [*([call("read", n=f"{step} {n}") for n in range(40)] for step in range(48)), "Done."]
    agent = project.agent({"read": READ}, script, {"read": lambda n: n.ljust(29_000, ".")})
    project.kit.model.keeps_requests = False
    original = await agent.run("Go.")
    fork = await project.agent({"read": READ}, ["Forked."]).fork(original.id, at=49)
    assert sum(map(len, texts(original))) > 55_000_000
    assert fork.output == "Forked."
    assert texts(fork) == texts(original)


async def test_a_run_that_outlives_its_first_executions_says_from_which_step_it_is_whole(project):
    script = by_step(*(call("read", n=str(n)) for n in range(6)), "Done.")
    agent = project.agent({"read": READ}, script, {"read": "fine"}, history_events=30)
    assert (await agent.run("Go.", id=project.id)).whole_from_step == 1
    first, second, *_ = (await project.read(agent)).executions
    await expire(agent, first)
    result = await agent.get(project.id).status()
    assert result.whole_from_step == second.start.state.step + 1 > 1
    assert result.receipts[0].step == result.whole_from_step


LONG = [*(call("read", n=str(n)) for n in range(4)), "Done."]


async def test_a_refused_summary_keeps_the_conversation(project, kit):
    model = ScriptedModel(LONG, summary=Turn("No.", stop_reason="refusal"))
    result = await project.run({"read": READ}, model, {"read": "words " * 300}, context_tokens=900)
    assert "summary" in [receipt.role for receipt in result.model_receipts]
    assert kit.model.requests[-1]["messages"][2]["content"][0]["content"] == result.messages[2]["content"][0]["content"]
    assert len(kit.model.requests[-1]["messages"]) == 9


async def test_a_summary_that_fails_as_the_run_ends_keeps_the_conversation(project, kit):
    model = ScriptedModel(
        lambda request: ApiError(401) if "<record>" in str(model.requests) else call("read", n="1"),
        summary=ApiError(401),
    )
    agent = project.agent({"read": READ}, model, {"read": "words " * 300}, context_tokens=900)
    result = await agent.run("Go.", id=project.id)
    assert result.stop_reason == "model_error"
    assert (await project.read(agent)).conversation.messages == result.messages


async def test_a_summary_that_uses_up_the_spend_limit_ends_the_run(project):
    model = ScriptedModel(LONG, summary=Turn("A summary.", usage={"output_tokens": 1_000_000}))
    result = await project.run(
        {"read": READ}, model, {"read": "words " * 300}, context_tokens=900, max_total_tokens=500_000
    )
    assert result.stop_reason == "spend_limit"
    assert result.model_receipts[-1].role == "summary"


async def test_a_chat_turn_adds_as_much_history_late_as_early(project):
    agent = project.agent({}, lambda _: "An answer. " * 50)
    await agent.run("Hello.", id=project.id)
    for turn in range(40):
        result = await agent.resume(project.id, f"Question {turn:02}.")
    sizes = [execution.size for execution in (await project.read(agent)).executions]
    assert len(result.messages) == 82
    assert len(project.kit.model.requests[-1]["messages"]) == 81
    assert statistics.median(sizes[-20:]) <= sizes[1]
    # Now and then a turn copies the conversation, at 2 KB for each turn since the last copy.
    assert statistics.mean(sizes) < sizes[1] + 2000
