"""Snapshots, and what they are for: `changed`, diff, undo, and a fork's files."""

import asyncio
import json
import os
import random
import shutil
import stat
import subprocess
import time

import pytest

from support import CODER, QUICK, Terminal, bash, by_step, sh, soon, texts, until
from timeward import Agent, TimewardError, tool
from timeward.activities.workspace import pruning, scan
from timeward.activities.workspace.log import Log, Mark
from timeward.activities.workspace.store import Store
from timeward.testkit import call

THREE_STEPS = by_step(
    call("write_file", path="a.txt", content="one\n"),
    bash("echo two >> a.txt; rm old.txt; mkdir new; echo b > new/b.txt"),
    bash("echo three >> a.txt"),
    "Done.",
)


def tree(folder):
    """All that is in a folder but git's own: by path, its mode and its bytes or target."""
    found = {}
    for top, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (os.path.join(top, name) for name in (*folders, *files) if not name.startswith((".out-", ".err-"))):
            mode = os.lstat(path).st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else None
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, folder)] = (mode, content)
    return found


def git(folder, *arguments, **options):
    command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, **options).stdout


@pytest.fixture
def work(project):
    folder = project.folder / "work"
    folder.mkdir()
    (folder / "old.txt").write_bytes(b"old\r\n")
    (folder / "old.txt").chmod(0o600)
    return folder


async def ran(project, script=THREE_STEPS, tools=CODER, **keys):
    agent = project.agent(tools, script, workspace="work", **keys)
    return agent, await agent.run("Go.", id=project.id)


async def test_receipts_list_what_each_call_changed_and_the_repository_is_untouched(project, work):
    git(work, "init")
    git(work, "config", "core.fsmonitor", "touch ../configured; false")
    git(work, "config", "diff.external", "touch ../configured")
    before = tree(work / ".git")
    agent, result = await ran(project)
    assert [one.changed for one in result.receipts] == [("a.txt",), ("a.txt", "new/b.txt", "old.txt"), ("a.txt",)]
    assert b"+three" in await agent.diff(project.id)
    assert (tree(work / ".git"), (project.folder / "configured").exists()) == (before, False)
    assert stat.S_IMODE((agent.hosting.home / "snapshots").stat().st_mode) == 0o700


async def test_an_agent_that_has_no_writing_builtin_takes_snapshots_only_when_asked(project, work):
    for snapshots, changed in ((None, ()), (True, ("b",))):
        name = changed[0] if changed else "a"
        keys = {"snapshots": snapshots} if snapshots else {}
        result = await project.run({"make": sh(f"touch {name}")}, [call("make"), "Done."], workspace="work", **keys)
        assert result.receipts[0].changed == changed


async def test_a_killed_call_tells_the_model_what_it_had_changed(project, work):
    _, result = await ran(project, [bash("touch half; sleep 300"), "Done."], {"bash": {**CODER["bash"], **QUICK}})
    assert "it had changed these files: half." in texts(result)[0]


def test_so_does_a_call_whose_worker_was_lost_and_a_later_edit_is_not_its_own(project, work, timeward_home):
    ends = list((timeward_home / "snapshots").glob("ends/*"))
    tools = {"bash": {**CODER["bash"], "heartbeat_timeout_ms": 1500}}
    project.prepare(tools, by_step(bash("touch half; echo up; sleep 300"), "Done."), workspace="work")
    project.start("run", "agent.yaml", "Go.", "--id", project.id).says("left: up").kill()
    until(lambda: list((timeward_home / "snapshots").glob("ends/*")) != ends)
    time.sleep(0.05)
    (work / "old.txt").write_text("mine")
    result = project.cli("resume", project.id, "--json").json
    assert (result["receipts"][0]["changed"], "these files: half." in json.dumps(result["messages"])) == (
        ["half"],
        True,
    )
    project.cli("undo", project.id, "--yes")
    assert (list(tree(work)), project.lines("work/old.txt")) == (["old.txt"], ["mine"])


async def test_what_a_person_edits_between_calls_is_not_the_runs(project, work):
    def script(request):
        if len(request["messages"]) == 3:
            (work / "theirs.txt").write_text("theirs\n")
        return THREE_STEPS(request)

    agent, result = await ran(project, script)
    assert "theirs" not in f"{[one.changed for one in result.receipts]} {await agent.diff(project.id)}"
    await agent.undo(project.id)
    assert sorted(tree(work)) == ["old.txt", "theirs.txt"]


async def test_a_workspace_past_the_limit_gives_one_notice_and_the_run_goes_on(project, work):
    for number in range(scan.MOST_NEW_BYTES // scan.MOST_FILE_BYTES + 1):
        with (work / f"sparse-{number}").open("wb") as file:
            file.truncate(scan.MOST_FILE_BYTES)
    events = []
    agent = project.agent(CODER, THREE_STEPS, workspace="work")
    result = await agent.run("Go.", id=project.id, on_event=events.append)
    assert ([one.result for one in result.receipts], sum("over 1 GB" in repr(one) for one in events)) == (["ok"] * 3, 1)
    with pytest.raises(TimewardError, match="no snapshots"):
        await agent.undo(project.id)


async def test_undo_and_fork_name_a_step_whose_snapshot_had_failed(project, work):
    grow = bash("truncate -s 20000000 $(seq -f sparse-%g 51)")
    agent, _ = await ran(project, [grow, bash("rm sparse-*"), "Done."])
    assert (await agent.undo(project.id)).steps_not_undone == [2]
    with pytest.raises(TimewardError, match="step 2 are not known"):
        await agent.fork(project.id, at=2, repeat_writes=True, into=project.folder / "other")


def test_the_store_keeps_the_newest_snapshots_that_fit_its_quota(work, tmp_path, monkeypatch):
    monkeypatch.setenv(pruning.QUOTA_VARIABLE, "4")
    store = Store(tmp_path / "home")
    for number in range(8):
        (work / "big").write_bytes(random.Random(number).randbytes(900_000))
        with store.locked():
            last = Log(store, "trace").add(Mark(attempt="a", workspace=str(work)), scan.take_snapshot(store, str(work)))
    assert pruning.is_due(store)
    pruning.prune(store, retention_s=1000)
    assert (
        2_000_000 < sum(path.stat().st_size for _, path in store.objects()) < 4_000_000,
        store.has(last.snapshot),
    ) == (True, True)
    store.note("pruned", "0")
    pruning.prune(store, retention_s=0)
    assert list(store.objects()) == []


def test_diff_prints_a_patch_that_git_applies_and_the_report_shows_it(project, work):
    project.prepare(CODER, THREE_STEPS, workspace="work")
    copy = shutil.copytree(work, project.folder / "copy")
    project.cli("run", "agent.yaml", "Go.", "--id", project.id)
    patch = project.start("diff", project.id)
    patch.wait()
    git(copy, "apply", input=patch._out.read_bytes())
    assert tree(copy) == tree(work)
    third = project.cli("diff", project.id, "--step", "3").out
    assert ("+three" in third, "+two" in third) == (True, False)
    assert "no step 9" in project.cli("diff", project.id, "--step", "9", code=2).err
    project.cli("report", project.id, "--output", "report.html")
    assert "+three" in (project.folder / "report.html").read_text()


def test_undo_lists_asks_stops_at_a_persons_edit_and_can_be_undone(project, work):
    project.prepare(CODER, THREE_STEPS, workspace="work")
    before = tree(work)
    project.cli("run", "agent.yaml", "Go.", "--id", project.id)
    (work / "a.txt").write_text("mine\n")
    edited = tree(work)
    assert "someone else has changed a.txt" in project.cli("undo", project.id, "--yes", code=2).err
    listing = project.cli("undo", project.id, "--force", code=2).err
    assert ("restore  old.txt" in listing, "commits" in listing, tree(work)) == (True, True, edited)
    terminal = Terminal(project, "undo", project.id, "--force")
    terminal.shows("Go ahead?").type("y\n")
    terminal.shows("Put back")
    assert tree(work) == before
    project.cli("undo", project.id, "--redo", "--yes")
    assert tree(work) == edited


async def test_undo_says_what_it_leaves_and_restores_an_ignored_file_that_a_file_tool_wrote(project, work):
    (work / ".gitignore").write_text("*.log\n.env\n")
    (work / ".env").write_text("mine")
    agent, _ = await ran(project, [bash("touch build.log"), call("write_file", path=".env", content="lost"), "Done."])
    undo = await agent.undo(project.id)
    assert (undo.not_undone, (work / ".env").read_text()) == ({"build.log": "it is ignored"}, "mine")


async def test_snapshots_ignore_what_git_does_and_undo_keeps_the_only_copy_of_a_moved_file(project, work):
    git(project.folder, "init")
    (project.folder / ".gitignore").write_text(".env\n*.lock\n")
    for name in (".env", "kept.lock"):
        (work / name).write_text(name)
    git(work, "add", "--force", "kept.lock")
    agent, _ = await ran(project, [bash("rm kept.lock; mv .env moved"), "Done."])
    assert sorted((await agent.undo(project.id)).not_undone) == [".env", "moved"]
    assert sorted(tree(work)) == ["kept.lock", "moved", "old.txt"]


async def test_undo_refuses_while_the_run_is_running_and_a_resumed_model_hears_of_it(project, work):
    script = by_step(bash("touch a"), bash("touch up; until [ -e ../go ]; do sleep 0.05; done"), "Done.", "Seen.")
    agent = project.agent(CODER, script, workspace="work")
    running = asyncio.create_task(agent.run("Go.", id=project.id))
    await soon((work / "up").exists)
    with pytest.raises(TimewardError, match="is running"):
        await agent.undo(project.id)
    (project.folder / "go").touch()
    await running
    assert (await agent.undo(project.id, to=2)).removed == ["up"]
    result = await agent.resume(project.id, message="More.")
    assert "undo on these files, so read them again: up." in json.dumps(result.messages)


async def test_the_diff_of_a_run_that_went_on_after_an_undo_leads_to_its_files(project, work):
    copy = shutil.copytree(work, project.folder / "copy")
    agent, _ = await ran(
        project, [bash("echo 1 > a"), bash("echo 2 >> a; touch b"), "Done.", bash("echo 3 >> a"), "Done."]
    )
    await agent.undo(project.id, to=2)
    await agent.resume(project.id, "More.")
    git(copy, "apply", input=await agent.diff(project.id))
    assert tree(copy) == tree(work)


async def test_undo_changes_no_files_under_another_run(project, work):
    agent, _ = await ran(project)
    other = project.agent(CODER, [bash("touch up; sleep 300")], workspace="work")
    running = asyncio.create_task(other.run("Go.", id=f"{project.id}-other"))
    await soon((work / "up").exists)
    with pytest.raises(TimewardError, match="-other is running in the same workspace"):
        await agent.undo(project.id)
    await other.get(f"{project.id}-other").cancel()
    await running


async def test_a_fork_cannot_write_its_copy_of_the_agent_file(project, tmp_path_factory):
    agent = project.agent(CODER, by_step(bash("true"), call("write_file", path="agent.yaml", content=""), "Done."))
    await agent.run("Go.", id=project.id)
    fork = await agent.fork(project.id, at=2, into=tmp_path_factory.mktemp("fork"))
    assert "own files" in texts(fork)[1]


async def test_a_sub_agents_changes_belong_to_the_step_that_called_it(project, work):
    project.write(CODER, file="helper.yaml", name="helper")
    script = [bash("touch first"), call("helper", task="Help."), bash("touch second"), "Helped.", "Done."]
    agent, _ = await ran(project, script, {**CODER, "helper": {"agent": "helper.yaml"}})
    assert (await agent.undo(project.id, to=2)).removed == ["second"]


async def test_a_fork_gets_its_files_or_is_told_which_are_ahead(project, work):
    agent, _ = await ran(project)
    end = tree(work)
    look = by_step("", bash("cat a.txt old.txt; touch forked"), "Done.")
    agent = project.agent(CODER, look, workspace="work")
    into = await agent.fork(project.id, at=2, repeat_writes=True, into=project.folder / "other")
    assert (texts(into)[1].split(), tree(work)) == (["one", "old"], end)
    assert sorted(tree(project.folder / "other")) == ["a.txt", "forked", "old.txt"]
    with pytest.raises(TimewardError, match="new or empty"):
        await agent.fork(project.id, at=2, repeat_writes=True, into=project.folder / "other")
    told = await agent.fork(project.id, at=2, repeat_writes=True)
    assert "later steps have changed them: a.txt, new/b.txt, old.txt." in json.dumps(told.messages)
    rewound = await agent.fork(project.id, at=2, repeat_writes=True, rewind=True)
    assert (texts(rewound)[1].split(), "ahead" in json.dumps(rewound.messages)) == (["one", "old"], False)


def test_a_terminal_offers_the_rewind_and_a_fork_stays_in_its_folder(project, work):
    project.prepare(
        CODER,
        by_step(bash("echo a >> log"), bash("echo b >> log"), "Done.", bash("touch more"), "Done."),
        workspace="work",
    )
    project.cli("run", "agent.yaml", "Go.", "--id", project.id)
    terminal = Terminal(project, "fork", project.id, "--at", "2")
    terminal.shows("Fork?").type("y\n")
    terminal.shows("Put them back first?").type("y\n")
    until(lambda: terminal.shows("[summary]").process.poll() is not None)
    assert project.lines("work/log") == ["a", "b"]
    project.cli("fork", project.id, "--at", "2", "--yes", "--into", "other", "--id", f"{project.id}-2")
    project.cli("resume", f"{project.id}-2", "--message", "More.")
    assert (sorted(tree(project.folder / "other")), (work / "more").exists()) == (["log", "more", "old.txt"], False)


NAMES = [
    "a",
    "A",
    "b c",
    "-r",
    "é",
    "e\u0301",
    "x\ny",
    "*",
    '"q"',
    "back\\slash",
    os.fsdecode(b"\xff"),
    ".hidden",
    "n" * 200,
]
CONTENTS = [b"", b"one\n", b"two\n", b"one\r\ntwo\r\n", b"\xef\xbb\xbfx", b"\0\xff" * 500]


def change_at_random(luck, work):
    """Put something at a path, in place of whatever is there."""
    folders = [work, *(work / path for path, (mode, _) in sorted(tree(work).items()) if stat.S_ISDIR(mode))]
    path = luck.choice([folder for folder in folders if len(str(folder)) < 1000]) / luck.choice(NAMES)
    kind = luck.choice(["file", "file", "folder", "link", "mode", "nothing", "repository"])
    is_folder = path.is_dir() and not path.is_symlink()
    if kind == "mode":
        if path.exists() and not path.is_symlink():
            path.chmod(luck.choice([0o700, 0o750, 0o755] if is_folder else [0o600, 0o444, 0o755, 0o664]))
        return
    if is_folder and any(path.rglob(".git")):
        return
    shutil.rmtree(path) if is_folder else path.unlink(missing_ok=True)
    if kind == "file":
        path.write_bytes(luck.choice(CONTENTS))
    elif kind == "link":
        path.symlink_to(luck.choice([*NAMES, "..", "/absent"]))
    elif kind == "folder":
        path.mkdir()
    elif kind == "repository":
        (work / "nested" / path.name).is_symlink() or (work / "nested/file").write_bytes(luck.choice(CONTENTS))


@pytest.mark.parametrize("seed", range(3))
async def test_undo_to_each_step_gives_that_steps_tree(project, work, seed):
    luck, found = random.Random(seed), {}
    git(work, "init", "nested")
    (work / ".gitattributes").write_text("* text=auto eol=crlf\n")

    @tool(isolation="inline")
    async def change(step: int) -> str:
        """Change some files."""
        found[step] = tree(work)
        for _ in range(12):
            change_at_random(luck, work)
        return str(step)

    script = [*(call("change", step=step) for step in range(1, 13)), "Done."]
    agent = project.kit.agent(Agent(name=project.name, tools=[change], workspace=work, snapshots=True), script)
    result = await agent.run("Go.", id=project.id)
    assert {one.result for one in result.receipts} == {"ok"}
    for step in luck.sample(sorted(found), len(found)):
        undo = await agent.undo(project.id, to=step)
        assert (tree(work), undo.not_undone) == (found[step], {})
