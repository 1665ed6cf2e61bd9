"""What the runs of a worker share: a breaker, a Retry-After, slots and rates."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import by_step, sh, story
from timeward import Agent, TimewardError
from timeward.config.quotas import parse_rate
from timeward.core.breaker import Asker, Breaker, Hold
from timeward.testkit import ApiError, call


def looking(service, **keys):
    return {"http": {"url": f"{service.url}/{{item}}"}, "parameters": {"item": None}, "effect": "read"} | {
        "max_retries": 0,
        **keys,
    }


async def fail_five_times(agent, **options):
    for number in range(5):
        result = await agent.exec("look", {"item": str(number)}, **options)
        assert not result.receipts[0].spared


async def test_an_open_breaker_sends_calls_to_their_fallback_with_a_receipt_each(project, service):
    service.answers = [503]
    agent = project.agent({"look": looking(service, fallback="cached"), "cached": sh("echo old", effect="read")}, [])
    async with agent.worker():
        await fail_five_times(agent)
        results = await asyncio.gather(*(agent.exec("look", {"item": f"x{number}"}) for number in range(20)))
    assert {tuple(story(result)) for result in results} == {
        (("look", "unavailable", "fallback"), ("cached", "ok", "done"))
    }
    spared = sum(result.receipts[0].spared for result in results)
    assert spared >= 17
    assert len(service.requests) == 25 - spared


async def test_calls_with_no_fallback_wait_while_one_probes(project, service):
    service.answers = [503] * 6 + [(200, "back", {})]
    agent = project.agent({"look": looking(service, timeout="30s")}, [])
    async with agent.worker():
        await fail_five_times(agent)
        results = await asyncio.gather(*(agent.exec("look", {"item": f"x{number}"}) for number in range(10)))
    assert sorted(result.stop_reason for result in results) == ["end_turn"] * 9 + ["tool_failed"]
    assert len(service.requests) == 15
    assert max(result.receipts[0].queued_ms for result in results) > 1000


@pytest.mark.parametrize(("status", "context"), [(401, None), (400, None), (503, {"user": "ada"})])
async def test_one_user_does_not_open_the_breaker_for_another(project, service, status, context):
    service.answers = [status] * 5 + [200]
    agent = project.agent({"look": looking(service, fallback="cached"), "cached": sh("true", effect="read")}, [])
    async with agent.worker():
        await fail_five_times(agent, context=context)
        assert story(await agent.exec("look", {"item": "x"}, context={"user": "bo"})) == [("look", "ok", "done")]


async def test_a_retry_after_holds_for_other_runs(project, service):
    service.answers = [(429, "", {"Retry-After": "3"}), 200, (429, "", {"Retry-After": "3600"})]
    agent = project.agent({"look": looking(service, timeout="20s")}, [])
    async with agent.worker():
        [refused] = (await agent.exec("look", {"item": "a"})).receipts
        [held] = (await agent.exec("look", {"item": "b"})).receipts
        assert held.result == "ok"
        assert held.started_at >= refused.started_at + 2990
        await agent.exec("look", {"item": "c"})
        [spared] = (await agent.exec("look", {"item": "d"})).receipts
    assert spared.failure == "rate_limited"
    assert spared.spared
    assert len(service.requests) == 3


async def test_a_models_retry_after_holds_for_other_runs(project):
    asked_at = []

    def script(_):
        asked_at.append(time.monotonic())
        return ApiError(429, headers={"retry-after": "3"}) if len(asked_at) == 1 else "Done."

    agent = project.agent({}, script)
    refused = asyncio.Event()
    async with agent.worker():
        first = asyncio.create_task(agent.run("One.", on_event=lambda event: event.receipt and refused.set()))
        await refused.wait()
        results = [await agent.run("Two."), await first]
    assert [result.stop_reason for result in results] == ["end_turn"] * 2
    assert min(asked_at[1:]) >= asked_at[0] + 2.99


async def test_a_rate_limit_holds_across_runs_for_a_class_and_for_the_model(project):
    classes = {"classes": {"slow": {"rate_limit": "2/s", "effect": "read"}, "model": {"rate_limit": "3 per second"}}}
    tools = {name: sh("true", **{"class": "slow"}) for name in "ab"}
    agent = project.agent(tools, by_step([call("a"), call("b")], "Done."), sections=classes)
    results = await asyncio.gather(*(agent.run("Go.") for _ in range(3)))
    for receipts, count in (("receipts", 2), ("model_receipts", 3)):
        starts = sorted(receipt.started_at for result in results for receipt in getattr(result, receipts))
        assert len(starts) == 6
        # A process takes a moment to start after its turn has come.
        assert starts[-1] - starts[0] > (6 // count - 1) * 1000 - 500


def test_max_concurrent_holds_across_threads(project):
    agent = project.agent(
        {"turn": sh("echo in >> log; sleep 0.3; echo out >> log", max_concurrent=1)}, by_step(call("turn"), "Ok.")
    )
    with ThreadPoolExecutor(4) as threads:
        assert {result.stop_reason for result in threads.map(agent.run_sync, ["Go."] * 4)} == {"end_turn"}
    assert project.lines("log") == ["in", "out"] * 4


async def test_max_concurrent_holds_for_sub_agents_at_each_level(project):
    def script(request):
        names = [tool["name"] for tool in request["tools"]]
        if len(request["messages"]) > 1:
            return "Done."
        return call("turn") if names == ["turn"] else call(names[0], task="Go.")

    sections = {"classes": {"sub_agent": {"max_concurrent": 1}}}
    project.write({"turn": sh("echo in >> log; sleep 0.3; echo out >> log")}, file="inner.yaml")
    project.write({"inner": {"agent": "inner.yaml", "description": "Helps."}}, file="outer.yaml", sections=sections)
    agent = project.agent({"outer": {"agent": "outer.yaml", "description": "Helps."}}, script, sections=sections)
    results = await asyncio.gather(*(agent.run("Go.") for _ in range(3)))
    assert project.lines("log") == ["in", "out"] * 3
    assert max(result.receipts[0].queued_ms for result in results) > 300


@pytest.mark.parametrize(
    ("text", "rate"),
    [("50/m", (50, 60_000)), (" 5 / Second", (5, 1000)), ("3/10s", (3, 10_000)), ("2 per hours", (2, 3_600_000))],
)
def test_rates_are_read_as_people_write_them(text, rate):
    assert parse_rate(text) == rate


@pytest.mark.parametrize("text", [50, "0/m", "5/0s", "5/fortnight", "-1/s"])
def test_a_rate_that_is_none_is_refused(text):
    with pytest.raises(TimewardError, match=r"rate_limit.*such as 50/m"):
        Agent(defaults={"rate_limit": text})


askers = st.builds(Asker, st.sampled_from("12345"), st.sampled_from("ab"), st.sampled_from("xy"))


@settings(derandomize=True)
@given(st.lists(askers, max_size=30), askers)
def test_a_breaker_opens_only_for_what_its_failures_have_in_common(failed, asker):
    breaker = Breaker()
    for now, one in enumerate(failed):
        breaker = breaker.after_failure(one, now, was_probe=False)
    if breaker.is_open_for(asker, len(failed)):
        assert len({one.run for one in failed}) >= 3
        assert asker.user in {one.user for one in failed}
        assert asker.input in {one.input for one in failed}
    assert not breaker.is_open_for(asker, len(failed) + 301)


def test_probes_grow_apart_and_a_hold_is_shared_once_two_users_have_one():
    breaker = Breaker()
    waits = []
    for number in range(6):
        breaker = breaker.after_failure(Asker(str(number)), breaker.probe_at, was_probe=True)
        waits.append(breaker.probe_at)
    assert [later - earlier for earlier, later in pairwise(waits)] == [4, 8, 15, 15, 15]

    hold = Hold().after_refusal("ada", "x", 0, 100)
    assert hold.left_s("bo", "x", 1) == 0
    assert [hold.left_s("ada", input, 1) for input in "xy"] == [99, 59]
    assert hold.after_refusal("ada", "y", 0, 90).left_s("ada", "z", 1) == 89
    assert hold.after_refusal("cy", "x", 0, 10).left_s("bo", "x", 1) == 9
