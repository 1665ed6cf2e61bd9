"""Many tasks at once, through outages, rate limits and kills."""

import json
import signal
import threading
import time
from collections import Counter

import pytest
from pydantic import BaseModel

from support import Terminal, sh, until
from timeward import Agent, BatchStoppedError, TimewardError
from timeward.client.batch.tasks import TaskStore
from timeward.testkit import ApiError, Turn, call


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else json.dumps(content)


def ticket_of(request):
    return text_of(next(one for one in request["messages"] if one["role"] == "user")).split("ticket-")[1].split(".")[0]


def looks_then_replies(request):
    """Looks the ticket up, replies to it if that worked, and answers with what it was told."""
    told = [text_of(message) for message in request["messages"] if message["role"] == "tool"]
    if not told:
        return call("look", ticket=ticket_of(request))
    if len(told) == 1 and "failed" not in told[0]:
        return call("reply", ticket=ticket_of(request))
    return told[0]


def tools_on(service, **look):
    return {
        "look": {"http": {"url": f"{service.url}/{{ticket}}"}, "parameters": {"ticket": None}, "effect": "read"}
        | {"class": "api_call", **look},
        "reply": sh('echo "$1" >> replies', "{ticket}", parameters={"ticket": None}),
    }


def write_tasks(project, count):
    lines = [json.dumps({"id": f"t{number}", "task": f"Answer ticket-{number}."}) for number in range(count)]
    (project.folder / "tasks.jsonl").write_text("\n".join(lines))


def results_in(project):
    return [json.loads(line) for line in project.lines("out.jsonl")]


BATCH = ("batch", "agent.yaml", "tasks.jsonl", "-o", "out.jsonl")
FOUND = (200, "the real ticket", {})


@pytest.mark.timeout(600)
def test_200_tasks_get_real_answers_once_through_an_outage_a_storm_of_429s_and_a_kill(project, service):
    storm = threading.Event()
    refused = []

    def model(request):
        if storm.is_set():
            refused.append(request)
            return ApiError(429, headers={"retry-after": "1"})
        return looks_then_replies(request)

    service.answers = [FOUND]
    project.prepare(tools_on(service), model)
    write_tasks(project, 200)
    first = project.start(*BATCH)

    until(lambda: len(project.lines("out.jsonl")) >= 30, 120)
    service.answers = [503]
    before = len(service.requests)
    time.sleep(1)
    started = len({ticket_of(request) for request in list(project.model.requests)})
    until(lambda: "paused until look answers" in first.err, 120)
    time.sleep(10)
    assert len({ticket_of(request) for request in list(project.model.requests)}) <= started + 8
    service.answers = [FOUND]
    assert len(service.requests) - before <= 30

    until(lambda: len(project.lines("out.jsonl")) >= 80, 120)
    storm.set()
    time.sleep(4)
    storm.clear()
    assert refused

    until(lambda: len(project.lines("out.jsonl")) >= 130, 120)
    first.kill()
    # A reply whose worker died in it has an unknown outcome, and its task is then marked.
    last = project.start(*BATCH).wait(300)
    results = results_in(project)
    assert sorted(result["id"] for result in results) == sorted(f"t{number}" for number in range(200))
    assert {result["output"] for result in results} == {"the real ticket"}
    marked = {result["id"] for result in results if result["lacked"]}
    assert {tool for result in results for tool in result["lacked"]} <= {"reply"}
    assert last.code == bool(marked), last.err
    replies = Counter(f"t{ticket}" for ticket in project.lines("replies"))
    assert set(replies.values()) == {1}
    assert replies.keys() | marked == {result["id"] for result in results}
    assert sorted(path.name for path in project.folder.glob("out.*")) == ["out.jsonl"]


def test_a_pause_has_an_end_and_the_batch_then_picks_up(project, service):
    service.answers = [503]
    project.prepare(tools_on(service, max_retries=0), looks_then_replies)
    write_tasks(project, 12)
    stopped = project.cli(*BATCH, "--concurrency", 2, "--max-pause", "3s", code=1)
    assert "look has not answered for 3s" in stopped.err
    assert results_in(project) == []
    assert len({ticket_of(request) for request in project.model.requests}) <= 5

    service.answers = [FOUND]
    project.cli(*BATCH, "--concurrency", 2)
    assert [result["output"] for result in results_in(project)] == ["the real ticket"] * 12
    asked = len(project.model.requests)
    project.cli(*BATCH)
    assert len(project.model.requests) == asked
    assert len(project.lines("replies")) == 12


def test_a_task_that_wrote_before_it_lacked_a_tool_is_marked_and_not_run_again(project, service):
    service.answers = [503]

    def replies_first(request):
        steps = [call("reply", ticket="1"), call("look", ticket="1"), "Sorry."]
        return steps[sum(message["role"] == "tool" for message in request["messages"])]

    project.prepare(tools_on(service, max_retries=0), replies_first)
    write_tasks(project, 1)
    project.cli(*BATCH, code=1)
    [result] = results_in(project)
    assert result["lacked"] == ["look"]
    assert result["confidence"] == "low"
    project.cli(*BATCH, code=1)
    assert project.lines("replies") == ["1"]


def test_tasks_that_hang_a_tool_by_themselves_do_not_hold_the_others_up(project):
    look = sh('case "$1" in 2|3) sleep 30;; esac; echo found', "{ticket}", parameters={"ticket": None})
    tools = {"look": look | {"effect": "read", "timeout": "500ms", "max_retries": 0}, "reply": sh("true")}
    tools["reply"]["parameters"] = {"ticket": None}
    project.prepare(tools, looks_then_replies)
    write_tasks(project, 8)
    project.cli(*BATCH, "--concurrency", 1, "--max-pause", "60s", code=1)
    results = results_in(project)
    assert len(results) == 8
    assert sorted(result["id"] for result in results if result["lacked"]) == ["t2", "t3"]


@pytest.mark.parametrize("tickets", ["0 bad", "bad worse 0 1"])
def test_inputs_that_a_write_always_refuses_neither_run_for_ever_nor_block_the_others(project, tickets):
    look = sh('case "$1" in bad|worse) exit 7;; esac; echo found', "{ticket}", parameters={"ticket": None})
    tools = {"look": look | {"max_retries": 0, "classify": [{"exit_code": 7, "as": "unavailable"}]}}
    project.prepare(tools | {"reply": sh("true", parameters={"ticket": None})}, looks_then_replies)
    (project.folder / "tasks.jsonl").write_text("\n".join(f'"Answer ticket-{one}."' for one in tickets.split()))
    project.cli(*BATCH, "--concurrency", 1, "--max-pause", "12s", code=1)
    good = [result for result in results_in(project) if not result["lacked"]]
    assert len(good) == sum(map(str.isdigit, tickets.split()))
    assert len(project.model.requests) < 40


@pytest.mark.parametrize("down", ["500", "a long Retry-After", "the model", "its quota"])
def test_other_outages_pause_a_batch_too(project, service, down):
    service.answers = [500 if down == "500" else (429, "", {"Retry-After": "3000"})]
    errors = {
        "the model": ApiError(503),
        "its quota": ApiError(429, type="insufficient_quota", code="insufficient_quota"),
    }
    project.prepare(tools_on(service), lambda request: errors.get(down) or looks_then_replies(request))
    write_tasks(project, 9)
    assert "has not answered for 3s" in project.cli(*BATCH, "--concurrency", 2, "--max-pause", "3s", code=1).err
    assert results_in(project) == []


def test_a_write_that_nobody_approved_is_not_passed_as_good(project):
    reply = sh("true", parameters={"ticket": None}, approval="human", approval_timeout_ms=200)
    project.prepare({"look": sh("true", parameters={"ticket": None}), "reply": reply}, looks_then_replies)
    write_tasks(project, 1)
    project.cli(*BATCH, code=1)
    assert results_in(project)[0]["lacked"] == ["reply"]


def test_ctrl_c_cancels_the_runs_and_the_same_command_goes_on_with_them(project):
    look = sh("test -e open || { touch began; sleep 300; }", parameters={"ticket": None}, effect="read", timeout="5m")
    tools = {"look": look, "reply": sh("echo x >> replies", parameters={"ticket": None})}
    steps = [call("reply", ticket="1"), call("look", ticket="1"), call("look", ticket="1"), "Done."]
    project.prepare(tools, lambda request: steps[sum(message["role"] == "tool" for message in request["messages"])])
    write_tasks(project, 2)
    batch = project.start(*BATCH, "--concurrency", 1)
    until((project.folder / "began").exists)
    assert "another batch is writing" in project.cli(*BATCH, code=2).err
    batch.process.send_signal(signal.SIGINT)
    assert batch.wait().code == 1
    assert project.processes("sleep") == []

    (project.folder / "open").touch()
    tasks = project.folder / "tasks.jsonl"
    before = tasks.read_text()
    tasks.write_text(before.replace("ticket-0.", "ticket-0!"))
    assert "has changed since" in project.cli(*BATCH, "--concurrency", 1, code=2).err
    tasks.write_text(before)
    with (project.folder / "out.jsonl").open("a") as torn:
        torn.write('{"id": "t0", "ru')
    project.cli(*BATCH)
    assert [result["stop_reason"] for result in results_in(project)] == ["end_turn"] * 2
    assert project.lines("replies") == ["x", "x"]


def test_a_batch_stops_at_its_cost_on_standing_workers_and_shows_a_bar(project):
    a_dollar = Turn("Done.", usage={"input_tokens": 1_000_000, "output_tokens": 0})
    project.prepare({}, lambda _: a_dollar, prices={"scripted": {"input": 1, "output": 1}})
    worker = project.worker()
    write_tasks(project, 10)
    assert "$3.00 is spent" in project.cli(*BATCH, "--max-cost", 3.5, code=1).err
    assert [result["cost_usd"] for result in results_in(project)] == [1, 1, 1]
    assert results_in(project)[0]["run"] in worker.err
    Terminal(project, *BATCH).shows("━").shows("10 of 10 tasks done, 0 failed, $10.00")


def test_a_changed_task_or_a_foreign_output_is_refused(project):
    project.prepare({}, lambda _: "Done.")
    (project.folder / "tasks.jsonl").write_text('"First."\n')
    project.cli(*BATCH)
    (project.folder / "tasks.jsonl").write_text('"Inserted."\n"First."\n')
    assert 'another task with the id "1"' in project.cli(*BATCH, code=2).err
    assert "not a batch's result" in project.cli(*BATCH[:-1], "tasks.jsonl", code=2).err
    (project.folder / "one.jsonl").write_text('{"id": "T-1", "task": "Hello."}')
    assert "not a batch's result" in project.cli(*BATCH[:2], "one.jsonl", "-o", "one.jsonl", code=2).err
    assert project.lines("one.jsonl") == ['{"id": "T-1", "task": "Hello."}']
    assert len(project.model.requests) == 1


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b'{"task": "a"}\n\n{"task": }', ":3: not JSON"),
        (b'{"task": "a", "contxt": 1}', ':1: no key "contxt".*context'),
        (b'{"id": 1}', 'no "task"'),
        (b'{"task": " "}', "empty"),
        (b'{"task": "a", "task": "b"}', "twice"),
        (b'{"task": "a"}\n{"task": "b", "id": "1"}', ":2: the id .* also that of .*:1"),
        (b'{"task": "a", "id": 1.5}', "whole number"),
        (b'[{"task": "a"}]', "not a task"),
        ('{"task": "é"}'.encode("latin-1"), "not UTF-8"),
        ('{"task": "a"}'.encode("utf-16"), "not UTF-8"),
        (b"[" * 100_000, "not JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named(tmp_path, content, problem):
    (tmp_path / "tasks.jsonl").write_bytes(content)
    with pytest.raises(TimewardError, match=problem):
        TaskStore(tmp_path / "tasks.jsonl")


def test_a_file_as_people_save_it_gives_the_same_tasks(tmp_path):
    (tmp_path / "tasks.jsonl").write_bytes(
        '\ufeff{"Task": "a\u2028b"}\r\n \r\n{"task": "é", "ID": 7} \r\n\r\n'.encode()
    )
    store = TaskStore(tmp_path / "tasks.jsonl")
    assert [(task.id, task.text) for task in store.pending()] == [(1, "a\u2028b"), (7, "é")]
    store.close()


class Verdict(BaseModel):
    urgent: bool


async def test_map_gives_typed_results_and_passes_each_context_on(project):
    tools = {"whose": sh('echo "$1" >> users', "{context.user}", effect="read")}
    script = lambda request: '{"urgent": true}' if len(request["messages"]) > 1 else call("whose")  # noqa: E731
    agent = project.kit.agent(Agent.from_file(project.write(tools), output_type=Verdict), script)
    tasks = ({"task": "Judge.", "context": {"user": name}} for name in ("ada", "bo", "cy"))
    results = [result async for result in agent.map(tasks, concurrency=2)]
    assert sorted(result.id for result in results) == [1, 2, 3]
    assert [result.output for result in results] == [Verdict(urgent=True)] * 3
    assert sorted(project.lines("users")) == ["ada", "bo", "cy"]

    with pytest.raises(BatchStoppedError):
        _ = [result async for result in agent.map([{"task": "Judge.", "context": {"user": "x"}}] * 2, max_cost=1e-9)]


def test_a_task_that_the_model_refuses_gets_its_line(project):
    project.prepare({}, lambda request: ApiError(400) if ticket_of(request) == "1" else "Done.")
    write_tasks(project, 2)
    project.cli(*BATCH, "--concurrency", 1, "--max-pause", "5s", code=1)
    assert sorted(line["stop_reason"] for line in results_in(project)) == ["end_turn", "model_error"]


def test_a_retry_that_is_going_well_is_no_outage(project):
    script = "test -e tried || { touch tried; exit 75; }; sleep 8; echo x >> builds"
    build = sh(script, timeout="1m", max_retries=1, classify=[{"exit_code": 75, "as": "unavailable"}])
    project.prepare({"build": build}, [call("build"), "Done."])
    write_tasks(project, 1)
    project.cli(*BATCH, "--max-pause", "3s")
    assert project.lines("builds") == ["x"]
