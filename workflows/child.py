"""Calling an agent from a workflow of one's own. This module is safe to import inside Temporal's sandbox."""

from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

with workflow.unsafe.imports_passed_through():
    from ..core.protocol import MAX_TEXT_BYTES, RUN_WORKFLOW, Ending, Facets, Start
    from ..core.queues import agent_queue
    from .payloads import MEMO, pack, unpack


async def call_agent(agent: str, task: str, *, id: str | None = None, context: Any = None) -> Ending:
    """Run the agent of this name as a child workflow, and give its `output`, `steps`, `usage` and `confidence`.

    An ending other than `end_turn` raises Temporal's `ChildWorkflowError`, whose cause has the stop reason as `type`.
    """
    if not task.strip() or len(task.encode()) > MAX_TEXT_BYTES:
        raise ApplicationError("the task is empty, or over the limit of 1 MB", non_retryable=True)
    ticket = workflow.uuid4().hex
    result: RawValue = await workflow.execute_child_workflow(
        RUN_WORKFLOW,
        pack(Start((agent,), ticket, task, context)),
        id=id or f"{workflow.info().workflow_id}.{agent}-{ticket[:6]}",
        task_queue=agent_queue(agent),
        task_timeout=timedelta(seconds=5),
        result_type=RawValue,
        memo={MEMO: pack(Facets(agent))},
        parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
    )
    return unpack(Ending, result.payload)
