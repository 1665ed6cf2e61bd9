"""timeward's features, each timed by itself."""

import asyncio
import json
import os
import pty
import shutil
import statistics
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack

import mcp
import psutil
from rig import FLOOR, HERE, NO_COMPACTION, TIMEWARD, table

from timeward.testkit import ScriptedModel, Turn


def _agent_file(rig, name, **sections):
    (file := rig.folder / f"{name}.yaml").write_text(json.dumps(sections))
    return str(file)


def tool_kinds(rig):
    parameters = {"step": {"type": "integer"}}
    (workspace := rig.folder / "work").mkdir()
    (workspace / "page.txt").write_text("a line of text\n" * 100)
    mcp = {"bench": {"command": [sys.executable, str(HERE / "contenders" / "mcp_server.py")]}}
    kinds = {
        "Python": ({}, {}),
        "command": ({"tools": {"work": {"command": "echo {step}", "parameters": parameters}}}, {"step": 0}),
        "HTTP": (
            {"tools": {"work": {"http": {"url": f"{rig.model.url}/{{step}}"}, "parameters": parameters}}},
            {"step": 0},
        ),
        "built-in `read_file`": ({"tools": {"work": {"builtin": "read_file"}}}, {"path": "page.txt"}),
        "built-in `bash`": ({"tools": {"work": {"builtin": "bash"}}}, {"command": "echo done"}),
        "MCP": ({"mcp": mcp}, {}),
    }
    with ExitStack() as stack:
        floor, lanes = stack.enter_context(rig.contender(FLOOR)), {}
        for number, (kind, (sections, arguments)) in enumerate(kinds.items()):
            file = {"file": _agent_file(rig, f"kind-{number}", **sections), "workspace": str(workspace)}
            work = {"arguments": arguments} if arguments else {"tool": "bench__work"} if sections else {}
            lanes[kind] = (
                stack.enter_context(rig.contender(TIMEWARD, keys=NO_COMPACTION | (file if sections else {}))),
                work,
            )
        ratios = {kind: [] for kind in kinds}
        for _ in range(6):
            for kind, (contender, work) in lanes.items():
                bare, lap = floor.lap(50), contender.lap(50, **work)
                assert lap.finished, lap.error
                ratios[kind].append(lap.seconds / bare.seconds)
    return table(
        ("tool", "against the floor"), *((kind, f"{statistics.median(r[1:]):.2f}x") for kind, r in ratios.items())
    )


def model_apis(rig):
    models = {
        "Anthropic": "claude-sonnet-5-6",
        "OpenAI chat": "openai-chat:gpt-5",
        "Responses": "openai-responses:gpt-5",
    }
    with ExitStack() as stack:
        lanes = {
            api: stack.enter_context(rig.contender(TIMEWARD, keys=NO_COMPACTION | {"model": model}))
            for api, model in models.items()
        }
        for contender in lanes.values():
            contender.lap(3)
        rounds = [{api: contender.lap(200) for api, contender in lanes.items()} for _ in range(5)]
    rows = []
    for api in models:
        assert all(laps[api].finished for laps in rounds)
        ms = statistics.median(laps[api].ms_a_step for laps in rounds)
        ratio = statistics.median(laps[api].seconds / laps["Anthropic"].seconds for laps in rounds)
        rows.append((api, f"{ms:.1f}", f"{ratio:.2f}x"))
    return table(("API", "ms a step", "against Anthropic's"), *rows)


def mcp_calls(rig):
    """The same Python tool, called by an MCP client and by timeward's own loop."""
    tool = {"python": "job:work"}
    shutil.copy(HERE / "contenders" / "job.py", rig.folder)
    file = _agent_file(rig, "served", tools={"work": tool})
    server = mcp.StdioServerParameters(command=sys.executable, args=["-m", "timeward", "mcp", file], env=rig.env)

    async def measure(contender):
        rounds = []
        async with mcp.Client(server) as client:
            for _ in range(8):
                began = time.perf_counter()
                for step in range(50):
                    assert not (await client.call_tool("work", {"step": step, "order": "2000"})).is_error
                rounds.append(((time.perf_counter() - began) * 1000 / 50, contender.lap(50).ms_a_step))
        return map(statistics.median, zip(*rounds[1:], strict=True))

    with rig.contender(TIMEWARD) as contender:
        call_ms, step_ms = asyncio.run(measure(contender))
    return table(
        ("a call through `timeward mcp`", "a step of the loop", "ratio", "goal"),
        (f"{call_ms:.1f} ms", f"{step_ms:.1f} ms", f"{call_ms / step_ms:.2f}x", "1x"),
    )


def profile(rig):
    """Whose processor time a step takes."""

    def spent(contender):
        worker = psutil.Process(contender.process.pid)
        python = next(t.user_time + t.system_time for t in worker.threads() if t.id == worker.pid)
        return {
            "Temporal server": sum(rig.server.process.cpu_times()[:2]),
            "worker, in Python": python,
            "worker, in the SDK's core": sum(worker.cpu_times()[:2]) - python,
            "tool and supervisor": sum(sum(child.cpu_times()[:2]) for child in worker.children(recursive=True)),
            "model": time.process_time(),
        }

    with rig.contender(FLOOR) as floor, rig.contender(TIMEWARD) as ours:
        totals = {floor: Counter(), ours: Counter()}
        for contender in totals:
            contender.lap(3)
        for contender in [floor, ours] * 25:
            totals[contender].subtract(spent(contender))
            assert contender.lap(20).finished
            totals[contender].update(spent(contender))
    rows = [(part, *(f"{1000 * total[part] / 500:.1f}" for total in totals.values())) for part in totals[ours]]
    return table(("processor ms a step", floor.name, ours.name), *rows)


def latencies(rig):
    rows = [
        ("a call returns after its kill deadline, worst of 10", max(_overshoot_ms(rig) for _ in range(10)), 50),
        ("a token reaches the terminal, worst of 20", max(_token_delays_ms(rig)), 50),
        ("`timeward --help`, median of 5", 1000 * statistics.median(rig.time_cli("--help") for _ in range(5)), 300),
    ]
    return table(("", "ms", "goal"), *((what, f"{ms:.0f}", f"under {goal}") for what, ms, goal in rows))


def _overshoot_ms(rig):
    deaf = {"command": ["sh", "-c", 'trap "" TERM; echo up; sleep 300'], "timeout": "500ms", "grace_timeout_ms": 200}
    file = _agent_file(rig, "deaf", tools={"deaf": deaf})
    printed = rig.cli("exec", file, "deaf", "--json", stdout=subprocess.PIPE, stderr=subprocess.DEVNULL).communicate()[
        0
    ]
    [receipt] = json.loads(printed)["receipts"]
    assert receipt["signal"] == "SIGKILL"
    return receipt["duration_ms"] - 700


def _token_delays_ms(rig):
    """From when a word is due at the model's server to its arrival at the far end of a pty."""
    words, sent, (ours, its) = [f"word{number:02}" for number in range(20)], {}, pty.openpty()

    def script(_):
        sent["first"] = time.perf_counter()
        return Turn(" ".join(words), pause=0.1)

    with ScriptedModel(script) as model:
        process = rig.cli("run", _agent_file(rig, "talker", agent={}), "Talk.", env=model.env, stdout=its, stderr=its)
        screen, seen = "", []
        for word in words:
            while word not in screen:
                screen += os.read(ours, 4096).decode()
            seen.append(time.perf_counter())
        process.wait()
    return [1000 * (at - sent["first"] - 0.1 * number) for number, at in enumerate(seen)]


def commands(rig):
    with rig.contender(TIMEWARD) as contender:
        long_run = contender.lap(1000).plans[0].name
        for _ in range(20):
            assert contender.lap(2, runs=50).finished
    timed = [
        ("`show` of a 1,000-step run", ("show", long_run), 2),
        ("`replay` of it", ("replay", long_run), 10),
        ("`stats` over it and 1,000 short runs", ("stats",), 10),
        ("`runs`", ("runs",), 1),
    ]
    rows = [(what, statistics.median(rig.time_cli(*command) for _ in range(3)), goal) for what, command, goal in timed]
    plan = rig.model.plan(20, {})
    file = _agent_file(rig, "short", tools={"work": {"command": "date +%N"}})
    whole = statistics.median(rig.time_cli("run", file, plan.task) for _ in range(3))
    return table(
        ("", "seconds", "goal"),
        *((what, f"{seconds:.2f}", f"under {goal}") for what, seconds, goal in rows),
        ("`run` of 20 steps, from process start to exit", f"{whole:.2f}", ""),
    )
