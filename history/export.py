"""A whole run as one JSON document, and such a document or one from the Temporal UI as an archive again."""

import json
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from google.protobuf.json_format import ParseError
from temporalio.client import Client, WorkflowHistory
from temporalio.converter import PayloadCodec

from ..core.errors import TimewardError
from ..core.outcome import Json
from ..core.protocol import FORMAT_VERSION
from .family import Family, read_family
from .read import read_run
from .result import result_of
from .sources import Archive, NotFoundError

FORMAT = "timeward.run"
_MAX_BYTES = 2_000_000_000
_NOT_A_HISTORY = (ValueError, LookupError, TypeError, AttributeError, RecursionError, ParseError)


async def export_run(client: Client, run_id: str) -> Json:
    """The run with its sub-agents' runs, and every other history that reading those needs."""
    archive = Archive(client=client)
    family = await read_family(archive, await read_run(archive, run_id))
    # A fork asks whether the dead letters that were open at its step have been redriven.
    for entry in family.record.dead_letters - family.dead_letters.keys():
        with suppress(NotFoundError):
            await read_run(archive, entry)
    unwritten = dict(archive.histories)
    document = _document(family, unwritten)
    related = [history.to_json_dict() for history in unwritten.values()]
    return {"format": FORMAT, "version": FORMAT_VERSION, **document, "related": related}


def read_export(path: Path, codec: PayloadCodec | None = None) -> tuple[Archive, str]:
    """The histories in a file, and the ID of the run that it is of."""
    remedy = "give a file from `timeward export`, or a history downloaded from the Temporal UI"
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise TimewardError(f"{path}: the file is over 2 GB; give the run's ID")
        document: Any = json.loads(path.read_bytes())
        if "events" in document and _is_human_readable(document):
            raise TimewardError(f'{path}: a "Human Readable" history cannot be read back; download it as "Encoded"')
        if "events" in document:
            document = {"version": FORMAT_VERSION, "histories": [document]}
        if (version := document["version"]) not in range(1, FORMAT_VERSION + 1):
            raise TimewardError(
                f"{path}: export version {version!r:.20} is not one that this timeward reads; upgrade it"
            )
        histories = list(_histories(document))
        return Archive(histories, codec=codec), histories[0].workflow_id
    except OSError as error:
        raise TimewardError(f"{path}: {error.strerror}; {remedy}") from None
    except _NOT_A_HISTORY as error:
        raise TimewardError(f"{path}: damaged, or not a run's history ({error!r:.100}); {remedy}") from None


def _document(family: Family, unwritten: dict[tuple[str, str], WorkflowHistory]) -> Json:
    record = family.record
    manifest = record.opening and record.opening.manifest
    offered = manifest.offered if manifest else []
    return {
        "id": record.id,
        "result": result_of(record).to_dict(),
        "system": manifest.system_prompt if manifest else "",
        "tools": [{"name": one.name, "description": one.description, "input_schema": one.schema} for one in offered],
        "histories": [unwritten.pop((record.id, execution.id)).to_json_dict() for execution in record.executions],
        "sub_runs": [_document(sub_run, unwritten) for sub_run in family.sub_runs],
    }


def _histories(document: Json) -> Iterator[WorkflowHistory]:
    """All those of an export, its own run's first."""
    if not document["histories"]:
        raise ValueError("it holds no history")
    for history in (*document["histories"], *document.get("related", ())):
        # protobuf writes standard Base64, and reads it with the URL-safe decoder, which warns of that.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            events = WorkflowHistory.from_json("", history).events
        if [event.event_id for event in events] != list(range(1, len(events) + 1)):
            raise ValueError("events are missing or out of order")
        named = events[0].workflow_execution_started_event_attributes.workflow_id
        yield WorkflowHistory(named or document.get("id", "replay"), events)
    for sub_run in document.get("sub_runs", ()):
        yield from _histories(sub_run)


def _is_human_readable(history: Json) -> bool:
    """Whether the UI has written the payloads out as JSON, which loses their exact bytes."""
    started = history["events"][0]["workflowExecutionStartedEventAttributes"]
    return any(not isinstance(payload["data"], str) for payload in started.get("input", {}).get("payloads", ()))
