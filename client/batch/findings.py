"""What a finished run says of the tools and the model that it depends on."""

from dataclasses import dataclass, field
from itertools import takewhile

from ...core.attempt import MODEL_ROLES
from ...core.breaker import NO_ANSWER
from ...core.manifest import ON_END_CALL, WAITING_KINDS, Kind, server_of
from ...core.outcome import Call
from ...core.policy import TOO_LONG
from ...core.receipt import Receipt
from ...history.family import Family
from ...history.record import RunRecord

MODEL = "the model"
_SERVER_ERROR = 500
_BAD_REQUESTS = (400, 413, 422)
_NOT_DEPENDENCIES = ("builtin", "agent", *WAITING_KINDS)


@dataclass(frozen=True)
class Finding:
    """How the last call to one dependency has fared."""

    at: int
    call: Call | None = None
    """Of the agent's own tool. None for the model, an MCP server, or a sub-agent's tool."""
    may_be_its_input: bool = False
    """One odd request can fail in this way too, as with a timeout or an HTTP 500."""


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
        _add_tools(findings, record)
        _add_model(findings, record)
        # A sub-agent's run that is no longer kept may have made any write.
        findings.has_written |= len(member.sub_runs) < len(record.sub_runs) or _has_written(member)
    return findings


def retrying_for(family: Family, now_ms: int) -> tuple[str, int] | None:
    """The dependency that an open run, or one of its sub-agents, is retrying, and for how many ms it has failed.

    An attempt that is under way may be going well. Its time does not count, and while it is a write, none does.
    """
    for record in (member.record for member in family.members if member.record.running):
        failed = list(takewhile(lambda receipt: receipt.failure in NO_ANSWER, reversed(record.receipts)))
        if not failed or failed[0].decision != "retry":
            continue
        latest = failed[0]
        name = _name_of(record, MODEL if latest.role in MODEL_ROLES else latest.tool)
        if any(not write.receipt for write in record.writes):
            return name, 0
        until = latest.started_at + latest.duration_ms if record.last.open_activities else now_ms
        return name, until - failed[-1].started_at
    return None


def _name_of(record: RunRecord, dependency: str) -> str:
    return "/".join((*record.agent[1:], dependency))


def _add_tools(findings: Findings, record: RunRecord) -> None:
    tools = record.opening.manifest.tools if record.opening else {}
    standings = record.state.standings
    last = {receipt.tool: receipt for receipt in record.receipts if receipt.role == "call"}
    for server in {server_of(tool.name) for tool in tools.values() if tool.kind == "mcp"}:
        findings.answered[_name_of(record, server)] = Finding(record.executions[0].started_at)
    for server in standings.keys() - tools.keys() - last.keys():
        findings.unanswered[_name_of(record, server)] = Finding(record.last.started_at)
    for tool in last.keys() & tools.keys():
        receipt = last[tool]
        name = _name_of(record, tool)
        call = None if record.agent[1:] else record.calls.get((receipt.step, receipt.tool_use_id))
        is_dependency = tools[tool].kind not in _NOT_DEPENDENCIES
        has_answered = receipt.result == "ok" or bool(receipt.fallback and standings.get(tool) == "fallback")
        if not has_answered and is_dependency and _is_an_outage(receipt):
            findings.unanswered[name] = _unanswered(receipt, call)
            continue
        if is_dependency and (has_answered or receipt.failure == "tool_error"):
            findings.answered[name] = Finding(receipt.started_at, call)
        if not has_answered and _went_without(record, receipt, tools[tool].kind):
            findings.refused.append(name)


def _went_without(record: RunRecord, failed: Receipt, kind: Kind) -> bool:
    """Whether a tool's last failure has left the run without it. Most often a tool that says no has answered."""
    if failed.failure in ("denied", None) or failed.outcome_unknown or record.state.only_errors:
        return True
    return kind != "builtin" and record.state.standings.get(failed.tool) == "unanswered"


def _add_model(findings: Findings, record: RunRecord) -> None:
    receipts = [receipt for receipt in record.receipts if receipt.role in MODEL_ROLES]
    if not receipts:
        return
    last = receipts[-1]
    if last.result == "ok":
        findings.answered[_name_of(record, MODEL)] = Finding(last.started_at)
    elif record.stop_reason in ("model_error", "task_timeout") and (_is_an_outage(last) or _is_locked_out(last)):
        findings.unanswered[_name_of(record, MODEL)] = _unanswered(last, None)


def _is_locked_out(receipt: Receipt) -> bool:
    """Whether the model's API would refuse every task alike, as for a key or a quota that has run out."""
    is_its_own_fault = receipt.status in _BAD_REQUESTS or receipt.reason == TOO_LONG
    return receipt.failure == "permanent" and not is_its_own_fault


def _is_an_outage(receipt: Receipt) -> bool:
    ran_out_of_time = receipt.failure == "timeout" and (receipt.budget.cut or receipt.spared)
    is_server_error = (receipt.status or 0) >= _SERVER_ERROR
    return (receipt.failure in (*NO_ANSWER, "worker_lost") or is_server_error) and not ran_out_of_time


def _unanswered(receipt: Receipt, call: Call | None) -> Finding:
    return Finding(receipt.started_at, call, may_be_its_input=receipt.failure not in ("unavailable", "rate_limited"))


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
