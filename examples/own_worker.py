"""An agent on a Temporal worker of your own, called from your own workflow. Set TEMPORAL_ADDRESS first."""

import asyncio
import os
import uuid

from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    from timeward import Agent, AgentPlugin, call_agent


@workflow.defn
class Ticket:
    @workflow.run
    async def run(self, text: str) -> str:
        return (await call_agent("support", f"Draft a reply to: {text}")).output


async def main():
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"])
    plugin = AgentPlugin(Agent(name="support"))
    async with Worker(client, task_queue="tickets", workflows=[Ticket], plugins=[plugin]):
        print(
            await client.execute_workflow(Ticket.run, "My parcel is late.", id=str(uuid.uuid4()), task_queue="tickets")
        )


if __name__ == "__main__":
    asyncio.run(main())
