"""Starting an execution: a new run, the continuation of one that stopped, or a fork."""

import json
import re
from copy import deepcopy
from dataclasses import replace
from uuid import uuid4

from pydantic_core import to_json
from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from ..core import wire
from ..core.conversation import blocks_of
from ..core.digest import digest
from ..core.errors import TimewardError
from ..core.protocol import MAX_TEXT_BYTES, RUN_WORKFLOW, Facets, Origin, Settlement, Start
from ..core.queues import agent_queue
from ..core.state import State
from ..core.terminal import encodable, one_line
from ..core.typed import storable
from ..history.reader import NotFoundError, read_run
from ..history.record import Record
from ..workflows.display import TASK_CHARS
from ..workflows.execution import TASK_TIMEOUT
from ..workflows.payloads import MEMO, pack

_CONTEXT_BYTES = 100_000
_START_BYTES = 1_500_000
_ID_CHARS = 200


def checked_text(text: str, what: str) -> str:
    text = encodable(text)
    if not text.strip():
        raise TimewardError(f"the {what} is empty; say what the agent should do")
    if len(text.encode()) > MAX_TEXT_BYTES or len(json.dumps(text, ensure_ascii=False).encode()) > _START_BYTES:
        raise TimewardError(f"the {what} is over the limit of 1 MB; put the material in a file that a tool can read")
    return text


def checked_id(run: str | None, agent: str) -> str:
    if run is None:
        return f"{re.sub(r'[^A-Za-z0-9_-]+', '-', agent).strip('-') or 'run'}-{uuid4().hex[:8]}"
    if not run.strip() or len(run) > _ID_CHARS or not run.isprintable():
        raise TimewardError(f"a run's ID must be 1 to {_ID_CHARS} printable characters")
    return run


def new_start(agent: str, context: object = None, task: str | None = None) -> Start:
    try:
        spelled = to_json(context)
        context = storable(json.loads(spelled))
    except ValueError as error:
        raise TimewardError(
            f"context is stored with the run, so it must be JSON ({error}); pass live objects as deps"
        ) from None
    if len(spelled) > _CONTEXT_BYTES:
        raise TimewardError("context is over the limit of 100 KB; pass an ID that tools can look up")
    return Start((agent,), uuid4().hex, "" if task is None else checked_text(task, "task"), context)


async def launch(client: Client, run: str, start: Start, queue: str, title: str = "") -> bool:
    """Gives False if the ID is taken, or for a continuation if another has come first."""
    continues = start.origin if start.origin and not start.origin.step else None
    if len(wire.dump(start)) > _START_BYTES + 4 * _CONTEXT_BYTES:
        raise TimewardError("the run's input is over the limit of 1 MB; shorten it")
    if continues and (await client.get_workflow_handle(run).describe()).run_id != continues.execution:
        return False
    try:
        await client.start_workflow(
            RUN_WORKFLOW,
            pack(start),
            id=run,
            task_queue=queue,
            task_timeout=TASK_TIMEOUT,
            request_eager_start=True,
            id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE
            if continues
            else WorkflowIDReusePolicy.REJECT_DUPLICATE,
            memo={MEMO: pack(Facets("/".join(start.agent), one_line(title or start.task, TASK_CHARS)))},
        )
    except WorkflowAlreadyStartedError:
        return False
    return True


async def start_run(client: Client, run: str, start: Start) -> None:
    """On the agent's standing workers."""
    if not await launch(client, run, start, agent_queue(start.agent[0])):
        await taken(client, run, start)


async def taken(client: Client, run: str, start: Start) -> Record | None:
    """The run that has this ID, if any. It is an error unless that is the run which `start` asks for."""
    try:
        record = await read_run(client, run, whole=False)
    except NotFoundError:
        return None
    last = start_of(record)
    if (last.agent, record.task, last.context, last.call) != (start.agent, start.task, start.context, start.call):
        raise TimewardError(f'the ID "{run}" belongs to a run with another task, agent or context; choose another')
    return record


def start_of(record: Record) -> Start:
    if not record.last.start:
        raise TimewardError(f'"{record.id}" is a dead letter, not a run; see `timeward dlq --help`')
    return record.last.start


async def continuation(client: Client, record: Record, message: str | None) -> Start:
    """The same conversation with fresh limits, and how each of its dead letters was settled."""
    last = start_of(record)
    if last.call:
        raise TimewardError(f"{record.id} ran one tool with no model, so there is nothing to continue")
    state = deepcopy(record.ended.state) if record.ended else _state_from(record, last)
    settled: list[Settlement] = []
    for entry, escalated in list(state.letters.items()):
        try:
            letter = await read_run(client, entry)
        except NotFoundError:
            del state.letters[entry]
            continue
        if letter.running and escalated:
            raise TimewardError(
                f"{record.id} waits for an operator; first run `timeward dlq redrive {entry}`, or `dlq discard`"
            )
        if not letter.running and letter.last.letter:
            settled.append(letter.last.settlement or Settlement(entry, letter.last.letter.call, False, ""))
    # A run that never got as far as its first activity has recorded nothing, not even its task.
    task = "\n\n".join(
        filter(None, ("" if record.last.entries else last.task, message and checked_text(message, "message")))
    )
    ends_with_reply = record.transcript.context and record.transcript.context[-1]["role"] == "assistant"
    return Start(
        last.agent,
        uuid4().hex,
        task or ("Go on." if ends_with_reply else ""),
        last.context,
        origin=Origin(record.id, record.last.execution),
        state=state,
        settled=tuple(settled),
    )


def _state_from(record: Record, last: Start) -> State:
    """For a run that was terminated from outside, and so recorded no ending."""
    state = deepcopy(last.state) or State(digest(last.ticket))
    filed = {r.dead_letter: r.decision == "escalate" for r in record.receipts if r.dead_letter}
    return replace(
        state, step=record.step, usage=record.usage, standings=record.standings, letters=state.letters | filed
    )


def fork_start(record: Record, step: int, agent: str) -> Start:
    last = start_of(record)
    first = record.executions[0].start
    earliest = first.state.step + 1 if first and first.state else 1
    if last.call or not earliest <= step <= record.step:
        steps = "no steps of a model" if last.call or record.step < earliest else f"steps {earliest} to {record.step}"
        raise TimewardError(f"{record.id} has {steps}, so it cannot be forked at {step}")
    before, start = Record(record.executions, before_step=step), new_start(agent, last.context)
    state = State(digest(start.ticket), step=step - 1, usage=before.usage, standings=before.standings)
    state.context_tokens = before.transcript.tokens
    path = last.agent if last.agent[0] == agent else start.agent
    return replace(start, agent=path, origin=Origin(record.id, record.last.execution, step), state=state)


def writes_from(record: Record, step: int) -> list[str]:
    """The calls from a step on that may have changed the world. A fork undoes none, and may repeat them."""
    writes = [
        f"{r.tool} in step {r.step} ({'outcome unknown' if r.outcome_unknown else r.failure or r.result})"
        for r in record.receipts
        if r.step >= step
        and r.effect != "read"
        and (r.outcome_unknown or r.exit_code is not None or r.failure in (None, "tool_error", "lock_wait"))
    ]
    if record.opening and not record.ended:
        tools, done = record.opening.manifest.tools, {r.tool_use_id for r in record.receipts if r.result == "ok"}
        for block in blocks_of(record.messages[-2:], "tool_use"):
            if block["id"] not in done and block["name"] in tools and tools[block["name"]].policy.effect != "read":
                writes.append(f"{block['name']} in step {record.step} (outcome unknown)")
    return list(dict.fromkeys(writes))
