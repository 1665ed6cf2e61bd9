"""A run as users see it."""

from dataclasses import dataclass, field
from typing import Any, Generic

from typing_extensions import TypeVar

from ..core import wire
from ..core.conversation import Message, blocks_of
from ..core.health import Confidence, confidence
from ..core.journal import Approval
from ..core.outcome import Json
from ..core.receipt import MODEL_ROLES, Receipt
from ..core.state import StopReason
from ..core.typed import parse_answer
from ..core.usage import Usage
from .record import Record

Output = TypeVar("Output", default=Any)


@dataclass(frozen=True)
class RunResult(Generic[Output]):
    """A run as it stands. `stop_reason` is None while it runs."""

    id: str
    stop_reason: StopReason | None
    output: Output
    """The final answer: text, or with an output type its value, which is None unless the run ended in `end_turn`."""
    steps: int
    confidence: Confidence
    usage: Usage
    messages: list[Message] = field(repr=False)
    receipts: list[Receipt] = field(repr=False)
    model_receipts: list[Receipt] = field(repr=False)
    pending_approvals: list[Approval]
    agent: str = ""
    task: str = field(default="", repr=False)
    error: str = ""
    dead_letters: list[str] = field(default_factory=list[str])
    sub_runs: list[str] = field(default_factory=list[str])
    forked_from: Json | None = None
    started_at: int = 0
    ended_at: int | None = None

    def to_dict(self) -> Json:
        """What `--json` prints."""
        return {**wire.plain(self), "messages": self.messages}


def result_of(record: Record) -> RunResult[Any]:
    # Calls that overlap finish in any order; their receipts are given in call order.
    places = {block["id"]: place for place, block in enumerate(blocks_of(record.messages, "tool_use"))}
    tools = [receipt for receipt in record.receipts if receipt.role not in MODEL_ROLES]
    tools.sort(key=lambda receipt: (receipt.step, places.get(receipt.tool_use_id, 0)))
    output: Any = record.output
    if (
        record.opening
        and record.opening.manifest.output_schema is not None
        and not (record.last.start and record.last.start.call)
    ):
        output = parse_answer(output) if record.stop_reason == "end_turn" else None
    origin, still_open = record.forked_from, list(record.ended.state.letters if record.ended else ())
    closed = "" if record.running else f"the workflow was {record.last.closed} from outside"
    if record.last.closed in ("failed", "completed"):
        closed = "its worker has another key than this process; give both the same TIMEWARD_ENCRYPTION_KEY"
    return RunResult(
        id=record.id,
        stop_reason=record.stop_reason,
        output=output,
        steps=record.step,
        confidence=confidence(record.standings.values()),
        usage=record.usage,
        messages=record.messages,
        receipts=tools,
        model_receipts=[receipt for receipt in record.receipts if receipt.role in MODEL_ROLES],
        pending_approvals=record.pending_approvals,
        agent="/".join(record.agent),
        task=record.task,
        error=record.ended.error if record.ended else closed,
        dead_letters=list(dict.fromkeys([*filter(None, (r.dead_letter for r in tools)), *still_open])),
        sub_runs=[child for facts in record.executions for child in facts.children],
        forked_from={"run": origin.run, "step": origin.step} if origin else None,
        started_at=record.executions[0].started_at,
        ended_at=None if record.running else record.last.last_event_at,
    )
