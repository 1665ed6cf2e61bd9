"""Stand-ins for an agent's own tools. Each keeps its tool's name, schema, budget, policy and approval."""

import inspect
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

from ..config.definition import Tool
from ..config.functions import ToolContext
from ..core.outcome import Json

TIMEOUT = object()
"""As a stand-in: the attempt passes its deadline at once."""


class Hang:
    """As a stand-in: a tool that hangs until it is released. It does not heed its deadline, so it can answer late."""

    def __init__(self) -> None:
        self.calls: list[Json] = []
        self._released = threading.Event()
        self._answer = ""

    def __call__(self, **arguments: Any) -> str:
        self.calls.append(arguments)
        self._released.wait()
        return self._answer

    def release(self, answer: str = "released") -> None:
        self._answer = answer
        self._released.set()


def standing_in(tool: Tool, stand_in: object, time_out: Callable[[ToolContext], None]) -> Tool:
    """A list gives one item for each attempt, and its last from then on."""
    items = list(cast(list[object], stand_in)) if stand_in and isinstance(stand_in, list) else [stand_in]

    def act(timeward_call: ToolContext, **arguments: Any) -> object:
        item = items.pop(0) if len(items) > 1 else items[0]
        if item is TIMEOUT:
            return time_out(timeward_call)
        if isinstance(item, BaseException) or (inspect.isclass(item) and issubclass(item, BaseException)):
            raise item
        return item(**tool.spec.with_defaults(arguments)) if callable(item) else item

    spec = replace(tool.spec, kind="builtin" if tool.spec.kind == "builtin" else "python")
    section = tool.section.model_copy(update={"secrets": {}})
    return replace(tool, spec=spec, function=act, inline=True, section=section, sandbox=None)
