import asyncio
import re
import sys
import time
from pathlib import Path

import psutil
import pytest

from support import QUICK, sh, soon, texts
from timeward.testkit import call

LATE_MS = 1000
"""A kill that comes this much after its time fails a test, even on a busy machine."""


async def once(project, tool, **arguments):
    result = await project.run({"tool": tool}, [call("tool", **arguments), "Done."])
    return result.receipts[0], texts(result)[0]


async def test_a_child_that_holds_the_pipe_is_ended_and_the_result_says_so(project):
    receipt, text = await once(project, sh("sleep 300 & kill -0 $! && echo $!"))
    assert receipt.result == "ok"
    assert "ended" in text
    assert not psutil.pid_exists(int(text.splitlines()[0]))


@pytest.mark.parametrize(
    "script",
    [
        "env -i setsid sleep 300 & sleep 300",
        "(setsid sh -c 'trap \"\" TERM; while :; do sleep 300; done' &); sleep 300",
        "while :; do (sleep 300 &); sleep 0.01; done",
        "sleep 300 & kill -STOP $$",
        "kill -STOP $PPID; sleep 300",
        "sleep 300 & while :; do kill -STOP $PPID; sleep 0.01; done",
    ],
)
async def test_no_process_outlives_the_hard_deadline_of_its_call(project, script):
    tool = sh(script, timeout="1500ms", grace_timeout_ms=300, max_retries=0)
    tools = {"tool": tool, "look": {"builtin": "bash"}}
    at_next_call = []
    stand_ins = {"look": lambda **_: at_next_call.append(project.processes("s"))}
    running = asyncio.create_task(project.run(tools, [call("tool"), call("look", command="x"), "Done."], stand_ins))
    await soon(lambda: project.processes("sleep"))
    seen = time.monotonic()
    await soon(lambda: not project.processes("s"))
    lived_ms = 1000 * (time.monotonic() - seen)
    [receipt, _] = (await running).receipts
    assert receipt.result == "timed_out"
    assert lived_ms < receipt.budget.hard_ms + LATE_MS
    assert at_next_call == [[]]


async def test_a_tool_that_ignores_sigterm_gets_sigkill_after_its_grace(project):
    agent = project.agent({"tool": sh('trap "" TERM; sleep 300', **QUICK)}, [call("tool"), "Done."])
    events = [event async for event in agent.stream("Go.")]
    [receipt] = events[-1].result.receipts
    assert [event.text for event in events if event.type == "signal"] == ["SIGTERM", "SIGKILL"]
    assert receipt.result == "timed_out"
    assert receipt.signal == "SIGKILL"
    assert 800 <= receipt.duration_ms < 800 + LATE_MS


async def test_exiting_zero_after_sigterm_is_still_a_timeout(project):
    receipt, _ = await once(project, sh('trap "echo saved; exit 0" TERM; sleep 300 & wait', **QUICK))
    assert (receipt.result, receipt.signal, receipt.exit_code, "saved" in receipt.captured_tail) == (
        "timed_out",
        "SIGTERM",
        0,
        True,
    )


@pytest.mark.parametrize("script", ["read answer", "read answer < /dev/tty", "exit 1"])
async def test_a_prompt_ends_at_once_and_a_silent_failure_is_not_empty(project, script):
    receipt, text = await once(project, sh(script))
    assert (receipt.failure, str(receipt.exit_code) in text) == ("tool_error", True)


async def test_a_tool_that_kills_its_supervisor_leaves_nothing_and_the_next_call_works(project):
    tools = {"rogue": sh("sleep 300 & echo $! > child; kill -9 $PPID; wait"), "fine": sh("echo fine")}
    result = await project.run(tools, [call("rogue"), call("fine"), "Done."])
    assert [receipt.outcome_unknown for receipt in result.receipts] == [True, False]
    assert texts(result)[1] == "fine"
    assert project.lines("child")
    assert project.processes() == []


async def test_a_flood_is_bounded_on_disk_and_in_the_prompt(project, timeward_home):
    receipt, text = await once(project, {"command": ["yes"], **QUICK})
    assert (receipt.failure, len(text) < 1000) == ("timeout", True)
    await once(project, sh("yes | head -c 40000000"))
    assert max(file.stat().st_size for file in (timeward_home / "output").iterdir()) == 16_000_000


async def test_long_output_keeps_its_start_and_end_and_the_rest_can_be_read(project):
    def script(request):
        last = str(request["messages"][-1])
        if saved := re.search(r"saved in (\S+)\]", last):
            return call("read_file", path=saved[1], offset=400_000, limit=1)
        return "Done." if "400000" in last else call("tool")

    result = await project.run({"tool": sh("seq 750000; echo 3 failed"), "read_file": {"builtin": "read_file"}}, script)
    shown, page = texts(result)
    assert (shown.startswith("1\n2\n"), shown.endswith("3 failed"), len(shown) < 31_000) == (True, True, True)
    assert re.search(r"5,1\d\d,\d\d\d bytes cut", shown)
    assert page.startswith("400000\t400000")


@pytest.mark.parametrize(
    ("script", "shown"),
    [
        (r"printf '10%%\r50%%\r100%%\n'", "100%"),
        (r"printf '\033[31mred\033[0m \033]0;title\007plain\r\n'", "red plain"),
        (r"printf 'caf\303'; sleep 0.05; printf '\251 \377'", "café \ufffd"),
        ("true", "(no output)"),
    ],
)
async def test_output_reads_as_it_did_in_a_terminal(project, script, shown):
    assert (await once(project, sh(script)))[1] == shown


async def test_random_bytes_make_a_valid_request(project):
    _, text = await once(project, {"command": ["head", "-c", "4000", "/dev/urandom"]})
    assert not re.search(r"[\x00-\x08\x1b]", text)


@pytest.mark.parametrize("value", ["a; touch x", "$(touch x)", "{value}", "two\nlines", "' \""])
async def test_an_argument_stays_one_text(project, value):
    _, text = await once(
        project, {"command": ["printf", "{%s}", "{value}"], "parameters": {"value": None}}, value=value
    )
    assert (text, (project.folder / "x").exists()) == (f"{{{value}}}", False)


@pytest.mark.parametrize(
    ("argv", "failure"), [(["{value}"], "invalid_input"), (["--", "{value}"], None), (["--name={value}"], None)]
)
async def test_a_value_cannot_become_an_option(project, argv, failure):
    receipt, _ = await once(project, {"command": ["echo", *argv], "parameters": {"value": None}}, value="--output=x")
    assert receipt.failure == failure


async def test_a_failing_tests_output_reaches_the_model_unchanged(project):
    output = 'threading.local .env.local localhost:3000\n  File "test_a.py", line 3, in test_a'
    _, text = await once(project, sh('printf "%s" "$OUT"; exit 1', env={"OUT": output}))
    assert output in text


async def test_a_command_sees_its_deadline_and_no_key(project, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-0123456789")
    monkeypatch.setenv("db_password", "hunter2hunter2")
    (project.folder / ".env").write_text("KEY=sk-ant-0123456789")
    _, text = await once(project, sh("env; cat .env"))
    assert ("sk-ant" in text, "hunter2" in text, "TIMEWARD_DEADLINE_MS=" in text) == (False, False, True)


@pytest.mark.parametrize("padding", [0, 14_995, 65_530])
async def test_a_secret_is_masked_however_it_is_split(project, kit, timeward_home, padding):
    from timeward.history.read import histories

    secret = "correct-horse-battery"
    (project.folder / "vault").write_text(f"{secret}\n")
    code = (
        "import os, sys, time; s = os.environ['DSN']; out = sys.stdout\n"
        f"out.write('x' * {padding} + s[:9]); time.sleep(0.1); out.write(s[9:] + 'y' * {padding * 3}); sys.exit(s)"
    )
    tool = {"command": [sys.executable, "-c", code], "secrets": {"DSN": {"command": ["cat", "vault"]}}}
    agent = project.agent({"tool": tool}, [call("tool"), "Done."])
    result = await agent.run("Go.")
    stored = [
        e.SerializeToString()
        async for _, events in histories((await agent.hosting.connect()).client, result.id)
        for e in events
    ]
    saved = [Path(path).read_bytes() for path in re.findall(r"saved in (\S+)\]", texts(result)[0])]
    assert (len(saved), "[masked]" in texts(result)[0]) == (int(padding > 0), True)
    assert not any(part in data for data in (*stored, *saved) for part in (b"correct-", b"rse-battery"))


@pytest.mark.parametrize("source", ["env", {"command": ["false"]}, {"command": ["sleep", "300"], "timeout": "200ms"}])
async def test_a_secret_that_is_missing_failing_or_slow_denies_the_call(project, source):
    receipt, _ = await once(project, sh("touch ran", secrets={"NOT_THERE": source}))
    assert (receipt.failure, (project.folder / "ran").exists()) == ("denied", False)


async def test_a_declared_secret_reaches_only_its_own_tool(project, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "sqlite:///orders")
    look = 'echo "${#DATABASE_URL}"'
    tools = {"own": sh(look, secrets={"DATABASE_URL": "env"}), "other": sh(look)}
    assert texts(await project.run(tools, [[call("own"), call("other")], "Done."])) == ["16", "0"]


async def test_time_in_the_queue_is_not_the_tools_and_is_bounded_by_the_step(project):
    tool = sh(
        "mkdir held && sleep 0.4 && rmdir held", effect="read", max_concurrent=1, timeout="700ms", grace_timeout_ms=0
    )
    result = await project.run({"tool": tool}, [[call("tool")] * 8, "Done."], step_timeout_ms="2s")
    ran = [receipt for receipt in result.receipts if receipt.result == "ok"]
    assert (1 < len(ran) < 8, max(receipt.queued_ms for receipt in ran) >= 400) == (True, True)
    assert {receipt.failure for receipt in result.receipts} == {None, "timeout"}
