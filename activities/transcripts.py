"""The worker's cache of each execution's context, so that a request carries only what is new."""

import asyncio
from collections import OrderedDict

from temporalio import activity

from ..core.journal import Ended, Entry, source_of
from ..core.outcome import Outcome
from ..core.protocol import Opening, Request
from ..core.transcript import Transcript
from ..history.events import Facts, codec_for, fetch_since
from .models.provider import Encoded

_MOST_EXECUTIONS = 2000
_MOST_BYTES = 300_000_000
_BYTES_A_TOKEN = 12
"""The text, its serialised copy, and the objects around them."""


class Cached:
    def __init__(self, opening: Opening) -> None:
        self.manifest = opening.manifest
        self.transcript = Transcript(opening.context, opening.words)
        self.encoded = Encoded()
        self.batches: dict[int, tuple[Entry, ...]] = {}
        self.outcomes: dict[str, Outcome] = {}
        self.unfolded_bytes = 0
        self.folded_to: str | None = None
        """The last activity whose entries are all folded in."""

    def fold(self, end: int) -> bool:
        """Gives whether this worker has seen all that comes before that place in the journal."""
        transcript = self.transcript
        while transcript.position < end:
            batch = self.batches.get(transcript.position)
            if batch is None or not {source_of(entry) for entry in batch} <= {None, *self.outcomes}:
                return False
            for entry in batch:
                transcript.apply(entry, self.outcomes.get(source_of(entry) or ""))
        return True


class Transcripts:
    def __init__(self) -> None:
        self._cache: OrderedDict[str, Cached] = OrderedDict()

    def opened(self, opening: Opening, request: Request) -> None:
        self._cache[_execution()] = Cached(opening)
        self.note(request)

    def note(self, request: Request) -> None:
        if any(isinstance(entry, Ended) for entry in request.entries):
            self.forget(_execution())
        elif request.entries and (cached := self._cache.get(_execution())):
            cached.batches[request.offset] = request.entries

    def keep(self, outcome: Outcome) -> None:
        if cached := self._cache.get(_execution()):
            cached.outcomes[activity.info().activity_id] = outcome
            cached.unfolded_bytes += len(outcome.text) + sum(len(image["source"]["data"]) for image in outcome.images)

    def forget(self, execution: str) -> Cached | None:
        return self._cache.pop(execution, None)

    async def current(self, request: Request) -> Cached:
        """What this worker has not seen itself, it reads from the execution's history."""
        info, end = activity.info(), request.offset + len(request.entries)
        cached = self._cache.get(_execution())
        if not cached or not cached.fold(end):
            client, run = activity.client(), info.workflow_id or ""
            events = await fetch_since(client, run, _execution(), cached and cached.folded_to)
            facts = Facts(codec_for(client, run))
            for at in range(0, len(events), 500):
                await facts.feed(events[at : at + 500])
                await asyncio.sleep(0)
            cached = cached or (facts.opening and Cached(facts.opening))
            if cached:
                cached.batches |= facts.batches
                cached.outcomes |= facts.outcomes
            if not cached or not cached.fold(end):
                raise LookupError("the run's history has a gap, or was written with another key")
        cached.batches, cached.outcomes, cached.unfolded_bytes, cached.folded_to = {}, {}, 0, info.activity_id
        self._cache[_execution()] = cached
        self._cache.move_to_end(_execution())
        self._evict()
        return cached

    def _evict(self) -> None:
        sizes = [one.transcript.tokens * _BYTES_A_TOKEN + one.unfolded_bytes for one in self._cache.values()]
        total = sum(sizes)
        for size in sizes[:-1]:
            if total <= _MOST_BYTES and len(self._cache) <= _MOST_EXECUTIONS:
                return
            self._cache.popitem(last=False)
            total -= size


def _execution() -> str:
    return activity.info().workflow_run_id or ""
