"""A tool's attempt as admission sees it, and the turns of sub-agents, which outlast the activity that gets them."""

import asyncio
import json
from contextlib import ExitStack, suppress
from dataclasses import replace
from time import monotonic

from temporalio import activity
from temporalio.client import Client

from ...config.definition import Definition, Tool
from ...core.breaker import Asker
from ...core.digest import digest
from ...core.errors import TimewardError
from ...core.outcome import Outcome
from ...core.template import CONTEXT
from ...history.read import until_closed
from ..admission import Admission, Applicant
from ..running import RunningAttempt

_TO_BEGIN_S = 30
_LOOK_EVERY_S = 0.1


def applicant_of(agent: Definition, tool: Tool, running: RunningAttempt, run_context: object) -> Applicant:
    attempt = running.attempt
    user = "" if run_context is None else digest(json.dumps(run_context, sort_keys=True))
    knows_users = bool(user) and (tool.spec.takes_context or f"{{{CONTEXT}" in repr(tool.section))
    return Applicant(
        dependency=(agent.name, "tool", tool.spec.name),
        asker=Asker(running.run_id, user, digest(json.dumps(attempt.call.input, sort_keys=True))),
        quotas=tool.quotas,
        patience_s=attempt.budget.soft_ms / 1000,
        # What a built-in tool does is up to the model, so one call says nothing of the next.
        has_breaker=tool.spec.kind != "builtin",
        account=user if knows_users else "",
    )


class SubAgentTurns:
    """Holds the turn of each sub-agent that this worker has admitted, until its run has ended."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._holding: set[asyncio.Task[None]] = set()

    async def take(self, applicant: Applicant, running: RunningAttempt, sub_run: str) -> Outcome:
        # Each level has its own slots, or sub-agents could hold all those that their own sub-agents wait for.
        level = len(running.attempt.above)
        quotas = [
            one if one.period_ms else replace(one, owner=f"{one.owner}, level {level}") for one in applicant.quotas
        ]
        arrived = monotonic()
        with ExitStack() as held:
            refusal = await self._admission.admit(replace(applicant, quotas=quotas), running, held)
            if not refusal:
                turn = held.pop_all()
                task = asyncio.create_task(_until_ended(activity.client(), sub_run))
                self._holding.add(task)
                task.add_done_callback(self._holding.discard)
                task.add_done_callback(lambda _: turn.close())
        return replace(refusal or Outcome(), queued_ms=round((monotonic() - arrived) * 1000))

    async def close(self) -> None:
        for task in self._holding:
            task.cancel()
        await asyncio.gather(*self._holding, return_exceptions=True)


async def _until_ended(client: Client, run_id: str) -> None:
    """Wait for a run that is about to be started. Its caller may be cancelled first."""
    deadline = monotonic() + _TO_BEGIN_S
    while monotonic() < deadline:
        with suppress(TimewardError):
            return await until_closed(client, run_id)
        await asyncio.sleep(_LOOK_EVERY_S)
    return None
