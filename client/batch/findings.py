"""What a finished run says of the tools and the model that it depends on."""

from dataclasses import dataclass, field

from ...core.attempt import MODEL_ROLES
from ...core.breaker import NO_ANSWER
from ...core.manifest import ON_END_CALL, WAITING_KINDS, server_of
from ...core.outcome import Call
from ...core.receipt import Receipt
from ...history.family import Family
from ...history.record import RunRecord

MODEL = "the model"
_NOT_DEPENDENCIES = ("builtin", "agent", *WAITING_KINDS)


@dataclass(frozen=True)
class Finding:
    """How the last call to one dependency has fared."""

    at: int
    call: Call | None = None
    """Of the agent's own tool. None for the model, an MCP server, or a sub-agent's tool."""
    may_be_its_input: bool = False
    """It timed out, which a slow request does too."""


@dataclass
class Findings:
    """By dependency. A sub-agent's go by `AGENT/TOOL`."""

    answered: dict[str, Finding] = field(default_factory=dict[str, Finding])
    """It, or its fallback."""
    unanswered: dict[str, Finding] = field(default_factory=dict[str, Finding])
    refused: list[str] = field(default_factory=list[str])
    """Those that have failed in a way that waiting does not mend."""
    has_written: bool = False


def findings_of(family: Family) -> Findings:
    findings = Findings()
    for member in family.members:
        record = member.record
        _add_tools(findings, record, prefix="/".join((*record.agent[1:], "")))
        _add_model(findings, record)
        # A sub-agent's run that is no longer kept may have made any write.
        findings.has_written |= len(member.sub_runs) < len(record.sub_runs) or _has_written(member)
    return findings


def _add_tools(findings: Findings, record: RunRecord, prefix: str) -> None:
    tools = record.opening.manifest.tools if record.opening else {}
    last = {receipt.tool: receipt for receipt in record.receipts if receipt.role == "call"}
    for server in {server_of(tool.name) for tool in tools.values() if tool.kind == "mcp"}:
        findings.answered[prefix + server] = Finding(record.executions[0].started_at)
    for name, standing in record.state.standings.items():
        if name in tools and tools[name].kind in _NOT_DEPENDENCIES:
            continue
        if not (receipt := last.get(name)):
            findings.unanswered[prefix + name] = Finding(record.last.started_at)
            continue
        call = None if prefix else record.calls.get((receipt.step, receipt.tool_use_id))
        if standing != "unanswered":
            findings.answered[prefix + name] = Finding(receipt.started_at, call)
        elif _is_an_outage(receipt):
            findings.unanswered[prefix + name] = _unanswered(receipt, call)
        else:
            findings.refused.append(prefix + name)


def _add_model(findings: Findings, record: RunRecord) -> None:
    receipts = [receipt for receipt in record.receipts if receipt.role in MODEL_ROLES]
    if receipts and receipts[-1].result == "ok":
        findings.answered[MODEL] = Finding(receipts[-1].started_at)
    elif receipts and record.stop_reason in ("model_error", "task_timeout") and _is_an_outage(receipts[-1]):
        findings.unanswered[MODEL] = _unanswered(receipts[-1], None)


def _is_an_outage(receipt: Receipt) -> bool:
    ran_out_of_time = receipt.failure == "timeout" and receipt.budget.cut
    return receipt.failure in (*NO_ANSWER, "worker_lost") and not ran_out_of_time


def _unanswered(receipt: Receipt, call: Call | None) -> Finding:
    return Finding(receipt.started_at, call, may_be_its_input=receipt.result == "timed_out")


def _has_written(member: Family) -> bool:
    """Whether a new run for the same task could repeat a write. A sub-agent's own record says what that one did."""
    record = member.record
    tools = record.opening.manifest.tools if record.opening else {}
    receipts = [
        receipt
        for receipt in (*record.receipts, *member.redrives)
        if receipt.role in ("call", "fallback", "redrive") or receipt.tool_use_id.startswith(ON_END_CALL)
        if not (receipt.tool in tools and tools[receipt.tool].kind == "agent")
    ]
    # The tool's author has said that such a failure does nothing, or else the policy would not retry it.
    made = (one.may_have_written and (one.outcome_unknown or one.failure not in NO_ANSWER) for one in receipts)
    return any(made) or any(not write.receipt for its in member.dead_letters.values() for write in its.writes)
