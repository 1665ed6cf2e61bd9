"""A whole run as one JSON document, and such a document or one from the Temporal UI as histories again."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf.json_format import ParseError
from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload
from temporalio.client import Client, WorkflowHistory

from ..core.errors import TimewardError
from ..core.outcome import Json
from ..core.protocol import FORMAT_VERSION
from .read import NotFoundError, histories, read_run
from .result import result_of

FORMAT = "timeward.run"
_MAX_BYTES = 2_000_000_000


@dataclass(frozen=True)
class Stored:
    """The histories of a run, oldest first. For a fork, also those of its original."""

    histories: list[WorkflowHistory]
    original: "Stored | None" = None


async def fetch_stored(client: Client, run_id: str, execution_id: str | None = None) -> Stored:
    """All that the server keeps of a run. Payloads are decoded, so that it opens without this machine's key."""
    found = [pair async for pair in histories(client, run_id, execution_id)][::-1]
    if codec := client.data_converter.payload_codec:
        for payload in (payload for _, events in found for event in events for payload in _payloads(event)):
            payload.CopyFrom((await codec.decode([payload]))[0])
    first = found[0][0]
    origin = first.start and first.start.origin
    original = None
    if origin and origin.step and not first.version1:
        with suppress(NotFoundError):
            original = await fetch_stored(client, origin.run, origin.execution)
    return Stored([WorkflowHistory(run_id, events) for _, events in found], original)


async def export_run(client: Client, run_id: str) -> Json:
    result = result_of(await read_run(client, run_id)).to_dict()
    stored = await fetch_stored(client, run_id)
    return {"format": FORMAT, "version": FORMAT_VERSION, "id": run_id, "result": result, **_document(stored)}


def read_export(path: Path) -> Stored:
    remedy = "give a file from `timeward export`, or a history downloaded from the Temporal UI"
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise TimewardError(f"{path}: the file is over 2 GB; replay the run by its ID")
        document: Any = json.loads(path.read_bytes())
        if "events" in document:
            return Stored([_history(document)])
        if (version := document["version"]) not in range(1, FORMAT_VERSION + 1):
            raise TimewardError(
                f"{path}: export version {version!r:.20} is not one that this timeward reads; upgrade it"
            )
        return _stored(document)
    except OSError as error:
        raise TimewardError(f"{path}: {error.strerror}; {remedy}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, ParseError) as error:
        raise TimewardError(f"{path}: damaged, or not a run's history ({error!r:.100}); {remedy}") from None


def _document(stored: Stored) -> Json:
    document: Json = {"histories": [history.to_json_dict() for history in stored.histories]}
    if stored.original:
        document["original"] = _document(stored.original)
    return document


def _stored(document: Json) -> Stored:
    if not document["histories"]:
        raise ValueError("it holds no history")
    original = _stored(document["original"]) if "original" in document else None
    return Stored([_history(history) for history in document["histories"]], original)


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
