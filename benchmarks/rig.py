"""What a benchmark runs on: a Temporal server, the instant model, and contenders as processes of their own."""

import asyncio
import json
import os
import select
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import psutil
from instant_model import InstantModel
from temporalio.client import Client
from temporalio.service import RPCError

from timeward.config.programs import temporal_binary
from timeward.worker.server import free_ports, start_server, stop_server

HERE = Path(__file__).parent
CACHE = HERE.parent / ".cache" / "bench"
NO_COMPACTION = {"context_tokens": 100_000_000}
STUCK_AFTER_S = 75


@dataclass(frozen=True)
class Entry:
    name: str
    script: str
    packages: str = ""
    """For a peer: what its own environment holds."""
    on_temporal: bool = True

    def python(self):
        if not self.packages:
            return sys.executable
        folder, uv = CACHE / "peers" / self.script, [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, folder], check=True)
        subprocess.run([*uv, "pip", "install", "--python", folder, *self.packages.split()], check=True)
        return folder / "bin" / "python"


FLOOR, TIMEWARD = Entry("bare Temporal", "floor"), Entry("timeward", "timeward_agent")
_PYDANTIC = "pydantic-ai-slim[{},anthropic]==2.85.0"
ON_TEMPORAL = [
    Entry("Pydantic AI", "pydantic_temporal", _PYDANTIC.format("temporal")),
    Entry("temporal-agent-harness", "harness", f"temporal-agent-harness==0.8.0 {_PYDANTIC.format('temporal')}"),
    Entry("OpenAI Agents", "openai_temporal", "temporalio-openai-agents==1.1.0 openai-agents==0.22.3 openai==3.0.0"),
]
_LANGGRAPH = "langgraph==1.3.6 langgraph-checkpoint-sqlite==3.2.0 langchain==1.7.1 langchain-anthropic==1.9.3"
ON_SQLITE = [
    Entry("DBOS", "pydantic_dbos", f"dbos==3.9.0 {_PYDANTIC.format('dbos')}", on_temporal=False),
    Entry("LangGraph", "langgraph_sqlite", _LANGGRAPH, on_temporal=False),
]


class Rig(ExitStack):
    """Its server is timeward's embedded one, with a new database."""

    def __enter__(self):
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="timeward-bench-"))).resolve()
        self.home, self.model = self.folder / "home", self.enter_context(InstantModel())
        self.callback(self.model.shutdown)
        self.callback(stop_server, self.home)
        self.server = start_server(self.home)
        configured = ("TEMPORAL_", "ANTHROPIC_", "OPENAI_", "OTEL_", "TIMEWARD_", "LANGSMITH_", "LANGCHAIN_")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(configured)}
        self.env |= {**self.model.env, "TIMEWARD_HOME": str(self.home), "TEMPORAL_CONFIG_FILE": os.devnull}
        return self

    def spawn(self, command, folder=None, env=None, **options):
        options = {"stdin": subprocess.DEVNULL, "start_new_session": True, **options}
        process = subprocess.Popen(command, cwd=folder or self.folder, env={**self.env, **(env or {})}, **options)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def cli(self, *arguments, **options):
        return self.spawn([sys.executable, "-m", "timeward", *map(str, arguments)], **options)

    def time_cli(self, *arguments):
        began, process = time.perf_counter(), self.cli(*arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        said = process.communicate()[1]
        assert process.returncode == 0, said
        return time.perf_counter() - began

    def stock_server(self, *options):
        """The address of a `temporal server start-dev` with no settings, which the peers' quick starts use."""
        [port] = free_ports(0)
        command = [temporal_binary(), "server", "start-dev", "--ip", "127.0.0.1", "--port", str(port), *options]
        server = self.spawn(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        server.stdout.readline()
        return f"127.0.0.1:{port}"

    def contender(self, entry, **options):
        return Contender(self, entry, **options)


@dataclass(frozen=True)
class Lap:
    seconds: float
    plans: list
    error: str = ""

    @property
    def finished(self):
        return not self.error

    @property
    def ms_a_step(self):
        return 1000 * self.seconds / sum(plan.steps for plan in self.plans)


class Contender:
    def __init__(self, rig, entry, *, address=None, timeout_s=30, keys=NO_COMPACTION):
        self.rig, self.entry, self.name, self.address = rig, entry, entry.name, address or rig.server.address
        self.folder = Path(tempfile.mkdtemp(dir=rig.folder))
        self._command = [entry.python(), HERE / "contenders" / f"{entry.script}.py", json.dumps(keys)]
        self._env = {"BENCH_TEMPORAL": self.address, "BENCH_QUEUE": uuid4().hex, "BENCH_TIMEOUT_S": str(timeout_s)}
        self._plans = []

    def __enter__(self):
        with (self.folder / "log").open("a") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "bufsize": 0}
            self.process = self.rig.spawn(self._command, self.folder, self._env, **pipes)
        self._answer()
        return self

    def __exit__(self, *_):
        self.kill()
        for process in processes_in(self.folder):
            with suppress(psutil.Error):
                process.kill()
        if self.entry.on_temporal:
            asyncio.run(self._terminate())
        for store in self.folder.glob("store.sqlite*"):
            store.unlink()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def order(self, plans, *, resume=False):
        self._plans += plans
        order = {"runs": [(plan.name, plan.task) for plan in plans], "resume": resume}
        self.process.stdin.write(f"{json.dumps(order)}\n".encode())

    def answers_within(self, seconds):
        return bool(select.select([self.process.stdout], [], [], seconds)[0])

    def wait(self, plans):
        seen, moved_at = None, time.monotonic()
        while not self.answers_within(1):
            if (reached := [plan.reached for plan in plans]) != seen or self.entry is FLOOR:
                seen, moved_at = reached, time.monotonic()
            elif time.monotonic() - moved_at > STUCK_AFTER_S:
                return Lap(0, plans, "stuck")
        answer = self._answer()
        short = self.entry is not FLOOR and any(plan.reached < plan.steps for plan in plans)
        return Lap(answer["seconds"], plans, answer["error"] or "ended early" * short)

    def lap(self, steps, size=2000, *, runs=1, **call):
        call = {"arguments": {"step": 0, "order": str(size)}, **call}
        plans = [self.rig.model.plan(steps, **call) for _ in range(runs)]
        self.order(plans)
        return self.wait(plans)

    def stored_bytes(self, plan):
        """On SQLite, by all runs so far."""
        if self.entry.on_temporal:
            return asyncio.run(self._history_bytes(plan.name))
        return sum(store.stat().st_size for store in self.folder.glob("store.sqlite"))

    def processor_s(self):
        """What the worker and all below it have used."""
        worker = psutil.Process(self.process.pid)
        return sum(sum(process.cpu_times()[:4]) for process in (worker, *worker.children(recursive=True)))

    def memory_mb(self):
        """Of the worker and all below it. A page that several of them share counts once."""
        worker, total = psutil.Process(self.process.pid), 0
        for process in (worker, *worker.children(recursive=True)):
            with suppress(psutil.Error):
                memory = process.memory_full_info()
                total += getattr(memory, "pss", memory.uss)
        return total / 1e6

    def _answer(self):
        line = self.process.stdout.readline()
        assert line, f"{self.name} ended:\n{(self.folder / 'log').read_text()[-3000:]}"
        return json.loads(line)

    async def _history_bytes(self, run):
        client, total = await Client.connect(self.address), 0
        async for listed in client.list_workflows(f"WorkflowId = '{run}'"):
            total += (
                await client.get_workflow_handle(run, run_id=listed.run_id).describe()
            ).raw_info.history_size_bytes
        return total

    async def _terminate(self):
        client = await Client.connect(self.address)
        for plan in self._plans:
            with suppress(RPCError):
                await client.get_workflow_handle(plan.name).terminate()


def processes_in(folder, named=""):
    """Those that work in a folder of the rig's, wherever they have got to in the process tree."""
    everything = psutil.process_iter(["cwd", "name"])
    return [process for process in everything if process.info["cwd"] == str(folder) and named in process.info["name"]]


def table(head, *rows):
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (head, ["---"] * len(head), *rows))
