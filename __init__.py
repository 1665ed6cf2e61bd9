"""Long-running LLM agents on Temporal, with a deadline on every wait."""

# Lazy, so that `timeward --help` and a tool's process do not pay for Temporal and the model SDKs.
lazy from .client.agent import Agent
lazy from .client.batch.results import TaskResult
lazy from .client.batch.running import BatchStoppedError
lazy from .client.checking import Check, ServerCheck
lazy from .client.files import Undo
lazy from .client.forking import RepeatsWritesError
lazy from .client.handle import RunHandle
lazy from .client.plugin import AgentPlugin
lazy from .client.runs import Runs
lazy from .client.schedules import Schedule, Schedules
lazy from .config.builtins import Builtin, ask, bash, edit_file, read_file, search, wait, write_file
lazy from .config.code import SubAgent
lazy from .config.functions import ToolContext, tool
lazy from .config.keywords import AgentKeys, ToolKeys
lazy from .config.load import accept_changes
lazy from .core.attempt import Attempt, Role
lazy from .core.budget import Budget, TimeLeft
lazy from .core.errors import (
    InvalidInputError,
    LockWaitError,
    PermanentError,
    RateLimitedError,
    TimewardError,
    ToolError,
    UnavailableError,
)
lazy from .core.events import (
    ApprovalEvent,
    AttemptEvent,
    EndEvent,
    Event,
    NoticeEvent,
    OutputEvent,
    ReceiptEvent,
    StartEvent,
    TextEvent,
    VerdictEvent,
    WaitEvent,
)
lazy from .core.health import Confidence
lazy from .core.journal import Approval, Ended, StopReason, Verdict, Waiting
lazy from .core.messages import Message
lazy from .core.outcome import Call, Failure
lazy from .core.policy import Action, Effect
lazy from .core.protocol import WorkflowResult
lazy from .core.receipt import Receipt, Result
lazy from .core.usage import Usage
lazy from .history.dead_letters import DeadLetter, Status
lazy from .history.listing import RunSummary
lazy from .history.result import RunResult, Wait
lazy from .workflows.child import call_agent

__all__ = [
    "Action",
    "Agent",
    "AgentKeys",
    "AgentPlugin",
    "Approval",
    "ApprovalEvent",
    "Attempt",
    "AttemptEvent",
    "BatchStoppedError",
    "Budget",
    "Builtin",
    "Call",
    "Check",
    "Confidence",
    "DeadLetter",
    "Effect",
    "EndEvent",
    "Ended",
    "Event",
    "Failure",
    "InvalidInputError",
    "LockWaitError",
    "Message",
    "NoticeEvent",
    "OutputEvent",
    "PermanentError",
    "RateLimitedError",
    "Receipt",
    "ReceiptEvent",
    "RepeatsWritesError",
    "Result",
    "Role",
    "RunHandle",
    "RunResult",
    "RunSummary",
    "Runs",
    "Schedule",
    "Schedules",
    "ServerCheck",
    "StartEvent",
    "Status",
    "StopReason",
    "SubAgent",
    "TaskResult",
    "TextEvent",
    "TimeLeft",
    "TimewardError",
    "ToolContext",
    "ToolError",
    "ToolKeys",
    "UnavailableError",
    "Undo",
    "Usage",
    "Verdict",
    "VerdictEvent",
    "Wait",
    "WaitEvent",
    "Waiting",
    "WorkflowResult",
    "accept_changes",
    "ask",
    "bash",
    "call_agent",
    "edit_file",
    "read_file",
    "search",
    "tool",
    "wait",
    "write_file",
]
