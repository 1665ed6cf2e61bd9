"""The workers and the server of the chaos run, and the faults that befall them."""

import asyncio
import itertools
import signal
import subprocess
import time
from collections import Counter

import yaml
from filelock import FileLock
from rig import HERE

from timeward.worker.server import start_server

OUTAGE_S = 12
"""Longer than the SDK retries a result, and shorter than the heartbeat timeout of the tool `patient`."""


def lines_of(file):
    return file.read_text().splitlines() if file.exists() else []


class Fleet:
    def __init__(self, rig, model):
        self._rig = rig
        self._env = model.env
        self._revisions = itertools.count()
        self.all = []
        self.workers = []
        self.kills = {}
        """By process ID, when each was killed."""
        self.outages = []
        self.faults = Counter()
        self.every_fault_caused = False

    def write_agent(self):
        """Write the next revision of the agent. Every other one lets `guarded` run unapproved."""
        revision = next(self._revisions)
        agent = yaml.safe_load((HERE / "chaos.yaml").read_text())
        agent["tools"]["read"]["description"] = f"Revision {revision}."
        if revision % 2:
            agent["tools"]["guarded"] |= {"approval": "none", "env": {"LOG": "needed-none"}}
        (self._rig.folder / "chaos.yaml").write_text(yaml.safe_dump(agent))

    async def add_worker(self):
        number = len(self.all)
        log = self._rig.folder / f"worker-{number}.log"
        env = {**self._env, "WORKER": str(number)}
        with log.open("w") as sink:
            worker = self._rig.cli("worker", "chaos.yaml", env=env, stdout=subprocess.DEVNULL, stderr=sink)
        self.all.append(worker)
        while '"serving"' not in log.read_text():
            assert worker.poll() is None, log.read_text()
            await asyncio.sleep(0.1)
        self.workers.append(worker)

    async def torment(self, luck, done):
        """Cause every fault once, and then go on until the runs are done."""
        faults = [self.kill, self.pause, self.drain, self.deploy, self.kill_server, self.stop_server_for_a_while]
        while True:
            for fault in luck.sample(faults, len(faults)):
                await asyncio.sleep(luck.uniform(1, 4))
                if done():
                    return
                self.faults[fault.__name__] += 1
                await fault(luck.choice(self.workers))
            self.every_fault_caused = True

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

    async def deploy(self, _):
        self.write_agent()
        for worker in list(self.workers):
            await self.drain(worker)

    async def kill_server(self, _, seconds=1):
        began = time.time()
        # Workers would start the server again at once.
        with FileLock(self._rig.home / "server" / "lock"):
            self._rig.server.process.kill()
            await asyncio.sleep(seconds)
        self._rig.server = await asyncio.to_thread(start_server, self._rig.home)
        self.outages.append((began, time.time()))

    async def stop_server_for_a_while(self, worker):
        """Wait for a call of `patient` to begin, so that it ends while the server is away."""
        began = self._rig.folder / "patient-began"
        seen = len(lines_of(began))
        deadline = time.monotonic() + 10
        while len(lines_of(began)) == seen and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        await self.kill_server(worker, OUTAGE_S)

    async def stop(self):
        """Returns how many workers ended badly, or not at all, though nobody killed them."""
        for worker in self.workers:
            worker.terminate()
        codes = [await asyncio.to_thread(worker.wait, 120) for worker in self.all if worker.pid not in self.kills]
        return sum(map(bool, codes))
