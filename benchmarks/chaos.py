"""Many runs on three workers, while workers, the Temporal server, the tools and the model all fail."""

import argparse
import asyncio
import itertools
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter

from rig import HERE, Rig, processes_in, table
from temporalio.service import RPCError

from timeward import RunHandle
from timeward.client.launch import new_start, start_run
from timeward.testkit import ApiError, ScriptedModel, Turn, assert_well_formed, call
from timeward.worker.connection import connect
from timeward.worker.server import start_server

WRITES, READS = ("write", "write", "hang", "leak"), ("read", "read", "flood")
STEPS, AT_ONCE, STUCK_AFTER_S, NOTICE_ALLOWANCE_S = 5, 20, 300, 2
MODEL_FAULTS = [ApiError(529), ApiError(429), *(Turn("Let me", fault=fault) for fault in ("stall", "break", "error"))]


def script(seed):
    """What a step asks for depends on the seed, the run and the step alone. One reply in ten fails."""
    luck = random.Random(seed)

    def reply(request):
        step = 1 + sum(message["role"] == "assistant" for message in request["messages"])
        if luck.random() < 0.1:
            return luck.choice(MODEL_FAULTS)
        name = random.Random(f"{seed} {request['messages'][0]} {step}").choice(WRITES + READS)
        return "Done." if step > STEPS else call(name, step=step) if name in WRITES else call(name)

    return reply


class Fleet:
    def __init__(self, rig, model):
        self._rig, self._env = rig, model.env
        self.all, self.workers = [], []
        self.kills, self.outages, self.faults = {}, [], Counter()

    async def add_worker(self):
        log = self._rig.folder / f"worker-{len(self.all)}.log"
        with log.open("w") as sink:
            worker = self._rig.cli("worker", "chaos.yaml", env=self._env, stdout=subprocess.DEVNULL, stderr=sink)
        self.all.append(worker)
        while '"serving"' not in log.read_text():
            assert worker.poll() is None, log.read_text()
            await asyncio.sleep(0.1)
        self.workers.append(worker)

    async def torment(self, luck, done):
        """Every fault at least once, then on until the runs are done."""
        faults = [self.kill, self.pause, self.drain, self.kill_server]
        for number, fault in enumerate(
            itertools.chain.from_iterable(luck.sample(faults, 4) for _ in itertools.count())
        ):
            await asyncio.sleep(luck.uniform(1, 4))
            if done() and number >= len(faults):
                return
            self.faults[fault.__name__] += 1
            await fault(luck.choice(self.workers))

    async def kill(self, worker):
        self.workers.remove(worker)
        worker.kill()
        self.kills[worker.pid] = time.time()
        await self.add_worker()

    async def pause(self, worker):
        worker.send_signal(signal.SIGSTOP)
        await asyncio.sleep(4)
        worker.send_signal(signal.SIGCONT)

    async def drain(self, worker):
        self.workers.remove(worker)
        worker.terminate()
        await self.add_worker()

    async def kill_server(self, _):
        began = time.time()
        self._rig.server.process.kill()
        await asyncio.sleep(1)
        self._rig.server = await asyncio.to_thread(start_server, self._rig.home)
        self.outages.append((began, time.time()))

    async def stop(self):
        """Gives how many workers ended badly, or not at all, though nobody killed them."""
        for worker in self.workers:
            worker.terminate()
        codes = [await asyncio.to_thread(worker.wait, 120) for worker in self.all if worker.pid not in self.kills]
        return sum(map(bool, codes))


async def see_through(connection, run, slots):
    """Gives None for a run that is lost or stuck."""
    async with slots:
        try:
            async with asyncio.timeout(STUCK_AFTER_S):
                await despite_outages(lambda: start_run(connection.client, run, new_start("chaos", None, run)))
                return await despite_outages(RunHandle(run, connection.itself).result)
        except TimeoutError:
            return None


async def despite_outages(work):
    while True:
        try:
            return await work()
        except RPCError:
            await asyncio.sleep(1)


async def notice_delays(connection, run, fleet):
    """For each attempt whose worker was killed: how long past its heartbeat timeout the run learned of that."""
    events = (await connection.client.get_workflow_handle(run).fetch_history()).events
    for event in events:
        if started := (lost := event.activity_task_timed_out_event_attributes).started_event_id:
            pid = int(events[started - 1].activity_task_started_event_attributes.identity.partition("@")[0])
            timeout = events[lost.scheduled_event_id - 1].activity_task_scheduled_event_attributes.heartbeat_timeout
            killed, noticed = fleet.kills.get(pid), event.event_time.ToMilliseconds() / 1000
            if (
                killed
                and noticed > killed
                and not any(down < noticed and killed < up + 2 for down, up in fleet.outages)
            ):
                yield noticed - killed - timeout.ToMilliseconds() / 1000


def malformed(result):
    try:
        assert_well_formed(result.messages)
    except AssertionError:
        return True
    return False


def judge(ledger, results):
    began = Counter(ledger.read_text().splitlines())
    writes = [(f"{result.id} {r.step}", r) for result in results for r in result.receipts if r.tool in WRITES]
    reported = {write for write, receipt in writes if receipt.result == "ok"}
    admitted = reported | {write for write, receipt in writes if receipt.outcome_unknown}
    return {
        "writes repeated": sum(count - 1 for count in began.values()),
        "writes reported that never began": len(reported - set(began)),
        "writes that began and no receipt admits": len(set(began) - admitted),
    }


async def chaos(rig, runs, seed):
    shutil.copy(HERE / "chaos.yaml", rig.folder)
    model, connection = rig.enter_context(ScriptedModel(script(seed))), await connect(rig.home)
    model.keeps_requests, fleet, slots = False, Fleet(rig, model), asyncio.Semaphore(AT_ONCE)
    for _ in range(3):
        await fleet.add_worker()
    everything = asyncio.gather(*(see_through(connection, f"chaos-{number}", slots) for number in range(runs)))
    await fleet.torment(random.Random(seed), everything.done)
    results = [result for result in await everything if result]
    crashed = await fleet.stop()
    delays = [delay for result in results async for delay in notice_delays(connection, result.id, fleet)]
    faults = {
        "runs lost or stuck": runs - sum(result.stop_reason == "end_turn" for result in results),
        "malformed conversations": len(model.rejected) + sum(map(malformed, results)),
        **judge(rig.folder / "ledger", results),
        "processes left": len(processes_in(rig.folder)),
        "workers that crashed": crashed,
        "deaths noticed late": sum(delay > NOTICE_ALLOWANCE_S for delay in delays),
    }
    met = Counter(r.failure for result in results for r in (*result.receipts, *result.model_receipts) if r.failure)
    print(f"{runs} runs, seed {seed}\nfaults caused: {dict(fleet.faults)}\nfailures met: {dict(met)}")
    print(f"deaths noticed: {len(delays)}, at worst {max(delays, default=0):.1f} s past the heartbeat timeout\n")
    print(table(("must be 0", "found"), *faults.items()))
    return not any(faults.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    with Rig() as rig:
        sys.exit(not asyncio.run(chaos(rig, **vars(parser.parse_args()))))
