"""What the first release stored opens whole in this one."""

import json
import subprocess

import pytest

from support import ROOT, by_step, holds, sh, until
from timeward.testkit import call

VERSION_1 = "473a1e9"
NEEDS_MENDING = '[ -e mended ] || exit 3; echo "sent $1" | tee -a log'
TOOLS = {
    "note": sh("echo note | tee -a log"),
    "look": sh("echo seen", effect="read"),
    "send": sh(NEEDS_MENDING, "{to}", parameters={"to": None}, classify=[{"exit_code": 3, "as": "permanent"}]),
    "drop": sh("echo drop | tee -a log", effect="destructive"),
}
SCRIPTS = {
    "Finish.": by_step(call("note"), call("look"), call("look"), call("send", to="ops"), "Done.", "Again."),
    "Wait.": by_step([call("note"), call("drop"), call("look")], "Done."),
}


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """A folder from which `timeward` imports as the first release."""
    folder = tmp_path_factory.mktemp("release")
    (folder / "timeward").mkdir()
    archive = subprocess.check_output(["git", "archive", VERSION_1], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder / "timeward", check=True)
    return folder


def script(request):
    return next(reply for task, reply in SCRIPTS.items() if task in str(request["messages"][:2]))(request)


def test_what_the_first_release_stored_is_shown_replayed_forked_redriven_and_finished(project, own_home, first_release):
    project.prepare(TOOLS, script, history_events=30)
    project.env["PYTHONPATH"] = str(first_release)
    finished = project.cli("run", "agent.yaml", "Finish.", "--id", "finished", "--json").json
    project.cli("export", "finished", "-o", "export.json")
    project.start("run", "agent.yaml", "Wait.", "--id", "waiting").says("waits for approval").kill()
    waiting = project.cli("show", "waiting", "--json").json
    [dead_letter] = project.cli("dlq", "list", "--json").json
    del project.env["PYTHONPATH"]
    export = json.loads((project.folder / "export.json").read_text())
    assert export["version"] == 1
    assert len(export["histories"]) > 1

    assert holds(project.cli("show", "finished", "--json").json, finished)
    assert holds(project.cli("show", "waiting", "--json").json, waiting)
    assert holds(project.cli("dlq", "list", "--json").json[0], dead_letter)
    assert sorted(project.cli("runs", "-q").out.split()) == ["finished", "waiting"]
    for stored in ("finished", "export.json"):
        assert project.cli("replay", stored, "--json").json["messages"] == finished["messages"]

    (project.folder / "mended").touch()
    assert project.cli("dlq", "redrive", dead_letter["id"], "--json").json["status"] == "redriven"
    assert project.lines("log") == ["note", "note", "sent ops"]

    fork = project.cli("fork", "finished", "--at", 3, "--yes", "--json").json
    assert fork["messages"][:5] == finished["messages"][:5]
    assert fork["stop_reason"] == "end_turn"
    continued = project.cli("resume", "finished", "--message", "And?", "--json").json
    assert continued["messages"][:10] == finished["messages"]
    assert continued["output"] == "Again."

    before = project.lines("log")
    project.cli("approve", "waiting")
    ended = project.cli("resume", "waiting", "--json").json
    assert [(receipt["tool"], receipt["result"]) for receipt in ended["receipts"]] == [
        ("note", "ok"), ("drop", "ok"), ("look", "ok"),
    ]  # fmt: skip
    assert project.lines("log") == [*before, "drop"]
    assert project.cli("replay", "waiting", "--json").json["messages"] == ended["messages"]


def test_a_standing_worker_takes_over_the_open_runs_of_the_first_release(project, own_home, first_release):
    project.prepare(TOOLS, script)
    project.env["PYTHONPATH"] = str(first_release)
    old = project.worker()
    project.cli("start", project.name, "Wait.", "--id", "waiting")
    old.says("approval needed").process.terminate()
    old.wait()
    project.cli("start", project.name, "Wait.", "--id", "unbegun")
    del project.env["PYTHONPATH"]

    project.worker()
    project.cli("approve", "waiting")
    assert project.cli("watch", "waiting", "--json").json["stop_reason"] == "end_turn"
    until(lambda: project.cli("show", "unbegun", "--json").json["pending_approvals"])
    project.cli("deny", "unbegun")
    assert project.cli("watch", "unbegun", "--json").json["stop_reason"] == "end_turn"
    assert sorted(project.lines("log")) == ["drop", "note", "note"]
