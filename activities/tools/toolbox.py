"""One attempt at a tool of any kind: validate, wait for its turn, fetch secrets, fence, run, classify, scrub."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from ...config.definition import Definition, Tool
from ...config.sandboxes import account_of_sandboxes
from ...core.budget import PREPARATION_MS, Budget
from ...core.classify import is_shortage
from ...core.errors import InvalidInputError, TimewardError, ToolError, UnavailableError
from ...core.manifest import server_of
from ...core.mask import MASK_NOTE
from ...core.outcome import TAIL_CHARS, Outcome
from ...core.scrub import scrub
from ..capture import OutputRules
from ..endings import failed_in_worker, raised, with_last_output
from ..ladder import unless_halted
from ..proxies import check_proxies
from ..running import RunningAttempt
from ..workspace.watcher import Family, Watcher
from .builtins import Builtins
from .checks import SchemaCheck, by_rules
from .command import Commands
from .environment import ToolEnvironment
from .mcp_listing import Listing
from .python import Functions
from .rulings import ruling_on
from .turns import SubAgentTurns, applicant_of
from .work import Runner, Work

if TYPE_CHECKING:
    from .mcp import McpServer

_LOOKING_AROUND = Budget(soft_ms=10_000, grace_ms=500, hard_ms=11_000)
_SURROUNDINGS_CHARS = 250_000
_SHORTAGE_S = PREPARATION_MS * 0.6 / 1000
"""How long an attempt waits for descriptors, processes or memory to come free."""


@dataclass(frozen=True)
class Preparation:
    """What the worker does for an attempt before its tool begins."""

    fence: Callable[[], Awaitable[None]]
    """Returns once Temporal has confirmed that the attempt still counts."""
    run_context: Any
    family: Family


@dataclass(frozen=True)
class Discovery:
    """By server, what an agent's MCP servers list, or what kept one from that."""

    listings: dict[str, Listing] = field(default_factory=dict[str, Listing])
    problems: dict[str, str] = field(default_factory=dict[str, str])


class Toolbox:
    """The tools of one agent on one worker."""

    def __init__(self, definition: Definition, environment: ToolEnvironment, *, keeps_jobs: bool) -> None:
        self._definition = definition
        self._environment = environment
        self._tools = dict(definition.tools)
        self._functions = Functions(definition, environment)
        self.builtins = Builtins(definition, environment, keeps_jobs=keeps_jobs)
        self._runners: dict[str, Runner] = {
            "command": Commands(environment),
            "python": self._functions,
            "builtin": self.builtins,
        }
        self._watcher = Watcher(definition, environment)
        self._turns = SubAgentTurns(environment.admission)
        self._servers: dict[str, McpServer] = {}
        self._checks: dict[str, SchemaCheck] = {}

    def prepare(self) -> None:
        """Do the slow imports, and start the processes that should be warm by the first call."""
        servers = self._definition.file.mcp
        kinds = {tool.spec.kind for tool in self._tools.values()}
        self._functions.warm()
        if any(tool.section.builtin == "search" for tool in self._tools.values()):
            self.builtins.find_ripgrep()
        runs_processes = kinds & {"command", "builtin"} or any(server.command for server in servers.values())
        if runs_processes or self._definition.manifest.snapshots:
            self._environment.pool.warm()
        self._checks = {name: SchemaCheck(tool.spec.schema, self._environment) for name, tool in self._tools.items()}
        if "http" in kinds or any(server.url for server in servers.values()):
            check_proxies()
        if "http" in kinds:
            from .http import Requests

            self._runners["http"] = Requests()
        if servers:
            from .mcp import McpServer

            self._servers = {name: McpServer(name, self._definition, self._environment) for name in servers}

    async def close(self) -> None:
        await self._turns.close()
        await self._watcher.close()
        await asyncio.gather(*(runner.close() for runner in (*self._runners.values(), *self._servers.values())))

    async def discover(self) -> Discovery:
        """Start the MCP servers, and list their tools."""
        discovery = Discovery()
        found = await asyncio.gather(*map(self._discover, self._servers), return_exceptions=True)
        for name, listing in zip(self._servers, found, strict=True):
            if isinstance(listing, BaseException):
                discovery.problems[name] = scrub(raised(listing, OutputRules(self._environment.known_secrets)).text)
            else:
                discovery.listings[name] = listing
        return discovery

    async def surroundings(self) -> str:
        """What the model is told of its workspace, instructions and skills. Raises `TimewardError` if those fail."""
        definition = self._definition
        agent = definition.file.agent
        has_builtins = any(tool.spec.kind == "builtin" for tool in definition.tools.values())
        if not (has_builtins or agent.instructions or agent.skills):
            return ""
        arguments = {
            "workspace": os.path.abspath(definition.workspace),
            "has_builtins": has_builtins,
            "sandbox": account_of_sandboxes(definition),
            "instructions": list(map(str, definition.located(agent.instructions))),
            "skills": list(map(str, definition.located(agent.skills))),
            "hidden": self._environment.hidden,
        }
        describe = partial(self._environment.call, "surroundings", budget=_LOOKING_AROUND, chars=_SURROUNDINGS_CHARS)
        outcome = await describe(arguments)
        if not outcome.ok:
            # A run can do without git's state, but not without its instructions.
            outcome = await describe(arguments | {"has_builtins": False})
        if not outcome.ok:
            raise TimewardError(f"its instructions or skills could not be read: {outcome.text}")
        return outcome.text

    async def has_changed_since(self, listed_at: int) -> bool:
        """Whether an MCP server has changed its tools since a time."""
        for server in self._servers.values():
            await server.look_for_changes()
        return any(server.changed_at > listed_at for server in self._servers.values())

    async def find(self, running: RunningAttempt) -> Tool | None:
        """The tool that an attempt names, as this worker defines it. Raises `ToolError` if its server is down."""
        name = running.attempt.call.name
        unlisted = name not in self._tools and server_of(name) in self._servers
        try:
            if unlisted and not await unless_halted(running, self._discover(server_of(name)), PREPARATION_MS / 2000):
                raise UnavailableError("Its server did not start in time.")
        except ToolError as error:
            raise type(error)(scrub(str(error))) from None
        return self._tools.get(name)

    async def attempt(self, tool: Tool, running: RunningAttempt, preparation: Preparation) -> Outcome:
        """Make one attempt, and return its outcome as the model may see it."""
        outcome = await self._outcome_of(tool, running, partial(self._check, tool, running, preparation))
        if outcome.ok and not running.attempt.check_only:
            applicant = applicant_of(self._definition, tool, running, preparation.run_context)
            run = partial(self._outcome_of, tool, running, partial(self._run, tool, running, preparation))
            outcome = await self._environment.admission.run(applicant, running, run)
        if tool.sandbox and not running.attempt.check_only:
            may_write = tool.spec.policy.effect != "read"
            outcome = self._environment.sandboxes.explained(outcome, tool.sandbox, may_write=may_write)
        return replace(outcome, masked=True) if MASK_NOTE in outcome.text else outcome

    async def _discover(self, server: str) -> Listing:
        listing = await self._servers[server].discover()
        for name, tool in listing.tools.items():
            assert tool.offer
            if tool != self._tools.get(name):
                self._checks[name] = SchemaCheck(tool.offer.full, self._environment)
                self._tools[name] = tool
        return listing

    async def _outcome_of(self, tool: Tool, running: RunningAttempt, work: Callable[[], Awaitable[Outcome]]) -> Outcome:
        """What some work for an attempt comes to, whatever it raises."""
        arrived = monotonic()
        try:
            outcome = await _in_spite_of_shortage(running, work)
        except Exception as error:
            outcome = failed_in_worker(error, self._environment.known_secrets, began=running.began is not None)
            outcome = replace(outcome, duration_ms=round((monotonic() - arrived) * 1000))
        return outcome if outcome.ok else await self._classified_and_scrubbed(outcome, tool, running)

    async def _check(self, tool: Tool, running: RunningAttempt, preparation: Preparation) -> Outcome:
        """Validate a call's arguments, and answer what else the workflow asks about it."""
        attempt = running.attempt
        if problem := await self._checks[tool.spec.name].problems(tool.own_arguments(attempt.call.input)):
            raise InvalidInputError(tool.offer.explained(problem) if tool.offer else problem)
        if attempt.aftermath:
            return await self._watcher.aftermath(running, preparation.family)
        if attempt.turn_for:
            applicant = applicant_of(self._definition, tool, running, preparation.run_context)
            return await self._turns.take(applicant, running, attempt.turn_for)
        if not attempt.rules:
            return Outcome()
        return await ruling_on(
            tool,
            attempt.call.input,
            attempt.rules,
            self._environment,
            workspace=self._definition.workspace,
            run_context=preparation.run_context,
        )

    async def _run(self, tool: Tool, running: RunningAttempt, preparation: Preparation) -> Outcome:
        secrets = await self._environment.secrets(tool.section.secrets, tool.folder, preparation.run_context)
        work = Work(
            tool=tool,
            running=running,
            workspace=self._definition.workspace,
            secrets=secrets,
            output_rules=self._environment.output_rules(running.attempt.output_chars, running.attempt.image_bytes),
            run_context=preparation.run_context,
        )
        kind = "python" if tool.function else tool.spec.kind
        runner = self._servers[server_of(tool.spec.name)] if kind == "mcp" else self._runners[kind]

        async def run() -> Outcome:
            if running.attempt.fenced:
                await preparation.fence()
            return await runner.run(work)

        return await self._watcher.around(work, preparation.family, run)

    async def _classified_and_scrubbed(self, outcome: Outcome, tool: Tool, running: RunningAttempt) -> Outcome:
        # A built-in tool shows the model what it asked to see, and a complaint about arguments quotes its own.
        verbatim = tool.spec.kind == "builtin" or outcome.failure == "invalid_input"
        outcome = with_last_output(outcome, frames=verbatim)
        if outcome.failure == "timeout" and outcome.killed:
            # The test kit fires deadlines early, and they cost what the real ones would.
            outcome = replace(outcome, duration_ms=max(outcome.duration_ms, running.attempt.budget.soft_ms))
        # With no process to match a rule in, the outcome keeps the class that it has.
        with suppress(OSError):
            outcome = await by_rules(outcome, tool.rules, self._environment)
        tail = outcome.tail or outcome.text[-TAIL_CHARS:]
        return replace(outcome, text=outcome.text if verbatim else scrub(outcome.text), tail=tail)


async def _in_spite_of_shortage(running: RunningAttempt, work: Callable[[], Awaitable[Outcome]]) -> Outcome:
    """An attempt that cannot begin for want of descriptors or processes waits for other calls to free them."""
    arrived = monotonic()
    while True:
        waited_s = monotonic() - arrived
        try:
            outcome = await work()
        except OSError as error:
            if not is_shortage(error) or running.began is not None or waited_s > _SHORTAGE_S:
                raise
            await asyncio.sleep(0.05)
            continue
        waited_ms = round(waited_s * 1000)
        return replace(outcome, queued_ms=outcome.queued_ms + waited_ms) if waited_ms > 1 else outcome
