"""A project folder to run agents in, a local HTTP service, and ways to wait."""

import asyncio
import inspect
import json
import os
import pty
import select
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from uuid import uuid4

import psutil
import yaml
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.service import RPCError

from programs import chromium_path
from timeward.core.messages import blocks_of, result_text
from timeward.history.read import read_run
from timeward.testkit import ScriptedModel, assert_well_formed, call

ROOT = Path(__file__).parent.parent
CODER = {name: {"builtin": name} for name in ("bash", "read_file", "write_file", "edit_file")}
QUICK = {"timeout": "500ms", "grace_timeout_ms": 300, "max_retries": 0}


def sh(script, *arguments, **keys):
    return {"command": ["sh", "-c", script, "--", *arguments], **keys}


def bash(command, **more):
    return call("bash", command=command, **more)


def results(result):
    return list(blocks_of(result.messages, "tool_result"))


def texts(result):
    return [result_text(block) for block in results(result)]


def story(result):
    return [(r.tool, r.failure or r.result, r.decision) for r in result.receipts]


def holds(found, stored):
    """Whether JSON has all that an earlier release gave. An object may have gained keys."""
    if isinstance(stored, dict):
        return all(key in found and holds(found[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds, found, stored, strict=True))
    return found == stored


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {inspect.getsource(condition).strip()}"
        time.sleep(0.02)
    return value


async def soon(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not (value := await checked if inspect.isawaitable(checked := condition()) else checked):
            await asyncio.sleep(0.02)
    return value


async def pending(handle):
    async def approvals():
        return (await handle.status()).pending_approvals

    return await soon(approvals)


async def expire(agent, execution):
    """Have the server drop an execution, as it does when its retention is over."""
    client = (await agent.hosting.connect()).client
    which = WorkflowExecution(workflow_id=execution.run_id, run_id=execution.id)
    request = DeleteWorkflowExecutionRequest(namespace=client.namespace, workflow_execution=which)
    await client.workflow_service.delete_workflow_execution(request)

    async def is_gone():
        try:
            await client.get_workflow_handle(execution.run_id, run_id=execution.id).fetch_history()
        except RPCError:
            return not (await client.count_workflows(f"RunId = '{execution.id}'")).count
        return False

    await soon(is_gone, 180)


def by_step(*lines):
    """A script that gives the same reply however often a step is asked for."""
    return lambda request: lines[min(sum(m["role"] == "assistant" for m in request["messages"]), len(lines) - 1)]


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Started:
    """A command in the background."""

    def __init__(self, command, folder, env, **options):
        self._out, self._err = (folder / f".{kind}-{uuid4().hex}" for kind in ("out", "err"))
        with self._out.open("wb") as out, self._err.open("wb") as err:
            # In its own session, since the kernel hangs up on an orphaned group that has a paused member.
            options = {"stdin": subprocess.DEVNULL, "cwd": folder, "start_new_session": True, **options}
            self.process = subprocess.Popen(command, env=env, stdout=out, stderr=err, **options)

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    def says(self, text):
        until(lambda: text in self.err or self.process.poll() is not None)
        assert text in self.err, self.err
        return self

    def wait(self, seconds=120):
        return Ran(self.process.wait(seconds), self.out, self.err)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Terminal:
    """A command with a real terminal."""

    def __init__(self, project, *arguments, **options):
        self.screen, (self._ours, its) = "", pty.openpty()
        enter = "import os, runpy; os.login_tty(0); runpy.run_module('timeward', run_name='__main__')"
        env = {**os.environ, **project.env, "TERM": "xterm"}
        self.process = subprocess.Popen([sys.executable, "-c", enter, *arguments], stdin=its, env=env, **options)
        project.callback(self.process.kill)
        project.callback(os.close, its)

    def shows(self, text, count=1):
        def read():
            while select.select([self._ours], [], [], 0)[0]:
                self.screen += os.read(self._ours, 65536).decode()
            return self.screen.count(text) >= count

        until(read)
        return self

    def close(self):
        """As when its window is closed."""
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), self._ours)

    def type(self, text):
        os.write(self._ours, text.encode())


class Project(ExitStack):
    def __init__(self, folder, kit):
        super().__init__()
        self.folder, self.kit, self.env = folder, kit, {}
        self.name = f"agent-{uuid4().hex[:8]}"
        self.id = f"run-{uuid4().hex[:8]}"

    def write(self, tools=None, file="agent.yaml", sections=None, **agent):
        document = {"agent": {"name": self.name, **agent}, "tools": tools or {}, **(sections or {})}
        (self.folder / file).write_text(yaml.safe_dump(document, sort_keys=False))
        return self.folder / file

    def agent(self, tools, script, stand_ins=None, backoff=False, **keys):
        return self.kit.agent(self.write(tools, **keys), script, stand_ins, backoff=backoff)

    async def run(self, tools, script, stand_ins=None, **keys):
        """Every run must leave a conversation that the API takes, and must never have sent one that it does not."""
        result = await self.agent(tools, script, stand_ins, **keys).run(
            "Do the task.", id=f"{self.id}-{uuid4().hex[:4]}"
        )
        assert self.kit.model.rejected == []
        assert_well_formed(result.messages)
        return result

    async def read(self, agent, run=None):
        return await read_run((await agent.hosting.connect()).client, run or self.id)

    def prepare(self, tools, script, **keys):
        """For the CLI. OpenAI's SDK is the quicker to import."""
        self.model = self.enter_context(script if isinstance(script, ScriptedModel) else ScriptedModel(script))
        self.env |= self.model.env
        return self.write(tools, **{"model": "openai:scripted", **keys})

    def start(self, *arguments, **options):
        started = Started(
            [sys.executable, "-m", "timeward", *map(str, arguments)], self.folder, {**os.environ, **self.env}, **options
        )
        self.callback(started.kill)
        return started

    def cli(self, *arguments, code=0, **options):
        ran = self.start(*arguments, **options).wait()
        assert ran.code == code, ran.err
        assert "Traceback" not in ran.err, ran.err
        return ran

    def worker(self, *options, **more):
        return self.start("worker", "agent.yaml", *options, **more).says('"serving"')

    def lines(self, name):
        file = self.folder / name
        return file.read_text().splitlines() if file.exists() else []

    def processes(self, named=""):
        """Those that work in this project's folder, wherever they have got to in the process tree."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.pid != os.getpid() and process.cwd() == str(self.folder) and named in process.name():
                    found.append(process.cmdline())
        return found


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes


class Service(ThreadingHTTPServer):
    """Gives `answers` in order, then the last. Each is a status, (status, body, headers) or a function."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.requests, self.answers = f"http://127.0.0.1:{self.server_port}", [], [200]
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def hang(self, handler):
        self.closing.wait()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body, answers = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.server.answers
        self.server.requests.append(
            Request(self.command, self.path, {k.lower(): v for k, v in self.headers.items()}, body)
        )
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        with suppress(ConnectionError):
            if callable(answer):
                return answer(self)
            status, text, headers = answer if isinstance(answer, tuple) else (answer, "", {})
            self.send_response(status)
            for name, value in {"Content-Length": len(text.encode()), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())
        return None

    do_POST = do_PUT = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


@contextmanager
def browser():
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium_path(), args=quiet) as chromium,
    ):
        yield chromium.new_page(viewport={"width": 1400, "height": 1000})
