"""Runs with no terminal: detached, left by their terminal, and on a schedule."""

from datetime import datetime

import pytest

from support import Terminal, bash, by_step, sh, until
from timeward import Agent
from timeward.testkit import call

HOLD = sh("echo up; until [ -e go ]; do sleep 0.05; done; echo x >> log", timeout="1m")
KEYED = {"note": sh('echo "$TIMEWARD_IDEMPOTENCY_KEY" >> keys')}


def test_a_detached_run_returns_at_once_and_its_worker_ends_with_it(project):
    project.prepare({"hold": HOLD}, by_step(call("hold"), "Done.", "Again."))
    run = project.cli("run", "agent.yaml", "Go.", "--detach").out.strip()
    assert project.cli("show", run, "--json").json["stop_reason"] is None
    (project.folder / "go").touch()
    assert project.cli("watch", run).out == "Done.\n"
    assert project.cli("resume", run, "--message", "More.", "--detach", "--json").json == {"id": run}
    assert project.cli("watch", run).out == "Again.\n"
    until(lambda: not project.processes("python"))
    assert "another task" in project.cli("run", "agent.yaml", "Other.", "--id", run, "--detach", code=2).err


async def test_python_detaches_too(project, monkeypatch):
    file = project.prepare({}, ["Done."])
    (project.folder / "timeward.py").write_text("raise SystemExit('a file of the workspace ran')")
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    assert (await (await Agent.from_file(file).detach("Go.", context={"a": 1})).result()).output == "Done."


def test_a_run_goes_on_when_its_terminal_closes_and_its_approval_still_waits(project):
    project.prepare({"note": sh("echo x >> log", approval="human")}, [call("note"), "Done."])
    terminal = Terminal(project, "run", "agent.yaml", "Go.", "--id", project.id)
    terminal.shows("[y/N]").close()
    project.cli("approve", project.id)
    assert (terminal.process.wait(60), project.lines("log")) == (0, ["x"])


@pytest.mark.parametrize("env", [{}, {"TIMEWARD_ENCRYPTION_KEY": "k" * 32}], ids=["signed", "encrypted"])
def test_each_firing_is_a_run_with_keys_of_its_own(project, own_home, env):
    project.env |= env
    project.prepare(KEYED, by_step(call("note"), "Done."), history_events=20)
    added = project.cli(
        "schedule", "add", "agent.yaml", "Go.", "--cron", "0 9 1 1 *", "--tz", "asia/tokyo", "--id", "yearly"
    )
    assert (added.out.count("-01-01T09:00:00+09:00"), "no worker is listening" in added.err) == (3, True)
    first = project.cli("schedule", "trigger", "yearly").out.strip()
    assert "still running" in project.cli("schedule", "trigger", "yearly", code=2).err
    project.worker()
    assert project.cli("watch", first).out == "Done.\n"
    assert project.cli("watch", project.cli("schedule", "trigger", "yearly").out.strip()).out == "Done.\n"
    assert (len(set(project.lines("keys"))), "as recorded" in project.cli("replay", first).out) == (2, True)
    for command, paused in (("pause", True), ("unpause", False)):
        project.cli("schedule", command, "yearly")
        [listed] = project.cli("schedule", "list", "--json").json
        assert (listed["paused"], listed["recent_runs"][0], listed["has_worker"]) == (paused, first, True)
    project.cli("schedule", "remove", "yearly")
    assert project.cli("schedule", "list", "--json").json == []


async def test_a_cron_line_with_a_day_and_a_weekday_fires_on_either(project):
    agent = project.agent({}, [])
    schedule = await agent.schedule("Go.", cron="0 9 13 * 5", tz="UTC")
    await agent.schedules.remove(schedule.id)
    first, _, third = map(datetime.fromisoformat, schedule.next_times)
    assert (third - first).days <= 14


def test_a_wait_for_a_job_does_not_hold_a_deploy(project):
    script = by_step(bash("sleep 300", background=True), call("bash", job="job-1", timeout=200), "Done.")
    project.prepare({"bash": {"builtin": "bash"}}, script)
    worker = project.worker()
    project.cli("start", "agent.yaml", "Go.", "--id", project.id)
    project.start("watch", project.id).says("bash: job-1")
    worker.process.terminate()
    assert worker.wait(60).code == 0
    project.worker()
    assert (
        "has no job-1" in (heard := str(project.cli("watch", project.id, "--json").json)) or "being replaced" in heard
    )


def test_a_schedule_that_cannot_be_gets_a_clear_error(project):
    project.prepare({}, [])
    cases = {
        "no cron line": ("--cron", "daily"),
        "not valid": ("--cron", "61 9 * * *"),
        "no time that will come": ("--cron", "0 9 30 2 *"),
        "no time zone": ("--cron", "0 9 * * *", "--tz", "Mars/Olympus"),
        "not a time": ("--every", "often"),
        "give either": (),
    }
    for cause, options in cases.items():
        assert cause in project.cli("schedule", "add", "agent.yaml", "Go.", *options, code=2).err
    assert 'no schedule "absent"' in project.cli("schedule", "pause", "absent", code=2).err
