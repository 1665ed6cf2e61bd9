"""What the tools of all the agents in one worker share."""

import asyncio
import os
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path

from ...config.builtins import BUILTINS
from ...config.home import private_folder
from ...config.schema import SecretCommand, Secrets
from ...core.budget import PREPARATION_MS, Budget
from ...core.errors import ToolError
from ...core.mask import is_secret_name, spellings
from ...core.outcome import OUTPUT_CHARS
from ..capture import Keeping
from ..processes.functions import Packed
from ..processes.messages import Command, Job
from ..processes.pool import Pool

_SHORTEST_GUESSED_SECRET = 8
_MOST_REMEMBERED = 200
_NOBODY_TO_ASK = {
    "PYTHONUNBUFFERED": "1", "TERM": "dumb", "PAGER": "cat", "GIT_PAGER": "cat", "EDITOR": "true", "VISUAL": "true",
    "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0", "SSH_ASKPASS_REQUIRE": "never", "PIP_NO_INPUT": "1",
    "DEBIAN_FRONTEND": "noninteractive",
}  # fmt: skip


class DeniedError(ToolError):
    failure = "denied"


class Shared:
    def __init__(self, home: Path, secret_names: Collection[str], deps: object, keeps_jobs: bool) -> None:
        self._home, self.deps = home, deps
        self.keeps_jobs = keeps_jobs
        """In a chat, a background job outlasts the turn that started it."""
        hidden = {name: value for name, value in os.environ.items() if is_secret_name(name) or name in secret_names}
        self.env = {**{name: value for name, value in os.environ.items() if name not in hidden}, **_NOBODY_TO_ASK}
        """What commands inherit."""
        self._inherited = {
            spelling
            for name, value in hidden.items()
            # A name such as SSH_KEY_PATH or TOKENIZERS_PARALLELISM often holds no secret.
            if name in secret_names or (len(value) >= _SHORTEST_GUESSED_SECRET and not os.path.exists(value))
            for spelling in spellings(value)
        }
        self.slots: dict[tuple[str, int], asyncio.Semaphore] = {}
        self._fetched: dict[str, set[bytes]] = {}
        files = f"{__package__}.files"
        self.pool = Pool(self.env, {name: Packed(reference=f"{files}:{name}") for name in BUILTINS if name != "bash"})

    @cached_property
    def output_folder(self) -> str:
        return str(private_folder(self._home, "output"))

    def keeping(self, chars: int = OUTPUT_CHARS) -> Keeping:
        """Every secret that this worker has seen is masked, whichever tool prints it."""
        return Keeping(tuple(self._inherited.union(*self._fetched.values())), chars, self.output_folder)

    async def secrets(self, declared: Secrets, folder: Path) -> dict[str, str]:
        """Raises `DeniedError` unless it gets them all."""
        values = await asyncio.gather(*(self._secret(name, source, folder) for name, source in declared.items()))
        for value in values:
            self._fetched[value] = self._fetched.pop(value, None) or spellings(value)
        self._fetched = dict(list(self._fetched.items())[-_MOST_REMEMBERED:])
        return dict(zip(declared, values, strict=True))

    async def _secret(self, name: str, source: str | SecretCommand, folder: Path) -> str:
        if isinstance(source, str):
            value, why = os.environ.get(name, ""), "is not set"
        else:
            time_ms = min(source.timeout, PREPARATION_MS // 2)
            command = Command(located(source.command, folder), dict(os.environ), str(folder), secret=True)
            outcome = await self.pool.run(Job(command, Budget(time_ms, 0, time_ms)), lambda _: None, lambda _: None)
            value = outcome.text.rstrip("\r\n") if outcome.ok else ""
            why = "took too long to fetch" if outcome.killed else "could not be fetched"
        if not value or "\0" in value:
            raise DeniedError(f"It did not run: its secret {name} {why}.")
        return value

    def command(self, argv: list[str], folder: Path, cwd: str, env: Mapping[str, str]) -> Command:
        return Command(located(argv, folder, cwd), {**self.env, "PWD": cwd, **env}, cwd)


def located(argv: list[str], folder: Path, cwd: str = "") -> list[str]:
    """A program such as ./reset.sh is looked for in the working folder, then beside the agent file."""
    program = argv[0]
    if "/" in program and not (cwd and os.path.exists(os.path.join(cwd, program))) and (folder / program).exists():
        return [str(folder / program), *argv[1:]]
    return argv
