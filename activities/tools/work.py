"""What a kind of tool must do. Validation, queueing, secrets, fencing and scrubbing are done for it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ...config.definition import Tool
from ...config.functions import ToolContext
from ...core.outcome import Json, Outcome
from ..capture import Keeping
from ..endings import never_began
from ..live import Live
from ..processes.messages import Command, Invocation, Job
from ..processes.pool import Pool


@dataclass(frozen=True)
class Work:
    tool: Tool
    live: Live
    workspace: Path
    secrets: dict[str, str]
    keeping: Keeping

    @property
    def arguments(self) -> Json:
        return self.tool.spec.with_defaults(self.live.attempt.call.input)

    @property
    def cwd(self) -> str:
        return str(self.workspace / Path(self.tool.section.cwd or ".").expanduser())

    @property
    def env(self) -> dict[str, str]:
        """What the tool gets on top of the environment that it inherits."""
        call = {"TIMEWARD_IDEMPOTENCY_KEY": self.live.attempt.key, "TIMEWARD_RUN_ID": self.live.run}
        return {**self.tool.section.env, **self.secrets, **call}

    @property
    def context(self) -> ToolContext:
        attempt = self.live.attempt
        return ToolContext(
            context=attempt.context,
            idempotency_key=attempt.key,
            run_id=self.live.run,
            call_id=attempt.call.id,
            attempt=attempt.number,
            workspace=self.workspace,
            secrets=self.secrets,
        )

    async def supervised(self, pool: Pool, what: Command | Invocation) -> Outcome:
        live = self.live
        if live.halted:
            return never_began(live.halted)
        try:
            job = Job(what, live.attempt.budget, self.keeping, live.attempt.stall_ms, live.lease)
            return await pool.run(job, live.listen, live.attach)
        finally:
            live.attach(None)


class Runner(Protocol):
    async def run(self, work: Work) -> Outcome:
        """Make one attempt, under `Work.supervised` or `within_budget`. `ToolError` refuses it before it begins."""
        ...

    async def close(self) -> None: ...
