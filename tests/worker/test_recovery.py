"""Workers that are killed, paused and drained, and a server that dies."""

import signal
import time
from contextlib import suppress

import httpx2
import psutil
import pytest

from support import by_step, sh, until
from timeward.testkit import assert_well_formed, call
from timeward.worker.server import free_ports, running_server

SOON_MISSED = {"heartbeat_timeout_ms": 1500, "timeout": "1m"}
WAIT = "echo up; until [ -e go ]; do sleep 0.05; done"


def story(result):
    assert_well_formed(result["messages"])
    return [(r["tool"], r["failure"], r["decision"]) for r in result["receipts"]]


def test_after_kill_9_resume_repeats_no_finished_call_and_no_write(project):
    tools = {
        "note": sh("echo note >> log"),
        "pay": sh("echo pay | tee -a log; env -i setsid sleep 300 & sleep 300", **SOON_MISSED),
    }
    project.prepare(tools, [call("note"), call("pay"), "Done."])
    running = project.start("run", "agent.yaml", "Go.", "--id", project.id).says("left: pay")
    until(lambda: len(project.processes("sleep")) == 2)
    running.kill()
    until(lambda: not project.processes(), seconds=2)
    assert "waiting for a worker" in project.cli("show", project.id).err
    result = project.cli("resume", project.id, "--json").json
    assert story(result) == [("note", None, "done"), ("pay", "worker_lost", "report")]
    assert (project.lines("log"), len(project.model.requests), result["receipts"][1]["outcome_unknown"]) == (
        ["note", "pay"],
        3,
        True,
    )


def test_a_read_that_lost_its_worker_is_retried_when_run_picks_the_id_up(project):
    project.prepare({"wait": sh(WAIT, effect="read", max_retries=0, **SOON_MISSED)}, [call("wait"), "Done."])
    project.start("run", "agent.yaml", "Go.", "--id", project.id).says("left: up").kill()
    (project.folder / "go").touch()
    result = project.cli("run", "agent.yaml", "Go.", "--id", project.id, "--json").json
    assert story(result) == [("wait", "worker_lost", "retry"), ("wait", None, "done")]


def test_a_paused_worker_that_wakes_never_starts_a_stale_write(project):
    slow_secret = {
        "TOKEN": {"command": ["sh", "-c", "touch fetching; until [ -e go ]; do sleep 0.05; done; echo a-secret"]}
    }
    project.prepare({"pay": sh("echo pay >> log", secrets=slow_secret, **SOON_MISSED)}, by_step(call("pay"), "Done."))
    paused = project.worker()
    project.cli("start", project.name, "Go.", "--id", project.id)
    until((project.folder / "fetching").exists)
    paused.process.send_signal(signal.SIGSTOP)
    (project.folder / "go").touch()
    project.worker()
    result = project.cli("watch", project.id, "--json").json
    ran = project.lines("log")
    paused.process.send_signal(signal.SIGCONT)
    paused.process.terminate()
    assert (paused.wait().code, result["receipts"][0]["failure"]) == (0, "worker_lost")
    assert (project.lines("log"), ran, result["receipts"][-1]["result"]) == (["pay"], ["pay"], "ok")


def test_the_tools_of_a_paused_worker_are_killed(project):
    project.prepare({"pay": sh("echo up; sleep 300", **SOON_MISSED)}, [call("pay"), "Done."])
    running = project.start("run", "agent.yaml", "Go.", "--json").says("left: up")
    assert project.processes("sleep")
    running.process.send_signal(signal.SIGSTOP)
    until(lambda: not project.processes("sleep"), seconds=3)
    running.process.send_signal(signal.SIGCONT)
    assert story(running.wait().json) == [("pay", "worker_lost", "report")]


def test_sigterm_lets_running_calls_finish_and_the_run_moves_on(project):
    project.prepare({"wait": sh(f"touch began; {WAIT}", timeout="1m")}, by_step(call("wait"), "Done."))
    [port] = free_ports(0)
    assert "no worker" in project.cli("start", project.name, "Go.", "--id", project.id).err
    old = project.worker("--health-port", port)
    until((project.folder / "began").exists)
    assert httpx2.get(f"http://127.0.0.1:{port}/health").status_code == 200
    old.process.terminate()
    until(lambda: httpx2.get(f"http://127.0.0.1:{port}/health").status_code == 503)
    new = project.worker()
    (project.folder / "go").touch()
    assert (old.wait().code, story(project.cli("watch", project.id, "--json").json)) == (0, [("wait", None, "done")])
    assert f'"run": "{project.id}", "step": 1, "tool": "wait"' in new.err


def test_a_run_with_local_files_stays_with_its_host(project):
    project.prepare({"host": sh("echo $TIMEWARD_HOST >> log", approval="human")}, by_step(call("host"), "Done."))
    project.env["TIMEWARD_HOST"] = "first"
    first = project.worker()
    project.cli("start", "agent.yaml", "Go.", "--id", project.id)
    first.says("approval needed").process.terminate()
    first.wait()
    project.env["TIMEWARD_HOST"] = "second"
    project.worker()
    assert "waiting for a worker" in project.cli("approve", project.id).err
    project.env["TIMEWARD_HOST"] = "first"
    project.worker()
    project.cli("watch", project.id)
    assert project.lines("log") == ["first"]


@pytest.mark.parametrize(
    ("command", "ending", "lines"),
    [("approve", "end_turn", ["ran"]), ("deny", "end_turn", []), ("cancel", "cancelled", [])],
)
def test_a_run_without_a_worker_can_be_acted_on(project, command, ending, lines):
    project.prepare({"drop": sh("echo ran >> log", effect="destructive")}, [call("drop"), "Done."])
    project.start("run", "agent.yaml", "Go.", "--id", project.id).says("waits for approval").kill()
    project.cli(command, project.id)
    result = project.cli("show" if command == "cancel" else "resume", project.id, "--json").json
    assert (result["stop_reason"], project.lines("log")) == (ending, lines)


def test_a_run_survives_the_death_of_the_embedded_server(project, own_home):
    project.prepare({"wait": sh(WAIT, effect="read", **SOON_MISSED)}, by_step(call("wait"), "Done."))
    running = project.start("run", "agent.yaml", "Go.", "--json").says("left: up")
    running_server(own_home).process.kill()
    (project.folder / "go").touch()
    assert running.wait().json["stop_reason"] == "end_turn"


def test_a_sleeping_laptop_costs_no_budget(project, own_home):
    tool = sh(WAIT, effect="read", heartbeat_timeout_ms=1500, timeout="3s", grace_timeout_ms=0)
    project.prepare({"wait": tool}, by_step(call("wait"), "Done."), task_timeout_ms="5s")
    running = project.start("run", "agent.yaml", "Go.", "--json").says("left: up")
    worker = psutil.Process(running.process.pid)
    asleep = [running_server(own_home).process, worker, *worker.children(recursive=True)]
    for act in (psutil.Process.suspend, lambda _: time.sleep(6 / len(asleep)), psutil.Process.resume):
        for process in asleep:
            with suppress(psutil.NoSuchProcess):
                act(process)
    (project.folder / "go").touch()
    result = running.wait().json
    assert (result["stop_reason"], story(result)) == (
        "end_turn",
        [("wait", "worker_lost", "retry"), ("wait", None, "done")],
    )


def test_two_commands_at_once_share_one_private_server_that_keeps_its_runs(project, own_home):
    project.write({"ok": sh("echo ok")})
    assert project.cli("server", "status", code=1).out == "not running\n"
    both = [project.start("exec", "agent.yaml", "ok", "--id", name) for name in ("a", "b")]
    assert [started.wait().code for started in both] == [0, 0]
    servers = [p for p in psutil.process_iter(["cmdline"]) if str(own_home) in " ".join(p.info["cmdline"] or ())]
    assert [server.pid for server in servers] == [project.cli("server", "status", "--json").json["pid"]]
    assert {c.laddr.ip for c in servers[0].net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}
    project.cli("server", "stop")
    assert (own_home / "server").stat().st_mode & 0o777 == 0o700
    assert running_server(own_home) is None
    assert sorted(project.cli("runs", "-q").out.split()) == ["a", "b"]
