"""What many runs, a cluster and large inputs cost."""

import json
import re
import signal
import statistics
import subprocess
import time
from contextlib import ExitStack

import httpx2
import psutil
from race import warm
from rig import ON_TEMPORAL, TIMEWARD, table

from timeward.worker.server import free_ports

_SLOW_MODEL = {"tokens": 300, "seconds": 6}
_SILENT = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def streaming(rig):
    """The fastest peer asks for whole replies, as it does by default, and so pays nothing for each token."""
    with ExitStack() as stack:
        contenders = [warm(rig, stack, entry) for entry in (TIMEWARD, ON_TEMPORAL[2])]
        spent = {contender.name: [] for contender in contenders}
        for contender in contenders * 3:
            before = contender.processor_s()
            lap = contender.lap(3, runs=200, **_SLOW_MODEL)
            assert lap.finished, f"{contender.name}: {lap.error}"
            spent[contender.name].append(1000 * (contender.processor_s() - before) / 600)
    ours = statistics.median(spent[TIMEWARD.name])
    rows = [
        (
            name,
            f"{statistics.median(ms):.0f}",
            f"{min(ms):.0f} to {max(ms):.0f}",
            f"{statistics.median(ms) / ours:.2f}x",
        )
        for name, ms in spent.items()
    ]
    return table(("", "worker processor ms a step", "spread", "against timeward"), *rows)


def actions(rig):
    """The difference between runs of 2 and of 12 steps, by the server's own count."""
    [port] = free_ports(0)
    env = {"TEMPORAL_ADDRESS": rig.stock_server("--metrics-port", str(port))}
    (file := rig.folder / "billed.yaml").write_text(json.dumps({"tools": {"work": {"command": "sleep 1"}}}))

    def counts():
        time.sleep(3)
        metrics = httpx2.get(f"http://127.0.0.1:{port}/metrics").text
        found = {}
        for kind, count in re.findall(r'^action\{.*action_type="(\w+)".*\} (\S+)', metrics, re.MULTILINE):
            found[kind] = found.get(kind, 0) + float(count)
        return found

    def of_a_run(steps):
        before = counts()
        assert rig.cli("run", file, rig.model.plan(steps, {}, **_SLOW_MODEL).task, env=env, **_SILENT).wait() == 0
        return {kind: count - before.get(kind, 0) for kind, count in counts().items()}

    of_a_run(0)
    short = of_a_run(2)
    long = of_a_run(12)
    a_step = {kind: (count - short.get(kind, 0)) / 10 for kind, count in long.items() if count > short.get(kind, 0)}
    return table(
        ("action", "a step"),
        *((f"`{kind}`", f"{count:.1f}") for kind, count in a_step.items()),
        ("all, where the goal is 5", f"{sum(a_step.values()):.1f}"),
        ("once for each run, with its last reply", f"{sum(short.values()) - 2 * sum(a_step.values()):.0f}"),
    )


def large_files(rig):
    (workspace := rig.folder / "work").mkdir()
    for number in range(100_000):
        folder = workspace / f"package{number // 100}"
        folder.mkdir(exist_ok=True)
        lines = [f"def function_{number}_{line}(value):\n    return value + {line}\n" for line in range(60)]
        (folder / f"module{number}.py").write_text("".join(lines) + "# needle 42\n" * (number % 20_000 == 7))
    subprocess.run(["git", "init", "-q"], cwd=workspace, check=True)
    tools = {name: {"builtin": name} for name in ("search", "read_file")}
    (file := rig.folder / "large.yaml").write_text(json.dumps({"agent": {"workspace": str(workspace)}, "tools": tools}))

    def took_ms(tool, expected, **arguments):
        command = rig.cli("exec", file, tool, "--json", "--input", json.dumps(arguments), stdout=subprocess.PIPE)
        result = json.loads(command.communicate()[0])
        assert expected in result["output"], result
        return result["receipts"][0]["duration_ms"]

    def grep_ms(pattern):
        began = time.perf_counter()
        subprocess.run(["grep", "-rnE", pattern, "."], cwd=workspace, capture_output=True, check=True)
        return 1000 * (time.perf_counter() - began)

    rows = []
    for pattern in ("needle", "n[a-z]+le [0-9]+$"):
        rounds = [(took_ms("search", "module80007", pattern=pattern), grep_ms(pattern)) for _ in range(5)]
        ours, grep = map(statistics.median, zip(*rounds, strict=True))
        rows.append((f"`search` for `{pattern}` in 100,000 files", ours, f"{ours / grep:.2f}x `grep -r`; goal 1.5x"))
    with (workspace / "big.log").open("wb") as log:
        for _ in range(2000):
            log.write(b"2027-01-08 12:00:00 INFO the request was served\r\n\n" * 20_000)
        log.write(b"the last line\n")
    last = took_ms("read_file", "the last line", path="big.log", offset=80_000_001)
    return table(("", "ms", ""), *rows, ("`read_file` of the last line of 2 GB", last, "its deadline is 4,000"))


def batch(rig):
    """Each task is one step. Memory is read once 300 are done."""
    (file := rig.folder / "batch.yaml").write_text(json.dumps({"tools": {"work": {"command": "date +%N"}}}))
    rows = []
    for count in (1000, 100_000):
        task = rig.model.plan(1, {}).task
        (tasks := rig.folder / f"{count}.jsonl").write_text(f"{json.dumps({'task': task + ' x' * 200})}\n" * count)
        (output := rig.folder / f"{count}.out").touch()
        began = time.perf_counter()
        process = rig.cli("batch", file, tasks, "-o", output, **_SILENT)
        first_at = _until_lines(output, 1)
        rate = 299 / (_until_lines(output, 300) - first_at)
        memory_mb = psutil.Process(process.pid).memory_info().rss / 1e6
        process.send_signal(signal.SIGINT)
        process.wait()
        rows.append((f"{count:,}", f"{first_at - began:.1f}", f"{rate:.0f}", f"{memory_mb:.0f}"))
    return table(("tasks", "seconds to the first result", "tasks a second", "memory, MB"), *rows)


def _until_lines(file, count):
    while file.read_bytes().count(b"\n") < count:
        time.sleep(0.05)
    return time.perf_counter()
