"""Where one worker stands among the others during a deploy."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from ..core.manifest import ToolSpec
from ..core.placement import revision_queue
from ..core.protocol import Declined, Opening
from ..core.revision import Revision, can_run


@dataclass(frozen=True, kw_only=True)
class Deployment:
    """This worker's revision of the agent, and the queues on which a run can reach that revision."""

    revision: Revision
    uses_local_files: bool
    queue: str | None
    """The agent's queue. None for a worker that serves only runs of its own, and has no others beside it."""
    host_queue: str | None
    has_worker: Callable[[str], Awaitable[bool]]
    """Whether anyone takes activities from a queue."""

    def tool_queue(self, bound_to: str | None = None) -> str | None:
        """Where a run's tools go under this revision. `bound_to` is the host that has the run's files so far."""
        if not self.queue or not self.uses_local_files:
            return None
        return bound_to or self.host_queue

    def revision_queue(self, bound_to: str | None = None) -> str | None:
        return self.queue and revision_queue(self.tool_queue(bound_to) or self.queue, self.revision.digest)

    async def supersedes(self, opening: Opening) -> bool:
        """Whether a run should leave its tools for this worker's."""
        theirs = opening.revision
        if self.revision.digest == theirs.digest or self.revision.is_foreign_to(theirs):
            return False
        started_later = self.revision.started_at > theirs.started_at
        if not self.queue:
            return started_later
        there = self.revision_queue(opening.tool_queue)
        if there and there != self.revision_queue() and not await self.has_worker(there):
            # The deploy has not yet reached the host that has the run's files.
            return False
        if self.revision.is_newer_than(theirs):
            return True
        # Older files on a newer worker are a rollback, but only once the run's own workers are gone.
        return started_later and not (opening.revision_queue and await self.has_worker(opening.revision_queue))

    async def decline(self, opening: Opening, *, fits: bool, stranded: bool) -> Declined | None:
        """Decline an attempt that this worker must not make. `fits` says whether it could, under the run's terms."""
        if await self.supersedes(opening):
            return Declined("take_my_tools", self.revision_queue())
        if fits:
            return None
        # An MCP server can change its tools under one revision. And older tools are better than none.
        same = self.revision.digest == opening.revision.digest
        if (same or stranded) and not self.revision.is_foreign_to(opening.revision):
            return Declined("take_my_tools", self.revision_queue())
        return Declined("find_your_tools")

    def fits(self, own: ToolSpec | None, opening: Opening) -> bool:
        """Whether this worker may run its own version of a tool for a run."""
        recorded = own and opening.manifest.tools.get(own.name)
        return bool(own and recorded and can_run(own, recorded) and not self.revision.is_foreign_to(opening.revision))
