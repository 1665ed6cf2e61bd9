"""What must hold for the journal of every run, whatever happened to it."""

from collections import Counter
from contextlib import suppress
from itertools import pairwise

from timeward.core.journal import Answered, Ended, Replied, Requested, Stepped, source_of
from timeward.core.protocol import RUN_WORKFLOW
from timeward.history.read import UnreadableError, read_run
from timeward.history.record import RunRecord
from timeward.worker.connection import connect
from timeward.worker.server import running_server


def check_journal(record):
    """Fail if the journal has a gap, or if a call has not exactly one result."""
    if any(execution.resets for execution in record.executions):
        # A reset leaves two accounts of some steps.
        return
    for execution in record.executions:
        if not execution.version1:
            _check_no_gap(execution)
    for index, (earlier, later) in enumerate(pairwise(record.executions), start=1):
        if earlier.closed == "continued" and not earlier.version1:
            assert RunRecord(record.executions[:index]).state == later.start.state, "the reader's state differs"
    if record.whole_from_step == 1 and not any(execution.version1 for execution in record.executions):
        _check_results(record)


def _check_no_gap(execution):
    numbers = list(execution.activities)
    assert numbers == list(range(1, len(numbers) + 1)), f"{execution.run_id} lacks an activity"
    steps = [entry.step for entry in execution.entries if isinstance(entry, Stepped)]
    first = execution.start.state.step + 1
    assert steps == list(range(first, first + len(steps))), f"{execution.run_id} lacks a step"
    for entry in execution.entries:
        if source := source_of(entry):
            assert execution.activities[source].response, f"{execution.run_id} lacks the source of {entry}"


def _check_results(record):
    asked = Counter()
    answered = Counter()
    for execution in record.executions:
        if execution.start.call:
            asked[execution.start.call.id] = 1
        for entry in execution.entries:
            if isinstance(entry, Replied):
                asked.update(call.id for call in execution.activities[entry.source].outcome.reply.calls)
            elif isinstance(entry, Requested):
                asked[entry.call.id] += 1
            elif isinstance(entry, Answered):
                answered[entry.call] += 1
                # No model asks for the check of `done_when`.
                asked[entry.call] += entry.call.startswith("done_when_")
        if any(isinstance(entry, Ended) and entry.stop_reason != "internal_error" for entry in execution.entries):
            assert asked == answered, f"{record.id} has ended with a call that has no result"
        elif execution.closed not in (None, "continued"):
            # It was ended from outside, so the reader supplies the results that are missing.
            answered |= asked
        assert not answered - asked, f"{record.id} has a result twice, or for no call"


async def check_runs(home, since):
    """Check each run that has started on a home's server since a time."""
    if not running_server(home):
        return
    client = (await connect(home)).client
    query = f"WorkflowType = '{RUN_WORKFLOW}' AND StartTime >= '{since.isoformat()}'"
    for run_id in {found.id async for found in client.list_workflows(query)}:
        # Some tests forge a run, or throw its key away.
        with suppress(UnreadableError):
            check_journal(await read_run(client, run_id))
