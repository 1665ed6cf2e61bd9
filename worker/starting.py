"""Starting an execution of a run."""

from collections.abc import Sequence

from temporalio.client import Client
from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from ..core import wire
from ..core.errors import TimewardError
from ..core.protocol import DEAD_LETTER_WORKFLOW, RUN_WORKFLOW, FailedCall, Memo, Start
from ..core.terminal import one_line
from ..workflows.clock import TASK_TIMEOUT
from ..workflows.page import TASK_CHARS, about_dead_letter, about_run, dead_letter_summary, run_summary
from ..workflows.payloads import MEMO, PAGE_SIGNAL, pack

START_BYTES = 1_900_000


async def start_execution(
    client: Client,
    run_id: str,
    start: Start | FailedCall,
    *,
    after: str | None = None,
    title: str = "",
    pages: Sequence[RawValue] = (),
) -> str | None:
    """Start an execution, as the first under this ID or as the one after another, and return its ID.

    Returns None if another execution has come first. `pages` hold its parcel.
    """
    if len(wire.dump(start)) > START_BYTES:
        raise TimewardError("the run's input is over the limit of 1 MB; shorten it")
    if after and (await client.get_workflow_handle(run_id).describe()).run_id != after:
        return None
    if isinstance(start, Start):
        memo = Memo(agent="/".join(start.agent), task=one_line(title or start.task, TASK_CHARS))
        summary = run_summary(memo.agent, memo.task)
        details = about_run(run_id)
    else:
        memo = start.memo
        summary = dead_letter_summary(start)
        details = about_dead_letter(run_id, start)
    try:
        handle = await client.start_workflow(
            RUN_WORKFLOW if isinstance(start, Start) else DEAD_LETTER_WORKFLOW,
            pack(start),
            id=run_id,
            task_queue=start.placement.queue,
            task_timeout=TASK_TIMEOUT,
            request_eager_start=True,
            id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE if after else WorkflowIDReusePolicy.REJECT_DUPLICATE,
            memo={MEMO: pack(memo)},
            static_summary=summary,
            static_details=details,
        )
    except WorkflowAlreadyStartedError:
        return None
    await send_attachments(client, run_id, handle.result_run_id, pages)
    return handle.result_run_id


async def send_attachments(client: Client, run_id: str, execution_id: str | None, pages: Sequence[RawValue]) -> None:
    """Send an execution the pages of its attachments, unless it has closed."""
    try:
        for page in pages:
            await client.get_workflow_handle(run_id, run_id=execution_id).signal(PAGE_SIGNAL, page)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
