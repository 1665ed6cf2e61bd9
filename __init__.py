"""Long-running LLM agents on Temporal, with a deadline on every wait."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .client.agent import Agent as Agent
    from .client.files import Undo as Undo
    from .client.handle import RunHandle as RunHandle
    from .client.plugin import AgentPlugin as AgentPlugin
    from .client.runs import Runs as Runs
    from .client.schedules import Schedule as Schedule
    from .config.builtins import ask as ask
    from .config.builtins import bash as bash
    from .config.builtins import edit_file as edit_file
    from .config.builtins import read_file as read_file
    from .config.builtins import search as search
    from .config.builtins import wait as wait
    from .config.builtins import write_file as write_file
    from .config.functions import ToolContext as ToolContext
    from .config.functions import tool as tool
    from .config.load import accept_changes as accept_changes
    from .core.errors import InvalidInputError as InvalidInputError
    from .core.errors import LockWaitError as LockWaitError
    from .core.errors import PermanentError as PermanentError
    from .core.errors import RateLimitedError as RateLimitedError
    from .core.errors import TimewardError as TimewardError
    from .core.errors import ToolError as ToolError
    from .core.errors import UnavailableError as UnavailableError
    from .core.events import Event as Event
    from .core.receipt import Receipt as Receipt
    from .history.dead_letters import DeadLetter as DeadLetter
    from .history.listing import RunSummary as RunSummary
    from .history.result import RunResult as RunResult
    from .workflows.child import call_agent as call_agent

# Lazy, so that `timeward --help` and a tool's process do not pay for Temporal and the model SDKs.
_EXPORTS = {
    "client.agent": "Agent",
    "client.files": "Undo",
    "config.load": "accept_changes",
    "client.handle": "RunHandle",
    "client.plugin": "AgentPlugin",
    "client.runs": "Runs",
    "client.schedules": "Schedule",
    "config.builtins": "ask bash edit_file read_file search wait write_file",
    "config.functions": "ToolContext tool",
    "core.errors": "InvalidInputError LockWaitError PermanentError RateLimitedError "
    "TimewardError ToolError UnavailableError",
    "core.events": "Event",
    "core.receipt": "Receipt",
    "history.dead_letters": "DeadLetter",
    "history.listing": "RunSummary",
    "history.result": "RunResult",
    "workflows.child": "call_agent",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = list(_MODULES)  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
