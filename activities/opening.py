"""The first activity of an execution: it records the manifest, and the context that the execution starts from."""

from dataclasses import replace

from temporalio import activity

from ..core.conversation import without_thinking
from ..core.protocol import Open, Opening
from ..history.reader import read_run
from .tools.toolbox import Toolbox


async def open_execution(work: Open, toolbox: Toolbox, blank: Opening) -> Opening:
    """`blank` holds what the worker decides: its manifest and its queues."""
    origin = work.origin
    record = origin and await read_run(
        activity.client(), origin.run, origin.execution, whole=bool(origin.step), before_step=origin.step
    )
    if record and record.opening and work.rollover:
        opening = replace(blank, manifest=record.opening.manifest, tool_queue=record.opening.tool_queue)
    else:
        specs, problems = await toolbox.discover()
        manifest = replace(blank.manifest, tools={**blank.manifest.tools, **specs})
        opening = replace(blank, manifest=manifest, problems=problems)
    if not origin or not record:
        return opening
    if work.with_message and record.stop_reason == "refusal":
        # Sent again, it would have the new message refused too.
        record.transcript.unsay()
    context = record.transcript.context
    if record.opening and not work.rollover:
        if record.opening.manifest.prefix != opening.manifest.prefix or record.switched:
            context = without_thinking(context)
        if opening.tool_queue and not origin.step:
            opening = replace(opening, tool_queue=record.opening.tool_queue or opening.tool_queue)
    opening = replace(opening, context=context, words=record.transcript.words)
    if not origin.step:
        return opening
    return replace(opening, inherited=[] if record.messages == context else record.messages, receipts=record.receipts)
