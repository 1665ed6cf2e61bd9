import json
import re
import signal
import subprocess
import sys

import pytest

from support import QUICK, Terminal, by_step, sh
from timeward.testkit import Turn, call

SHAPE = {"id", "stop_reason", "output", "steps", "confidence", "usage", "messages", "receipts", "pending_approvals"}


def test_run_prints_progress_on_stderr_and_the_result_on_stdout(project):
    tools = {
        "hang": sh(
            r'trap "" TERM; printf "\033]0;pwned\007up\n"; sleep 300',
            **{**QUICK, "max_retries": 1},
            effect="read",
            fallback="ok",
        ),
        "ok": sh("echo fine"),
    }
    project.prepare(tools, [call("hang"), "All done."])
    ran = project.cli("run", "agent.yaml", "Go.")
    tags = re.findall(r"^\[(\w+)\]", ran.err, re.MULTILINE)
    assert list(dict.fromkeys(tags)) == ["run", "tool", "warn", "budget", "retry", "fallback", "summary"]
    assert re.findall("SIG[A-Z]+", ran.err) == ["SIGTERM", "SIGKILL"] * 2
    assert (ran.out, "\x1b" in ran.err, "confidence medium" in ran.err) == ("All done.\n", False, True)


def test_a_known_id_prints_its_result_and_refuses_another_task(project):
    project.prepare({}, ["Once."])
    first, again = (project.cli("run", "agent.yaml", "Go.", "--id", project.id, "--json").json for _ in range(2))
    assert (first == again, first.keys() >= SHAPE, len(project.model.requests)) == (True, True, 1)
    assert "another task" in project.cli("run", "agent.yaml", "Stop.", "--id", project.id, code=2).err


def test_ctrl_c_cancels_the_run_and_its_tools(project):
    project.prepare({"hang": sh("echo up; sleep 300")}, [call("hang")])
    running = project.start("run", "agent.yaml", "Go.", "--json").says("left: up")
    assert project.processes("sleep")
    running.process.send_signal(signal.SIGINT)
    ran = running.wait()
    assert (ran.code, ran.json["stop_reason"], ran.json["receipts"][0]["result"], project.processes()) == (
        1,
        "cancelled",
        "cancelled",
        [],
    )


def test_resume_continues_in_the_runs_own_workspace(project, tmp_path_factory):
    project.prepare({"where": sh("pwd >> log")}, by_step(call("where"), call("where"), "Done."), max_steps=1)
    assert (
        project.cli("run", "agent.yaml", "Go.", "--id", project.id, "--json", code=1).json["stop_reason"] == "max_steps"
    )
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    assert project.cli("resume", project.id, "--json", code=1, cwd=elsewhere).json["steps"] == 2
    assert project.lines("log") == [str(project.folder)] * 2
    ran = project.cli("resume", project.id, "no-such-run", code=2)
    assert (ran.out, "no-such-run" in ran.err) == ("Done.\n", True)


def test_exec_needs_no_model(project):
    project.write({"greet": {"command": ["echo", "{name}"], "parameters": {"name": None}}, "fail": sh("exit 1")})
    assert project.cli("exec", "agent.yaml", "greet", "--input", '{"name": "you"}').out == "you\n"
    assert project.cli("exec", "agent.yaml", "fail", "--json", code=1).json["stop_reason"] == "tool_failed"
    assert "greet" in project.cli("exec", "agent.yaml", "gret", code=2).err


@pytest.mark.parametrize(
    ("arguments", "env", "cause"),
    [
        (["run", "agent.yaml", "Go."], {}, "ANTHROPIC_API_KEY"),
        (["run", "agent.yaml", " "], {}, "empty"),
        (["run", "gone.yaml", "Go."], {}, "gone.yaml"),
        (["runs"], {"TEMPORAL_ADDRESS": "127.0.0.1:9"}, "127.0.0.1:9"),
        (["runs", "--since", "lately"], {}, "lately"),
        (["show", "nothing"], {}, "nothing"),
        (["exec", "agent.yaml", "t", "--input", "{"], {}, "--input"),
    ],
)
def test_bad_input_exits_2_with_one_line(project, arguments, env, cause):
    project.write()
    project.env |= {**env, "HOME": str(project.folder)} if cause == "ANTHROPIC_API_KEY" else env
    [line] = project.cli(*arguments, code=2).err.splitlines()
    assert cause in line


def test_demo_shows_a_kill_a_fallback_and_a_dead_letter_and_links_to_the_run(project):
    err = project.cli("demo").err
    assert all(word in err for word in ("scripted", "SIGKILL", "[fallback]", "[dlq]"))
    assert re.search(r"http://127.0.0.1:\d+/namespaces/default/workflows/demo-\w+\n", err)
    assert ("Permission denied" in err, err.endswith("notes.txt reads: Release notes\n")) == (True, True)


def test_init_writes_an_agent_that_runs_and_overwrites_nothing(project):
    project.prepare({}, [call("write_file", path="a.txt", content="hi"), "Done."])
    project.cli("init", code=2)
    project.cli("init", "coder.yaml")
    assert project.cli("check", "coder.yaml", "--json").json["tools"]["bash"]["soft_ms"] == 120_000
    (project.folder / "AGENTS.md").write_text("Use tabs.")
    shown = project.cli("run", "coder.yaml", "Write it.").err
    assert ("write_file: a.txt" in shown, "changed a.txt" in shown, "[budget]" in shown) == (True, True, False)
    assert "Use tabs." in str(project.model.requests[0]["system"])
    assert "[budget]" in project.cli("exec", "coder.yaml", "search", "--verbose").err
    assert project.lines("a.txt") == ["hi"]


def test_help_imports_nothing_heavy():
    code = "import sys, timeward.cli.main; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert ("typer" in loaded, loaded & {"temporalio", "anthropic", "pydantic", "asyncio"}) == (True, set())


def test_text_shows_as_it_arrives_and_a_retried_reply_shows_once(project):
    project.prepare(
        {}, [Turn("Unmistakable words.", fault="break"), Turn("Unmistakable words follow slowly.", pause=0.3)]
    )
    terminal = Terminal(project, "run", "agent.yaml", "Go.").shows("follow")
    assert "slowly" not in terminal.screen
    assert terminal.shows("[summary]").screen.count("Unmistakable") == 1


@pytest.mark.parametrize(("answer", "lines"), [("y", ["users\u200b"]), ("", [])])
def test_a_terminal_asks_for_approval_with_the_exact_arguments(project, answer, lines):
    drop = sh('echo "$1" > dropped', "{table}", effect="destructive", parameters={"table": None})
    project.prepare({"drop": drop}, [call("drop", table="users\u200b"), "Done."])
    terminal = Terminal(project, "run", "agent.yaml", "Go.").shows('{"table": "users\\u200b"}? [y/N]')
    terminal.type(f"{answer}\n")
    terminal.shows("[summary]")
    assert project.lines("dropped") == lines


def test_a_chat_is_left_and_picked_up_and_each_message_has_the_whole_budget(project):
    script = [call("bash", command="sleep 300", background=True), "One.", call("bash", job="job-1"), "Two.", "Three."]
    project.prepare({"bash": {"builtin": "bash"}}, script, max_steps=2)
    terminal = Terminal(project, "chat", "agent.yaml", "--id", project.id)
    terminal.shows("> ", 1).type("first\n")
    terminal.shows("> ", 2).type("second\n")
    terminal.shows("> ", 3)
    assert project.processes("sleep")
    terminal.type("\x04")
    assert (terminal.process.wait(60), project.processes()) == (0, [])
    (project.folder / "typed").write_text("third\n")
    with (project.folder / "typed").open() as typed:
        result = project.cli("chat", "agent.yaml", "--id", project.id, "--json", stdin=typed).json
    assert (result["output"], result["steps"], "It is running" in json.dumps(result["messages"])) == ("Three.", 5, True)


def test_watch_shows_live_output_from_another_process_and_send_reaches_the_run(project):
    script = [call("wait"), Turn("First then later and later still.", pause=0.7)]
    project.prepare({"wait": sh("echo waiting here; until [ -e go ]; do sleep 0.05; done", timeout="1m")}, script)
    project.start("run", "agent.yaml", "Go.", "--id", project.id).says("waiting here")
    watching = project.start("watch", project.id).says("waiting here")
    project.cli("send", project.id, "Hurry.")
    (project.folder / "go").touch()
    assert "still" not in watching.says("First").err
    assert (watching.wait().out, project.model.requests[1]["messages"][-1]["content"]) == (
        "First then later and later still.\n",
        "Hurry.",
    )
