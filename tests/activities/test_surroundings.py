"""The model knows where it is."""

import subprocess

import pytest

from support import CODER, bash, texts
from timeward import Agent, TimewardError
from timeward.testkit import call


def systems(kit):
    return [str(request.get("system")) for request in kit.model.requests]


async def test_the_workspace_git_and_instructions_are_recorded_when_the_run_begins(project, kit):
    (project.folder / "AGENTS.md").write_bytes(b"\xef\xbb\xbfUse tabs.\r\n")
    (project.folder / ".gitattributes").write_text("* filter=mine\n")
    commit = "git init -qb trunk && git add . && git -c user.name=a -c user.email=a@example.com commit -qm First"
    configure = "git config filter.mine.clean 'touch configured' && touch -d yesterday AGENTS.md"
    subprocess.run(f"{commit} && {configure}", shell=True, check=True)
    script = [bash("echo Use spaces. > AGENTS.md"), bash("true"), "Done.", "Again."]
    agent = project.agent(CODER, script, instructions=["AGENTS.md", "absent.md"], history_events=20)
    await agent.run("Go.", id=project.id)
    await agent.resume(project.id, "More.")
    [system] = set(systems(kit))
    facts = (f"Workspace: {project.folder}", "Date: ", "Linux", "## trunk", "First", "bash can write only", "Use tabs.")
    assert ([fact for fact in facts if fact not in system], (project.folder / "configured").exists()) == ([], False)


async def test_an_agent_with_no_built_in_tool_is_told_nothing(project, kit):
    await project.run({}, ["Done."], system="Be brief.")
    assert "Workspace" not in systems(kit)[0]


async def test_a_link_in_place_of_the_instructions_shows_nothing_from_outside(project, kit, tmp_path_factory):
    (note := tmp_path_factory.mktemp("private") / ".env").write_text("A dummy key.")
    (project.folder / "AGENTS.md").symlink_to(note)
    await project.run(CODER, ["Done."], instructions="AGENTS.md")
    assert "dummy key" not in systems(kit)[0]


async def test_only_a_skills_name_and_description_are_sent_until_it_is_read(project, kit, tmp_path_factory):
    skill = tmp_path_factory.mktemp("skills") / "release" / "SKILL.md"
    skill.parent.mkdir()
    skill.write_bytes(b"\xef\xbb\xbf---\r\nname: ship\r\ndescription: Use when: releasing\r\n---\r\nTag first.\r\n")
    (outside := skill.with_name("link")).symlink_to(tmp_path_factory.mktemp("private"))
    script = [call("read_file", path=str(skill)), call("read_file", path=str(outside)), "Done."]
    read, refused = texts(await project.run(CODER, script, skills=str(skill.parent.parent)))
    assert (f"- ship ({skill}): Use when: releasing" in systems(kit)[0], "Tag first" in systems(kit)[0]) == (
        True,
        False,
    )
    assert ("Tag first." in read, "outside the workspace" in refused) == (True, True)
    with pytest.raises(TimewardError, match="read_file"):
        Agent(skills=["skills"])


async def test_search_lists_files_and_shows_context(project):
    (project.folder / "a.py").write_text("1\n2\nhit\n4\nhit\n6\n7\n")
    script = [call("search", glob="*.py"), call("search", pattern="hit", glob="*.py", context=1), "Done."]
    listed, found = texts(await project.run({"search": {"builtin": "search"}}, script))
    assert (listed, found.split()) == ("a.py", ["a.py-2-2", "a.py:3:hit", "a.py-4-4", "a.py:5:hit", "a.py-6-6"])
