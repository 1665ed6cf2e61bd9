"""Pydantic AI on Temporal, with the `continue_as_new` hook that lets it run longest."""

import asyncio
from datetime import timedelta

from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    import anthropic  # noqa: F401  (imported inside a workflow, it trips the deadlock detector)
    import job
    from pydantic_ai import Agent, ModelMessage, Tool, UsageLimits
    from pydantic_ai.durable_exec.temporal import AgentPlugin, PydanticAIPlugin, TemporalDurability

durability = TemporalDurability(continue_as_new=lambda run: workflow.continue_as_new(args=[None, run.messages]))
deadline = {"temporal": {"start_to_close_timeout": timedelta(seconds=job.TIMEOUT_S)}}
agent = Agent(
    f"anthropic:{job.MODEL}", name="bench", tools=[Tool(job.work, metadata=deadline)], capabilities=[durability]
)


@workflow.defn
class Run:
    @workflow.run
    async def run(self, task: str | None, messages: list[ModelMessage] | None = None) -> str:
        limits = UsageLimits(request_limit=job.NO_LIMIT)
        return (await agent.run(task, message_history=messages, usage_limits=limits)).output


async def main():
    client = await Client.connect(job.ADDRESS, plugins=[PydanticAIPlugin()])
    async with Worker(client, task_queue=job.QUEUE, workflows=[Run], plugins=[AgentPlugin(agent)]):
        await job.take_workflow_orders(client, Run)


if __name__ == "__main__":
    asyncio.run(main())
