"""What `timeward check` finds out about an agent that loads: its budgets, what looks wrong, and its MCP servers."""

from dataclasses import dataclass, field

from ..config import advice, sandboxes
from ..config.definition import Definition
from ..config.home import home
from ..core.outcome import Json
lazy from ..activities.admission import Admission
lazy from ..activities.tools.environment import ToolEnvironment
lazy from ..activities.tools.toolbox import Discovery, Toolbox


@dataclass(frozen=True, kw_only=True)
class ServerCheck:
    """What one MCP server has said. Tools go by the names that the model sees."""

    error: str = ""
    """Why it cannot be used."""
    tools: list[str] = field(default_factory=list[str])
    mended: dict[str, list[str]] = field(default_factory=dict[str, list[str]])
    """By tool, what was changed in its schema."""
    left_out: dict[str, str] = field(default_factory=dict[str, str])
    """By tool, why it is not offered."""


@dataclass(frozen=True, kw_only=True)
class Check:
    """The findings about one agent. A sub-agent's servers and their tools go by `AGENT/NAME`."""

    agent: str
    tools: dict[str, Json]
    """Each tool's budget."""
    warnings: list[str]
    withheld: list[str]
    """The variables of this environment that commands do not inherit."""
    confined: dict[str, str]
    """By tool or server, the sandbox that it has here."""
    servers: dict[str, ServerCheck | None]
    """None for one that was not started."""

    @property
    def ok(self) -> bool:
        return not any(server and server.error for server in self.servers.values())


async def check(definition: Definition, *, connect: bool) -> Check:
    found = Check(
        agent=definition.name,
        tools=advice.budgets(definition),
        warnings=list(advice.warnings(definition)),
        withheld=advice.withheld(definition),
        confined={
            (name if member is definition else f"{member.name}/{name}"): sandboxes.label_of(sandbox)
            for member, name, sandbox in sandboxes.confined(definition)
        },
        servers={},
    )
    for member in definition.family:
        prefix = "" if member is definition else f"{member.name}/"
        found.servers.update(dict.fromkeys(prefix + name for name in member.file.mcp))
        if connect and member.file.mcp:
            sandboxes.check_kernel(member, can_ask=True)
            _add(found, await _discover(member, definition), prefix)
    return found


async def _discover(member: Definition, root: Definition) -> Discovery:
    environment = ToolEnvironment(home(), root, deps=None, admission=Admission())
    toolbox = Toolbox(member, environment, keeps_jobs=False)
    try:
        toolbox.prepare()
        return await toolbox.discover()
    finally:
        await toolbox.close()
        await environment.pool.close()


def _add(found: Check, discovery: Discovery, prefix: str) -> None:
    for name, problem in discovery.problems.items():
        found.servers[prefix + name] = ServerCheck(error=problem)
    for name, listing in discovery.listings.items():
        tools = {prefix + own: tool for own, tool in listing.tools.items()}
        found.tools.update(advice.budgets_of(tools))
        found.servers[prefix + name] = ServerCheck(
            tools=list(tools),
            mended={own: tool.offer.mended for own, tool in tools.items() if tool.offer and tool.offer.mended},
            left_out={prefix + own: why for own, why in listing.left_out.items()},
        )
