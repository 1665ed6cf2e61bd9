"""Which tools get a sandbox, what a start refuses, and a system that has no Landlock."""

import ctypes
import errno
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from support import CODER, QUICK, Terminal, bash, by_step, sh, story, texts
from timeward import Agent, TimewardError
from timeward.config.kernel import CREATE_RULESET
from timeward.testkit import call


def without_landlock():
    """Make this process, and all that it starts, see a kernel that lacks Landlock."""
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, CREATE_RULESET), (6, 0, 0, 0x50000 | errno.ENOSYS), (6, 0, 0, 0x7FFF0000)]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    libc = ctypes.CDLL(None)
    assert libc.prctl(38, 1, None, None, None) == 0
    assert libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(program)), None, None) == 0


@pytest.mark.parametrize(
    ("tools", "sections", "confined"),
    [
        ({"a": sh("true")}, {}, set()),
        ({"a": sh("true"), "read_file": CODER["read_file"]}, {}, set()),
        ({"a": sh("true"), "edit_file": CODER["edit_file"]}, {}, {"a"}),
        ({"a": sh("true", approval="human"), "b": sh("true", effect="destructive"), **CODER}, {}, {"bash"}),
        ({"a": sh("true", approval={"allow": ["*"]}), **CODER}, {}, {"a", "bash"}),
        ({"bash": {"builtin": "bash", "approval": "human"}}, {}, {"bash"}),
        ({"a": sh("true", sandbox="default"), "b": sh("true")}, {}, {"a"}),
        ({"a": sh("true", **{"class": "c"}), "b": sh("true")}, {"classes": {"c": {"sandbox": {}}}}, {"a"}),
        ({"a": sh("true")}, {"defaults": {"sandbox": {}}, "mcp": {"m": {"command": ["true"]}}}, {"a", "m"}),
        (CODER, {"mcp": {"m": {"command": ["true"]}}}, {"bash"}),
        (CODER, {"defaults": {"sandbox": "None"}}, set()),
    ],
)
async def test_check_lists_the_confined_tools(project, tools, sections, confined):
    found = await Agent.from_file(project.write(tools, sections=sections)).check()
    assert set(found.confined) == confined


@pytest.mark.parametrize("sandbox", ["off", {"wrap": ["x"], "network": "none"}, {"network": "lan"}, {"writes": []}])
def test_a_sandbox_that_makes_no_sense_is_a_load_error(project, sandbox):
    with pytest.raises(TimewardError, match=r"tools\.bash\.sandbox"):
        Agent.from_file(project.write({"bash": {"builtin": "bash", "sandbox": sandbox}}))


def test_a_workspace_that_holds_something_hidden_is_refused_with_the_remedy(project):
    project.prepare(CODER, [bash("touch ran"), "Done."])
    project.env["HOME"] = str(project.folder)
    error = project.cli("run", "agent.yaml", "Go.", code=2).err
    assert ("agent.workspace" in error, "sandbox: none" in error, project.model.requests) == (True, True, [])


async def test_the_kill_ladder_holds_in_the_sandbox(project):
    script = [
        bash("trap 'echo trapped; exit' TERM; sleep 300 & wait"),
        bash("trap '' TERM; env -i setsid sleep 300 & sleep 300"),
        "Done.",
    ]
    result = await project.run({"bash": {"builtin": "bash", **QUICK}}, script)
    assert [(one.result, one.sandbox[:8]) for one in result.receipts] == [("timed_out", "landlock")] * 2
    assert ("trapped" in texts(result)[0], project.processes("sleep")) == (True, [])


async def test_each_run_has_a_temp_folder_of_its_own_until_it_ends(project):
    script = [bash('touch "$TMPDIR/mine"'), bash('ls "$TMPDIR"; echo "$TMPDIR"'), "Done."]
    seen = [texts(await project.run(CODER, script))[1].split() for _ in range(2)]
    assert ([names for *names, _ in seen], seen[0] != seen[1]) == ([["mine"], ["mine"]], True)
    assert not any(Path(folder).exists() for *_, folder in seen)


async def test_a_stdio_server_takes_a_sandbox_by_its_key(project, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "file"
    server = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]
    command = ["sh", "-c", f'touch {outside} inside; exec "$@"', "--", *server]
    sections = {"mcp": {"m": {"command": command, "sandbox": "default"}}}
    found = await Agent.from_file(project.write({}, sections=sections)).check(connect=True)
    assert (bool(found.servers["m"].tools), (project.folder / "inside").exists(), outside.exists()) == (
        True,
        True,
        False,
    )


def test_without_landlock_or_a_terminal_the_start_is_refused_in_one_line(project):
    project.prepare(CODER, [bash("touch ran"), "Done."])
    for command in (("run", "agent.yaml", "Go."), ("worker", "agent.yaml"), ("exec", "agent.yaml", "bash")):
        [line] = project.cli(*command, code=2, preexec_fn=without_landlock).err.splitlines()
        assert ("sandbox: none" in line, "wrap" in line) == (True, True)
    assert "cannot confine" in project.cli("check", "agent.yaml", preexec_fn=without_landlock).out
    assert not (project.folder / "ran").exists()


def test_without_landlock_a_terminal_asks_until_it_hears_yes_for_this_run(project):
    project.prepare(CODER, by_step(*(bash(f"echo {name} >> log") for name in "abcd"), "Done."))
    terminal = Terminal(project, "run", "agent.yaml", "Go.", "--id", project.id, preexec_fn=without_landlock)
    for count, answer in enumerate("nya", start=1):
        terminal.shows("yes for this run", count).type(f"{answer}\n")
    terminal.shows("[summary]")
    receipts = project.cli("show", project.id, "--json").json["receipts"]
    assert (project.lines("log"), terminal.screen.count("yes for this run")) == (["b", "c", "d"], 3)
    assert [one["sandbox"] for one in receipts[1:]] == ["unavailable"] * 3


def test_without_landlock_the_kit_never_asks(project):
    project.write(CODER)
    (project.folder / "test_it.py").write_text(
        "import asyncio\n"
        "from timeward.testkit import call\n"
        "def test(timeward_kit):\n"
        "    agent = timeward_kit.agent('agent.yaml', [call('bash', command='touch ran'), 'Done.'])\n"
        "    assert agent.run_sync('Go.').receipts[0].sandbox == 'unavailable'\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "test_it.py"]
    ran = subprocess.run(command, preexec_fn=without_landlock, capture_output=True, text=True, check=False, timeout=120)
    assert (ran.returncode, (project.folder / "ran").exists()) == (0, True), ran.stdout


async def test_a_run_keeps_its_sandbox_until_an_operator_loosens_it(project):
    await project.agent(CODER, ["Done."]).run("Go.", id=project.id)
    free = project.agent({"bash": {"builtin": "bash", "sandbox": "none"}}, [bash("kill -CONT $PPID"), "Done."] * 2)
    await free.resume(project.id, "More.")
    result = await free.resume(project.id, "More.", loosen=True)
    assert [one.result for one in result.receipts] == ["failed", "ok"]


async def test_a_failure_of_the_commands_own_does_not_blame_the_sandbox(project):
    result = await project.run(CODER, [bash("echo no; exit 3"), call("read_file", path="absent"), "Done."])
    assert ([failure for _, failure, _ in story(result)], "sandbox" in "".join(texts(result))) == (
        ["tool_error", "tool_error"],
        False,
    )
