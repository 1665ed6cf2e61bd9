"""Approval by rule, by a named predicate, and with corrected arguments."""

import asyncio
import json

import pytest

from support import CODER, bash, by_step, pending, sh, texts
from timeward import Agent, TimewardError
from timeward.activities.tools.shell import simple_commands
from timeward.core.rules import Rules
from timeward.testkit import call

RULES = Rules(allow=("git *", "pytest *", "ls*", "echo *"), deny=("git push*",))
SCRIPTS = {
    "allow": [
        "git status",
        "pytest",
        "pytest -k 'a or b' tests/*.py && git diff | ls -l; echo \"done\"",
        "(git status)\n# git push\nls",
        "git log 2>&1 >/dev/null",
        "echo '$(git push)'",
        "git   log \\\n  -1",
    ],
    "deny": [
        "git push",
        "git status && git push -f",
        "git  'push'",
        'g\\it pu""sh',
        "/usr/bin/git push",
        "echo $(git push)",
        "for a in b; do git push; done",
        "A=1 git push",
    ],
    "human": [
        "rm x",
        "git status; rm x",
        "git status\nrm x",
        "git status & rm x",
        "echo $(rm x)",
        "echo `ls`",
        'echo "a`ls`"',
        "echo <(ls)",
        "echo x > file",
        "echo x >& file",
        "ls < file",
        "ls <<END\nx\nEND",
        "git $A",
        "git {push,}",
        "git pus?",
        "git pu[^a]h",
        "git $'pus\\x68'",
        "git pu\\\nsh",
        "PATH=. git status",
        "ls() { echo x; }; ls",
        "echo 'open",
        "ls\rrm x",
        "pytestx",
        "",
    ],
}


@pytest.mark.parametrize(("ruling", "script"), [(ruling, one) for ruling, some in SCRIPTS.items() for one in some])
def test_every_simple_command_of_a_script_must_match(ruling, script):
    commands, is_clear = simple_commands(script)
    assert RULES.judge(commands, is_clear=is_clear) == ruling


async def test_rules_allow_deny_and_ask(project):
    tools = {"bash": {"builtin": "bash", "approval": {"allow": ["touch a*"], "deny": ["touch b*"], "else": "human"}}}
    agent = project.agent(tools, [bash("touch a"), bash("touch a2; touch b"), bash("touch c"), "Done."])
    running = asyncio.create_task(agent.run("Go.", id=project.id, on_event=lambda one: one.approval and asked.set()))
    asked = asyncio.Event()
    await asked.wait()
    assert (await agent.get(project.id).approve(by="me")).input == {"command": "touch c"}
    result = await running
    assert [(one.failure, one.approved_by) for one in result.receipts] == [
        (None, "rule"),
        ("denied", None),
        (None, "me"),
    ]
    assert sorted(path.name for path in project.folder.glob("[abc]*")) == ["a", "agent.yaml", "c"]


async def test_rules_match_a_commands_words_and_a_files_real_path(project):
    (project.folder / "docs").mkdir()
    (project.folder / "docs/up").symlink_to("..")
    tools = {
        "write_file": {"builtin": "write_file", "approval": {"allow": ["docs/*"], "else": "deny"}},
        "make": {
            "command": ["touch", "{name}"],
            "parameters": {"name": None},
            "approval": {"deny": ["touch b"], "else": "allow"},
        },
    }
    writes = [call("write_file", path=path, content="") for path in ("docs/a", "docs/../b", "docs/up/b")]
    result = await project.run(tools, [*writes, call("make", name="b"), call("make", name="c"), "Done."])
    assert [one.failure for one in result.receipts] == [None, "denied", "denied", "denied", None]
    assert not (project.folder / "b").exists()


async def test_reading_a_job_needs_no_approval_and_stopping_one_does(project):
    tools = {"bash": {"builtin": "bash", "approval": {"allow": ["sleep *"], "else": "deny"}}}
    visits = [
        call("bash", job="job-1"),
        call("bash", job="job-1", command="touch x"),
        call("bash", job="job-1", stop=True),
    ]
    result = await project.run(tools, [bash("sleep 300", background=True), *visits, "Done."])
    assert ([one.failure for one in result.receipts], texts(result)[1]) == (
        [None, None, "denied", "denied"],
        "It is running.",
    )


def test_rules_on_a_tool_with_no_command_or_path_are_a_load_error(project):
    with pytest.raises(TimewardError, match="approval"):
        Agent.from_file(project.write({"get": {"http": {"url": "http://127.0.0.1/"}, "approval": {"allow": ["*"]}}}))


def test_a_named_predicate_says_when_to_ask_and_a_person_corrects_the_arguments(project):
    (project.folder / "checks.py").write_text("def is_large(amount):\n    return amount > 10\n")
    parameters = {"amount": {"type": "integer"}}
    pay = sh('echo "$1" >> paid', "{amount}", parameters=parameters, approval={"python": "checks:is_large"})
    project.prepare({"pay": pay}, by_step(call("pay", amount=5), call("pay", amount=500), "Done."))
    running = project.start("run", "agent.yaml", "Go.", "--id", project.id, "--json").says("timeward approve")
    assert "still waits" in project.cli("approve", project.id, "--input", '{"amount": "all"}', code=2).err
    project.cli("approve", project.id, "--input", '{"amount": 50}', "--note", "We owe less.")
    heard = json.dumps(running.wait().json["messages"][-2])
    assert (project.lines("paid"), "50" in heard, "We owe less." in heard) == (["5", "50"], True, True)


async def test_corrected_arguments_still_meet_a_rule_that_denies(project):
    agent = project.agent({"bash": {**CODER["bash"], "approval": {"deny": ["touch b"]}}}, [bash("touch a"), "Done."])
    asked = asyncio.Event()
    running = asyncio.create_task(agent.run("Go.", id=project.id, on_event=lambda one: one.approval and asked.set()))
    await asked.wait()
    await pending(handle := agent.get(project.id))
    await handle.approve(input={"command": "touch b"})
    assert ([one.failure for one in (await running).receipts], list(project.folder.glob("[ab]"))) == (["denied"], [])
