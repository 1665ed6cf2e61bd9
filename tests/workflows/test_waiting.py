"""Runs that wait, ask, prove that they are done, and know their limits."""

import asyncio
import json
import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from support import CODER, Terminal, bash, by_step, pending, sh, story, texts
from timeward import Agent, TimewardError
from timeward.core.near_limits import warnings_due
from timeward.core.state import State
from timeward.core.usage import Allowance
from timeward.testkit import ApiError, Turn, call
from timeward.workflows import model

WAITS = {"wait": {"builtin": "wait"}, "ask": {"builtin": "ask"}}
TELL = sh('echo "$1" >> told', "{message}", parameters={"message": None}, hidden=True)
LONG = call("wait", seconds=86_400, reason="CI")


async def begun(project, tools, script, event="wait", **keys):
    """A run that has come to its first wait or question."""
    agent, seen = project.agent(tools, script, **keys), asyncio.Event()
    running = asyncio.create_task(
        agent.run("Go.", id=project.id, on_event=lambda one: one.type == event and seen.set())
    )
    await asyncio.wait_for(seen.wait(), 60)
    return agent.get(project.id), running


async def test_a_wait_costs_no_budget_and_the_calls_after_it_wait_too(project):
    ends = []

    def script(_):
        ends.append(datetime.now(UTC) + timedelta(seconds=6))
        return "Done." if ends[1:] else [call("wait", until=ends[0].isoformat()), call("look")]

    result = await project.run({**WAITS, "look": sh("true", effect="read")}, script, task_timeout_ms=4000)
    waited, looked = result.receipts
    assert (result.stop_reason, waited.result) == ("end_turn", "ok")
    assert looked.started_at >= ends[0].timestamp() * 1000 - 1


async def test_a_wait_that_cannot_be_gets_a_clear_error(project):
    cases = {
        "in the past": {"until": "2020-01-01T00:00:00Z"},
        "its offset": {"until": "2090-01-01 09:00"},
        "write a date": {"until": "tomorrow"},
        "longest wait is 7d": {"seconds": 1e300},
        "either seconds or until": {},
        "minimum": {"seconds": -1},
    }
    result = await project.run(WAITS, [*(call("wait", **arguments) for arguments in cases.values()), "Done."])
    assert [cause for cause, text in zip(cases, texts(result), strict=True) if cause not in text] == []


async def test_a_send_ends_a_wait_and_show_says_what_it_is_for(project):
    handle, running = await begun(project, WAITS, [LONG, "Done."])
    [wait] = [one for one in (await handle.status()).waiting_for if one.what == "CI"]
    assert "timeward send" in wait.remedy
    await handle.send("It is green.")
    result = await running
    assert [block.get("text") for block in result.messages[2]["content"]] == [None, "It is green."]


async def test_the_calls_after_a_wait_do_not_run_if_it_ends_early(project):
    tools = {**WAITS, "promote": sh("touch promoted")}
    handle, running = await begun(project, tools, [[LONG, call("promote")], "Done."])
    await handle.send("Do not promote.")
    assert ("did not run" in texts(await running)[1], (project.folder / "promoted").exists()) == (True, False)


async def test_the_next_model_takes_over_from_a_rate_limit_with_a_distant_end(project):
    limited = ApiError(429, type="rate_limit_error", headers={"retry-after": "600"})
    result = await project.run({}, [limited, "Done."], model=["claude-sonnet-5-6", "openai:other"])
    assert [one.decision for one in result.model_receipts] == ["fallback", "done"]


async def test_a_send_to_its_caller_ends_a_sub_agents_wait(project):
    project.write(WAITS, file="helper.yaml", name="helper")
    script = [call("helper", task="Wait."), LONG, LONG, "I stopped.", "Done."]
    handle, running = await begun(project, {"helper": {"agent": "helper.yaml"}}, script)
    await handle.send("Stop waiting.")
    assert texts(await running) == ["I stopped."]


async def test_a_cancel_ends_a_wait_and_people_hear_the_last_words(project):
    handle, running = await begun(project, {**WAITS, "tell": TELL}, [["Half is done.", LONG]], on_end="tell")
    await handle.cancel()
    result = await running
    assert (result.output, project.lines("told")) == (
        "Half is done.",
        [f"Run {project.id} has ended with cancelled: Half is done."],
    )


@pytest.mark.timeout(600)
async def test_thirty_days_of_hourly_waits_with_each_hour_a_millisecond(project):
    hours = iter(range(30 * 24))
    script = lambda _: call("wait", seconds=0.001) if next(hours, None) is not None else "Done."  # noqa: E731
    agent = project.agent(WAITS, script, max_steps=800, history_events=1000)
    result = await agent.run("Go.", id=project.id)
    assert (result.stop_reason, {one.result for one in result.receipts}) == ("end_turn", {"ok"})
    assert (len(result.receipts), len((await project.read(agent)).executions) > 10) == (720, True)


async def test_a_question_is_answered_once_and_is_no_approval(project):
    script = [call("ask", question="Which?", choices=["a", "b"]), "Done."]
    handle, running = await begun(project, {**WAITS, "tell": TELL}, script, event="approval", on_approval="tell")
    [asked] = await pending(handle)
    assert (asked.question, asked.choices) == ("Which?", ["a", "b"])
    for wrong, cause in ((handle.approve(), "use `answer`"), (handle.answer(" "), "still waits")):
        with pytest.raises(TimewardError, match=cause):
            await wrong
    await handle.answer("b", by="me")
    result = await running
    assert (texts(result), result.receipts[-1].approved_by) == (["b"], "me")
    assert "asks: Which? (a / b) Answer with: timeward answer" in project.lines("told")[0]
    with pytest.raises(TimewardError, match="asked no such question"):
        await handle.answer("a")


async def test_a_sub_agents_question_shows_in_its_caller(project):
    project.write(WAITS, file="helper.yaml", name="helper")
    script = [call("helper", task="Ask."), call("ask", question="Which?"), "Helped.", "Done."]
    handle, running = await begun(project, {"helper": {"agent": "helper.yaml"}}, script, event="approval")
    await handle.answer("That one.")
    await running
    assert "That one." in json.dumps(project.kit.model.requests[2])


@pytest.mark.parametrize("key", ["timeout", "approval_timeout_ms"])
async def test_the_model_is_told_that_nobody_answered(project, key):
    result = await project.run({"ask": {"builtin": "ask", key: "600ms"}}, [call("ask", question="Well?"), "Done."])
    assert (texts(result)[0][:28], result.confidence) == ("Nobody answered within 600ms", "high")


def test_a_question_is_answered_at_the_prompt(project):
    project.prepare(WAITS, [call("ask", question="Which?", choices=["red", "blue"]), "Done."])
    terminal = Terminal(project, "run", "agent.yaml", "Go.")
    terminal.shows("Your answer:").type("2\n")
    terminal.shows("[summary]")
    assert project.model.requests[1]["messages"][-1]["content"] == "blue"


async def test_the_kit_skips_a_wait_and_answers_a_question(project):
    stand_ins = {"wait": "A day has passed.", "ask": lambda question, choices: choices[0]}
    result = await project.run(WAITS, [LONG, call("ask", question="Which?", choices=["a"]), "Done."], stand_ins)
    assert texts(result) == ["A day has passed.", "a"]


async def test_send_continues_a_finished_run_on_standing_workers_and_no_other(project):
    agent = project.agent({}, ["One.", "Two.", ApiError(400)])
    handle = agent.get((await agent.run("Go.", id=project.id)).id)
    with pytest.raises(TimewardError, match="no worker is listening"):
        await handle.send("More.")
    async with agent.worker():
        await handle.send("More.")
        assert (await handle.result()).output == "Two."
        await handle.send("Again.")
        await handle.result()
        with pytest.raises(TimewardError, match=r"model_error.*timeward resume"):
            await handle.send("And again.")


async def test_a_job_is_awaited_in_one_call(project):
    script = [
        bash("sleep 2; echo built", background=True),
        *(call("bash", job="job-1", timeout=s) for s in (0.6, 60)),
        "Done.",
    ]
    assert texts(await project.run(CODER, script))[1:] == ["It is running.", "It has ended.\nbuilt"]


async def test_a_rate_limit_with_a_distant_end_is_waited_out_for_free_up_to_a_limit(project, monkeypatch):
    monkeypatch.setattr(model, "MODEL_HOLD_MS", 1000)
    for seconds, ending in (("4", "end_turn"), ("90000", "model_error")):
        limited = ApiError(429, type="rate_limit_error", headers={"retry-after": seconds})
        assert (await project.run({}, [limited, "Done."], task_timeout_ms=3000)).stop_reason == ending


async def test_done_when_sends_its_failure_back_until_it_passes(project):
    tools = {"make": sh("touch made"), "check": sh("test -e made || { echo not made; exit 1; }", hidden=True)}
    result = await project.run(tools, ["Done.", call("make"), "Really done."], done_when="check")
    assert story(result) == [("check", "tool_error", "report"), ("make", "ok", "done"), ("check", "ok", "done")]
    assert ("not made" in result.messages[2]["content"][0]["text"], result.output) == (True, "Really done.")


async def test_a_done_when_that_says_false_keeps_a_run_from_end_turn(kit):
    def is_long(output: str) -> bool:
        return len(output) > 10

    result = await kit.agent(Agent(done_when=is_long, max_steps=2), ["Done.", "Done!"]).run("Go.")
    assert (result.stop_reason, result.output, result.confidence) == ("max_steps", "Done!", "low")


async def test_the_model_hears_of_its_last_steps_whose_calls_still_run(project):
    script = [[f"Step {step}.", call("note")] for step in range(1, 6)]
    result = await project.run({"note": sh("echo x >> log; date +%N")}, script, max_steps=5)
    told = [[block.get("text", "")[:22] for block in message["content"][1:]] for message in result.messages[::2]]
    assert told == [[], [], ["You have 3 steps left,"], [], ["This is your last step"], []]
    assert (result.stop_reason, result.output, len(project.lines("log"))) == ("max_steps", "Step 5.", 5)


@pytest.mark.parametrize("limit", ["time", "spend"])
def test_at_a_steady_pace_the_warning_comes_before_the_last_step(limit):
    luck = random.Random(limit)
    for _ in range(200):
        granted, cost = 10_000, luck.randint(1, 3000)
        first = State(
            "t", last_step=10**6, granted_ms=granted, task_left_ms=granted, granted_allowance=Allowance(granted)
        )
        states = [
            replace(first, task_left_ms=left) if limit == "time" else replace(first, allowance=Allowance(left))
            for left in range(granted, 0, -cost)
        ]
        assert limit in dict(warnings_due(states[-2], states[-3]))
        assert limit not in dict(warnings_due(states[1], states[0]))


async def test_a_sub_agent_that_stops_short_gives_its_last_words_and_lowers_confidence(project):
    project.write({"note": sh("true")}, file="helper.yaml", name="helper", max_steps=1)
    script = [call("helper", task="Help."), ["I got halfway.", call("note")], "Done."]
    result = await project.run({"helper": {"agent": "helper.yaml"}}, script)
    assert ("I got halfway." in texts(result)[0], result.confidence) == (True, "low")


async def test_five_replies_in_a_row_that_are_cut_off_end_the_run(project):
    cut = Turn("On and on", stop_reason="max_tokens")
    result = await project.run({"note": sh("true")}, [*[cut] * 4, call("note"), *[cut] * 5])
    assert (result.stop_reason, result.steps, "cut off" in result.error) == ("model_error", 10, True)


def test_a_run_with_a_wait_still_replays(project):
    project.prepare(WAITS, by_step(call("wait", seconds=0.1), "Done."))
    project.cli("run", "agent.yaml", "Go.", "--id", project.id)
    assert "replayed as recorded" in project.cli("replay", project.id).out
