"""Which workers a run waits for, and what would bring each."""

import shlex
from functools import partial

from ..history.record import RunRecord
from ..history.result import A_WORKER, Wait
from ..worker import places
from ..worker.connection import Connection


async def missing_workers(connection: Connection, record: RunRecord) -> list[Wait]:
    """One `Wait` for each queue that an open run needs and that nobody polls."""
    if not record.running or record.reset:
        return []
    placement = record.placement
    resume = f"`timeward resume {shlex.quote(record.id)}`"
    has_worker = partial(connection.has_worker, stand_ins=not _was_turned_away(record))
    if record.start.serves and not await has_worker(placement.queue):
        remedy = f"it makes no more calls; end it with `timeward cancel {shlex.quote(record.id)}`"
        return [Wait(f"{A_WORKER}: its `timeward mcp` is gone", remedy)]
    if not await has_worker(placement.queue):
        remedy = f"start one with {resume}"
        if placement.standing:
            place = places.recall(connection.home, place=placement.place)
            remedy = f"start one with {_worker_command(place or places.recall(connection.home, queue=placement.queue))}"
        return [Wait(f"{A_WORKER}: no worker is listening on {placement.queue}", remedy)]
    if (queue := record.tool_queue) and not await has_worker(queue, activities=True):
        place = places.recall(connection.home, queue=queue)
        where = f"in {place.workspace}" if place else "on that host, in the workspace where the run began"
        remedy = f"start one with {_worker_command(place)} {where}"
        return [Wait(f"{A_WORKER} that has its files: no worker is listening on {queue}", remedy)]
    queue = record.opening and record.opening.revision_queue
    redirected = any(activity.queue == queue for activity in record.last.open_activities.values())
    if queue and redirected and not await has_worker(queue, activities=True):
        remedy = "start a worker with the newer file; without one, the run soon takes up the tools of those there are"
        return [Wait(f"{A_WORKER} that has its version of the tools", remedy)]
    return []


def _was_turned_away(record: RunRecord) -> bool:
    """Whether the last worker that answered was there for other runs."""
    responses = (activity.response for activity in reversed(record.last.activities.values()))
    last = next(filter(None, responses), None)
    return bool(last and last.turned_away)


def _worker_command(place: places.Place | None) -> str:
    if place and not place.file:
        return "`agent.worker()`"
    return f"`timeward worker {shlex.quote(str(place.file)) if place else 'FILE'}`"
