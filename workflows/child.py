"""Calling an agent from a workflow of one's own. This module is safe to import inside Temporal's sandbox."""

from typing import Any

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

with workflow.unsafe.imports_passed_through():
    from ..core.digest import ID_CHARS
    from ..core.placement import shared_placement
    from ..core.protocol import MAX_TEXT_BYTES, RUN_WORKFLOW, Memo, WorkflowResult, first_start
    from .clock import TASK_TIMEOUT, now_ms
    from .page import about_run, run_summary
    from .payloads import MEMO, pack, unpack


async def call_agent(agent: str, task: str, *, id: str | None = None, context: Any = None) -> WorkflowResult:
    """Run the agent of this name as a child workflow, and return its `output`, `steps`, `usage` and `confidence`.

    An ending other than `end_turn` raises Temporal's `ChildWorkflowError`, whose cause has the stop reason as `type`.
    """
    if not task.strip() or len(task.encode()) > MAX_TEXT_BYTES:
        raise ApplicationError("the task is empty, or over the limit of 1 MB", non_retryable=True)
    nonce = workflow.uuid4().hex
    start = first_start((agent,), shared_placement(agent), nonce=nonce, now_ms=now_ms(), task=task, context=context)
    ending = f"-{nonce[:6]}"
    run_id = id or f"{workflow.info().workflow_id}.{agent}"[: ID_CHARS - len(ending)] + ending
    result: RawValue = await workflow.execute_child_workflow(
        RUN_WORKFLOW,
        pack(start),
        id=run_id,
        task_queue=start.placement.queue,
        task_timeout=TASK_TIMEOUT,
        result_type=RawValue,
        memo={MEMO: pack(Memo(agent=agent))},
        parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
        static_summary=run_summary(agent, task),
        static_details=about_run(run_id),
    )
    return unpack(WorkflowResult, result.payload)
