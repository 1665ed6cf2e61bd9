"""Everything that can be done with runs and dead letters. `Agent`, `RunHandle` and the CLI all come through here."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any
from uuid import uuid4

from ..config.definition import Definition
from ..core.errors import TimewardError, suggest
from ..core.events import Event, OnEvent
from ..core.manifest import server_of
from ..core.outcome import Call, Json
from ..core.placement import Placement, revision_queue, shared_placement
from ..core.protocol import Forked, Start
from ..core.signals import NOTE_CHARS, Discard, Loosen, Redrive, Send
from ..core.tasks import alongside
from ..history.dead_letters import DeadLetter, dead_letter_of
from ..history.family import read_family
from ..history.follow import Position, follow
from ..history.record import RunRecord
from ..history.repeats import dead_letters_behind
from ..history.resets import fork_of_reset, orphans_of_reset, remedy_of_reset, step_of_reset
from ..history.result import RunResult
from ..history.sources import Archive, Source
from ..worker import places
from ..worker.claims import Claims
from ..worker.logs import logger
from ..worker.moving import move
from ..worker.starting import send_attachments, start_execution
from . import starts
from .attachments import Attachment, Attachments, read_attachments
from .files import RunFiles, Undo, gaps_of
from .forking import ForkFiles, RepeatsWritesError
from .hosting import Hosting
from .opening import RunOrFile, as_of
from .reader import suppress_if_closed
from .schedules import Schedules
from .service import Need, has_standing_worker, serving
from .steering import RunSteering, whoami
from .waiting import start_and_wait, wait_from
lazy from ..analysis.report import render_report

File = str | PathLike[str] | None


class Runs(RunSteering):
    """The runs and dead letters on one Temporal server, of whatever agent.

    Where an operation needs a worker and none is listening, one is started from the agent file that the run began with.
    `client` is a Temporal client of your own; by default the environment decides the server.
    """

    @classmethod
    def on(cls, hosting: Hosting) -> Runs:
        """The runs on a hosting's server, with that hosting's agent and workers."""
        runs = cls()
        runs.hosting = hosting
        return runs

    @property
    def schedules(self) -> Schedules:
        return Schedules(self.hosting)

    # Beginning a run.

    async def start(
        self,
        agent: Definition | str,
        task: str,
        *,
        id: str | None = None,
        context: Any = None,
        attachments: Sequence[Attachment] | None = None,
    ) -> str:
        """Start a run on the standing workers of an agent, or of its name, and return the run's ID."""
        name = agent if isinstance(agent, str) else agent.name
        run_id = starts.checked_id(id, name)
        start = starts.new_start(name, shared_placement(name), task=starts.checked_text(task, "task"), context=context)
        if attachments and isinstance(agent, str):
            raise TimewardError("attachments are checked against the agent's models, so give its file and not its name")
        attached = await _read(attachments, None if isinstance(agent, str) else agent)
        start = replace(start, attachments=attached.parcel)
        if isinstance(agent, Definition):
            start = replace(start, placement=await self.hosting.standing_placement_for(agent))
        if not await start_execution(await self._client(), run_id, start, pages=attached.pages):
            await self._same_run(run_id, start, attached)
        if not await has_standing_worker(self.hosting, start.placement):
            remedy = "the run begins once you start `timeward worker FILE`, or `agent.worker()`"
            logger.warning('no worker is listening for "%s"; %s', name, remedy)
        return run_id

    async def run(
        self,
        agent: Definition,
        work: str | Call,
        *,
        id: str | None = None,
        context: Any = None,
        attachments: Sequence[Attachment] | None = None,
        deps: Any = None,
        on_event: OnEvent | None = None,
    ) -> RunResult[Any]:
        """See a task, or one call with no model, through to its end. A known `id` picks that run up."""
        run_id = await self.see_through(
            agent, work, id=id, context=context, attachments=attachments, deps=deps, on_event=on_event
        )
        return await self.status(run_id)

    async def see_through(
        self,
        agent: Definition,
        work: str | Call,
        *,
        id: str | None = None,
        context: Any = None,
        attachments: Sequence[Attachment] | None = None,
        deps: Any = None,
        on_event: OnEvent | None = None,
        placement: Placement | None = None,
    ) -> str:
        """`run`, but it returns only the run's ID. A new run goes to `placement`, if that is given."""
        run_id = starts.checked_id(id, agent.name)
        if isinstance(work, Call) and work.name not in agent.tools and server_of(work.name) not in agent.file.mcp:
            raise TimewardError(f'{agent.name} has no tool "{work.name}" to run; {suggest(work.name, agent.tools)}')
        task = "" if isinstance(work, Call) else starts.checked_text(work, "task")
        start = starts.new_start(agent.name, shared_placement(agent.name), task=task, context=context)
        if isinstance(work, Call):
            start = replace(start, call=replace(work, input=starts.checked_arguments(work.input)))
        attached = await _read(attachments, agent)
        start = replace(start, attachments=attached.parcel)
        # Looking first spares a worker, and its API key, where the run is over.
        if not (id and await self.exists(run_id)):
            start = replace(start, placement=placement or await self.hosting.placement_for(agent, deps))
            async with serving(self.hosting, _need(run_id, start, agent, deps)) as service:
                is_ours = await start_and_wait(service, start, on_event, pages=attached.pages)
            if is_ours:
                return run_id
        record = await self._same_run(run_id, start, attached)
        if record.running and not record.start.serves:
            await self._join_open_run(record, self._need_of(record, None, deps, models=not start.call), on_event)
        return run_id

    async def resume(
        self,
        run_id: str,
        message: str | None = None,
        *,
        attachments: Sequence[Attachment] | None = None,
        file: File = None,
        loosen: bool = False,
        repeat_writes: bool = False,
        deps: Any = None,
        on_event: OnEvent | None = None,
    ) -> RunResult[Any]:
        """Pick up an interrupted run, or continue one that has stopped, with fresh limits and perhaps a new message.

        A run keeps the stricter of its own effects and approvals and its agent's. With `loosen`, or with a `file` in
        place of the remembered one, the agent's hold. A run that a reset has stopped is forked at that step, so the
        writes from there on need `repeat_writes`.
        """
        message = message if message is None else starts.checked_text(message, "message")
        if attachments and message is None:
            raise TimewardError("attachments go with a message; say what the agent should do with them")
        path = Path(file) if file else None
        # Another process may end the run, or continue it, between the look and the deed. Then this looks again.
        done = False
        while not done:
            record = await self._resumable(run_id)
            if record.start.serves:
                remedy = "`timeward cancel` ends it" if record.running else "connect again for a new run"
                raise TimewardError(f"{run_id} is an MCP client's, and cannot be resumed; {remedy}")
            if record.reset and record.start.call:
                await self._end_reset_copy(record, "it ran one tool")
                raise TimewardError(f"{run_id} ran one tool with no model; {remedy_of_reset(record)}")
            if record.reset and await self.exists(fork_of_reset(record)):
                run_id = fork_of_reset(record)
                continue
            if record.reset:
                if message is not None:
                    raise TimewardError(f"{run_id} was reset; resume it with no message first")
                return await self.fork(
                    run_id,
                    at=step_of_reset(record),
                    new_id=fork_of_reset(record),
                    repeat_writes=repeat_writes,
                    file=file,
                    loosen=loosen,
                    deps=deps,
                    on_event=on_event,
                )
            if record.stop_reason == "end_turn" and message is None:
                break
            order = await self._loosen(record, path) if path or loosen else None
            need = self._need_of(record, path, deps, models=not record.start.call, loosen=order)
            if record.running and attachments:
                raise TimewardError(f"{run_id} is still running; give it attachments once it has ended")
            if record.running:
                done = await self._join_open_run(record, need, on_event, message=message, loosen=order)
                continue
            attached = await _read(attachments, await need.definition()) if attachments else None
            attached = attached or starts.attachments_left(record)
            done = await self._continue_stopped_run(record, need, on_event, message, attached, loosen=order)
        return await self.status(run_id)

    async def fork(
        self,
        run_id: RunOrFile,
        *,
        at: int,
        new_id: str | None = None,
        repeat_writes: bool = False,
        into: File = None,
        rewind: bool = False,
        force: bool = False,
        file: File = None,
        loosen: bool = False,
        deps: Any = None,
        on_event: OnEvent | None = None,
    ) -> RunResult[Any]:
        """A new run that keeps all before step `at` and goes on live. Writes from there on need `repeat_writes`.

        It works in a new folder `into`, which is as that step found the workspace. Or `rewind` undoes the later steps
        in place, with `force` even where someone else has changed a file. `run_id` may be the file of an export.
        """
        wanted = ForkFiles(step=at, into=Path(into).resolve() if into else None, rewind=rewind, force=force)
        wanted.check()
        source, record = await self.original(run_id)
        if rewind:
            await self._check_stopped(record)
        if (writes := await self.writes_of_fork(source, record, at)) and not repeat_writes:
            raise RepeatsWritesError(record.id, at, writes)
        agent = self.hosting.definition or await self.hosting.definition_for(record, Path(file) if file else None)
        fork_id = starts.checked_id(new_id, agent.name)
        if new_id and await self.exists(fork_id):
            raise TimewardError(f'the ID "{fork_id}" is in use by another run')
        files = await self._files(record)
        if rewind and not force:
            await self._check_alone(files)
        if files.has_snapshots:
            # In the workspace where the run began, wherever this process is.
            agent = await self.hosting.definition_for(record, Path(file) if file else None)
        workspace = agent.workspace
        agent = agent.moved(wanted.into or workspace)
        # All that could refuse the fork comes before its files are touched.
        self.hosting.check_sandboxes(agent, can_ask=self.hosting.has_terminal)
        start = starts.fork_start(record, at, agent.name, await self.hosting.placement_for(agent, deps))
        if file or loosen:
            start = replace(start, loosen=Loosen(agent.revision, whoami()))
        start, pages = starts.imported_fork(start, record, at) if isinstance(source, Archive) else (start, [])
        async with serving(self.hosting, _need(fork_id, start, agent, deps)) as service:
            start = replace(start, remark=await asyncio.to_thread(wanted.prepare, files, workspace))
            for entry in await dead_letters_behind(service.client, record):
                await self.signal(entry, Forked(fork_id))
            await self._end_reset_copy(record, f"the fork {fork_id} goes on from this reset")
            if not await start_and_wait(service, start, on_event, title=record.task, pages=pages):
                raise TimewardError(f'the ID "{fork_id}" is in use by another run')
        return await self.status(fork_id)

    async def _end_reset_copy(self, record: RunRecord, reason: str) -> None:
        """Close the execution that a reset has made, and the sub-agents that it has left, if they are still open."""
        if not record.reset:
            return
        client = await self._client()
        copy = client.get_workflow_handle(record.id, run_id=record.last.id)
        for handle in (copy, *map(client.get_workflow_handle, orphans_of_reset(record))):
            with suppress_if_closed():
                await handle.terminate(reason=reason)

    async def original(self, run: RunOrFile) -> tuple[Source, RunRecord]:
        """The run to fork. If this server has the run of an export, that is read, since it may have gone on."""
        source, record = await self.open(run)
        if isinstance(source, Archive):
            with suppress(TimewardError):
                if (its := await self.read(record.id)).state.trace == record.state.trace:
                    return await self._client(), its
        return source, record

    async def writes_of_fork(self, source: Source, record: RunRecord, at: int) -> list[str]:
        """The writes that a fork at this step may repeat. Raises `TimewardError` if the run has no such step."""
        starts.check_forkable(record, at)
        return [*await starts.redriven_writes(source, record, at), *record.writes_from(at)]

    async def report(self, run: RunOrFile) -> str:
        """A run, or the file of its export, as one HTML page."""
        return await self.report_of(*await self.open(run))

    async def report_of(self, source: Source, record: RunRecord) -> str:
        patch = b""
        link = None
        now_ms = as_of(source, record)
        if not isinstance(source, Archive):
            link = (await self.hosting.connect()).link(record.id)
            with suppress(TimewardError):
                patch = await asyncio.to_thread((await self._files(record)).diff, None)
        result = await self.result_of(source, record)
        family = await read_family(source, record)
        return await asyncio.to_thread(partial(render_report, now_ms=now_ms, patch=patch, link=link), family, result)

    # The files of a run, by the snapshots on this machine.

    async def diff(self, run_id: str, step: int | None = None) -> bytes:
        """What a run, or one of its steps, has changed in its workspace, as a patch."""
        files = await self._files(await self.read(run_id))
        return await asyncio.to_thread(files.diff, step)

    async def undo(
        self, run_id: str, *, to: int | None = None, redo: bool = False, force: bool = False, dry_run: bool = False
    ) -> Undo:
        """Put the files that a run has changed back as step `to` found them, or else as the run did.

        A file that someone else has changed stops it, unless `force` is set. `redo` takes the last undo back, and
        `dry_run` only says what would be done.
        """
        if redo and to is not None:
            raise TimewardError("give either a step to go back to, or redo")
        record = await self.read(run_id)
        await self._check_stopped(record)
        files = await self._files(record)
        if not (force or dry_run):
            await self._check_alone(files)
        return await asyncio.to_thread(files.undo, to, redo=redo, force=force, dry_run=dry_run)

    async def _files(self, record: RunRecord) -> RunFiles:
        return RunFiles(record, self.hosting.home, await gaps_of(await self._client(), record))

    async def _check_alone(self, files: RunFiles) -> None:
        """Refuse to change files under another run."""
        for other in await asyncio.to_thread(files.neighbours):
            with suppress_if_closed():
                if not (await (await self._client()).get_workflow_handle(other).describe()).close_time:
                    remedy = "wait for its end, or pass --force, or force=True"
                    raise TimewardError(f"nothing was undone: {other} is running in the same workspace; {remedy}")

    async def _check_stopped(self, record: RunRecord) -> None:
        """Refuse a run that is running, or is a part of one that is."""
        caller = record.start.caller
        if record.running and not record.reset:
            raise TimewardError(f"{record.id} is running; wait for its end, or use `timeward cancel {record.id}`")
        if caller and await self.exists(caller.run):
            await self._check_stopped(await self.read(caller.run))

    # Settling a dead letter.

    async def redrive(
        self,
        entry: str,
        input: Json | None = None,
        *,
        force: bool = False,
        by: str | None = None,
        file: File = None,
        loosen: bool = False,
        deps: Any = None,
        on_event: OnEvent | None = None,
    ) -> DeadLetter:
        """Run a dead letter's call again, perhaps with corrected input. Its `status` stays "open" if that fails.

        A write that has been made since, or may have been, is refused unless `force` or `input` is given.
        """
        record = await self._open_dead_letter(entry)
        self._check_owner(record)
        path = Path(file) if file else None
        named = await self._loosen(record, path) if path or loosen else None
        input = input if input is None else starts.checked_arguments(input)
        order = Redrive(seen=record.endings, by=by or whoami(), input=input, force=force, loosen=named)
        ended = asyncio.Event()

        def listen(event: Event) -> None:
            if event.run == entry and event.ended and event.ended.stop_reason != "end_turn":
                ended.set()
            if on_event:
                on_event(event)

        async def until_over() -> None:
            await follow(await self._client(), entry, Position.end_of(record), listen)
            ended.set()

        async with serving(self.hosting, self._need_of(record, path, deps, models=False, loosen=named)) as service:
            await self._order(entry, order)
            async with alongside(until_over()):
                await service.wait_for(ended.wait())
        after = await self.read(entry)
        first = after.last.redrives.get(record.endings, order)
        if (first.input, first.force) != (order.input, order.force):
            how = "it failed, so give yours again" if after.running else "it has closed the entry"
            raise TimewardError(f"{entry}: a redrive by {first.by} with other options came first; {how}")
        if after.running and after.ended and after.ended.stop_reason == "refusal":
            remedy = "discard it, or repeat the write with --force"
            raise TimewardError(f"{entry} was not redriven: {after.ended.error}; {remedy}")
        return dead_letter_of(after)

    async def discard(self, entry: str, note: str = "", *, by: str | None = None) -> DeadLetter:
        """Close a dead letter without running its call. The model reads the note."""
        record = await self._open_dead_letter(entry)

        async def no_tools() -> None:
            return None

        async with serving(
            self.hosting, Need(run_id=entry, placement=record.placement, definition=no_tools)
        ) as service:
            await self._order(entry, Discard(by=by or whoami(), note=note[:NOTE_CHARS]))
            await service.wait_for(self.until_ended(entry))
        return await self.dead_letter(entry)

    # What the operations above share.

    async def _same_run(self, run_id: str, start: Start, attached: Attachments) -> RunRecord:
        """The run that has an ID already, if it is the one asked for. Its attachments may still have to be sent."""
        record = await self.read(run_id, whole=False)
        starts.check_same_run(record, start)
        if record.running and starts.awaits_attachments(record) and not record.last.attachments:
            await send_attachments(await self._client(), run_id, record.last.id, attached.pages)
        return record

    async def _order(self, entry: str, order: Redrive | Discard) -> None:
        if not await self.signal(entry, order):
            raise TimewardError(f"{entry} is already {(await self.dead_letter(entry)).status}")

    async def _open_dead_letter(self, entry: str) -> RunRecord:
        """A dead letter that can take an order."""
        record = await self.read(entry)
        status = dead_letter_of(record).status
        if (record.last.version1 or (record.reset and status == "open")) and (record.running or record.last.moved):
            connection = await self.hosting.connect()
            await move(connection.client, entry, record.last.id, Claims(connection.home) if connection.server else None)
            return await self._open_dead_letter(entry)
        if status != "open":
            raise TimewardError(f"{entry} is already {status}")
        return record

    async def _agent_of(self, record: RunRecord, file: Path | None) -> Definition:
        agent = await self.hosting.definition_for(record, file)
        self._check_owner(record, agent)
        return agent

    def _need_of(
        self, record: RunRecord, file: Path | None, deps: object, *, models: bool, loosen: Loosen | None = None
    ) -> Need:
        return Need(
            run_id=record.id,
            placement=record.placement,
            definition=partial(self._agent_of, record, file),
            tool_queue=record.tool_queue,
            revision_queue=loosen and loosen.queue,
            deps=deps,
            models=models,
        )

    async def _loosen(self, record: RunRecord, file: Path | None) -> Loosen:
        """The order that gives a run the effects and approvals of the agent that an operator has named."""
        agent = await self._agent_of(record, file)
        if not record.placement.standing:
            return Loosen(agent.revision, whoami())
        host = record.tool_queue or places.own_host_queue(agent)
        base = host if agent.uses_local_files else places.standing_placements(agent)[0].queue
        return Loosen(agent.revision, whoami(), revision_queue(base, agent.revision))

    async def _continue_stopped_run(
        self,
        record: RunRecord,
        need: Need,
        on_event: OnEvent | None,
        message: str | None,
        attached: Attachments,
        *,
        loosen: Loosen | None,
    ) -> bool:
        """Go on with a run that has stopped. Returns False if another process has just done so."""
        if not await has_standing_worker(self.hosting, record.placement):
            agent = await need.definition()
            assert agent
            placement = await self.hosting.placement_for(agent, need.deps)
            need = replace(need, placement=placement, tool_queue=None, revision_queue=None)
            loosen = loosen and replace(loosen, queue=None)
        start = await self._continuation(record, need.placement, message)
        start = replace(start, loosen=loosen, attachments=attached.parcel)
        async with serving(self.hosting, need) as service:
            return await start_and_wait(service, start, on_event, title=record.task, pages=attached.pages)

    async def _join_open_run(
        self,
        record: RunRecord,
        need: Need,
        on_event: OnEvent | None,
        *,
        message: str | None = None,
        loosen: Loosen | None = None,
    ) -> bool:
        """See an open run through, from where it is. Returns False if it has ended too soon for the message."""
        async with serving(self.hosting, need) as service:
            if message is not None and not await self.signal(record.id, Send(id=uuid4().hex, text=message)):
                return False
            if loosen:
                await self.signal(record.id, loosen)
            await wait_from(service, Position.end_of(record), on_event)
        return True


async def _read(attachments: Sequence[Attachment] | None, agent: Definition | None) -> Attachments:
    return Attachments() if attachments is None else await asyncio.to_thread(read_attachments, attachments, agent)


def _need(run_id: str, start: Start, agent: Definition, deps: object) -> Need:
    """What a run that this process starts needs of a worker."""

    async def definition() -> Definition:
        return agent

    called = start.call and agent.tools.get(start.call.name)
    models = not start.call or bool(called and called.spec.kind == "agent")
    return Need(run_id=run_id, placement=start.placement, definition=definition, deps=deps, models=models)
