"""The input of an execution: of a new run, of the continuation of one that stopped, or of a fork."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from time import time_ns
from typing import cast
from uuid import uuid4

from pydantic_core import to_json
from temporalio.client import Client
from temporalio.common import RawValue

from ..core import wire
from ..core.digest import ID_CHARS
from ..core.errors import TimewardError
from ..core.journal import Approval, Attached
from ..core.outcome import Json
from ..core.placement import Placement
from ..core.protocol import MAX_TEXT_BYTES, Origin, Parcel, Redriving, Settlement, Start, first_start
from ..core.reading import read_as
from ..core.signals import CORRECTION_BYTES
from ..core.state import State
from ..core.terminal import encodable
from ..core.typed import problems_of, storable, validator_of
from ..history.dead_letters import status_of
from ..history.read import read_run
from ..history.record import RunRecord
from ..history.repeats import redrives_in_doubt
from ..history.sources import NotFoundError, Source
from ..workflows.payloads import pages_of
from .attachments import Attachments

_CONTEXT_BYTES = 100_000
_TEXT_AS_JSON_BYTES = 1_500_000
_SETTLEMENT_BYTES = 250_000
_TASK_CHARS = 2000


class OtherRunError(TimewardError):
    """An ID is taken by a run that is not the one asked for."""


def checked_text(text: object, what: str) -> str:
    """A task or a message in a form that history can hold. Raises `TimewardError` if there is none."""
    if not isinstance(text, str):
        raise TimewardError(
            f"the {what} must be text, not a {type(text).__name__}; pass images and PDFs as attachments"
        )
    text = encodable(text)
    if not text.strip():
        raise TimewardError(f"the {what} is empty; say what the agent should do")
    if len(text.encode()) > MAX_TEXT_BYTES or len(to_json(text)) > _TEXT_AS_JSON_BYTES:
        raise TimewardError(f"the {what} is over the limit of 1 MB; put the material in a file that a tool can read")
    return text


def checked_arguments(arguments: object) -> Json:
    """A call's arguments in a form that history can hold. Raises `TimewardError` if there is none."""
    if not isinstance(arguments, dict):
        raise TimewardError(f"input must be a dict of the tool's arguments, not a {type(arguments).__name__}")
    try:
        return storable(json.loads(to_json(cast(Json, arguments))))
    except ValueError as error:
        raise TimewardError(f"input is stored with the run, so it must be JSON ({error})") from None


def corrected(record: RunRecord, approval: Approval, arguments: object) -> Json:
    """A person's arguments for a pending call. Raises `TimewardError` unless the tool would take them."""
    if record.last.failed_call:
        raise TimewardError(f"{record.id} is a dead letter; deny this, and use `timeward dlq redrive --input`")
    checked = checked_arguments(arguments)
    if len(to_json(checked)) > CORRECTION_BYTES:
        raise TimewardError("input is over the limit of 250 KB")
    spec = record.opening and record.opening.manifest.tools.get(approval.tool)
    if spec and (problem := problems_of(validator_of(spec.schema), read_as(spec.schema, checked))):
        raise TimewardError(f"input does not fit {approval.tool} ({problem}); the call still waits")
    return checked


def id_prefix(agent: str) -> str:
    """How the IDs that are made for an agent's runs begin."""
    return re.sub(r"[^A-Za-z0-9_-]+", "-", agent[:100]).strip("-") or "run"


def checked_id(run_id: object, agent: str) -> str:
    """The given ID if it is a valid one, or else a new one."""
    if run_id is None:
        return f"{id_prefix(agent)}-{uuid4().hex[:8]}"
    if not isinstance(run_id, str) or not run_id.strip() or len(run_id) > ID_CHARS or not run_id.isprintable():
        raise TimewardError(f"a run's ID must be text of 1 to {ID_CHARS} printable characters")
    return run_id


def checked_context(context: object) -> object:
    """A run's context in a form that history can hold. Raises `TimewardError` if there is none."""
    try:
        spelled = to_json(context)
        context = storable(json.loads(spelled))
    except ValueError as error:
        remedy = "pass live objects as deps"
        raise TimewardError(f"context is stored with the run, so it must be JSON ({error}); {remedy}") from None
    if len(spelled) > _CONTEXT_BYTES:
        raise TimewardError("context is over the limit of 100 KB; pass an ID that tools can look up")
    return context


def new_start(agent: str, placement: Placement, *, task: str = "", context: object = None) -> Start:
    now_ms = time_ns() // 1_000_000
    return first_start(
        (agent,), placement, nonce=uuid4().hex, now_ms=now_ms, task=task, context=checked_context(context)
    )


def check_same_run(record: RunRecord, start: Start) -> None:
    """Refuse an ID that is taken, unless by the very run that `start` asks for."""
    last = record.start
    # Only a run's first turn still names what it began with.
    attachments = last.attachments if not last.origin else start.attachments
    theirs = (last.agent, record.task, last.context, last.call, attachments)
    if theirs != (start.agent, start.task, start.context, start.call, start.attachments):
        other = "another task, agent, context or attachment"
        raise OtherRunError(f'the ID "{record.id}" belongs to a run with {other}; choose another')


def awaits_attachments(record: RunRecord) -> bool:
    """Whether the latest execution was given attachments, and has not got as far as showing them to the model."""
    start = record.start
    is_taken = any(isinstance(entry, Attached) for entry in record.last.entries)
    return bool(start.attachments) and not start.rollover and not is_taken


def attachments_left(record: RunRecord) -> Attachments:
    """The attachments that a run's continuation is to take over."""
    if not awaits_attachments(record):
        return Attachments()
    if not record.last.attachments:
        raise TimewardError(f"the attachments of {record.id} never arrived; give them again with a message")
    return Attachments.of(record.last.attachments)


async def continuation(client: Client, record: RunRecord, placement: Placement, message: str | None) -> Start:
    """The same conversation with fresh limits, and how each of its dead letters was settled."""
    last = record.start
    if last.serves:
        raise TimewardError(f"{record.id} served an MCP client, so there is nothing to continue")
    if last.call:
        raise TimewardError(f"{record.id} ran one tool with no model, so there is nothing to continue")
    # A run that never got as far as its first activity has recorded nothing, not even its task.
    unrecorded_task = "" if record.last.activities else last.task
    task = "\n\n".join(filter(None, (unrecorded_task, message)))
    messages = record.conversation.messages
    if not task and messages and messages[-1]["role"] == "assistant":
        task = "Go on."
    dead_letters = await _read_dead_letters(client, record.state.dead_letters)
    return replace(
        new_start(last.agent[0], placement, context=last.context),
        agent=last.agent,
        task=task,
        origin=Origin(record.id, record.last.id),
        state=record.state,
        settlements=_settlements(record, dead_letters),
        redrives=_redrives_in_doubt(dead_letters),
    )


def fork_start(record: RunRecord, step: int, agent: str, placement: Placement) -> Start:
    """A new run with the state that a step of this one found."""
    check_forkable(record, step)
    start = new_start(agent, placement, context=record.start.context)
    before = RunRecord(record.executions, before_step=step)
    state = State(
        start.state.trace,
        step=step - 1,
        usage=before.state.usage,
        standings=before.state.standings,
        in_doubt=before.state.in_doubt,
        saw_mask=before.state.saw_mask,
        only_errors=before.state.only_errors,
        context_tokens=before.conversation.tokens,
        context_bytes=before.state.context_bytes,
    )
    path = record.agent if record.agent[0] == agent else start.agent
    return replace(start, agent=path, origin=Origin(record.id, record.last.id, step), state=state)


def check_forkable(record: RunRecord, step: int) -> None:
    first = record.executions[0].start or record.start
    earliest = first.state.step + 1
    latest = record.state.step
    has_model = not (record.start.call or record.start.serves)
    if not has_model or not earliest <= step <= latest:
        steps = "no steps of a model" if not has_model or latest < earliest else f"steps {earliest} to {latest}"
        raise TimewardError(f"{record.id} has {steps}, so it cannot be forked at {step}")


def imported_fork(start: Start, record: RunRecord, step: int) -> tuple[Start, list[RawValue]]:
    """The input of a fork whose original is not on the server, and the pages that hold its conversation."""
    before = RunRecord(record.executions, before_step=step)
    assert before.opening
    earlier = replace(
        before.opening,
        task=record.task[:_TASK_CHARS],
        messages=before.conversation.messages,
        user_messages=before.conversation.user_messages,
    )
    pages = pages_of(wire.dump(earlier), start.nonce)
    return replace(start, imported=Parcel(start.nonce, len(pages))), pages


async def redriven_writes(source: Source, record: RunRecord, step: int) -> list[str]:
    """The writes of earlier steps that a fork's model would take for failed, though a redrive may have made them."""
    before = RunRecord(record.executions, before_step=step)
    dead_letters = await _read_dead_letters(source, before.state.dead_letters)
    writes = [write for its in dead_letters.values() for write in its.writes if write.may_be_made]
    names = [(record.name_of(write.step, write.began.call, write.began.tool), write.step) for write in writes]
    return list(dict.fromkeys(f"{name} in step {at} (redriven)" for name, at in names))


async def _read_dead_letters(source: Source, entries: Iterable[str]) -> dict[str, RunRecord]:
    """By ID, those of these dead letters that the server still keeps."""
    found: dict[str, RunRecord] = {}
    for entry in entries:
        with suppress(NotFoundError):
            found[entry] = await read_run(source, entry)
    return found


def _redrives_in_doubt(dead_letters: dict[str, RunRecord]) -> tuple[Redriving, ...]:
    """The writes that a redrive is making, or may have made, for a dead letter that is still open."""
    found: list[Redriving] = []
    for entry, its in dead_letters.items():
        if its.running and (digests := redrives_in_doubt(its)):
            found.append(Redriving(entry, digests))
    return tuple(found)


def _settlements(record: RunRecord, dead_letters: dict[str, RunRecord]) -> tuple[Settlement, ...]:
    """Of the run's dead letters that have closed. Those that do not fit one payload wait for the next time."""
    found: list[Settlement] = []
    size = 0
    for dead_letter, escalated in record.state.dead_letters.items():
        if not (its := dead_letters.get(dead_letter)):
            found.append(Settlement(dead_letter=dead_letter, tool="", redriven=False))
            continue
        is_open = status_of(its) == "open"
        if is_open and escalated:
            remedy = f"first run `timeward dlq redrive {dead_letter}`, or `dlq discard`"
            raise TimewardError(f"{record.id} waits for an operator; {remedy}")
        if is_open:
            continue
        closed_from_outside = Settlement(dead_letter=dead_letter, tool=its.failed_call.call.name, redriven=False)
        settlement = next(filter(None, (one.settlement for one in its.executions)), closed_from_outside)
        size += len(wire.dump(settlement))
        if escalated or size <= _SETTLEMENT_BYTES or not found:
            found.append(settlement)
    return tuple(found)
