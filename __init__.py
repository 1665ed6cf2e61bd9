"""Long-running LLM agents on Temporal, with a deadline on every wait."""

# Lazy, so that `timeward --help` and a tool's process do not pay for Temporal and the model SDKs.
lazy from .client.agent import Agent
lazy from .client.batch.results import TaskResult
lazy from .client.batch.running import BatchStoppedError
lazy from .client.files import Undo
lazy from .client.handle import RunHandle
lazy from .client.plugin import AgentPlugin
lazy from .client.runs import Runs
lazy from .client.schedules import Schedule
lazy from .config.builtins import ask, bash, edit_file, read_file, search, wait, write_file
lazy from .config.functions import ToolContext, tool
lazy from .config.load import accept_changes
lazy from .core.errors import (
    InvalidInputError,
    LockWaitError,
    PermanentError,
    RateLimitedError,
    TimewardError,
    ToolError,
    UnavailableError,
)
lazy from .core.events import Event
lazy from .core.receipt import Receipt
lazy from .history.dead_letters import DeadLetter
lazy from .history.listing import RunSummary
lazy from .history.result import RunResult
lazy from .workflows.child import call_agent

__all__ = [
    "Agent",
    "AgentPlugin",
    "BatchStoppedError",
    "DeadLetter",
    "Event",
    "InvalidInputError",
    "LockWaitError",
    "PermanentError",
    "RateLimitedError",
    "Receipt",
    "RunHandle",
    "RunResult",
    "RunSummary",
    "Runs",
    "Schedule",
    "TaskResult",
    "TimewardError",
    "ToolContext",
    "ToolError",
    "UnavailableError",
    "Undo",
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
