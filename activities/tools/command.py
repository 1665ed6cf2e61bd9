"""Tools that are a command."""

from ...core.outcome import Outcome
from ...core.template import context_values, fill_argv
from .environment import ToolEnvironment
from .work import Work


class Commands:
    """The runner of `command` tools."""

    def __init__(self, environment: ToolEnvironment) -> None:
        self._environment = environment

    async def run(self, work: Work) -> Outcome:
        tool = work.tool
        template = tool.section.command or []
        values = work.arguments | context_values(template, work.run_context)
        argv = fill_argv(template, values, tool.spec.parameters)
        command = self._environment.command(argv, tool.folder, work.cwd, work.env)
        return await work.supervised(self._environment.pool, command)

    async def close(self) -> None:
        pass
