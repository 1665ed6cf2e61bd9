"""The OpenAI Agents SDK on Temporal."""

import asyncio
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    import job
    from agents import Agent, Runner, set_trace_processors
    from temporalio.openai_agents import ModelActivityParameters, OpenAIAgentsPlugin
    from temporalio.openai_agents.workflow import activity_as_tool


@activity.defn
async def work(step: int, order: str) -> str:
    """Do one step's work."""
    return await job.in_activity(step, order)


@workflow.defn
class Run:
    @workflow.run
    async def run(self, task: str) -> str:
        tool = activity_as_tool(work, start_to_close_timeout=timedelta(seconds=job.TIMEOUT_S))
        return (await Runner.run(Agent(name="bench", tools=[tool]), input=task, max_turns=job.NO_LIMIT)).final_output


async def main():
    plugin = OpenAIAgentsPlugin(model_params=ModelActivityParameters(start_to_close_timeout=timedelta(seconds=30)))
    client = await Client.connect(job.ADDRESS, plugins=[plugin])
    async with Worker(client, task_queue=job.QUEUE, workflows=[Run], activities=[work]):
        set_trace_processors([])  # They would go to OpenAI.
        await job.take_workflow_orders(client, Run)


if __name__ == "__main__":
    asyncio.run(main())
