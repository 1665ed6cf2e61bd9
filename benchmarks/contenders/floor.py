"""The least that a durable agent can cost on Temporal: two empty activities a step, and no model or tool."""

import asyncio
import re
from datetime import timedelta

import job
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.service import GrpcCompression
from temporalio.worker import Worker


@activity.defn
async def nothing() -> None:
    pass


@workflow.defn(sandboxed=False)
class Floor:
    @workflow.run
    async def run(self, task: str) -> None:
        # The one more is the model's last turn.
        for _ in range(2 * int(re.search(r"steps=(\d+)", task)[1]) + 1):
            await workflow.execute_activity(nothing, start_to_close_timeout=timedelta(seconds=30))


async def main():
    client = await Client.connect(job.ADDRESS, grpc_compression=GrpcCompression.NONE)
    async with Worker(client, task_queue=job.QUEUE, workflows=[Floor], activities=[nothing]):
        await job.take_workflow_orders(client, Floor)


asyncio.run(main())
