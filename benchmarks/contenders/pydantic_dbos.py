"""Pydantic AI with DBOS, on SQLite."""

import asyncio

import job
from dbos import DBOS, SetWorkflowID
from pydantic_ai import Agent, Tool, UsageLimits
from pydantic_ai.durable_exec.dbos import DBOSDurability

DBOS(config={"name": "bench", "system_database_url": "sqlite:///store.sqlite", "log_level": "ERROR"})
work = Tool(DBOS.step()(job.work), timeout=job.TIMEOUT_S)
agent = Agent(f"anthropic:{job.MODEL}", name="bench", tools=[work], capabilities=[DBOSDurability()])


@DBOS.workflow()
async def durable(task: str) -> str:
    return (await agent.run(task, usage_limits=UsageLimits(request_limit=job.NO_LIMIT))).output


async def run(name, task):
    with SetWorkflowID(name):
        await durable(task)


async def resume(name, _):
    await (await DBOS.retrieve_workflow_async(name)).get_result()


async def main():
    DBOS.launch()
    await job.take_orders(run, resume)


asyncio.run(main())
