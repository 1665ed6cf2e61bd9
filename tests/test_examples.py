import os
import shutil
import sys
from pathlib import Path

import httpx2
import psutil
import psycopg
import pytest

from support import ROOT, Started, by_step, story, texts, until
from timeward.testkit import ScriptedModel, call
from timeward.worker.server import free_ports, start_server


@pytest.fixture(autouse=True)
def examples(project, monkeypatch):
    shutil.copytree(ROOT / "examples", project.folder, dirs_exist_ok=True)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def python(project, script, *arguments, **env):
    model = project.enter_context(ScriptedModel(script))
    started = Started([sys.executable, *arguments], project.folder, {**os.environ, **model.env, **env})
    project.callback(started.kill)
    return started


def test_a_refund_is_approved_over_http(project, postgres):
    with psycopg.connect(postgres) as database:
        database.execute("CREATE TABLE orders AS SELECT 7 AS id, 'customer-1' AS customer, 0 AS refunded")
    [port] = free_ports(0)
    script = [call("refund", order=7, amount=500), "Refunded."]
    python(project, script, "-m", "uvicorn", "refund_service:app", "--port", str(port), DATABASE_URL=postgres).says(
        "running on"
    )
    with httpx2.Client(base_url=f"http://127.0.0.1:{port}/requests", headers={"X-User": "staff-1"}, timeout=30) as web:
        run = web.post(
            f"http://127.0.0.1:{port}/requests", json={"text": "Refund 7."}, headers={"X-User": "customer-1"}
        ).json()["id"]
        [approval] = until(lambda: web.get(run).json()["pending_approvals"])
        assert web.post(f"{run}/approve/{approval['call']}", headers={"X-User": "customer-1"}).status_code == 403
        assert web.post(f"{run}/approve/{approval['call']}").status_code == 200
        until(lambda: web.get(run).json()["stop_reason"])
        assert web.get(run).json()["receipts"][-1]["approved_by"] == "staff-1"
    with psycopg.connect(postgres) as database:
        assert database.execute("SELECT refunded FROM orders").fetchall() == [(500,)]


async def test_a_hung_browser_is_reset_retried_and_replaced_by_a_health_check(project, kit, service):
    service.answers = [(200, "<p>No button here.</p>", {"Content-Type": "text/html"})]
    file = project.folder / "browser_check" / "agent.yaml"
    file.write_text(file.read_text().replace("http://127.0.0.1:8000", service.url))
    result = await kit.agent(file, [call("checkout_flow"), "The shop is up."]).run("Check the release.")
    assert story(result) == [
        ("checkout_flow", "timeout", "retry"),
        ("reset_browser", "ok", "done"),
        ("checkout_flow", "timeout", "fallback"),
        ("reset_browser", "ok", "done"),
        ("api_health", "ok", "done"),
    ]
    assert (result.confidence, "waiting for #pay" in result.receipts[2].captured_tail) == ("medium", True)
    assert not [p for p in psutil.process_iter(["cwd", "cmdline"]) if str(file.parent) in f"{p.info}"]


async def test_a_migration_that_meets_a_lock_escalates_and_is_never_retried(kit, postgres, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", postgres)
    agent = kit.agent("migration/agent.yaml", [call("migrate"), call("migrate")])
    with psycopg.connect(postgres) as database:
        database.execute("CREATE TABLE invoices (id int)")
        database.commit()
        database.execute("LOCK TABLE invoices")
        async for event in agent.stream("Migrate."):
            if event.approval:
                await agent.get(event.run).approve()
        database.commit()
        columns = [column.name for column in database.execute("SELECT * FROM invoices").description]
    assert (event.result.stop_reason, story(event.result), columns) == (
        "escalated",
        [("migrate", "lock_wait", "escalate")],
        ["id"],
    )


async def test_the_coding_agent_repairs_a_project_whose_tests_hang(kit):
    tests = call("bash", command="python -m pytest -v", timeout=8)
    fix = call("edit_file", path="digits.py", old_string=">= 0", new_string="> 0")
    script = [
        tests,
        call("search", pattern="while"),
        call("read_file", path="digits.py"),
        fix,
        {**tests, "input": {"command": "python -m pytest", "timeout": 60}},
        "Fixed.",
    ]
    result = await kit.agent("coding_agent/agent.yaml", script).run("Make the tests pass.")
    assert [receipt.result for receipt in result.receipts] == ["timed_out", "ok", "ok", "ok", "ok"]
    assert ("test_digit_sum" in texts(result)[0], "1 passed" in texts(result)[4]) == (True, True)


def test_a_scheduled_run_sees_a_deploy_through_although_its_worker_is_killed_in_each_wait(project, service):
    service.answers = [(200, "building", {}), 200, (404, "not live", {}), 200]
    script = by_step(
        call("check_deploy"),
        call("wait", seconds=36_000, reason="the build"),
        call("ask", question="Promote 1.2?", choices=["yes", "no"]),
        "It is done.",
        call("promote"),
        "1.2 is live.",
    )
    model = project.enter_context(ScriptedModel(script))
    project.env |= {**model.env, "DEPLOYS_URL": service.url, "CHAT_URL": f"{service.url}/chat"}
    shutil.copytree("deploy_watch", ".", dirs_exist_ok=True)
    [port] = free_ports(0)
    python(project, [], "-m", "uvicorn", "webhook:app", "--port", str(port)).says("running on")
    worker = project.worker()
    project.cli("schedule", "add", "agent.yaml", "See it through.", "--every", "1s", "--id", project.id)
    [run] = until(lambda: project.cli("runs", "--agent", "deploy-watch", "-q").out.split())
    project.cli("schedule", "remove", project.id)

    def shown():
        return project.cli("show", run, "--json").json

    until(lambda: "the build" in str(shown()["waiting_for"]))
    worker.kill()
    assert httpx2.post(f"http://127.0.0.1:{port}/built?version=1.2", timeout=30).json() == [run]
    worker = project.worker()
    until(lambda: "tell" in [receipt["tool"] for receipt in shown()["receipts"]])
    worker.kill()
    project.cli("answer", run, "yes")
    project.worker()
    result = project.cli("watch", run, "--json").json
    assert [request.path for request in service.requests] == ["/status", "/chat", "/live", "/promote", "/live", "/chat"]
    assert (result["output"], len(model.requests), "built version 1.2" in str(result["messages"])) == (
        "1.2 is live.",
        6,
        True,
    )
    assert (b"Promote 1.2?" in service.requests[1].body, b"end_turn: 1.2 is live." in service.requests[-1].body) == (
        True,
        True,
    )


async def test_mcp_tools(kit):
    asked = call("time__convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo")
    result = await kit.agent("mcp_tools.yaml", [asked, "21:00."]).run("Noon UTC in Tokyo?")
    assert (result.receipts[0].budget.soft_ms, "21:00" in texts(result)[0]) == (2000, True)


async def test_sub_agents(kit):
    script = [
        call("researcher", task="Find it."),
        call("search", pattern="one question"),
        "In researcher.yaml.",
        "Found.",
    ]
    result = await kit.agent("sub_agents/lead.yaml", script).run("Where?")
    assert (texts(result), len(result.sub_runs)) == (["In researcher.yaml."], 1)


def test_streaming(project):
    ran = python(project, [["Let me look.", call("bash", command="df")], "Plenty."], "streaming.py").wait()
    assert (ran.out.split("\n"), ran.err) == (["Let me look.", "$ df", "Plenty.", "end_turn", ""], "")


def test_typed_result(project):
    script = ["It is bad.", '{"team": "web", "severity": 9}', '```json\n{"team": "web", "severity": 1}\n```']
    assert python(project, script, "typed_result.py").wait().out == "Triage(team='web', severity=1)\n"


def test_own_worker(project, timeward_home):
    ran = python(project, ["Sorry."], "own_worker.py", TEMPORAL_ADDRESS=start_server(timeward_home).address).wait()
    assert ran.out == "Sorry.\n", ran.err


def test_chat(project):
    def counts(request):
        return f"That is message {len(request['messages'])}."

    run = python(project, counts, "chat.py", "Hello.").wait().out.split()[-1]
    assert python(project, counts, "chat.py", "Again.", run).wait().out == f"That is message 3.\n{run}\n"
