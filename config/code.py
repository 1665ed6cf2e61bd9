"""The layer that Python code adds to a definition: `@tool` functions, built-in tools and sub-agents."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, cast

from ..core.errors import TimewardError
from ..core.outcome import Json
from .builtins import Builtin
from .definition import Definition
from .functions import Function, keys_of


@dataclass(frozen=True)
class SubAgent:
    """An agent as another's tool. `Agent.as_tool` makes one."""

    definition: Definition
    keys: Json = field(default_factory=Json)


ToolLike = Function | Builtin | SubAgent


class Code:
    """Collects entries for `tools`, and the objects that a file could not hold."""

    def __init__(self, tools: Iterable[ToolLike] = ()) -> None:
        self.entries: dict[str, Json] = {}
        self.objects: dict[str, ToolLike] = {}
        for tool in tools:
            self.add(tool)

    def add(self, tool: ToolLike, *, name: str | None = None, hidden: bool = False) -> str:
        """Add a tool, and those that it names. Returns its name."""
        if isinstance(tool, Builtin):
            own_name = tool.name
            keys = {"builtin": tool.name, **tool.keys}
        elif isinstance(tool, SubAgent):
            own_name = tool.definition.name
            keys = dict(tool.keys)
        elif callable(tool):
            own_name = getattr(tool, "__name__", type(tool).__name__)
            keys = keys_of(tool)
        else:
            raise TimewardError(f"{tool!r:.60} is not a tool; pass a function, a built-in tool or agent.as_tool()")
        own_name = str(keys.pop("name", own_name))
        name = name or own_name
        if name in self.objects:
            if self.objects[name] != tool:
                raise TimewardError(f'two tools are named "{name}"; give one another with @tool(name=…)')
            if not hidden and "hidden" not in keys:
                self.entries[name].pop("hidden", None)
            return name
        self.objects[name] = tool
        self.entries[name] = keys = {"hidden": True, **keys} if hidden else keys
        self.link(keys, "fallback", "reset")
        if isinstance(keys.get("approval"), dict):
            keys["approval"] = self.link(dict(cast(Json, keys["approval"])), "tool")
        return name

    def link(self, keys: Json, *names: str) -> Json:
        """Where a key holds a tool in place of its name, add the tool, unseen by the model."""
        for key in names:
            target: Any = keys.get(key)
            if target is not None and not isinstance(target, str):
                keys[key] = self.add(target, hidden=True)
        return keys
