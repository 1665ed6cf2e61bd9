"""An export goes wherever an ID does, and tests the user's own tools."""

import json
import subprocess
import sys

import pytest

from support import by_step, sh, until
from timeward import TimewardError
from timeward.testkit import call, recorded
from timeward.worker.server import running_server

PRICES = '''
def price(sku: str) -> str:
    """Look a price up."""
    return str({"a": 5, "b": 7}[sku%s])
'''
REGRESSION = """
from timeward.testkit import recorded

def test_the_failed_run():
    assert not recorded("run.json").play("agent.yaml").failures
"""
CHARGE = sh('echo "$1" >> charges; echo charged', "{sku}", parameters={"sku": None})


def export(project, tools, script, code=0, **keys):
    project.prepare(tools, script, **keys)
    project.cli("run", "agent.yaml", "Do it.", "--id", project.id, code=code)
    project.cli("export", project.id, "-o", "run.json")


def test_a_failed_run_becomes_a_test_that_fails_with_the_bug_and_passes_with_its_fix(project):
    def pytest_run():
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "test_regression.py"]
        return subprocess.run(command, capture_output=True, text=True)

    (project.folder / "prices.py").write_text(PRICES % "")
    (project.folder / "test_regression.py").write_text(REGRESSION)
    tools = {"price": {"python": "prices:price", "effect": "read"}, "charge": CHARGE}
    export(project, tools, [call("price", sku="a"), call("charge", sku="a"), call("price", sku="B")], 1, max_steps=3)
    project.env.clear()

    with_bug = pytest_run()
    assert with_bug.returncode == 1
    assert "KeyError" in with_bug.stdout
    assert "2 calls ran live, 1 from the record; none differed" in (
        project.cli("replay", "run.json", "--file", "agent.yaml").out
    )

    (project.folder / "prices.py").write_text(PRICES % ".lower()")
    assert pytest_run().returncode == 0
    fixed = project.cli("replay", "run.json", "--file", "agent.yaml", code=1).out
    assert 'step 3: price {"sku": "B"}' in fixed
    assert "\n+7\n" in fixed
    assert project.lines("charges") == ["a"]

    project.cli("replay", "run.json", "--file", "agent.yaml", "--live", "charge", code=1)
    assert project.lines("charges") == ["a", "a"]
    assert "charge" in project.cli("replay", "run.json", "--file", "agent.yaml", "--live", "chrage", code=2).err


def test_a_replay_makes_no_write_by_way_of_a_fallback_a_notice_or_a_sub_agent(project):
    look = sh("cat value", effect="read", max_retries=0, classify=[{"exit_code": [1], "as": "unavailable"}])
    project.write({"look": look, "charge": CHARGE}, file="helper.yaml", model="openai:scripted")
    tools = {
        "helper": {"agent": "helper.yaml", "description": "Helps."},
        "look": look | {"fallback": "rebuild"},
        "rebuild": sh("echo x >> rebuilds"),
    }
    (project.folder / "value").write_text("1")
    export(
        project, tools, [call("helper", task="Go."), call("look"), call("charge", sku="a"), "Ok.", call("look"), "Ok."]
    )
    (project.folder / "value").unlink()

    playback = recorded("run.json").play("agent.yaml")
    assert [(one.tool, one.live, one.differs) for one in playback.calls] == [
        ("helper", False, False),
        ("look", True, True),
        ("charge", False, False),
        ("look", True, True),
    ]
    assert "rebuild is not run in a replay" in playback.calls[3].now
    assert project.lines("rebuilds") == []
    assert project.lines("charges") == ["a"]
    with pytest.raises(TimewardError, match="that a replay can run"):
        recorded("run.json").play("agent.yaml", live=["helper"])


def test_a_replay_runs_a_call_that_needs_approval_only_as_a_person_approved_it(project):
    tools = {"charge": CHARGE | {"approval": "human"}, "free": CHARGE}
    project.prepare(tools, [call("charge", sku="a"), call("charge", sku="b"), call("free", sku="c"), "Done."])
    running = project.start("run", "agent.yaml", "Go.", "--id", project.id).says('{"sku": "a"}')
    project.cli("approve", project.id, "--input", '{"sku": "corrected"}')
    running.says('{"sku": "b"}')
    project.cli("deny", project.id)
    assert running.wait().code == 0
    assert "charge corrected " in project.cli("show", project.id).out

    project.write({name: CHARGE | {"approval": "human"} for name in tools})
    playback = recorded(project.id).play("agent.yaml", live=["charge", "free"])
    assert project.lines("charges") == ["corrected", "c", "corrected"]
    assert [one.tool for one in playback.differences] == ["free"]

    project.prepare({"charge": CHARGE, "free": CHARGE}, ["Done."])
    fork = project.cli("fork", project.id, "--at", 4, "--json").json["id"]
    recorded(fork).play("agent.yaml", live=["charge"])
    assert project.lines("charges")[3:] == ["corrected"]


def test_a_write_that_is_gone_or_takes_other_arguments_differs(project):
    export(project, {"charge": CHARGE, "gone": CHARGE}, [call("charge", sku="a"), call("gone", sku="b"), "Done."])
    project.write({"charge": sh("echo charged", parameters={"amount": None})})
    found = project.cli("replay", "run.json", "--file", "agent.yaml", "--json", code=1).json["calls"]
    assert "amount" in found[0]["now"]
    assert found[1]["now"] == "There is no such tool."


def test_an_export_is_shown_reported_counted_and_forked_on_a_machine_that_never_saw_its_run(project, request):
    project.write({"look": sh("echo seen", effect="read")}, file="helper.yaml", model="openai:scripted")
    tools = {"helper": {"agent": "helper.yaml", "description": "Helps."}, "charge": CHARGE}
    script = [call("helper", task="Go."), call("look"), "Seen.", call("charge", sku="a"), "Done."]
    export(project, tools, script, system="Be brief.")
    shown = project.cli("show", project.id, "--json").json
    document = json.loads((project.folder / "run.json").read_text())
    assert document["system"].startswith("Be brief.")
    assert {tool["name"]: list(tool["input_schema"]["properties"]) for tool in document["tools"]} == {
        "helper": ["task"],
        "charge": ["sku"],
    }
    assert [sub_run["id"] for sub_run in document["sub_runs"]] == shown["sub_runs"]

    other_home = request.getfixturevalue("own_home")
    assert project.cli("show", "run.json", "--json").json == shown
    assert "charge a " in project.cli("show", "run.json").out
    assert 'id="agent-1-step-1"' in project.cli("report", "run.json").out
    assert {"look", "charge"} <= project.cli("stats", "run.json", "--json").json["tools"].keys()
    assert not running_server(other_home)

    project.prepare(tools, by_step("", call("charge", sku="b"), "Again."))
    assert "charge a in step 2" in project.cli("fork", "run.json", "--at", 2, "--file", "agent.yaml", code=2).err
    fork = project.cli("fork", "run.json", "--at", 2, "--file", "agent.yaml", "--yes", "--json").json
    assert fork["messages"][:3] == shown["messages"][:3]
    assert fork["steps"] == 3
    assert project.lines("charges") == ["a", "b"]
    assert "Seen." in project.cli("report", fork["id"]).out


def test_a_replay_that_is_killed_leaves_no_server(project):
    look = sh("test ! -e hang || { touch began; sleep 300; }", effect="read", timeout="5m")
    export(project, {"look": look}, [call("look"), "Done."])
    (project.folder / "hang").touch()
    (project.folder / "temp").mkdir()
    project.env["TMPDIR"] = str(project.folder / "temp")
    replay = project.start("replay", "run.json", "--file", "agent.yaml")
    until((project.folder / "began").exists)
    [home] = (project.folder / "temp").glob("timeward-replay-*")
    server = running_server(home)
    replay.kill()
    until(lambda: not server.process and not home.exists())


async def test_long_output_plays_back_without_a_difference(project):
    result = await project.run({"count": sh("seq 100000", effect="read")}, [call("count"), "Done."])
    assert "none differed" in project.cli("replay", result.id, "--file", "agent.yaml").out
