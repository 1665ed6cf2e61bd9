"""Running the real workflow code over a recorded run, with no model, tool or server."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from temporalio.client import WorkflowHistory
from temporalio.converter import DataConverter
from temporalio.runtime import Runtime
from temporalio.worker import Replayer

from ..core.errors import TimewardError
from ..core.journal import Stepped
from ..core.protocol import Request
from ..workflows.agent import AgentWorkflow
from ..workflows.dead_letter import DeadLetterWorkflow
from ..workflows.lifecycle import Run
from .events import Facts
from .record import Record


@dataclass(frozen=True)
class Replay:
    record: Record
    diverged_at: int | None = None
    """The first step at which the code does not do what history says."""
    difference: str = ""


async def replay(
    histories: Sequence[WorkflowHistory],
    converter: DataConverter,
    runtime: Runtime | None = None,
    break_at: int | None = None,
) -> Replay:
    """`histories` come oldest first."""
    read = [await _read(history, converter) for history in histories]
    executions, reached = [facts for facts, _ in read], [0]
    record = Record(executions)
    if break_at is not None and not any(break_at in steps.values() for _, steps in read):
        raise TimewardError(f"this history has no step {break_at}; its last is {record.step}")

    def on_step(run: Run) -> None:
        reached[0] = run.state.step
        if run.state.step == break_at:
            _debug(run, Record(executions, before_step=break_at))

    replayer = Replayer(
        workflows=[AgentWorkflow, DeadLetterWorkflow], data_converter=converter, runtime=runtime, debug_mode=True
    )
    AgentWorkflow.on_step = on_step
    try:
        for history, (_, steps) in zip(histories, read, strict=True):
            if failure := (await replayer.replay_workflow(history, raise_on_replay_failure=False)).replay_failure:
                event = re.search(r"HistoryEvent\(id: (\d+)", str(failure))
                recorded = [step for at, step in steps.items() if event and at <= int(event[1])]
                return Replay(record, max(1, min([*recorded[-1:], *reached])), str(failure))
    finally:
        AgentWorkflow.on_step = None
    return Replay(record)


async def _read(history: WorkflowHistory, converter: DataConverter) -> tuple[Facts, dict[int, int]]:
    """Also gives the step that begins at each event."""
    facts, steps = Facts(converter.payload_codec), dict[int, int]()
    for event in history.events:
        if isinstance(request := await facts.take(event), Request):
            steps.update((event.event_id, entry.step) for entry in request.entries if isinstance(entry, Stepped))
    if not facts.start and not facts.letter:
        raise TimewardError("this is not the history of a timeward run, or it is encrypted with another key")
    facts.run = facts.run or history.workflow_id
    return facts, steps


def _debug(run: Run, before: Record) -> None:
    state, messages, receipts = run.state, before.messages, before.receipts  # noqa: F841  # pyright: ignore[reportUnusedVariable]
    breakpoint()  # Look at `state`, `messages` and `receipts`; `next` leads into the loop.
