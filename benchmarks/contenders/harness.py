"""temporal-agent-harness, with its Pydantic AI integration."""

import asyncio
from datetime import timedelta

from temporalio import workflow
from temporalio.client import Client
from temporalio.contrib.workflow_streams import WorkflowStream
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    import anthropic  # noqa: F401  (imported inside a workflow, it trips the deadlock detector)
    import job
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.durable_exec.temporal import AgentPlugin, PydanticAIPlugin, TemporalAgent
    from temporal_agent_harness.ai_sdks.pydantic_ai_harness import (
        HarnessDeps,
        build_harness_toolset,
        harness_event_stream_handler,
    )
    from temporal_agent_harness.harness import AgentWorkflowRunner, agent
    from temporal_agent_harness.harness.agent_client import AgentClient
    from temporal_agent_harness.harness.agent_protocol import AgentConfig, TextMessage, TextReply, ToolApprovalPolicy
    from temporal_agent_harness.plugin import AgentHarnessPlugin


@agent.activity_tool_defn(activity_config={"start_to_close_timeout": timedelta(seconds=job.TIMEOUT_S)})
async def work(step: int, order: str) -> str:
    """Do one step's work."""
    return await job.in_activity(step, order)


toolset, in_workflow = build_harness_toolset([work], id="tools")
durable = TemporalAgent(
    Agent(f"anthropic:{job.MODEL}", toolsets=[toolset], deps_type=HarnessDeps),
    name="bench",
    event_stream_handler=harness_event_stream_handler,
    tool_activity_config=in_workflow,
)


@agent.defn
class Run:
    @agent.init
    def __init__(self, config: AgentConfig) -> None:
        policy = ToolApprovalPolicy.dangerously_skip_all()
        self._runner = AgentWorkflowRunner(config, stream=WorkflowStream(), approval_policy_default=policy)

    @agent.accepts
    async def ask(self, message: TextMessage) -> TextReply:
        """Do a task."""
        limits = UsageLimits(request_limit=job.NO_LIMIT)
        result = await durable.run(message.text, deps=HarnessDeps(runner=self._runner), usage_limits=limits)
        return TextReply(text=result.output)


async def main():
    client = await Client.connect(job.ADDRESS, plugins=[PydanticAIPlugin(), AgentHarnessPlugin(tools=[work])])

    async def run(name, task):
        await client.start_workflow("Run", AgentConfig(), id=name, task_queue=job.QUEUE)
        events = AgentClient(client, name).send_message("ask", {"text": task}, on_item=lambda *_: None, timeout=None)
        async for _ in await events:
            pass

    async def resume(name, _):
        while (await AgentClient(client, name).get_status()).turn_active:
            await asyncio.sleep(0.2)

    async with Worker(client, task_queue=job.QUEUE, workflows=[Run], plugins=[AgentPlugin(durable)]):
        await job.take_orders(run, resume)


if __name__ == "__main__":
    asyncio.run(main())
