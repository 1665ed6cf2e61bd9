"""Playing a recorded run to an agent's tools as they are today."""

import asyncio
import difflib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Collection, Generator, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import Any

from ..client.agent import Agent, block_on
from ..client.opening import RunOrFile
from ..client.runs import Runs
from ..config.definition import Definition
from ..config.sandboxes import check_kernel
from ..core.errors import PermanentError, TimewardError, suggest
from ..core.events import Event
from ..core.journal import Answered, Approval, Asked, Decided
from ..core.manifest import WAITING_KINDS
from ..core.outcome import Json
from ..core.reading import read_as
from ..core.receipt import Receipt
from ..core.terminal import clip
from ..core.typed import problems_of, validator_of
from ..history.family import Family, read_family
from ..history.record import Noted, RunRecord
from .kit import Kit

_DIFF_CHARS = 4000
_SAVED_IN = re.compile(r" is saved in .+output-\w+\.txt(?=\]$)", re.MULTILINE)
"""Long output names a file, which is a new one each time."""


@dataclass(frozen=True, kw_only=True)
class PlayedCall:
    """One recorded call: what the model was told then, and what it would be told today."""

    run: str
    step: int
    tool: str
    input: Json
    live: bool
    """The tool has run. Otherwise only its name and its schema were checked."""
    recorded: str
    recorded_error: bool
    now: str
    now_error: bool

    @property
    def differs(self) -> bool:
        is_same_text = _SAVED_IN.sub("", self.recorded) == _SAVED_IN.sub("", self.now)
        return not is_same_text or self.recorded_error != self.now_error

    @property
    def diff(self) -> str:
        """The two results as a unified diff, cut to a size for reading."""
        lines = difflib.unified_diff(self.recorded.split("\n"), self.now.split("\n"), "recorded", "now", lineterm="")
        return clip("\n".join(lines), _DIFF_CHARS)


@dataclass(frozen=True)
class Playback:
    """How today's tools fared on a recorded run."""

    id: str
    calls: list[PlayedCall]

    @property
    def differences(self) -> list[PlayedCall]:
        """The calls whose result is not the recorded one."""
        return [call for call in self.calls if call.differs]

    @property
    def failures(self) -> list[PlayedCall]:
        """The calls that today's tools fail or refuse."""
        return [call for call in self.calls if call.now_error and (call.live or call.differs)]


@dataclass(frozen=True)
class Recording:
    """A run to play: the file of its export, or its ID."""

    run: RunOrFile

    def play(
        self, agent: Agent[Any] | str | PathLike[str], *, live: Collection[str] = (), deps: Any = None
    ) -> Playback:
        """Make the recorded calls, in order, to the tools of an agent or of an agent file.

        Reads run. Other tools are answered from the record, unless `live` names them. No model is called.
        """
        return block_on(self.play_async(agent, live=live, deps=deps))

    async def play_async(
        self, agent: Agent[Any] | str | PathLike[str], *, live: Collection[str] = (), deps: Any = None
    ) -> Playback:
        """`play`, on the caller's event loop."""
        root = (agent if isinstance(agent, Agent) else Agent.from_file(agent)).definition
        family = await read_family(*await Runs().open(self.run))
        named = {live} if isinstance(live, str) else set(live)
        effects = {id(member): await _effects(member) for member in root.family}
        _check_named(named, {name for its in effects.values() for name, effect in its.items() if effect})
        async with AsyncExitStack() as stack:
            kit = stack.enter_context(Kit(stack.enter_context(_passing_home())))
            players: dict[int, _Player] = {}

            async def play(member: Family, definition: Definition) -> AsyncIterator[PlayedCall]:
                if not (player := players.get(id(definition))):
                    player = players[id(definition)] = _Player(kit, definition, effects[id(definition)], named, deps)
                    await stack.enter_async_context(player.agent.hosting.kept_warm(keeps_jobs=True))
                sub_runs = list(member.sub_runs)
                for call in _calls_of(member.record):
                    yield await player.play(member.record, call)
                    # A sub-agent that is gone has just shown as a difference in its caller.
                    for sub_run in _take_sub_runs(sub_runs, call, definition):
                        async for played in play(sub_run, definition.agents[sub_run.record.agent[-1]]):
                            yield played

            return Playback(family.record.id, [played async for played in play(family, root)])


def recorded(run: RunOrFile) -> Recording:
    """A run to test an agent's tools with: the file of its export, or its ID."""
    return Recording(run)


@dataclass(frozen=True)
class _Recorded:
    """One call of a record, with the arguments that it ran with."""

    step: int
    tool: str
    input: Json
    answered: Noted
    is_error: bool
    attempts: list[Receipt]
    approved: set[str]
    """The tools that a person approved for it."""


class _Player:
    """Plays one run to one agent. Each live call is an `exec`, so it has its real budget, retries and fallback."""

    def __init__(
        self, kit: Kit, definition: Definition, effects: dict[str, str | None], named: set[str], deps: object
    ) -> None:
        self._definition = definition
        self._known = effects.keys()
        self._live = {name for name, effect in effects.items() if effect == "read" or (effect and name in named)}
        self._deps = deps
        self._call: _Recorded | None = None
        stand_ins = {name: partial(self._from_the_record, name) for name in effects.keys() - self._live}
        quiet = replace(definition.manifest, snapshots=False, on_approval=None, on_dead_letter=None)
        self.agent = kit.agent(Agent.of(replace(definition, manifest=quiet)), stand_ins=stand_ins)
        # The test kit would run a tool without the sandbox that this system lacks.
        check_kernel(replace(self.agent.definition, agents={}), can_ask=False)

    async def play(self, record: RunRecord, call: _Recorded) -> PlayedCall:
        as_recorded = PlayedCall(
            run=record.id,
            step=call.step,
            tool=call.tool,
            input=call.input,
            live=False,
            recorded=call.answered.answer,
            recorded_error=call.is_error,
            now=call.answered.answer,
            now_error=call.is_error,
        )
        refusals = {receipt.failure for receipt in call.attempts if not receipt.ran}
        was_refused = not any(receipt.ran for receipt in call.attempts if receipt.role in ("call", "fallback"))
        if was_refused and "invalid_input" not in refusals:
            # It was denied or cancelled, and a replay is no way around that.
            return as_recorded
        if call.tool in self._live and self._is_offered(call.tool, record):
            now = await self._run(record, call)
            return replace(as_recorded, live=True, now=now.answer, now_error=_is_error(now))
        problem = self._problem_with(call, record)
        if bool(problem) == was_refused:
            return as_recorded
        return replace(as_recorded, now=problem or "The tool takes these arguments now.", now_error=bool(problem))

    def _is_offered(self, name: str, record: RunRecord) -> bool:
        tool = self._definition.tools.get(name)
        return name in self._known and not (tool and tool.spec.hidden and not record.start.call)

    def _problem_with(self, call: _Recorded, record: RunRecord) -> str:
        if not self._is_offered(call.tool, record):
            return "There is no such tool."
        if not (tool := self._definition.tools.get(call.tool)):
            return ""
        problem = problems_of(validator_of(tool.spec.schema), read_as(tool.spec.schema, call.input))
        return f"The tool does not take these arguments: {problem}" if problem else ""

    async def _run(self, record: RunRecord, call: _Recorded) -> Noted:
        runs = Runs.on(self.agent.hosting)
        self._call = call
        async with asyncio.TaskGroup() as verdicts:

            def on_event(event: Event) -> None:
                if event.approval:
                    verdicts.create_task(decide(event.approval))

            async def decide(approval: Approval) -> None:
                approved = approval.tool in call.approved
                note = "" if approved else "No person approved it in the recorded run."
                await runs.decide(approval.run, approval, approved=approved, by="replay", note=note)

            result = await self.agent.exec(
                call.tool, call.input, context=record.start.context, deps=self._deps, on_event=on_event
            )
        answers = [noted for noted in (await runs.read(result.id)).journal if isinstance(noted.entry, Answered)]
        if not answers:
            raise TimewardError(f"step {call.step}: {call.tool} could not be run: {result.error}")
        return answers[-1]

    def _from_the_record(self, tool: str, /, **_: object) -> str:
        """The answer of a fallback, a reset or an approval check that is not to run."""
        assert self._call
        for receipt in self._call.attempts:
            if receipt.tool == tool and receipt.result == "ok":
                outcome = self._call.answered.outcome
                return outcome.text if outcome and receipt.role == "fallback" else receipt.captured_tail
        raise PermanentError(f"{tool} is not run in a replay, and the record has no answer of it")


def _is_error(answered: Noted) -> bool:
    return isinstance(answered.entry, Answered) and answered.entry.is_error


def _calls_of(record: RunRecord) -> Iterator[_Recorded]:
    """Those that the model made, and that have a result."""
    attempts: dict[tuple[int, str], list[Receipt]] = {}
    for receipt in record.receipts:
        attempts.setdefault((receipt.step, receipt.tool_use_id), []).append(receipt)
    asked: dict[str, Approval] = {}
    approved: dict[tuple[int, str], set[str]] = {}
    for noted in record.journal:
        match entry := noted.entry:
            case Asked() if entry.approval.run in record.lineage:
                asked[entry.approval.token] = entry.approval
            case Decided() if entry.verdict.approved and (approval := asked.get(entry.verdict.token)):
                approved.setdefault((noted.step, approval.call), set()).add(approval.tool)
            case Answered() if call := record.calls.get(key := (noted.step, entry.call)):
                yield _Recorded(
                    step=noted.step,
                    tool=call.name,
                    input=call.input,
                    answered=noted,
                    is_error=entry.is_error,
                    attempts=attempts.get(key, []),
                    approved=approved.get(key, set()),
                )
            case _:
                pass


async def _effects(agent: Definition) -> dict[str, str | None]:
    """By tool, its effect. None for one that a replay never runs: a sub-agent, a wait or a question."""
    effects: dict[str, str | None] = {}
    if agent.file.mcp:
        found = await Agent.of(replace(agent, agents={})).check(connect=True)
        for name, server in found.servers.items():
            if server and server.error:
                raise TimewardError(f"the MCP server {name} did not start: {server.error}")
            effects |= {tool: found.tools[tool]["effect"] for tool in (server.tools if server else ())}
    for name, tool in agent.tools.items():
        effects[name] = None if tool.spec.kind in ("agent", *WAITING_KINDS) else tool.spec.policy.effect
    return effects


def _check_named(named: set[str], runnable: set[str]) -> None:
    for name in sorted(named - runnable):
        raise TimewardError(f'the agent has no tool "{name}" that a replay can run; {suggest(name, runnable)}')


def _take_sub_runs(left: list[Family], call: _Recorded, agent: Definition) -> list[Family]:
    """Take from a list the sub-runs of a call, if the agent still has their sub-agent."""
    tools = {receipt.tool for receipt in call.attempts} & agent.agents.keys()
    taken = [one for one in left if one.record.agent[-1] in tools and one.record.callers_step in (call.step, None)]
    left[:] = [one for one in left if one not in taken]
    return taken


@contextmanager
def _passing_home() -> Generator[str]:
    """A home folder for one replay. Its server and its files go even if this process is killed."""
    with tempfile.TemporaryDirectory(prefix="timeward-replay-") as home:
        when_orphaned = 'cat; "$0" -P -m timeward server stop; rm -rf -- "$TIMEWARD_HOME"'
        with subprocess.Popen(
            ["sh", "-c", when_orphaned, sys.executable],
            env={**os.environ, "TIMEWARD_HOME": home},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as watcher:
            try:
                yield home
            finally:
                watcher.kill()
