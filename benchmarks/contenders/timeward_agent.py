"""timeward. Its argument is JSON for `main`: whether one worker serves all runs, whether it awaits them, and keys."""

import asyncio
import json
import sys
from contextlib import nullcontext

import job

from timeward import Agent, tool


async def main(standing=True, awaits=True, **keys):
    tools = [] if "file" in keys else [tool(timeout=f"{job.TIMEOUT_S}s")(job.work)]
    agent = Agent(tools, name=job.QUEUE, **{"model": job.MODEL, "max_steps": job.NO_LIMIT, **keys})

    async def run(name, task):
        result = await agent.run(task, id=name)
        assert result.stop_reason == "end_turn", result.error
        assert "faulty" in task or result.confidence == "high", result.receipts[-1]

    async with agent.worker() if standing else nullcontext():
        await job.take_orders(run if awaits else lambda name, task: agent.start(task, id=name), run)


asyncio.run(main(**json.loads(sys.argv[1])))
