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
_FRAMEWORKS = {"pydantic_ai": "Pydantic AI", "agents": "OpenAI Agents", "langchain_core": "LangChain"}


def remedy_for_foreign(tool: object) -> str:
    """If this is an object of another agent framework: what to pass in its place."""
    packages = {kind.__module__.partition(".")[0] for kind in type(tool).__mro__}
    if not (framework := next((name for package, name in _FRAMEWORKS.items() if package in packages), None)):
        return ""
    kind = type(tool).__name__
    if "MCP" in kind:
        remedy = 'give the server\'s command or URL, as in Agent(mcp={"NAME": {"command": […]}})'
    elif kind == "Agent":
        remedy = "make it a timeward Agent, and pass its as_tool()"
    elif hasattr(tool, "function"):
        remedy = "pass its plain function, `tool.function`"
    else:
        remedy = (
            "pass the plain function behind each tool, with timeward's @tool in place of that framework's decorator"
        )
    return f"a {kind} of {framework} is not a timeward tool; {remedy}"


class Code:
    """Collects entries for `tools`, and the objects that a file could not hold."""

    def __init__(self, tools: Iterable[ToolLike] = ()) -> None:
        self.entries: dict[str, Json] = {}
        self.objects: dict[str, ToolLike] = {}
        for tool in tools:
            self.add(tool)

    def add(self, tool: ToolLike, *, name: str | None = None, hidden: bool = False) -> str:
        """Add a tool, and those that it names. Returns its name."""
        if remedy := remedy_for_foreign(tool):
            raise TimewardError(remedy)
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
