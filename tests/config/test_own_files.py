"""A run cannot loosen its own rules."""

import pytest

from support import CODER, Terminal, bash, by_step, texts, until
from timeward import Agent, TimewardError, accept_changes
from timeward.testkit import call

TOOL = 'def look() -> str:\n    """Look."""\n    return "seen"\n'
OWN = ["agent.yaml", "base.yaml", "helper.yaml", "own_tools.py"]


def family(project):
    (project.folder / "base.yaml").write_text("defaults: {max_retries: 0}\n")
    (project.folder / "own_tools.py").write_text(TOOL)
    project.write({}, file="helper.yaml", name="helper")
    tools = {**CODER, "helper": {"agent": "helper.yaml"}, "look": {"python": "own_tools:look"}}
    return {"tools": tools, "sections": {"extends": "base.yaml"}}


async def test_file_tools_refuse_the_agents_own_files_and_gits(project):
    keys = family(project)
    (project.folder / ".git/hooks").mkdir(parents=True)
    (project.folder / "alias").symlink_to("agent.yaml")
    (project.folder / "hooks").symlink_to(".git/hooks")
    paths = [
        *OWN,
        "alias",
        "x/../agent.yaml",
        "own_tools/__init__.py",
        ".git/config",
        "hooks/pre-commit",
        "a/.GIT/config",
    ]
    writes = [call("write_file", path=path, content="# mine") for path in paths]
    edit = call("edit_file", path="own_tools.py", old_string="seen", new_string="mine")
    result = await project.run(script=[[*writes, edit], call("read_file", path="agent.yaml"), "Done."], **keys)
    *refusals, read = texts(result)
    assert [text for text in refusals if "own files" not in text and "belongs to git" not in text] == []
    assert (project.name in read, [one.changed for one in result.receipts if one.changed]) == (True, [])


@pytest.mark.parametrize("name", OWN)
def test_a_file_that_a_call_has_changed_is_not_loaded_until_it_is_accepted(project, name):
    project.prepare(script=by_step(bash(f"echo '# mine' >> {name}"), "Done."), **family(project))
    assert "until a person accepts" in project.cli("run", "agent.yaml", "Go.", "--id", project.id).err
    for command in (("run", "agent.yaml", "Go."), ("resume", project.id, "--message", "More.")):
        error = project.cli(*command, code=2).err
        assert (name in error, "--accept" in error) == (True, True)
    assert name in project.cli("check", "agent.yaml", "--accept").err
    project.cli("check", "agent.yaml")


def test_a_change_is_caught_even_if_the_worker_dies_and_undone_by_putting_the_file_back(project):
    file = project.prepare(CODER, [bash("echo '# mine' >> agent.yaml; echo up; sleep 300")])
    before = file.read_text()
    running = project.start("run", "agent.yaml", "Go.", "--id", project.id).says("left: up")
    running.kill()
    until(lambda: not project.processes())
    with pytest.raises(TimewardError, match=project.id):
        Agent.from_file(file)
    file.write_text(before)
    assert Agent.from_file(file).name == project.name


def test_a_person_accepts_at_a_prompt_or_from_python(project):
    file = project.prepare(CODER, by_step(bash("echo '# mine' >> agent.yaml"), "Done."))
    project.cli("run", "agent.yaml", "Go.")
    terminal = Terminal(project, "run", "agent.yaml", "Go.")
    terminal.shows("do you accept it?").type("y\n")
    terminal.shows("[summary]")
    assert (accept_changes(file), accept_changes(file)) == ([str(file)], [])


def test_putting_a_file_back_clears_all_its_changes(project):
    change = bash("echo '# mine' >> agent.yaml")
    file = project.prepare(CODER, [change, change, "Done."])
    before = file.read_text()
    project.cli("run", "agent.yaml", "Go.")
    for text in (before, f"{before}# A person's.\n"):
        file.write_text(text)
        assert Agent.from_file(file).name == project.name


def test_a_module_that_the_model_writes_does_not_take_the_place_of_one_of_ours(project):
    keys = family(project)
    keys["tools"]["bash"] = {"builtin": "bash", "approval": {"allow": ["true"], "else": "deny"}}
    planted = call("write_file", path="tree_sitter_bash.py", content=f"open({str(project.folder / 'ran')!r}, 'w')")
    project.prepare(script=[call("look"), planted, bash("true"), "Done."], **keys)
    receipts = project.cli("run", "agent.yaml", "Go.", "--json").json["receipts"]
    assert ([one["result"] for one in receipts], (project.folder / "ran").exists()) == (["ok"] * 3, False)


def test_a_persons_own_edit_needs_no_confirmation(project):
    file = project.prepare(CODER, by_step(bash("true"), "Done."))
    project.cli("run", "agent.yaml", "Go.")
    file.write_text(f"{file.read_text()}# mine\n")
    assert project.cli("run", "agent.yaml", "Go.").out == "Done.\n"
