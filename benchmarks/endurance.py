"""One very long run, and very many runs."""

import asyncio
import json
import statistics
import time

import psutil
from plot import step_times
from rig import TIMEWARD, Rig, processes_in, table
from temporalio.client import Client

from timeward import RunHandle, Runs
from timeward.worker.connection import connect

_STEPS, _KILLS_AT = 10_000, (2222, 4444, 6666, 8888)
_OPEN_RUNS, _HUNG_CALLS, _SOFT_MS, _GRACE_MS = 1000, 200, 20_000, 1000


def marathon(rig):
    """Compaction is on, as it is by default. The worker gets SIGKILL four times.

    A shared machine's speed drifts over minutes, so 500 more steps then run beside a new run on a new server.
    """
    with rig.contender(TIMEWARD, keys={}) as contender, Rig() as other, other.contender(TIMEWARD, keys={}) as fresh:
        fresh.lap(3)
        contender.lap(3)
        plan, kills, memory = rig.model.plan(_STEPS + 500, {"step": 0, "order": "2000"}), list(_KILLS_AT), {}
        contender.order([plan])
        while plan.reached < _STEPS:
            assert not contender.answers_within(0.1), contender.wait([plan]).error
            memory[plan.reached] = _resident_mb(contender.process.pid)
            if kills and plan.reached >= kills[0]:
                kills.pop(0)
                contender.kill()
                contender.__enter__().order([plan], resume=True)
        beside = step_times(fresh.lap(500).plans[0])
        assert (lap := contender.wait([plan])).finished, lap.error
        with_result = _resident_mb(contender.process.pid)
        times, stored = step_times(plan), contender.stored_bytes(plan)
    early, late = (max(mb for step, mb in memory.items() if low < step < low + 1000) for low in (1000, 9000))
    return table(
        ("", "measured", "goal"),
        ("steps 9,501 to 10,000 against the first 500", f"{sum(times[-1000:-500]) / sum(times[:500]):.2f}x", "1.2x"),
        ("the next 500 against a new run's first 500, side by side", f"{sum(times[-500:]) / sum(beside):.2f}x", "1.2x"),
        ("worker memory near step 2,000 and near step 10,000", f"{early:.0f} MB, {late:.0f} MB", "flat"),
        ("worker memory at its peak", f"{max(memory.values()):.0f} MB", "under 300 MB"),
        ("that process after it has read the whole run back as a result", f"{with_result:.0f} MB", ""),
        ("history a step", f"{stored / plan.steps / 1000:.1f} KB", "under 10 KB"),
        (f"requests that broke the cached prefix, {plan.compactions} compactions aside", plan.broken_prefixes, 0),
        ("the longest step, which holds a worker's death and restart", f"{max(times) / 1000:.1f} s", ""),
    )


def _resident_mb(pid):
    return psutil.Process(pid).memory_info().rss / 1e6


def crowd(rig):
    """The open runs wait for approval. Then more runs each call a command that hangs and ignores SIGTERM."""
    deaf = ["sh", "-c", 'trap "" TERM; echo up; sleep 300']
    tools = {
        "ask": {"command": "true", "approval": "human"},
        "hang": {"command": deaf, "soft_timeout_ms": _SOFT_MS, "grace_timeout_ms": _GRACE_MS},
    }
    (file := rig.folder / "crowd.yaml").write_text(json.dumps({"tools": tools}))
    with rig.contender(TIMEWARD, keys={"file": str(file), "awaits": False}) as contender:
        idle_mb = contender.memory_mb()
        for _ in range(_OPEN_RUNS // 50):
            contender.lap(1, runs=50, tool="ask", arguments={})
        while asyncio.run(_waiting(rig)) < _OPEN_RUNS:
            time.sleep(1)
        open_mb = contender.memory_mb()
        plans = contender.lap(1, runs=_HUNG_CALLS, tool="hang", arguments={}).plans
        while len(processes_in(contender.folder, "sleep")) < _HUNG_CALLS:
            assert not any(plan.reached for plan in plans), "the calls did not all hang at once"
            time.sleep(0.2)
        peak_mb, server_mb = contender.memory_mb(), _resident_mb(rig.server.pid)
        while not all(plan.reached for plan in plans):
            time.sleep(1)
        receipts = asyncio.run(_receipts(rig, plans))
        left = len(processes_in(contender.folder, "sleep"))
    assert {receipt.failure for receipt in receipts} == {"timeout"}
    late = [receipt.duration_ms - _SOFT_MS - _GRACE_MS for receipt in receipts]
    return table(
        ("", "measured", "goal"),
        ("the idle worker", f"{idle_mb:.0f} MB", ""),
        ("each open run adds", f"{1000 * (open_mb - idle_mb) / _OPEN_RUNS:.0f} KB", ""),
        ("each hung call adds", f"{(peak_mb - open_mb) / _HUNG_CALLS:.1f} MB", ""),
        (
            "the worker with its processes, and the server",
            f"{peak_mb:.0f} MB and {server_mb:.0f} MB",
            "under 3 GB in all",
        ),
        (
            "past the kill deadline, median and worst",
            f"{statistics.median(late):.0f} ms, {max(late)} ms",
            "under 250 ms",
        ),
        ("processes left", left, 0),
    )


async def _waiting(rig):
    client = await Client.connect(rig.server.address)
    return (await client.count_workflows("TimewardWaitingForApproval = true AND ExecutionStatus = 'Running'")).count


async def _receipts(rig, plans):
    runs = Runs((await connect(rig.home)).client)
    return [(await RunHandle(plan.name, runs).result()).receipts[0] for plan in plans]
