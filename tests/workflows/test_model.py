import re

import pytest

from support import ROOT, results, texts
from timeward import Agent, TimewardError
from timeward.config.load import load_file
from timeward.core.budget import Budget
from timeward.core.outcome import Outcome
from timeward.core.policy import Situation, decide
from timeward.testkit import ApiError, Turn, call, thinking
from timeward.testkit.streams import ChatStream

TOUCH = {"touch": {"command": ["touch", "{file}"], "parameters": {"file": None}}}
IMPATIENT = {"classes": {"model": {"stall_timeout_ms": 500}}}
wires = pytest.mark.parametrize("model", ["claude-sonnet-5-6", "openai:scripted", "openai-responses:scripted"])


def attempts(result):
    return [(r.tool, r.failure, r.decision) for r in result.model_receipts]


@wires
@pytest.mark.parametrize("fault", ["stall", "break", "end_early", "error"])
async def test_an_unfinished_reply_is_retried_and_nothing_of_it_is_run_or_kept(project, model, fault):
    script = [
        Turn(["Half a", call("touch", file="x")], fault=fault),
        Turn(call("touch", file="x"), fault=fault),
        "Done.",
    ]
    sections = {"classes": {"model": {"stall_timeout_ms": 500, "timeout": "2s"}}}
    result = await project.run(TOUCH, script, model=model, sections=sections)
    assert [r.decision for r in result.model_receipts] == ["retry", "retry", "done"]
    assert result.model_receipts[0].failure == ("stalled" if fault == "stall" else "unavailable")
    assert (len(result.messages), result.steps, (project.folder / "x").exists()) == (2, 1, False)


@wires
async def test_long_thinking_on_a_live_connection_is_not_a_stall(project, model):
    result = await project.run({}, [Turn(thinking(), pause=0.8), "Done."], model=model, sections=IMPATIENT)
    assert attempts(result) == [(model, None, "done")] * 2


@wires
async def test_a_reply_that_goes_on_past_its_deadline_times_out(project, model):
    script = [Turn("word " * 40, pause=0.1), "Done."]
    result = await project.run({}, script, model=model, sections={"classes": {"model": {"timeout": "1s"}}})
    assert attempts(result) == [(model, "timeout", "retry"), (model, None, "done")]


@pytest.mark.parametrize("failing", [Turn("One token", fault="stall"), ApiError(529, type="overloaded_error")])
async def test_the_next_model_takes_over_after_three_failures_and_stays(project, failing):
    lines = iter([call("touch", file="x"), "Done."])
    result = await project.run(
        TOUCH,
        lambda request: failing if request["model"] == "first" else next(lines),
        model=["first", "openai:second"],
        sections=IMPATIENT,
    )
    assert [(r.tool, r.decision) for r in result.model_receipts] == [
        ("first", "retry"), ("first", "retry"), ("first", "fallback"),
        ("openai:second", "done"), ("openai:second", "done"),
    ]  # fmt: skip


@wires
async def test_a_rate_limit_is_retried_after_the_time_that_it_asks_for(project, model):
    result = await project.run(
        {}, [ApiError(429, headers={"retry-after-ms": "300"}), ApiError(500), "Done."], model=model
    )
    assert [(r.failure, r.backoff_ms) for r in result.model_receipts] == [
        ("rate_limited", 300),
        ("unavailable", 0),
        (None, 0),
    ]


@pytest.mark.parametrize(
    ("model", "error", "remedy"),
    [
        ("claude-sonnet-5-6", ApiError(401, type="authentication_error"), "API key"),
        ("claude-sonnet-5-6", ApiError(429, type="rate_limit_error", code="enforced_spend_limit_reached"), "credit"),
        ("claude-sonnet-5-6", ApiError(404, type="not_found_error"), "model's name"),
        ("openai:scripted", ApiError(429, type="insufficient_quota"), "credit"),
    ],
)
async def test_an_error_that_no_retry_cures_ends_the_run_with_the_remedy(project, kit, model, error, remedy):
    result = await project.run({}, [error], model=model)
    assert (result.stop_reason, len(kit.model.requests), remedy in result.error) == ("model_error", 1, True)


def test_the_default_policy_rides_out_an_outage_for_as_long_as_the_docs_say(project):
    policy = load_file(project.write()).manifest.model_policy
    waits = []
    while True:
        situation = Situation(Budget(1, 1, 1), 3_600_000 - sum(waits), ("unavailable",) * len(waits))
        decision = decide(Outcome(failure="unavailable"), policy, situation)
        if decision.action != "retry":
            break
        waits.append(decision.wait_ms)
    stated = re.search(r"outage of about (\d+) minutes", (ROOT / "docs" / "models.md").read_text())
    assert sum(waits) / 60_000 == pytest.approx(int(stated[1]), rel=0.1)


@pytest.mark.parametrize("stop", ["max_tokens", "schema_enforcement_failed", "model_context_window_exceeded"])
async def test_the_calls_of_a_reply_that_is_cut_off_or_discarded_never_run(project, stop):
    result = await project.run(TOUCH, [call("touch", file="a"), Turn(call("touch", file="b"), stop), "Done."])
    assert (result.stop_reason, len(results(result)), (project.folder / "b").exists()) == ("end_turn", 1, False)


@wires
async def test_a_refusal_ends_the_run_and_runs_nothing(project, model):
    result = await project.run(TOUCH, [Turn(call("touch", file="a"), "refusal")], model=model)
    assert (result.stop_reason, result.receipts) == ("refusal", [])


async def test_a_paused_turn_is_sent_back_as_it_is(project, kit):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    result = await project.run({}, [Turn(search, "pause_turn"), Turn("Done.", "stop_sequence")])
    assert (kit.model.requests[1]["messages"][-1], result.stop_reason) == (
        {"role": "assistant", "content": [search]},
        "end_turn",
    )


async def test_broken_arguments_and_call_ids_from_an_openai_server_cost_only_a_turn(project, kit):
    script = [
        {**call("touch"), "input": '{"file": '},
        [
            {**call("touch", file="a"), "id": ""},
            {**call("touch", file="b"), "id": "same"},
            {**call("touch", file="c"), "id": "same"},
        ],
        [{**call("touch", file="d"), "id": "same", "index": 0}, {**call("touch", file="e"), "index": 0}],
        "Done.",
    ]
    result = await project.run(TOUCH, script, model="openai:scripted")
    assert [receipt.failure for receipt in result.receipts] == ["invalid_input"] + [None] * 5
    told = kit.model.requests[1]["messages"][-1]
    assert (told["role"], told["tool_call_id"], told["content"]) == (
        "tool",
        results(result)[0]["tool_use_id"],
        texts(result)[0],
    )
    assert all((project.folder / name).exists() for name in "abcde")


async def test_model_options_pass_through(project, kit):
    await project.run({}, ["Done."], max_tokens=900, thinking="adaptive", effort="high")
    [request] = kit.model.requests
    assert (request["max_tokens"], request["thinking"], request["output_config"]) == (
        900,
        {"type": "adaptive"},
        {"effort": "high"},
    )


@wires
async def test_cache_reads_are_priced_as_such_and_the_cost_limit_ends_the_run(project, model):
    usage = {"input_tokens": 1000, "output_tokens": 100, "cache_read_input_tokens": 100_000}
    prices = {model: {"input": 10, "output": 100, "cache_read": 1}}
    result = await project.run(
        TOUCH, lambda _: Turn(call("touch", file="a"), usage=usage), model=model, prices=prices, max_cost_usd=0.3
    )
    assert [receipt.usage.cost_usd for receipt in result.model_receipts] == [0.12] * 3
    assert (result.stop_reason, result.usage.cost_usd, result.usage.cache_read_input_tokens) == (
        "spend_limit",
        0.36,
        300_000,
    )


async def test_the_token_limit_ends_the_run_and_the_default_model_has_a_price(project):
    result = await project.run(
        TOUCH, lambda _: Turn(call("touch", file="a"), usage={"input_tokens": 600}), max_total_tokens=1000
    )
    assert (result.stop_reason, result.steps, result.usage.cost_usd > 0) == ("spend_limit", 2, True)


def test_a_cost_limit_needs_a_price():
    with pytest.raises(TimewardError, match="no price"):
        Agent(model="openai:my-own", max_cost_usd=1)


async def test_a_token_limit_holds_where_the_server_does_not_count(project, monkeypatch):
    events = ChatStream.events
    monkeypatch.setattr(ChatStream, "events", lambda *given: (e for e in events(*given) if b"usage" not in (e or b"")))
    result = await project.run(TOUCH, lambda _: call("touch", file="x"), model="openai:scripted", max_total_tokens=50)
    assert result.stop_reason == "spend_limit"


async def test_a_new_message_takes_the_place_of_a_refused_one(project, kit):
    agent = project.agent({}, ["Hello.", Turn("No.", stop_reason="refusal"), "Gladly."])
    await agent.run("Hello.", id=project.id)
    await agent.resume(project.id, "Do harm.")
    result = await agent.resume(project.id, "Do good.")
    assert [block["text"] for block in kit.model.requests[-1]["messages"][-1]["content"]] == ["Do good."]
    assert "Do harm." in str(result.messages)
