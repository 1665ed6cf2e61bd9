"""Running the real workflow code over a recorded run, with no model, tool or server."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from temporalio import workflow
from temporalio.converter import DataConverter
from temporalio.runtime import Runtime
from temporalio.worker import (
    Interceptor,
    Replayer,
    StartActivityInput,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
    WorkflowOutboundInterceptor,
)

from ..core import wire
from ..core.errors import TimewardError
from ..core.journal import Stepped
from ..core.protocol import Request
from ..workflows.agent import AgentWorkflow
from ..workflows.dead_letter import DeadLetterWorkflow
from ..workflows.payloads import unpack
from .execution import Execution
from .read import read_run
from .record import RunRecord
from .sources import Archive

_SHOWN_CHARS = 400


@dataclass(frozen=True)
class Replay:
    """How today's code fared on a recorded run."""

    record: RunRecord
    diverged_at: int | None = None
    """The first step at which the code does not do what history says."""
    difference: str = ""

    @property
    def only_read(self) -> bool:
        """Some of it is in an older format, which is read step by step, and not run through today's code."""
        return any(execution.version1 for execution in self.record.executions)


async def replay(
    archive: Archive, run_id: str, converter: DataConverter, runtime: Runtime, break_at: int | None = None
) -> Replay:
    """Replay each execution, and compare every decision with the recorded one."""
    record = await read_run(archive, run_id)
    steps = {entry.step: one for one in record.executions for entry in one.entries if isinstance(entry, Stepped)}
    if break_at is not None and break_at not in steps:
        raise TimewardError(f"this history has no step {break_at}; its last is {record.state.step}")
    before = await read_run(archive, run_id, before_step=break_at) if break_at else record

    def at_step(step: int) -> None:
        if step == break_at:
            _debug(before, step)

    for execution in record.executions:
        if execution.version1:
            if break_at and steps[break_at] is execution:
                at_step(break_at)
            continue
        judge = _Judge(execution, at_step)
        replayer = Replayer(
            workflows=[AgentWorkflow, DeadLetterWorkflow],
            data_converter=converter,
            interceptors=[judge],
            runtime=runtime,
            debug_mode=True,
        )
        history = await archive.history(run_id, execution.id)
        failure = (await replayer.replay_workflow(history, raise_on_replay_failure=False)).replay_failure
        if judge.difference or failure:
            return Replay(record, max(1, judge.step), judge.difference or str(failure))
    return Replay(record)


class _Judge(Interceptor):
    """Compares the input of each activity, and so each journal entry, with the recorded one."""

    def __init__(self, recorded: Execution, at_step: Callable[[int], None]) -> None:
        subject = recorded.start.state if recorded.start else recorded.failed_call
        self.step = subject.step if subject else 0
        self.difference = ""
        self._recorded = recorded
        self._at_step = at_step

    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> type[WorkflowInboundInterceptor]:
        compare = self._compare

        class Outbound(WorkflowOutboundInterceptor):
            """Sees each activity that the workflow starts."""

            def start_activity(self, input: StartActivityInput) -> workflow.ActivityHandle[Any]:
                compare(unpack(Request, input.args[0].payload))
                return super().start_activity(input)

        class Inbound(WorkflowInboundInterceptor):
            """Puts `Outbound` in place."""

            def init(self, outbound: WorkflowOutboundInterceptor) -> None:
                super().init(Outbound(outbound))

        return Inbound

    def _compare(self, request: Request) -> None:
        # The history of an open run may end before this activity.
        if self.difference or not (activity := self._recorded.activities.get(request.number)):
            return
        recorded = activity.request
        for now, then in (*zip_longest(request.entries, recorded.entries), (request.work, recorded.work)):
            if now != then:
                self.difference = f"the code gives {_shown(now)}, where history has {_shown(then)}"
                return
            if isinstance(now, Stepped):
                self.step = now.step
                self._at_step(now.step)


def _shown(value: object) -> str:
    return "nothing" if value is None else wire.dump(value).decode()[:_SHOWN_CHARS]


def _debug(before: RunRecord, step: int) -> None:
    at_hand = before.state.apply(Stepped(step)), before.messages, before.receipts
    state, messages, receipts = at_hand  # noqa: RUF059  # pyright: ignore[reportUnusedVariable]
    breakpoint()  # Look at `state`, `messages` and `receipts`; `up` leads into the loop.
