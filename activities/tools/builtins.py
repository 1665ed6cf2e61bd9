"""The built-in tools: `bash` with its background jobs, and the way to the file tools."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from temporalio import activity
from temporalio.client import Client

from ...core.budget import Budget
from ...core.errors import InvalidInputError, TimewardError
from ...core.outcome import Outcome
from ...history.reader import until_closed
from ..ladder import within_budget
from ..processes.messages import Command, Invocation, Job, Page, Read, Stop
from ..processes.pool import Supervisor
from .shared import Shared
from .work import Work

_MOST_JOBS = 16
_FOR_EVER_MS = 10**13


class _Background:
    def __init__(self, supervisor: Supervisor, job: Job) -> None:
        self._supervisor = supervisor
        self._pages: asyncio.Queue[str] = asyncio.Queue()
        self.done = supervisor.start(
            job, lambda said: self._pages.put_nowait(said.text) if isinstance(said, Page) else None
        )
        self.done.add_done_callback(lambda _: supervisor.close())

    async def read(self) -> str:
        self._supervisor.send(Read())
        page = asyncio.ensure_future(self._pages.get())
        await asyncio.wait((page, self.done), return_when=asyncio.FIRST_COMPLETED)
        if page.cancel():
            return f"It has ended.\n{self.done.result().outcome.text}".strip()
        return f"It is running.\n{page.result()}".strip()

    async def stop(self) -> str:
        page = await self.read()
        if self.done.done():
            return page
        self._supervisor.send(Stop("cancelled"))
        await asyncio.shield(self.done)
        return page.replace("It is running.", "It was stopped.", 1)


class Builtins:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._jobs: dict[str, dict[str, _Background]] = {}
        self._watchers: dict[str, asyncio.Task[None]] = {}

    async def close(self) -> None:
        for watcher in self._watchers.values():
            watcher.cancel()
        await asyncio.gather(*map(self.end_jobs, list(self._jobs)))

    async def end_jobs(self, run: str) -> None:
        await asyncio.gather(*(job.stop() for job in self._jobs.pop(run, {}).values()))

    async def run(self, work: Work) -> Outcome:
        name, arguments, shared = work.tool.section.builtin or "", work.arguments, self._shared
        if name != "bash":
            context = replace(work.context, context={"saved": shared.output_folder, "chars": work.keeping.chars})
            return await work.supervised(shared.pool, Invocation(name, arguments, context, {}, str(work.workspace)))
        if bool(arguments["job"]) == bool(arguments["command"].strip()):
            raise InvalidInputError("give either command or job")
        if arguments["job"]:
            return await self._visit(work, arguments["job"], arguments["stop"])
        command = shared.command(["bash", "-c", "--", arguments["command"]], work.tool.folder, work.cwd, work.env)
        if arguments["background"]:
            return await self._start(work, command)
        return await work.supervised(shared.pool, command)

    async def _start(self, work: Work, command: Command) -> Outcome:
        run, attempt = work.live.run, work.live.attempt
        jobs = self._jobs.setdefault(run, {})
        if sum(not job.done.done() for job in jobs.values()) >= _MOST_JOBS:
            raise InvalidInputError(f"{_MOST_JOBS} jobs are running; stop one first")
        name = f"job-{attempt.step}"
        name += f"-{len(jobs)}" * (name in jobs)

        async def start() -> Outcome:
            budget = Budget(_FOR_EVER_MS, min(attempt.budget.grace_ms, 2000), _FOR_EVER_MS)
            jobs[name] = _Background(await self._shared.pool.spawn(), Job(command, budget, work.keeping))
            return Outcome(f'Started {name}. Read its output with job="{name}", and add stop=true to end it.')

        if run not in self._watchers and not self._shared.keeps_jobs:
            self._watchers[run] = asyncio.create_task(self._end_with(activity.client(), run))
        return await within_budget(work.live, start)

    async def _visit(self, work: Work, name: str, stop: bool) -> Outcome:
        jobs = self._jobs.get(work.live.run, {})
        if name not in jobs:
            known = ", ".join(jobs) or "none"
            raise InvalidInputError(f"job: this worker has no {name}; a job ends with its worker. Its jobs: {known}")

        async def visit() -> Outcome:
            return Outcome(await (jobs[name].stop() if stop else jobs[name].read()))

        return await within_budget(work.live, visit)

    async def _end_with(self, client: Client, run: str) -> None:
        """The run may end on another worker, or be terminated."""
        with suppress(TimewardError):
            await until_closed(client, run)
        del self._watchers[run]
        await self.end_jobs(run)
