"""Acting on a run from outside: messages, answers and cancels. With no worker, each takes effect once there is one."""

import asyncio
import getpass
from contextlib import suppress
from dataclasses import replace
from uuid import uuid4

from ..config.definition import Definition
from ..core.errors import TimewardError
from ..core.journal import Approval, StopReason, Verdict
from ..core.outcome import Json
from ..core.placement import Placement, shared_placement
from ..core.protocol import (
    DEAD_LETTER_WORKFLOW,
    RUN_WORKFLOW,
    SIGNAL_NAMES,
    CancelCall,
    Signal,
    Start,
)
from ..core.signals import NOTE_CHARS, Send
from ..history.read import UnreadableError
from ..history.record import RunRecord
from ..history.resets import remedy_of_reset
from ..worker.logs import logger
from ..worker.starting import start_execution
from ..workflows.payloads import pack
from . import starts, verdicts
from .files import account_of_undos
from .reader import RunReader, suppress_if_closed
from .service import Need, has_standing_worker, serving
from .waiting import WIND_UP_S

_UNREADABLE_WIND_UP_S = 10


class RunSteering(RunReader):
    """The part of `Runs` that signals a run, and does not see it through."""

    async def send(self, run_id: str, text: str) -> None:
        """Say something to the model, which reads it before its next step. This ends a `wait`.

        A run that has ended in `end_turn` goes on, on its agent's standing workers.
        """
        message = Send(id=uuid4().hex, text=starts.checked_text(text, "message"))
        if (record := await self._resumable(run_id)).reset:
            raise TimewardError(f"{run_id} was reset, and takes no message; {remedy_of_reset(record)}")
        # Another process may continue the run between the look and the deed. Then this sends again.
        while not await self.signal(run_id, message):
            record = await self._resumable(run_id)
            if not record.running and await self._continue_on_standing_workers(record, message.text):
                return

    async def answer(
        self, run_id: str, text: str, call: str | Approval | None = None, *, by: str | None = None
    ) -> Approval:
        """Answer a pending question. `call` is its ID, and may be None when only one is pending."""
        text = verdicts.checked_answer(text)
        question = verdicts.meant(run_id, (await self.read(run_id, whole=False)).pending_approvals, call, question=True)
        await self._deliver(run_id, question, Verdict(question.token, True, by or whoami(), text))
        return question

    async def decide(
        self,
        run_id: str,
        call: str | Approval | None,
        *,
        approved: bool,
        by: str | None = None,
        note: str = "",
        input: Json | None = None,
        for_run: bool = False,
    ) -> Approval:
        """Approve or deny a pending call. `call` is its ID, and may be None when only one is pending.

        `input` takes the place of its arguments. `for_run` lets the run's later calls go without a sandbox too, where
        the system has none.
        """
        pending = (await self.read(run_id, whole=False)).pending_approvals
        # A question can be declined, but not approved.
        approval = verdicts.meant(run_id, pending, call, question=False if approved else None)
        verdict = Verdict(approval.token, approved, by or whoami(), note[:NOTE_CHARS])
        verdict = replace(verdict, for_run=for_run and approval.unconfined)
        if input is not None:
            verdict = replace(
                verdict, input=starts.corrected(await self.read(approval.run, whole=False), approval, input)
            )
        await self._deliver(run_id, approval, verdict)
        return approval if verdict.input is None else replace(approval, input=verdict.input)

    async def cancel_call(self, run_id: str, call: str) -> None:
        """Cancel one call, and let the run go on."""
        record = await self.read(run_id, whole=False)
        calls = record.open_calls
        calls += [
            one.attempt.call
            for one in record.last.open_activities.values()
            if one.attempt and one.attempt.role == "call"
        ]
        ids = list(dict.fromkeys(one.id for one in calls)) if record.running else []
        if call not in ids or not await self.signal(run_id, CancelCall(call)):
            raise TimewardError(f'{run_id} has no open call "{call}"; open now: {", ".join(ids) or "none"}')

    async def request_cancel(self, run_id: str) -> None:
        """Ask a run to end. Cancelling a run that has ended does nothing."""
        try:
            running = (await self.read(run_id, whole=False)).running
        except UnreadableError:
            return await self._end_unreadable(run_id)
        if running:
            with suppress_if_closed():
                await (await self._client()).get_workflow_handle(run_id).cancel(reason=f"cancelled by {whoami()}")
        return None

    async def cancel(self, run_id: str) -> StopReason | None:
        """Cancel a run, and return how it ended. None means that it ends once its standing workers are back."""
        await self.request_cancel(run_id)
        try:
            record = await self.read(run_id, whole=False)
        except UnreadableError:
            return "cancelled"
        placement = record.placement
        if not record.running:
            return record.stop_reason
        if placement.standing:
            if await (await self.hosting.connect()).has_worker(placement.queue, activities=True):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.until_ended(run_id), WIND_UP_S)
            return (await self.read(run_id, whole=False)).stop_reason

        async def definition_if_any() -> Definition | None:
            with suppress(TimewardError):
                return await self.hosting.definition_for(record)
            return None

        need = Need(run_id=run_id, placement=placement, definition=definition_if_any, models=False, winding_up=True)
        with suppress(TimeoutError):
            async with asyncio.timeout(WIND_UP_S), serving(self.hosting, need) as service:
                await service.wait_for(self.until_ended(run_id))
        return (await self.read(run_id, whole=False)).stop_reason

    async def signal(self, workflow_id: str, signal: Signal) -> bool:
        """Send a signal. Returns False if no workflow with this ID is open."""
        with suppress_if_closed():
            await (
                (await self._client()).get_workflow_handle(workflow_id).signal(SIGNAL_NAMES[type(signal)], pack(signal))
            )
            return True
        return False

    async def _deliver(self, run_id: str, approval: Approval, verdict: Verdict) -> None:
        """Raises `TimewardError` if another person's verdict has come first, and differs."""
        if not await self.signal(approval.run, verdict):
            raise TimewardError(f"{approval.run} has ended")
        # The server holds a signal back from history while a workflow task runs.
        while approval in (record := await self.read(approval.run, whole=False)).pending_approvals:
            await asyncio.sleep(0.05)
        if record.last.version1 and record.last.start and record.last.start.caller:
            logger.warning("%s is a sub-agent from before the upgrade, so it ends without this call", approval.run)
        first = record.last.verdicts.get(approval.token)
        if first and approval.question and (first.approved, first.note) != (verdict.approved, verdict.note):
            raise TimewardError(f"{run_id}: {first.by} has just given another answer")
        if first and first.approved != verdict.approved:
            raise TimewardError(f"{run_id}: {first.by} has just {'approved' if first.approved else 'denied'} this call")
        if first and first.input != verdict.input:
            raise TimewardError(f"{run_id}: {first.by} has just approved this call with other arguments")

    async def _continue_on_standing_workers(self, record: RunRecord, message: str) -> bool:
        """Returns False if another process has just continued the run."""
        remedy = f"to go on, use `timeward resume {record.id} --message TEXT`"
        if record.stop_reason != "end_turn" or record.start.call or record.agent[1:]:
            raise TimewardError(f"{record.id} has ended with {record.stop_reason}; {remedy}")
        placement = record.placement
        if not placement.standing:
            placement = shared_placement(record.agent[0])
            with suppress(TimewardError):
                placement = await self.hosting.standing_placement_for(await self.hosting.definition_for(record))
            if not await has_standing_worker(self.hosting, placement):
                raise TimewardError(
                    f'{record.id} has ended, and no worker is listening for "{record.agent[0]}"; {remedy}'
                )
        start = await self._continuation(record, placement, message)
        return bool(
            await start_execution(await self._client(), record.id, start, after=record.last.id, title=record.task)
        )

    async def _continuation(self, record: RunRecord, placement: Placement, message: str | None) -> Start:
        start = await starts.continuation(await self._client(), record, placement, message)
        if not (record.opening and record.opening.manifest.snapshots):
            return start
        return replace(start, remark=await asyncio.to_thread(account_of_undos, record, self.hosting.home))

    async def _end_unreadable(self, run_id: str) -> None:
        """End a run whose key this machine lacks. If no worker has the key either, only termination ends it."""
        connection = await self.hosting.connect()
        handle = connection.client.get_workflow_handle(run_id)
        found = await handle.describe()
        if found.workflow_type not in (RUN_WORKFLOW, DEAD_LETTER_WORKFLOW):
            raise UnreadableError(run_id)
        with suppress_if_closed():
            await handle.cancel(reason=f"cancelled by {whoami()}")
            if await connection.has_worker(found.task_queue):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.until_ended(run_id), _UNREADABLE_WIND_UP_S)
            await handle.terminate(reason=f"cancelled by {whoami()}, who lacks its key")


def whoami() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:
        return "operator"
