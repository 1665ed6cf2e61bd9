"""What the tools of all the agents in one worker have in common: variables, secrets, processes and admission."""

import asyncio
import os
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path

from ...config.builtins import FILE_TOOLS
from ...config.definition import Definition
from ...config.functions import ToolContext
from ...config.hidden import existing, hidden_paths, is_within
from ...config.home import private_folder
from ...config.own_files import Watch, with_copies
from ...config.schema import SecretCommand, Secrets
from ...core.budget import PREPARATION_MS, Budget
from ...core.errors import DeniedError
from ...core.mask import spellings
from ...core.outcome import IMAGE_BYTES, OUTPUT_CHARS, Json, Outcome
from ...core.secrets import guessed_secrets, inherited, is_own_credential
from ...core.template import context_values, fill_argv
from .. import workspace as workspace_package
from ..admission import Admission
from ..capture import OutputRules
from ..processes.functions import Packed
from ..processes.messages import Command, Invocation, Job
from ..processes.pool import Pool
from .sandboxes import Sandboxes

_MOST_REMEMBERED = 200
_CHECK_BUDGET = Budget(soft_ms=2000, grace_ms=0, hard_ms=2000)
_SLOW_CHECKS = ("schema_problems", "pattern_is_found", "ruling_on_script", "ruling_on_command")
_ON_SNAPSHOTS = ("snapshot", "prune")
_NOBODY_TO_ASK = {
    "PYTHONUNBUFFERED": "1", "TERM": "dumb", "PAGER": "cat", "GIT_PAGER": "cat", "EDITOR": "true", "VISUAL": "true",
    "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0", "SSH_ASKPASS_REQUIRE": "never", "PIP_NO_INPUT": "1",
    "DEBIAN_FRONTEND": "noninteractive",
}  # fmt: skip


class ToolEnvironment:
    """The surroundings in which the tools of an agent and its sub-agents run, on one worker."""

    def __init__(
        self, home: Path, definition: Definition, *, deps: object, admission: Admission, ports: Collection[int] = ()
    ) -> None:
        """`ports` are those of the Temporal server, which sandboxes close."""
        self.home = home
        self.sandboxes = Sandboxes(home, ports)
        self._family = definition.family
        self._model_writes = definition.writes_files
        self.hidden = existing(hidden_paths(home))
        self.deps = deps
        self.admission = admission
        self._keys = definition.key_names
        declared = definition.secret_names | self._keys
        self._env = {**inherited(os.environ, declared), **_NOBODY_TO_ASK}
        self._in_variables = {spelling for secret in _secrets_in_variables(declared) for spelling in spellings(secret)}
        self._fetched: dict[str, set[bytes]] = {}
        functions = {name: Packed(reference=f"{__package__}.files:{name}") for name in FILE_TOOLS}
        functions["search"] = Packed(reference=f"{__package__}.search:search")
        functions["surroundings"] = Packed(reference=f"{__package__}.surroundings:describe", preload=False)
        for name in _SLOW_CHECKS:
            functions[name] = Packed(reference=f"{__package__}.slow_checks:{name}", preload=False)
        jobs = f"{workspace_package.__name__}.jobs"
        functions |= {name: Packed(reference=f"{jobs}:{name}", preload=self._model_writes) for name in _ON_SNAPSHOTS}
        self.pool = Pool(self._env, functions)

    @cached_property
    def own_files(self) -> tuple[str, ...]:
        """Looked for at the first call, since a fork's folder is filled after its worker has started."""
        own = (path for agent in self._family for path in with_copies(agent.own_files, agent.workspace))
        return tuple(dict.fromkeys(own))

    @cached_property
    def output_folder(self) -> str:
        return str(private_folder(self.home, "output"))

    @property
    def known_secrets(self) -> tuple[bytes, ...]:
        """Every secret that this worker has seen is masked, whichever tool prints it."""
        return tuple(self._in_variables.union(*self._fetched.values()))

    def output_rules(self, chars: int = OUTPUT_CHARS, media_bytes: int = IMAGE_BYTES) -> OutputRules:
        return OutputRules(self.known_secrets, chars, self.output_folder, media_bytes)

    def command(self, argv: list[str], folder: Path, cwd: str, env: Mapping[str, str]) -> Command:
        """A command with the variables that every command inherits, and `env` on top."""
        return Command(_located(argv, folder, cwd), {**self._env, "PWD": cwd, **env}, cwd)

    async def check(self, name: str, arguments: Json) -> Outcome:
        """Run one of `slow_checks`."""
        return await self.call(name, arguments, _CHECK_BUDGET)

    async def call(self, name: str, arguments: Json, budget: Budget, chars: int = OUTPUT_CHARS) -> Outcome:
        """Run one of timeward's own functions in a supervised process."""
        invocation = Invocation(name, arguments, ToolContext(workspace=Path("/")), cwd="/")
        return await self.pool.run(Job(invocation, budget, OutputRules(self.known_secrets, chars)))

    def hidden_in(self, folder: str) -> list[str]:
        """The credentials and stores that lie in a folder, and that no file tool or snapshot touches."""
        return [path for path in self.hidden if is_within(path, folder) and path != folder]

    def watch_own_files(self, during: str, run_id: str) -> Watch | None:
        """Begin to watch the agent's own files, if its calls may run what the model has written."""
        if not self._model_writes or not self.own_files:
            return None
        return Watch.begin(self.home, self.own_files, f"{during} in the run {run_id}")

    async def secrets(self, declared: Secrets, folder: Path, run_context: object = None) -> dict[str, str]:
        """The values of a tool's secrets. Raises `DeniedError` unless it gets them all."""
        if not declared:
            return {}
        sources = {name: _for_this_run(source, run_context) for name, source in declared.items()}
        values = await asyncio.gather(*(self._secret(name, source, folder) for name, source in sources.items()))
        for value in values:
            self._fetched[value] = self._fetched.pop(value, None) or spellings(value)
        self._fetched = dict(list(self._fetched.items())[-_MOST_REMEMBERED:])
        return dict(zip(declared, values, strict=True))

    async def _secret(self, name: str, source: str | SecretCommand, folder: Path) -> str:
        if isinstance(source, str):
            value = os.environ.get(name, "")
            problem = "is not set"
        else:
            outcome = await self._fetch(source, folder)
            value = outcome.text.rstrip("\r\n") if outcome.ok else ""
            problem = "took too long to fetch" if outcome.killed else "could not be fetched"
        if not value or "\0" in value:
            raise DeniedError(f"It did not run: its secret {name} {problem}.")
        return value

    async def _fetch(self, source: SecretCommand, folder: Path) -> Outcome:
        # It may need a vault's token, so only timeward's own credentials are withheld.
        env = {name: value for name, value in os.environ.items() if not (is_own_credential(name) or name in self._keys)}
        command = Command(_located(source.command, folder), env, str(folder), secret=True)
        time_ms = min(source.timeout, PREPARATION_MS // 2)
        return await self.pool.run(Job(command, Budget(time_ms, 0, time_ms)))


def _for_this_run(source: str | SecretCommand, run_context: object) -> str | SecretCommand:
    if isinstance(source, str):
        return source
    argv = fill_argv(source.command, context_values(source.command, run_context), {})
    return source.model_copy(update={"command": argv})


def _secrets_in_variables(declared: Collection[str]) -> set[str]:
    found: set[str] = set()
    for name, value in os.environ.items():
        if name in declared:
            found.add(value)
        # A variable such as SSH_KEY often holds the path of a secret, and not the secret.
        found |= {secret for secret in guessed_secrets(name, value) if not os.path.exists(secret)}
    return found


def _located(argv: list[str], folder: Path, cwd: str = "") -> list[str]:
    """Look for a program such as ./reset.sh in the working folder, then beside the agent file."""
    program = argv[0]
    if "/" in program and not (cwd and os.path.exists(os.path.join(cwd, program))) and (folder / program).exists():
        return [str(folder / program), *argv[1:]]
    return argv
