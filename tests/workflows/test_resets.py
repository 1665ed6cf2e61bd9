"""Temporal's Reset, which the UI offers on every run."""

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from support import by_step, sh, until
from timeward import Runs
from timeward.client.agent import block_on
from timeward.testkit import call
from timeward.worker.connection import connect

TOOLS = {
    "look": sh("echo x >> looks", effect="read"),
    "charge": sh('echo "$1" >> charges', "{order}", parameters={"order": None}),
}
CHARGING = by_step(call("look"), call("look"), call("look"), call("charge", order="A-17"), "Done.")


@pytest.fixture(params=["signed", "unsigned"])
def any_server(request):
    request.getfixturevalue("cluster" if request.param == "unsigned" else "own_home")


def reset(run_id, before=b"", execution=None):
    """Reset to the workflow task that scheduled the first activity whose input has these bytes."""

    async def work():
        client = (await connect()).client
        handle = client.get_workflow_handle(run_id, run_id=execution)
        events = (await handle.fetch_history()).events
        scheduled = (
            event.activity_task_scheduled_event_attributes
            for event in events
            if event.event_type == EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED
        )
        first = next(one for one in scheduled if before in one.input.payloads[0].data)
        request = ResetWorkflowExecutionRequest(
            namespace=client.namespace,
            workflow_execution=WorkflowExecution(workflow_id=run_id, run_id=execution or ""),
            workflow_task_finish_event_id=first.workflow_task_completed_event_id,
            reason="a test",
            request_id=run_id,
        )
        await client.workflow_service.reset_workflow_execution(request)

    block_on(work())


def failure_of(run_id):
    async def work():
        events = (await (await connect()).client.get_workflow_handle(run_id).fetch_history()).events
        return events[-1].workflow_execution_failed_event_attributes.failure.message

    return block_on(work())


@pytest.mark.parametrize("point", [b'"step":2,"kind":"stepped"', b""], ids=["step 2", "the first task"])
def test_a_reset_past_a_write_stops_for_a_person_and_resume_forks_it_once(project, any_server, point):
    project.prepare(TOOLS, CHARGING)
    project.worker()
    project.cli("start", "agent.yaml", "Charge it.", "--id", project.id)
    project.cli("watch", project.id)
    reset(project.id, point)

    assert "charge A-17 in step 4" in until(lambda: failure_of(project.id))
    shown = project.cli("show", project.id, "--json").json
    assert shown["stop_reason"] == "escalated"
    assert [receipt["step"] for receipt in shown["receipts"]] == [1, 2, 3, 4]
    assert "charge A-17 in step 4" in project.cli("fork", project.id, "--at", 2, code=2).err
    assert "charge A-17 in step 4" in project.cli("resume", project.id, code=2).err
    assert len(project.lines("looks")) == 3
    assert project.lines("charges") == ["A-17"]

    fork = project.cli("resume", project.id, "--yes", "--json").json
    assert fork["forked_from"] == {"run": project.id, "step": 2 if point else 1}
    assert project.cli("resume", project.id, "--yes", "--json").json["id"] == fork["id"]
    assert project.lines("charges") == ["A-17", "A-17"]


def test_a_reset_with_no_worker_hides_nothing_and_reaches_back_over_continue_as_new(project, own_home):
    script = by_step(*[call("look")] * 12, call("charge", order="A-17"), "Done.")
    project.prepare(TOOLS, script, history_events=100)
    project.cli("run", "agent.yaml", "Charge it.", "--id", project.id)
    record = block_on(Runs().read(project.id))
    assert len(record.executions) > 1
    reset(project.id, b'"step":2,"kind":"stepped"', record.executions[0].id)

    shown = project.cli("show", project.id, "--json").json
    assert len(shown["receipts"]) == 13
    assert "reset to step 2" in shown["waiting_for"][0]["what"]
    assert "takes no message" in project.cli("send", project.id, "Do not charge.", code=2).err
    assert "charge A-17 in step 13" in project.cli("resume", project.id, code=2).err
    assert project.lines("charges") == ["A-17"]


def test_a_reset_past_reads_alone_goes_on_where_the_server_is_trusted(project, cluster):
    project.prepare(TOOLS, by_step(call("look"), call("look"), "Done."))
    project.worker()
    project.cli("start", "agent.yaml", "Look.", "--id", project.id)
    project.cli("watch", project.id)
    reset(project.id, b'"step":2,"kind":"stepped"')

    until(lambda: len(project.lines("looks")) == 3)
    assert project.cli("watch", project.id, "--json").json["stop_reason"] == "end_turn"
    assert "taken back by a reset" in project.cli("show", project.id).out


def test_a_dead_letter_that_is_reset_does_not_run_its_redrive_again(project, any_server):
    ship = sh("test -e open || exit 3; echo x >> shipped", classify=[{"exit_code": [3], "as": "permanent"}])
    project.prepare({"ship": ship | {"failures": {"permanent": {"then": "dead_letter"}}}}, [call("ship"), "Done."])
    project.worker()
    project.cli("start", "agent.yaml", "Ship.", "--id", project.id)
    [entry] = project.cli("watch", project.id, "--json").json["dead_letters"]
    (project.folder / "open").touch()
    project.cli("dlq", "redrive", entry)
    reset(entry, b'"write_began"')

    assert "it was reset, and has not run again" in until(lambda: failure_of(entry))
    assert project.cli("dlq", "show", entry, "--json").json["status"] == "redriven"
    assert project.lines("shipped") == ["x"]


@pytest.mark.parametrize("point", [b'"write_began"', b""], ids=["its redrive", "its first activity"])
def test_an_open_dead_letter_that_is_reset_can_still_be_redriven(project, any_server, point):
    ship = sh("echo x >> tries; test -e open || exit 3", classify=[{"exit_code": [3], "as": "permanent"}])
    project.prepare({"ship": ship}, [call("ship"), "Done."])
    project.worker()
    project.cli("start", "agent.yaml", "Ship.", "--id", project.id)
    [entry] = project.cli("watch", project.id, "--json").json["dead_letters"]
    project.cli("dlq", "redrive", entry, code=1)
    reset(entry, point)

    until(lambda: project.cli("dlq", "list", "-q").out.split() == [entry])
    (project.folder / "open").touch()
    assert project.cli("dlq", "redrive", entry, "--json").json["status"] == "redriven"
    assert len(project.lines("tries")) == 3


def test_a_reset_does_not_tell_of_the_ending_twice_unasked(project, cluster):
    tools = {**TOOLS, "tell": sh("echo x >> told", hidden=True)}
    project.prepare(tools, by_step(call("look"), "Done."), on_end="tell")
    project.worker()
    project.cli("start", "agent.yaml", "Look.", "--id", project.id)
    project.cli("watch", project.id)
    reset(project.id, b'"step":2,"kind":"stepped"')
    assert "tell" in until(lambda: failure_of(project.id))
    assert project.lines("told") == ["x"]


@pytest.mark.parametrize("whom", ["the caller", "the sub-agent"])
def test_a_reset_leaves_no_approval_of_a_sub_agent_behind(project, cluster, whom):
    project.write({"charge": TOOLS["charge"] | {"approval": "human"}}, file="helper.yaml", model="openai:scripted")
    tools = {"helper": {"agent": "helper.yaml", "description": "Helps."}}
    project.prepare(tools, [call("helper", task="Go."), call("charge", order="A-17"), "It was stopped."])
    project.worker()
    project.cli("start", "agent.yaml", "Charge.", "--id", project.id)
    [approval] = until(lambda: project.cli("show", project.id, "--json").json["pending_approvals"])
    reset(project.id if whom == "the caller" else approval["run"], b'"step":1,"kind":"stepped"')

    for run_id in (approval["run"], project.id):
        until(lambda: project.cli("show", run_id, "--json").json["stop_reason"])  # noqa: B023
    until(lambda: not project.cli("runs", "--waiting", "-q").out)
    assert project.lines("charges") == []
