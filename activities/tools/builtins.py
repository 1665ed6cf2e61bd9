"""The built-in tools: `bash` with its background jobs, and the way to the file tools."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from temporalio import activity
from temporalio.client import Client

from ...config.definition import Definition
from ...config.programs import ripgrep
from ...core.budget import Budget
from ...core.errors import InvalidInputError, TimewardError
from ...core.outcome import Outcome
from ...history.read import until_closed
from ..ladder import within_budget
from ..processes.messages import Command, Invocation, Job, Page, Read, Stop
from ..processes.pool import Supervisor
from ..running import RunningAttempt
from .environment import ToolEnvironment
from .file_access import FileRules
from .work import Work

_MOST_JOBS = 16
_FOR_EVER_MS = 10**13
_JOB_GRACE_MS = 2000
_TO_ANSWER_MS = 400


class _Background:
    """A command that runs on after its call, under a supervisor of its own."""

    def __init__(self, supervisor: Supervisor, job: Job) -> None:
        self._supervisor = supervisor
        self._pages: asyncio.Queue[str | None] = asyncio.Queue()
        self.finished = supervisor.start(job, self._listen)
        self.finished.add_done_callback(self._close)

    async def read(self) -> str:
        """Its output since the last read."""
        if not self.finished.done():
            self._supervisor.send(Read())
            if (page := await self._pages.get()) is not None:
                return f"It is running.\n{page}".strip()
        return f"It has ended.\n{self.finished.result().outcome.text}".strip()

    async def stop(self) -> str:
        """End it, and return its output since the last read."""
        if self.finished.done():
            return await self.read()
        self._supervisor.send(Read())
        self._supervisor.send(Stop("cancelled"))
        await asyncio.shield(self.finished)
        page = None if self._pages.empty() else self._pages.get_nowait()
        return await self.read() if page is None else f"It was stopped.\n{page}".strip()

    def _listen(self, message: object) -> None:
        if isinstance(message, Page):
            self._pages.put_nowait(message.text)

    def _close(self, _: object) -> None:
        self._supervisor.close()
        self._pages.put_nowait(None)


async def _until_ended(job: _Background, running: RunningAttempt) -> None:
    """Wait for a job's end, but only so long that the call can still answer, and not while the worker drains."""
    attempt = running.attempt
    ms = min(attempt.budget.soft_ms, attempt.stall_ms or attempt.budget.soft_ms)
    draining = asyncio.ensure_future(activity.wait_for_worker_shutdown())
    seconds = (ms - min(ms / 2, _TO_ANSWER_MS)) / 1000
    try:
        await asyncio.wait((job.finished, draining), timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        draining.cancel()


class Builtins:
    """The runner of built-in tools. With `keeps_jobs`, as in a chat, a background job outlasts its run's ending."""

    def __init__(self, definition: Definition, environment: ToolEnvironment, *, keeps_jobs: bool) -> None:
        self._workspace = definition.workspace
        self._skills = tuple(map(str, definition.located(definition.file.agent.skills)))
        self._environment = environment
        self._keeps_jobs = keeps_jobs
        self._ripgrep: str | None = None
        self._jobs: dict[str, dict[str, _Background]] = {}
        """By run, and by name."""
        self._watchers: dict[str, asyncio.Task[None]] = {}

    def find_ripgrep(self) -> None:
        """This may install it, so it is done before the first call."""
        self._ripgrep = ripgrep(self._workspace)

    async def run(self, work: Work) -> Outcome:
        name = work.tool.section.builtin or ""
        return await (self._bash(work) if name == "bash" else self._file_tool(name, work))

    async def run_ended(self, run_id: str) -> None:
        if not self._keeps_jobs:
            await self._end_jobs(run_id)
            await self._environment.sandboxes.run_ended(self._workspace, run_id)

    async def close(self) -> None:
        for watcher in self._watchers.values():
            watcher.cancel()
        await asyncio.gather(*map(self._end_jobs, list(self._jobs)))

    async def _file_tool(self, name: str, work: Work) -> Outcome:
        rules = FileRules(
            work.output_rules,
            saw_mask=work.running.attempt.saw_mask,
            own_files=self._environment.own_files,
            skills=self._skills,
            ripgrep=self._ripgrep,
            hidden=tuple(self._environment.hidden_in(str(work.workspace.resolve()))),
        )
        invocation = Invocation(name, work.arguments, replace(work.context, context=rules), cwd=str(work.workspace))
        return await work.supervised(self._environment.pool, invocation)

    async def _bash(self, work: Work) -> Outcome:
        arguments = work.arguments
        if bool(arguments["job"]) == bool(arguments["command"].strip()):
            raise InvalidInputError("give either command or job")
        if arguments["job"]:
            return await self._visit_job(work, arguments["job"], stop=arguments["stop"])
        argv = ["bash", "-c", "--", arguments["command"]]
        command = work.command(argv, self._environment)
        if arguments["background"]:
            return await self._start_job(work, command)
        return await work.supervised(self._environment.pool, command)

    async def _start_job(self, work: Work, command: Command) -> Outcome:
        run_id = work.running.run_id
        attempt = work.running.attempt
        jobs = self._jobs.setdefault(run_id, {})
        if sum(not job.finished.done() for job in jobs.values()) >= _MOST_JOBS:
            raise InvalidInputError(f"{_MOST_JOBS} jobs are running; stop one first")
        name = f"job-{attempt.step}"
        if name in jobs:
            name += f"-{len(jobs)}"
        supervisor = await self._environment.pool.spawn()

        async def start() -> Outcome:
            budget = Budget(_FOR_EVER_MS, min(attempt.budget.grace_ms, _JOB_GRACE_MS), _FOR_EVER_MS)
            watch = self._environment.watch_own_files(f"the background job {name}", run_id)
            jobs[name] = _Background(supervisor, Job(command, budget, work.output_rules))
            jobs[name].finished.add_done_callback(lambda _: watch and watch.end())
            return Outcome(f'Started {name}. Read its output with job="{name}". Add timeout to wait for it, or stop.')

        if run_id not in self._watchers and not self._keeps_jobs:
            self._watchers[run_id] = asyncio.create_task(self._watch_run(activity.client(), run_id))
        outcome = await within_budget(work.running, start)
        if name not in jobs:
            supervisor.close()
        return outcome

    async def _visit_job(self, work: Work, name: str, *, stop: bool) -> Outcome:
        jobs = self._jobs.get(work.running.run_id, {})
        if name not in jobs:
            known = ", ".join(jobs) or "none"
            raise InvalidInputError(f"job: this worker has no {name}; a job ends with its worker. Its jobs: {known}")

        async def visit() -> Outcome:
            if work.arguments["timeout"] and not stop:
                await _until_ended(jobs[name], work.running)
            if activity.is_worker_shutdown() and not jobs[name].finished.done():
                return Outcome(f"{await jobs[name].stop()}\n[Its worker is being replaced. Start it again if need be.]")
            return Outcome(await (jobs[name].stop() if stop else jobs[name].read()))

        return await within_budget(work.running, visit)

    async def _end_jobs(self, run_id: str) -> None:
        await asyncio.gather(*(job.stop() for job in self._jobs.pop(run_id, {}).values()))

    async def _watch_run(self, client: Client, run_id: str) -> None:
        """End a run's jobs once it has closed, for it may end on another worker, or be terminated."""
        with suppress(TimewardError):
            await until_closed(client, run_id)
        del self._watchers[run_id]
        await self._end_jobs(run_id)
