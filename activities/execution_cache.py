"""What a worker knows of each execution that it serves, so that a request carries only what is new."""

import asyncio
from collections import OrderedDict
from dataclasses import replace
from typing import Any

from temporalio import activity

from ..core.conversation import Conversation
from ..core.journal import Ended, Entry, Retooled, source_of
from ..core.media import media_bytes
from ..core.outcome import Outcome
from ..core.protocol import Opening, Request
from ..history.execution import Execution
from ..history.read import read_run, read_tail
from .models.provider import Encoded

_MOST_EXECUTIONS = 2000
_MOST_BYTES = 300_000_000
_BYTES_A_TOKEN = 12
"""The text, its serialised copy, and the objects around them."""


class CachedExecution:
    """One execution's `context`, its openings, and its conversation as far as the journal has been folded."""

    def __init__(self, context: Any, conversation: Conversation) -> None:
        self.context = context
        self.conversation = conversation
        self.encoded = Encoded()
        self.openings: dict[int, Opening] = {}
        self._entries: dict[int, tuple[Entry, ...]] = {}
        self._outcomes: dict[int, Outcome] = {}
        """These three are by activity number."""
        self._unfolded_bytes = 0
        self.folded_to = 0
        """The last call to the model whose entries are folded in. No other activity was open then."""
        self._next = 1

    @property
    def size(self) -> int:
        # Images are few tokens, and many bytes.
        folded = max(self.conversation.tokens * _BYTES_A_TOKEN, 2 * self.encoded.size)
        return folded + self._unfolded_bytes

    def add_request(self, request: Request) -> None:
        if request.number >= self._next:
            self._entries[request.number] = request.entries

    def add_opening(self, number: int, opening: Opening) -> None:
        self.openings[number] = replace(opening, messages=[], user_messages=[])

    def add_outcome(self, number: int, outcome: Outcome) -> None:
        """Keep an attempt's outcome, until the journal says whether it joins the conversation."""
        self._outcomes[number] = outcome
        self._unfolded_bytes += len(outcome.text) + media_bytes(outcome.images)

    def add_history(self, execution: Execution) -> None:
        for number, one in execution.activities.items():
            self.add_request(one.request)
            if one.outcome:
                self.add_outcome(number, one.outcome)
            if one.response and one.response.opening:
                self.add_opening(number, one.response.opening)

    def fold(self, number: int) -> bool:
        """Fold the journal up to a call to the model. Returns False if this worker has not seen all of it."""
        while self._next <= number:
            entries = self._entries.get(self._next)
            if entries is None or not all(map(self._has_source, entries)):
                return False
            for entry in entries:
                self.conversation.apply(entry, self._outcomes.get(source_of(entry) or 0))
            del self._entries[self._next]
            self._next += 1
        if number > self.folded_to:
            self.folded_to = number
            self._outcomes = {later: outcome for later, outcome in self._outcomes.items() if later >= number}
            self._unfolded_bytes = 0
        return True

    def _has_source(self, entry: Entry) -> bool:
        source = source_of(entry)
        return source is None or source in self._outcomes or isinstance(entry, Retooled)


class ExecutionCache:
    """The executions that this worker has served lately. What it has not seen itself, it reads from history."""

    def __init__(self) -> None:
        self._cache: OrderedDict[str, CachedExecution] = OrderedDict()
        self._reading: dict[str, asyncio.Lock] = {}

    def opened(self, request: Request, opening: Opening, context: Any, conversation: Conversation) -> None:
        cached = CachedExecution(context, conversation)
        cached.add_request(request)
        cached.add_opening(request.number, opening)
        self._keep(cached)

    def observe(self, request: Request) -> None:
        if any(isinstance(entry, Ended) for entry in request.entries):
            self.forget(_execution_id())
        elif cached := self._cache.get(_execution_id()):
            cached.add_request(request)

    def forget(self, execution_id: str) -> None:
        self._cache.pop(execution_id, None)

    async def of(self, request: Request, *, folded: bool = False) -> CachedExecution:
        """The execution that a request belongs to. If `folded`, its conversation is up to date."""

        def is_ready(cached: CachedExecution) -> bool:
            return request.opening in cached.openings and (not folded or cached.fold(request.number))

        execution_id = _execution_id()
        cached = self._cache.get(execution_id)
        opening = cached and cached.openings.get(request.opening)
        if opening and opening.revision.digest != request.revision:
            # This worker's try at the opening is not the one that history has.
            self.forget(execution_id)
            cached = None
        if not cached or not is_ready(cached):
            # Calls that run side by side all miss at once.
            try:
                async with self._reading.setdefault(execution_id, asyncio.Lock()):
                    cached = self._cache.get(execution_id)
                    if not cached or not is_ready(cached):
                        cached = self._cache[execution_id] = await _read(cached)
            finally:
                self._reading.pop(execution_id, None)
            if not is_ready(cached):
                raise LookupError("the run's history has a gap, or was written with another key")
        self._keep(cached)
        return cached

    def _keep(self, cached: CachedExecution) -> None:
        self._cache[_execution_id()] = cached
        self._cache.move_to_end(_execution_id())
        total = sum(one.size for one in self._cache.values())
        while len(self._cache) > 1 and (total > _MOST_BYTES or len(self._cache) > _MOST_EXECUTIONS):
            total -= self._cache.popitem(last=False)[1].size


async def _read(cached: CachedExecution | None) -> CachedExecution:
    """Bring a cached execution up to date from history, or read one that is not cached."""
    client = activity.client()
    run_id = activity.info().workflow_id or ""
    execution = await read_tail(client, run_id, _execution_id(), cached and cached.folded_to)
    if not cached:
        subject = execution.start or execution.failed_call
        if not subject or not (opening := execution.opening):
            raise LookupError("the run's history was written with another key")
        conversation = Conversation(opening.messages, opening.user_messages)
        if opening.borrowed and execution.start and execution.start.origin:
            earlier = await read_run(client, run_id, execution.start.origin.execution, whole=False)
            conversation = earlier.conversation.copy()
        cached = CachedExecution(subject.context, conversation)
    cached.add_history(execution)
    return cached


def _execution_id() -> str:
    return activity.info().workflow_run_id or ""
