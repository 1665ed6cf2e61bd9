"""Where histories come from: a Temporal server, or an archive such as an export."""

from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client, WorkflowHistory
from temporalio.converter import PayloadCodec, WorkflowSerializationContext
from temporalio.service import RPCError, RPCStatusCode

from ..core.errors import TimewardError


class NotFoundError(TimewardError):
    """The source has nothing under this ID."""

    def __init__(self, run_id: str) -> None:
        super().__init__(f'nothing has the ID "{run_id}"; `timeward runs` and `timeward dlq list` show what there is')


class Archive:
    """Histories that are held in memory.

    With a `client`, it fetches and keeps each one that it is asked for, decoded, so that it opens with no key.
    """

    def __init__(
        self,
        histories: Iterable[WorkflowHistory] = (),
        *,
        codec: PayloadCodec | None = None,
        client: Client | None = None,
    ) -> None:
        self.histories = {(history.workflow_id, _execution_id(history)): history for history in histories}
        """By run and execution."""
        self.codec = codec
        self.client = client
        self._latest: dict[str, str] = {}
        """By run, the execution that was its latest on the server when it was first asked for."""

    async def history(self, run_id: str, execution_id: str | None) -> WorkflowHistory:
        """One execution of a run, or else its latest. Raises `NotFoundError` if there is none."""
        latest = self._latest.get(run_id) if self.client else next(iter(self.held(run_id)), None)
        if found := self.histories.get((run_id, execution_id or latest or "")):
            return found
        if not self.client:
            raise NotFoundError(run_id)
        history = WorkflowHistory(run_id, await fetch_events(self.client, run_id, execution_id))
        for event in history.events:
            # A signal counts only if it was sealed for this run. A sub-agent's result was sealed for that one.
            is_signal = event.HasField("workflow_execution_signaled_event_attributes")
            if codec := codec_for(self.client, run_id) if is_signal else self.client.data_converter.payload_codec:
                for payload in _payloads(event):
                    payload.CopyFrom((await codec.decode([payload]))[0])
        self.histories[run_id, _execution_id(history)] = history
        if not execution_id:
            self._latest[run_id] = _execution_id(history)
        return history

    def held(self, run_id: str, *, before_ms: float = float("inf")) -> list[str]:
        """The executions of a run that are here and began before a time, newest first."""
        begun = {key[1]: _began_ns(history) for key, history in self.histories.items() if key[0] == run_id}
        return sorted((one for one in begun if begun[one] < before_ms * 1e6), key=begun.__getitem__, reverse=True)


Source = Client | Archive


def codec_for(source: Source, run_id: str) -> PayloadCodec | None:
    if isinstance(source, Archive):
        return source.codec
    return source.data_converter.with_context(WorkflowSerializationContext(source.namespace, run_id)).payload_codec


async def fetch_events(source: Source, run_id: str, execution_id: str | None) -> list[HistoryEvent]:
    """Those of one execution, or else of the run's latest. Raises `NotFoundError` if there is none."""
    if isinstance(source, Archive):
        return list((await source.history(run_id, execution_id)).events)
    try:
        return list((await source.get_workflow_handle(run_id, run_id=execution_id).fetch_history()).events)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND and run_id:
            raise
        raise NotFoundError(run_id) from None


async def begun_before(source: Source, run_id: str, ms: int) -> list[str]:
    """The executions of a run that began before a time, newest first. A server may lack the very latest."""
    if isinstance(source, Archive):
        return await begun_before(source.client, run_id, ms) if source.client else source.held(run_id, before_ms=ms)
    quoted = run_id.replace("\\", "\\\\").replace("'", "\\'")
    found = [one async for one in source.list_workflows(f"WorkflowId = '{quoted}'")]
    found.sort(key=lambda one: one.start_time, reverse=True)
    return [one.run_id for one in found if one.start_time.timestamp() * 1000 < ms]


def _beginning(history: WorkflowHistory) -> HistoryEvent:
    """The event from which a history is its execution's own. A reset copies those before it from another."""
    resets = (event for event in reversed(history.events) if event.workflow_task_failed_event_attributes.new_run_id)
    return next(resets, history.events[0])


def _execution_id(history: WorkflowHistory) -> str:
    first = _beginning(history)
    started = first.workflow_execution_started_event_attributes
    return first.workflow_task_failed_event_attributes.new_run_id or started.original_execution_run_id


def _began_ns(history: WorkflowHistory) -> int:
    return _beginning(history).event_time.ToNanoseconds()


def _payloads(message: Any) -> Iterator[Payload]:
    """All that a codec has touched. Search attributes and headers bypass it."""
    if isinstance(message, Payload):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is None or field.name in ("search_attributes", "header"):
            continue
        items: Any = [value] if isinstance(value, Message) else value.values() if hasattr(value, "values") else value
        for item in items:
            if isinstance(item, Message):
                yield from _payloads(item)
