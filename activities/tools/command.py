"""Tools that are a command."""

from ...core.outcome import Outcome
from ...core.template import fill_argv
from .shared import Shared
from .work import Work


class Commands:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared

    async def run(self, work: Work) -> Outcome:
        tool = work.tool
        argv = fill_argv(tool.section.command or (), work.arguments, tool.spec.parameters)
        return await work.supervised(self._shared.pool, self._shared.command(argv, tool.folder, work.cwd, work.env))

    async def close(self) -> None:
        pass
