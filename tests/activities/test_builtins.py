import os
import subprocess

import pytest

from support import texts
from timeward.testkit import Turn, call

TOOLS = {name: {"builtin": name} for name in ("bash", "read_file", "write_file", "edit_file", "search")}


async def use(project, *calls, tools=TOOLS):
    return await project.run(tools, [*calls, "Done."])


async def test_files_are_written_edited_read_in_pages_and_searched(project):
    result = await use(
        project,
        call("write_file", path="src/a.py", content="one\ntwo\nthree\n"),
        call("edit_file", path="src/a.py", old_string="two", new_string=r"2 \1"),
        call("read_file", path="src/a.py", offset=2, limit=1),
        call("search", pattern="t.ree", glob="*.py"),
        call("edit_file", path="src/a.py", old_string="e", new_string="E"),
    )
    assert project.lines("src/a.py") == ["one", r"2 \1", "three"]
    assert (texts(result)[2].splitlines()[0], "offset=3" in texts(result)[2]) == ("2\t2 \\1", True)
    assert (texts(result)[3], result.receipts[4].failure) == ("src/a.py:3:three", "tool_error")


async def test_a_file_keeps_its_line_endings_bom_mode_and_stray_bytes(project):
    edited, rewritten = project.folder / "a.bat", project.folder / "b.bat"
    for file in (edited, rewritten):
        file.write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n\xff\r\n")
        file.chmod(0o751)
    await use(
        project,
        call("edit_file", path="a.bat", old_string="one\ntwo", new_string="1\n2"),
        call("write_file", path="b.bat", content="x\n"),
    )
    assert (edited.read_bytes(), rewritten.read_bytes()) == (b"\xef\xbb\xbf1\r\n2\r\n\xff\r\n", b"\xef\xbb\xbfx\r\n")
    assert {file.stat().st_mode & 0o777 for file in (edited, rewritten)} == {0o751}


@pytest.mark.parametrize("path", ["../{outside}/private", "{absolute}/private", "folder/private", "file"])
async def test_file_tools_stay_inside_the_workspace(project, tmp_path_factory, path):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "private").write_text("hidden words")
    (project.folder / "folder").symlink_to(outside)
    (project.folder / "file").symlink_to(outside / "private")
    path = path.format(outside=outside.name, absolute=outside)
    calls = [
        call("read_file", path=path),
        call("write_file", path=path, content="x"),
        call("edit_file", path=path, old_string="hidden", new_string="x"),
        call("search", pattern="hid+en", path=path),
        call("search", pattern="hid+en"),
    ]
    result = await use(project, calls)
    assert [receipt.failure for receipt in result.receipts] == ["invalid_input"] * 4 + [None]
    assert ("hidden words" in str(texts(result)), (outside / "private").read_text()) == (False, "hidden words")


async def test_a_huge_line_is_paged_and_a_pipe_or_a_runaway_pattern_cannot_hang(project):
    (project.folder / "line").write_text("a" * 100_000 + "!")
    os.mkfifo(project.folder / "pipe")
    tools = {**TOOLS, "search": {"builtin": "search", "timeout": "500ms"}}
    calls = [
        call("read_file", path="line", column=99_999),
        call("read_file", path="pipe"),
        call("search", pattern="(?=a)(a+)+$"),
    ]
    result = await use(project, calls, tools=tools)
    assert (texts(result)[0], [r.failure for r in result.receipts]) == ("1\ta!", [None, "tool_error", "timeout"])


async def test_search_leaves_out_what_git_ignores(project):
    subprocess.run(["git", "init", "-q"], check=True)
    for name, text in {".gitignore": "built\n", "built": "needle", "kept": "needle"}.items():
        (project.folder / name).write_text(text)
    assert texts(await use(project, call("search", pattern="needle"))) == ["kept:1:needle"]


async def test_the_model_may_ask_bash_for_a_timeout_up_to_the_limit(project):
    calls = [call("bash", command="true", timeout=seconds) for seconds in (0, 600, 99_999)]
    assert [r.budget.soft_ms for r in (await use(project, calls)).receipts] == [120_000, 600_000, 1_800_000]


async def test_nothing_that_bash_starts_waits_for_a_person(project):
    commit = "git init -q && git -c user.name=a -c user.email=a@example.com commit --allow-empty"
    result = await use(project, call("bash", command=commit), call("bash", command="read -r; cat"))
    assert [receipt.failure for receipt in result.receipts] == ["tool_error", None]


async def test_a_background_job_is_read_and_stopped_and_ends_with_its_run(project):
    script = [
        call("bash", command="echo listening; touch up; sleep 300", background=True),
        call("bash", command="sleep 300", background=True),
        call("bash", command="until [ -e up ]; do sleep 0.01; done"),
        Turn(call("bash", job="job-1"), pause=0.05),
        call("bash", job="job-1", stop=True),
        call("bash", job="job-1"),
        "Done.",
    ]
    agent = project.agent(TOOLS, script)
    async with agent.worker():
        alive = []
        result = await agent.run("Go.", on_event=lambda _: alive.append(len(project.processes("sleep"))))
        assert max(alive) >= 2
        assert project.processes("sleep") == []
    assert [text.splitlines()[0] for text in texts(result)[3:]] == [
        "It is running.",
        "It was stopped.",
        "It has ended.",
    ]
    assert ["listening" in text for text in texts(result)[3:5]] == [True, False]


async def test_search_takes_globs_as_people_write_them(project):
    (project.folder / "src" / "sub").mkdir(parents=True)
    for name in ("src/a.py", "src/sub/b.py", "src/c.js"):
        (project.folder / name).write_text("needle")
    asked = [{"glob": "src/**/*.py"}, {"glob": "*.{py,js}"}, {"path": "src", "glob": "sub/*.py"}]
    result = await use(project, [call("search", pattern="needle", **keys) for keys in asked])
    assert [text.count("needle") for text in texts(result)] == [2, 3, 1]
