"""Thousands of runs that wait on a timer."""

import asyncio
import json
import time

import psutil
from rig import TIMEWARD, table

from timeward import Runs
from timeward.worker.connection import connect

RUNS = 5000
AT_ONCE = 50
QUIET_S = 20


def sleepers(rig):
    (file := rig.folder / "sleepers.yaml").write_text(json.dumps({"tools": {"work": {"builtin": "wait"}}}))
    with rig.contender(TIMEWARD, keys={"file": str(file), "awaits": False}) as contender:
        return asyncio.run(_measure(rig, contender))


async def _measure(rig, contender):
    client = (await connect(rig.home)).client
    runs, plans = Runs(client), []
    for _ in range(RUNS // AT_ONCE):
        plans += (await asyncio.to_thread(contender.lap, 1, runs=AT_ONCE, arguments={"seconds": 86_400})).plans
        while not (await runs.read(plans[-1].name)).waiting:
            await asyncio.sleep(0.05)
    for plan in plans:
        while not await _is_on_its_timer(client, plan.name):
            await asyncio.sleep(0.2)

    async def events():
        """A model call or an activity would add to these."""
        found = [await client.get_workflow_handle(plan.name).describe() for plan in plans]
        assert not any(one.close_time for one in found)
        return sum(one.history_length for one in found)

    worker, events_before = psutil.Process(contender.process.pid), await events()
    busy_before = sum(worker.cpu_times()[:2])
    await asyncio.sleep(QUIET_S)
    busy = (sum(worker.cpu_times()[:2]) - busy_before) / QUIET_S
    new_events, memory_mb = await events() - events_before, contender.memory_mb()
    wakings = []
    for plan in plans[:5]:
        began = time.perf_counter()
        await runs.send(plan.name, "Wake up.")
        await runs.until_ended(plan.name)
        wakings.append(time.perf_counter() - began)
        assert (await runs.status(plan.name)).receipts[0].result == "ok"
    return table(
        ("", "measured", "goal"),
        ("new history events, and so model calls and activities", new_events, 0),
        ("the worker's share of one core", f"{busy:.1%}", "idle"),
        ("the worker's memory", f"{memory_mb:.0f} MB", "under 400 MB"),
        ("from `send` to the run's end, worst of five", f"{1000 * max(wakings):.0f} ms", "under 1 s"),
    )


async def _is_on_its_timer(client, run):
    last = (await client.get_workflow_handle(run).fetch_history()).events[-1]
    return last.HasField("timer_started_event_attributes")
