"""Many runs on three workers, while workers, the Temporal server, the tools and the model all fail."""

import argparse
import asyncio
import itertools
import random
import sys
from collections import Counter

from chaos_fleet import Fleet, lines_of
from chaos_operator import Operator
from rig import Rig, processes_in, table

from timeward import Runs
from timeward.testkit import ApiError, ScriptedModel, Turn, assert_well_formed, call
from timeward.worker.connection import connect

WRITES = ("write", "hang", "leak", "guarded", "guarded", "patient", "patient", "broken", "covered")
READS = ("read", "read", "flood")
STEPS = 5
AT_ONCE = 15
NOTICE_ALLOWANCE_S = 2
PATIENCE_S = 25
"""The heartbeat timeout of `patient`."""
MODEL_FAULTS = [ApiError(529), ApiError(429), *(Turn("Let me", fault=fault) for fault in ("stall", "break", "error"))]


def script(seed):
    """What a step asks for depends on the seed, the run and the step alone. One reply in ten fails."""
    luck = random.Random(seed)

    def reply(request):
        step = 1 + sum(message["role"] == "assistant" for message in request["messages"])
        if luck.random() < 0.1:
            return luck.choice(MODEL_FAULTS)
        run = request["messages"][0]["content"][0]["text"]
        name = random.Random(f"{seed} {run} {step}").choice(WRITES + READS)
        return "Done." if step > STEPS else call(name, step=step) if name in WRITES else call(name)

    return reply


async def notice_delays(client, run, fleet):
    """For each attempt whose worker was killed: how long past its heartbeat timeout the run learned of that."""
    events = (await client.get_workflow_handle(run).fetch_history()).events
    for event in events:
        lost = event.activity_task_timed_out_event_attributes
        if not lost.started_event_id:
            continue
        pid = int(events[lost.started_event_id - 1].activity_task_started_event_attributes.identity.partition("@")[0])
        timeout = events[lost.scheduled_event_id - 1].activity_task_scheduled_event_attributes.heartbeat_timeout
        killed = fleet.kills.get(pid)
        noticed = event.event_time.ToMilliseconds() / 1000
        if killed and noticed > killed and not any(down < noticed and killed < up + 2 for down, up in fleet.outages):
            yield noticed - killed - timeout.ToMilliseconds() / 1000


def malformed(record):
    try:
        assert_well_formed(record.messages)
    except AssertionError:
        return True
    return False


def judge_writes(folder, writes):
    """`writes` has each receipt of a write, with the line that its tool puts into the ledger."""
    began = Counter(lines_of(folder / "ledger"))
    reported = {name for name, receipt in writes if receipt.result == "ok"}
    admitted = reported | {name for name, receipt in writes if receipt.outcome_unknown}
    return {
        "writes repeated": sum(count - 1 for count in began.values()),
        "writes reported that never began": len(reported - set(began)),
        "writes that began and no receipt admits": len(set(began) - admitted),
    }


def skipped_approvals(folder, records, operator):
    """The calls that ran unapproved, though their worker's file, or the one that their run began with, asked."""
    began_strict = {record.id for record in records if record.executions[0].opening.manifest.tools["guarded"].gates}
    needed = set(lines_of(folder / "needed-approval"))
    needed |= {name for name in lines_of(folder / "needed-none") if name.split()[0] in began_strict}
    return needed - operator.approved


def finished_calls(folder, fleet, operator):
    """By name, when each call of `patient` finished that nobody cancelled and whose worker lived on."""
    finished = {}
    for line in lines_of(folder / "patient-finished"):
        run, step, worker, at = line.split()
        killed = fleet.kills.get(fleet.all[int(worker)].pid)
        if f"{run} {step}" not in operator.cancelled and not (killed and killed < int(at) + PATIENCE_S):
            finished[f"{run} {step}"] = int(at)
    return finished


async def run_all(operator, fleet, runs):
    """See at least so many runs through, and more until every fault has met some."""
    numbers = itertools.count()
    records = []

    async def one_after_another():
        while (number := next(numbers)) < runs or not fleet.every_fault_caused:
            records.append(await operator.see_through(f"chaos-{number}"))

    await asyncio.gather(*(one_after_another() for _ in range(AT_ONCE)))
    return records


async def chaos(rig, runs, seed):
    model = rig.enter_context(ScriptedModel(script(seed)))
    model.keeps_requests = False
    client = (await connect(rig.home)).client
    operator = Operator(Runs(client), seed)
    fleet = Fleet(rig, model)
    fleet.write_agent()
    (rig.folder / "tried").mkdir()
    for _ in range(3):
        await fleet.add_worker()

    everything = asyncio.create_task(run_all(operator, fleet, runs))
    await fleet.torment(random.Random(seed), everything.done)
    started = await everything
    records = list(filter(None, started))
    crashed = await fleet.stop()

    receipts = [(record.id, receipt) for record in records for receipt in record.receipts]
    for letter in operator.dead_letters:
        receipts += [(letter.run, receipt) for receipt in letter.receipts if receipt.role == "redrive"]
    writes = [(f"{run} {receipt.step}", receipt) for run, receipt in receipts if receipt.tool in WRITES]
    finished = finished_calls(rig.folder, fleet, operator)
    delays = [delay for record in records async for delay in notice_delays(client, record.id, fleet)]
    faults = {
        "runs lost or stuck": len(started) - sum(record.stop_reason == "end_turn" for record in records),
        "malformed conversations": len(model.rejected) + sum(map(malformed, records)),
        **judge_writes(rig.folder, writes),
        "approvals skipped": len(skipped_approvals(rig.folder, records, operator)),
        "finished results lost": len(set(finished) - {name for name, receipt in writes if receipt.result == "ok"}),
        "processes left": len(processes_in(rig.folder)),
        "workers that crashed": crashed,
        "deaths noticed late": sum(delay > NOTICE_ALLOWANCE_S for delay in delays),
    }

    in_outage = sum(down < at < up for at in finished.values() for down, up in fleet.outages)
    redeployed = sum(
        record.opening.revision.digest != record.executions[0].opening.revision.digest for record in records
    )
    print(f"{len(started)} runs, seed {seed}")
    print(f"faults caused: {dict(fleet.faults)}")
    print(f"the operator's deeds: {dict(operator.deeds)}")
    print(f"failures met: {dict(Counter(receipt.failure for _, receipt in receipts if receipt.failure))}")
    print(f"runs that took up new tools: {redeployed}; calls that finished during an outage: {in_outage}")
    print(f"deaths noticed: {len(delays)}, at worst {max(delays, default=0):.1f} s past the heartbeat timeout\n")
    print(table(("must be 0", "found"), *faults.items()))
    return not any(faults.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    with Rig() as rig:
        sys.exit(not asyncio.run(chaos(rig, **vars(parser.parse_args()))))
