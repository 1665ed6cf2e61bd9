"""A whole run as one JSON document, and such a document or one from the Temporal UI as histories again."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.json_format import ParseError
from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload
from temporalio.client import Client, WorkflowHistory

from ..core.errors import TimewardError
from ..core.outcome import Json
from .reader import histories
from .record import Record
from .result import result_of

FORMAT, VERSION = "timeward.run", 1
_MAX_BYTES = 2_000_000_000


async def export_run(client: Client, run: str) -> Json:
    """Payloads are decoded, so that the document opens without this machine's key."""
    executions, codec = (
        [execution async for execution in histories(client, run)][::-1],
        client.data_converter.payload_codec,
    )
    documents: list[Json] = []
    for _, events in executions:
        if codec:
            for payload in (payload for event in events for payload in _payloads(event)):
                payload.CopyFrom((await codec.decode([payload]))[0])
        documents.append(WorkflowHistory(run, events).to_json_dict())
    result = result_of(Record([facts for facts, _ in executions]))
    return {"format": FORMAT, "version": VERSION, "id": run, "result": result.to_dict(), "histories": documents}


def read_export(path: Path) -> list[WorkflowHistory]:
    remedy = "give a file from `timeward export`, or a history downloaded from the Temporal UI"
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise TimewardError(f"{path}: the file is over 2 GB; replay the run by its ID")
        document: Any = json.loads(path.read_bytes())
        if "events" not in document and (version := document["version"]) != VERSION:
            raise TimewardError(
                f"{path}: export version {version!r:.20} is not one that this timeward reads; upgrade it"
            )
        found = [_history(one) for one in ([document] if "events" in document else document["histories"])]
    except OSError as error:
        raise TimewardError(f"{path}: {error.strerror}; {remedy}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, ParseError) as error:
        raise TimewardError(f"{path}: damaged, or not a run's history ({error!r:.100}); {remedy}") from None
    if not found:
        raise TimewardError(f"{path}: it holds no history; {remedy}")
    return found


def _history(document: Json) -> WorkflowHistory:
    events = WorkflowHistory.from_json("", document).events
    if [event.event_id for event in events] != list(range(1, len(events) + 1)):
        raise ValueError("events are missing or out of order")
    return WorkflowHistory(events[0].workflow_execution_started_event_attributes.workflow_id or "replay", events)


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
