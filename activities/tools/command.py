"""Tools that are a command."""

from typing import Any

from ...config.definition import Tool
from ...core.outcome import Json, Outcome
from ...core.template import context_values, fill_argv
from .environment import ToolEnvironment
from .work import Work


class Commands:
    """The runner of `command` tools."""

    def __init__(self, environment: ToolEnvironment) -> None:
        self._environment = environment

    async def run(self, work: Work) -> Outcome:
        argv = argv_of(work.tool, work.arguments, work.run_context)
        return await work.supervised(self._environment.pool, work.command(argv, self._environment))

    async def close(self) -> None:
        pass


def argv_of(tool: Tool, arguments: Json, run_context: Any) -> list[str]:
    template = tool.section.command or []
    return fill_argv(template, arguments | context_values(template, run_context), tool.spec.parameters)
