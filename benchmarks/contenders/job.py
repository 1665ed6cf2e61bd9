"""What all contenders share: the tool's work, and the loop that takes orders from the rig. Standard library only."""

import asyncio
import json
import os
import subprocess
import sys
import time

MODEL = "claude-sonnet-5-6"
NO_LIMIT = 1_000_000
ADDRESS = os.environ.get("BENCH_TEMPORAL", "")
QUEUE = os.environ.get("BENCH_QUEUE", "")
TIMEOUT_S = float(os.environ.get("BENCH_TIMEOUT_S", "30"))
SCRIPTS = {
    "hang": "sleep 300 & sleep 300",
    "leak": "sleep 300 > /dev/null 2>&1 &",
    "slow": "[ $(wc -l < ledger) -gt 1 ] || sleep 300",
}


def work(step: int, order: str) -> str:
    """Do one step's work."""
    if order.isdigit():
        return os.urandom(int(order) // 2).hex()
    subprocess.run(["sh", "-c", f"echo {step} >> ledger; {SCRIPTS[order]}"], stdin=subprocess.DEVNULL, check=True)
    return "done"


async def in_activity(step: int, order: str) -> str:
    """For a framework that wants a coroutine. Work that blocks goes to a thread."""
    return work(step, order) if order.isdigit() else await asyncio.to_thread(work, step, order)


async def take_orders(run, resume=None):
    """An order is a line of JSON that names runs to make at once. The answer is how long they took."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Temporal's core logs to stdout.
    print("{}", file=answers, flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        order, began, error = json.loads(line), time.perf_counter(), ""
        try:
            await asyncio.gather(*((resume if order["resume"] else run)(*one) for one in order["runs"]))
        except Exception as failure:
            error = f"{type(failure).__name__}: {failure} {failure.__cause__ or ''}"[:300]
        print(json.dumps({"seconds": time.perf_counter() - began, "error": error}), file=answers, flush=True)


async def take_workflow_orders(client, workflow):
    await take_orders(
        lambda name, task: client.execute_workflow(workflow.run, task, id=name, task_queue=QUEUE),
        lambda name, _: client.get_workflow_handle(name).result(),
    )
