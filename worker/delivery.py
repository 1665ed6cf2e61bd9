"""Getting an activity's response to Temporal, even if it is too large for a payload or the server is briefly away."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial
from time import monotonic

from temporalio import activity
from temporalio.common import RawValue
from temporalio.service import RPCError

from ..activities.running import RunningAttempt
from ..core.journal import Attempted
from ..core.outcome import Outcome
from ..core.protocol import Request, Response
from ..history.read import OUTAGE
from ..workflows.payloads import PAGE_SIGNAL, OrdinaryFailureError, pack, paginate
from .heartbeat import own_handle

_MESSAGE_CHARS = 600
_CONFIRMED_WITHIN_S = 1
_RPC_TIMEOUT = timedelta(seconds=2)
_Key = tuple[str, str, str, int]
"""An execution, and a call's ID, tool and attempt."""


async def send_pages(response: Response, until: Callable[[], float] = lambda: 0) -> RawValue:
    """Signal all but the last page of a response, and return that one. Most responses are one page."""
    *pages, last = paginate(response, response.address)
    info = activity.info()
    for page in pages:
        handle = activity.client().get_workflow_handle(info.workflow_id or "", run_id=info.workflow_run_id)
        await _despite_outage(partial(handle.signal, PAGE_SIGNAL, page), until)
    return last


class Deliveries:
    """Sends an attempt's response again until its receipt shows that it has arrived.

    The SDK gives a response up after ten seconds of outage, though Temporal would take it until the lease ends.
    """

    def __init__(self) -> None:
        self._unconfirmed: dict[_Key, asyncio.TimerHandle] = {}
        self._resending: set[asyncio.Task[None]] = set()

    async def deliver(self, request: Request, response: Response, running: RunningAttempt) -> RawValue:
        """Return the activity's result, or for a failed attempt raise it, so that the activity is red in the UI."""
        outcome = response.outcome
        if outcome and not outcome.ok:
            failure = OrdinaryFailureError(_message(outcome), pack(response), type=outcome.failure or "cancelled")
            self._insure(request, running, partial(own_handle().fail, failure, rpc_timeout=_RPC_TIMEOUT))
            raise failure
        result = await send_pages(response, lambda: running.lease)
        if outcome:
            self._insure(request, running, partial(own_handle().complete, result, rpc_timeout=_RPC_TIMEOUT))
        return result

    def confirm(self, request: Request) -> None:
        """Stop minding the responses whose receipts this request carries."""
        for entry in request.entries:
            if isinstance(entry, Attempted):
                receipt = entry.receipt
                key = (request.execution, receipt.tool_use_id, receipt.tool, receipt.attempt)
                if timer := self._unconfirmed.pop(key, None):
                    timer.cancel()

    async def close(self, *, wait: bool) -> None:
        """Stop. With `wait`, first see each response arrive, or its lease end."""
        while wait and (self._unconfirmed or self._resending):
            await asyncio.sleep(0.02)
        for pending in (*self._unconfirmed.values(), *self._resending):
            pending.cancel()

    def _insure(self, request: Request, running: RunningAttempt, send: Callable[[], Awaitable[None]]) -> None:
        """Plan to send a response again, unless its receipt is seen first."""
        attempt = running.attempt
        if attempt.check_only or running.halted == "worker_lost":
            return
        key = (request.execution, attempt.call.id, attempt.call.name, attempt.number)

        def begin_resending() -> None:
            self._unconfirmed.pop(key, None)
            task = asyncio.create_task(_resend(send, running.lease))
            self._resending.add(task)
            task.add_done_callback(self._resending.discard)

        self._unconfirmed[key] = asyncio.get_running_loop().call_later(_CONFIRMED_WITHIN_S, begin_resending)


async def _resend(send: Callable[[], Awaitable[None]], lease: float) -> None:
    try:
        await _despite_outage(send, lambda: lease)
    except RPCError:
        # Most often the server has the response already, and another worker has seen its receipt.
        return


async def _despite_outage(send: Callable[[], Awaitable[None]], until: Callable[[], float]) -> None:
    while True:
        try:
            return await send()
        except RPCError as error:
            if error.status not in OUTAGE or monotonic() > until():
                raise
            await asyncio.sleep(0.1)


def _message(outcome: Outcome) -> str:
    message = outcome.text.partition("\n")[0][:_MESSAGE_CHARS]
    if outcome.tail and outcome.tail != message:
        message += f"\n{outcome.tail[-_MESSAGE_CHARS:]}"
    return message
