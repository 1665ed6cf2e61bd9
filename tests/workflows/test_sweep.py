"""A cancel of the run, a cancel of a call, and a killed worker, each at every await of one busy step."""

import asyncio
import os
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from journals import check_journal

from support import Started, by_step, sh, soon
from timeward import RunHandle, Runs, TimewardError
from timeward.testkit import assert_well_formed, call

STEP = [call("look"), call("flaky"), call("pay"), call("drop")]
CALLS = [{**one, "id": one["name"]} for one in STEP]
# A run named for a tool is held inside that tool.
HOLD = "case $TIMEWARD_RUN_ID in *-in-{0}) touch held/$TIMEWARD_RUN_ID; until [ -e go ]; do sleep 0.2; done;; esac"
WRITE = 'echo "$TIMEWARD_RUN_ID {0}" >> ledger; ' + HOLD
BUSY = [{"exit_code": 75, "as": "unavailable"}]
TOOLS = {
    "look": sh(HOLD.format("look"), effect="read"),
    "flaky": sh("mkdir tried-$TIMEWARD_RUN_ID || exit 0; exit 75", effect="read", classify=BUSY, max_retries=1),
    "pay": sh("exit 75", classify=BUSY, max_retries=0, fallback="pay_by_post"),
    "pay_by_post": sh(WRITE.format("pay_by_post"), hidden=True),
    "drop": sh(WRITE.format("drop"), approval="human"),
}
SECTIONS = {
    "defaults": {"timeout": "3m", "heartbeat_timeout_ms": "5s"},
    "failures": {"unavailable": {"backoff_ms": 4000}},
}


class Sweep:
    """One run for each await, all on one worker, and each stopped at its own."""

    def __init__(self, project):
        self.project = project
        self.runs = Runs()
        self.approved = set()
        project.prepare(TOOLS, by_step(CALLS, "Done."), sections=SECTIONS)
        (project.folder / "held").mkdir()
        command = [sys.executable, str(Path(__file__).with_name("held_worker.py")), "worker", "agent.yaml"]
        self.worker = Started(command, project.folder, {**os.environ, **project.env})
        project.callback(self.worker.kill)
        self.worker.says('"serving"')

    async def start(self, point):
        return await self.runs.start(self.project.name, "Go.", id=f"{self.project.id}-{point}")

    async def approve_until(self, run, reached):
        while not reached(record := await self.runs.read(run)):
            if record.pending_approvals:
                self.approved.add(run)
                with suppress(TimewardError):
                    await RunHandle(run, self.runs).approve()
            await asyncio.sleep(0.5)
        return record

    async def finish(self, run):
        return await self.approve_until(run, lambda record: not record.running)

    async def hold_at(self, point):
        run = await self.start(point)
        held = self.project.folder / "held" / run
        # The reads of a step end in either order, so a run may have an activity fewer than the first one had.
        await self.approve_until(run, lambda record: held.exists() or not record.running)
        return run

    async def hold_everywhere(self):
        undisturbed = await self.finish(await self.start("undisturbed"))
        receipts = [receipt for receipt in undisturbed.receipts if receipt.role != "model" and receipt.tool != "look"]
        assert [(receipt.tool, receipt.decision) for receipt in receipts] == [
            ("flaky", "retry"), ("flaky", "done"), ("pay", "fallback"), ("pay_by_post", "done"), ("drop", "done"),
        ]  # fmt: skip
        points = [f"{when}-{number}" for number in undisturbed.last.activities for when in ("before", "after")]
        points += ["in-look", "in-pay_by_post", "in-drop"]
        runs = await asyncio.gather(*map(self.hold_at, points))
        assert len(list((self.project.folder / "held").iterdir())) >= len(points) - 4

        at_approval = await self.start("approval")
        await soon(lambda: self.waits_for(at_approval, "approval of drop"))
        in_backoff = await self.start("backoff")
        await soon(lambda: self.is_in_backoff(in_backoff))
        return [in_backoff, at_approval, *runs]

    async def waits_for(self, run, what):
        return what in [wait.what for wait in (await self.runs.status(run)).waiting_for]

    async def is_in_backoff(self, run):
        return any(receipt.backoff_ms for receipt in (await self.runs.read(run)).receipts)

    async def cancel_run(self, runs):
        await asyncio.gather(*map(self.runs.request_cancel, runs))

    async def cancel_call(self, runs, name):
        async def cancel(run):
            # Before the model's reply, and after the call's result, there is no such call.
            with suppress(TimewardError):
                await self.runs.cancel_call(run, name)

        await asyncio.gather(*map(cancel, runs))


@pytest.mark.parametrize("fault", ["cancel the run", "cancel flaky", "cancel pay", "cancel drop", "kill the worker"])
async def test_no_fault_at_any_await_loses_an_entry_or_repeats_a_write(project, fault):
    sweep = Sweep(project)
    runs = await sweep.hold_everywhere()
    if fault == "kill the worker":
        sweep.worker.kill()
    elif fault == "cancel the run":
        await sweep.cancel_run(runs)
    else:
        await sweep.cancel_call(runs, fault.removeprefix("cancel "))
    (project.folder / "go").touch()
    if fault == "kill the worker":
        project.worker()
    records = await asyncio.gather(*map(sweep.finish, runs))

    ledger = Counter(project.lines("ledger"))
    assert set(ledger.values()) == {1}
    for record in records:
        check_journal(record)
        if record.state.step:
            assert_well_formed(record.messages)
        for tool in ("pay_by_post", "drop"):
            receipts = [receipt for receipt in record.receipts if receipt.tool == tool]
            admitted = any(receipt.result == "ok" or receipt.outcome_unknown for receipt in receipts)
            assert admitted or not ledger[f"{record.id} {tool}"], record.id
        assert record.id in sweep.approved or not ledger[f"{record.id} drop"], record.id
    endings = Counter(record.stop_reason for record in records)
    told = str([record.messages for record in records])
    if fault == "cancel the run":
        assert set(endings) <= {"cancelled", "end_turn"}
        assert endings["cancelled"] > len(runs) / 2
    else:
        assert set(endings) == {"end_turn"}
        assert ("(worker_lost)" if fault == "kill the worker" else "(cancelled)") in told
    assert project.model.rejected == []
