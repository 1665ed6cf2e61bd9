"""Runs on a schedule, which is one of Temporal's own."""

import asyncio
from collections.abc import Generator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from temporalio import client as temporal
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode
from tzlocal import get_localzone_name

from ..config.definition import Definition
from ..core.duration import exact_duration, parse_duration
from ..core.errors import TimewardError
from ..core.placement import Placement
from ..core.protocol import RUN_WORKFLOW, Memo
from ..core.terminal import one_line
from ..workflows.clock import TASK_TIMEOUT
from ..workflows.page import TASK_CHARS, about_run, run_summary
from ..workflows.payloads import MEMO, pack, unpack
from . import starts
from .hosting import Hosting
from .service import has_standing_worker

_ID_CHARS = 150
_PATIENCE_S = 5


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A schedule as it stands. Times are in ISO 8601, in its own zone."""

    id: str
    agent: str
    task: str
    when: str
    tz: str
    paused: bool = False
    next_times: list[str] = field(default_factory=list[str])
    recent_runs: list[str] = field(default_factory=list[str])
    """Their IDs, the latest last."""
    has_worker: bool = False


@dataclass(frozen=True)
class _Stored:
    """What a schedule's memo holds."""

    schedule: Schedule
    placement: Placement


class Schedules:
    """The schedules on one Temporal server. Their runs go to standing workers."""

    def __init__(self, hosting: Hosting) -> None:
        self._hosting = hosting

    async def add(
        self,
        agent: Definition,
        task: str,
        *,
        cron: str | None = None,
        every: str | None = None,
        tz: str | None = None,
        id: str | None = None,
        context: Any = None,
    ) -> Schedule:
        """Run a task at the times of a cron line, in the zone `tz` or this machine's, or else `every` so long."""
        zone = _zone_named(tz)
        spec, when = _spec_of(cron, every, zone, has_zone=tz is not None)
        id = starts.checked_id(id, agent.name)
        if len(id) > _ID_CHARS:
            raise TimewardError(f"a schedule's ID can have {_ID_CHARS} characters")
        task = starts.checked_text(task, "task")
        placement = await self._hosting.standing_placement_for(agent)
        start = replace(starts.new_start(agent.name, placement, task=task, context=context), schedule=id)
        schedule = Schedule(id=id, agent=agent.name, task=one_line(task, TASK_CHARS), when=when, tz=zone)
        action = temporal.ScheduleActionStartWorkflow(
            RUN_WORKFLOW,
            pack(start),
            id=id,
            task_queue=placement.queue,
            task_timeout=TASK_TIMEOUT,
            memo={MEMO: pack(Memo(agent=agent.name, task=schedule.task))},
            static_summary=run_summary(agent.name, schedule.task),
            static_details=about_run("ID"),
        )
        policy = temporal.SchedulePolicy(overlap=temporal.ScheduleOverlapPolicy.SKIP)
        client = await self._client()
        with _refusals(id):
            memo = {MEMO: pack(_Stored(schedule, placement))}
            await client.create_schedule(id, temporal.Schedule(action, spec, policy), memo=memo)
        schedule = await self.get(id)
        if not schedule.next_times:
            await self.remove(id)
            raise TimewardError(f'"{when}" names no time that will come')
        with suppress(TimeoutError):
            # The server's list lags behind.
            async with asyncio.timeout(_PATIENCE_S):
                while id not in await self._ids():
                    await asyncio.sleep(0.1)
        return schedule

    async def get(self, id: str) -> Schedule:
        found = await self._describe(id)
        try:
            stored = unpack(_Stored, (await found.memo_value(MEMO, type_hint=RawValue)).payload)
        except KeyError, ValueError:
            raise TimewardError(f"the schedule {id} is not timeward's, or was written with another key") from None
        zone = ZoneInfo(stored.schedule.tz)
        return replace(
            stored.schedule,
            paused=found.schedule.state.paused,
            next_times=[at.astimezone(zone).isoformat() for at in found.info.next_action_times[:3]],
            recent_runs=_runs_of(found),
            has_worker=await has_standing_worker(self._hosting, stored.placement),
        )

    async def list(self) -> list[Schedule]:
        found: list[Schedule] = []
        for id in sorted(await self._ids()):
            with suppress(TimewardError):
                found.append(await self.get(id))
        return found

    async def pause(self, id: str) -> None:
        """Stop it from firing. A run that has begun goes on."""
        await (await self._handle(id)).pause()

    async def unpause(self, id: str) -> None:
        await (await self._handle(id)).unpause()

    async def remove(self, id: str) -> None:
        """Its runs stay, and one that has begun goes on."""
        await (await self._handle(id)).delete()

    async def trigger(self, id: str) -> str:
        """Fire it now, and return the run's ID. Raises `TimewardError` while its last run is running."""
        handle = await self._handle(id)
        before = await self._describe(id)
        if before.info.recent_actions:
            # A run's ID is the schedule's with the time in seconds.
            since = datetime.now(UTC) - before.info.recent_actions[-1].started_at
            await asyncio.sleep(min(1, 1 - since.total_seconds()))
        await handle.trigger()
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_S):
                while (after := await self._describe(id)).info.num_actions == before.info.num_actions:
                    if after.info.num_actions_skipped_overlap > before.info.num_actions_skipped_overlap:
                        raise TimewardError(f"{id} did not fire: its last run, {_runs_of(after)[-1]}, is still running")
                    await asyncio.sleep(0.05)
                return _runs_of(after)[-1]
        raise TimewardError(f"{id} was triggered, but has not fired yet; see `timeward schedule list`")

    async def _client(self) -> temporal.Client:
        return (await self._hosting.connect()).client

    async def _ids(self) -> set[str]:
        return {entry.id async for entry in await (await self._client()).list_schedules()}

    async def _handle(self, id: str) -> temporal.ScheduleHandle:
        """That of a schedule which exists, and is one of timeward's."""
        action = (await self._describe(id)).schedule.action
        if not isinstance(action, temporal.ScheduleActionStartWorkflow) or action.workflow != RUN_WORKFLOW:
            raise TimewardError(f"the schedule {id} is not timeward's")
        return (await self._client()).get_schedule_handle(id)

    async def _describe(self, id: str) -> temporal.ScheduleDescription:
        with _refusals(id):
            return await (await self._client()).get_schedule_handle(id).describe()


def _runs_of(found: temporal.ScheduleDescription) -> list[str]:
    actions = (result.action for result in found.info.recent_actions)
    return [one.workflow_id for one in actions if isinstance(one, temporal.ScheduleActionExecutionStartWorkflow)]


def _zone_named(tz: str | None) -> str:
    if tz is None:
        return get_localzone_name() or "UTC"
    if zone := next((zone for zone in available_timezones() if zone.lower() == tz.strip().lower()), None):
        return zone
    raise TimewardError(f'no time zone "{tz}"; write one such as Europe/Paris or UTC')


def _spec_of(cron: str | None, every: str | None, zone: str, *, has_zone: bool) -> tuple[temporal.ScheduleSpec, str]:
    """The times, and how to show them."""
    if (cron is None) == (every is None):
        raise TimewardError('give either cron, such as "0 9 * * *", or every, such as 30m')
    if cron is not None:
        cron = " ".join(cron.split())
        if len(cron.split()) != 5 and not cron.startswith("@"):
            raise TimewardError(
                f'"{cron}" is no cron line; write minute, hour, day, month and weekday, as in "0 9 * * *"'
            )
        return temporal.ScheduleSpec(cron_expressions=_as_cron_means(cron), time_zone_name=zone), cron
    if has_zone:
        raise TimewardError("a time zone goes with cron, and would do nothing with every")
    try:
        ms = parse_duration(str(every))
    except ValueError as error:
        raise TimewardError(f"every: {error}") from None
    if ms < 1000 or ms % 1000:
        raise TimewardError("every must be whole seconds, and 1s or more")
    interval = temporal.ScheduleIntervalSpec(timedelta(milliseconds=ms))
    return temporal.ScheduleSpec(intervals=[interval]), f"every {exact_duration(ms)}"


def _as_cron_means(line: str) -> list[str]:
    """Cron fires on either a day or a weekday that it is given, and Temporal only where both hold."""
    fields = line.split()
    if len(fields) != 5 or fields[2].startswith(("*", "?")) or fields[4].startswith(("*", "?")):
        return [line]
    minute, hour, day, month, weekday = fields
    return [f"{minute} {hour} {day} {month} *", f"{minute} {hour} * {month} {weekday}"]


@contextmanager
def _refusals(id: str) -> Generator[None]:
    """Put the server's refusals in our words."""
    try:
        yield
    except temporal.ScheduleAlreadyRunningError:
        raise TimewardError(f'there is a schedule "{id}" already; remove it, or choose another ID') from None
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND:
            raise TimewardError(f'no schedule "{id}"; `timeward schedule list` shows them') from None
        if error.status == RPCStatusCode.INVALID_ARGUMENT:
            raise TimewardError(f"its cron line or interval is not valid ({error.message})") from None
        raise
