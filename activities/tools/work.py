"""What a kind of tool must do. Validation, queueing, secrets, fencing and scrubbing are done for it."""

import os
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from ...config.definition import Tool
from ...config.functions import ToolContext
from ...core.outcome import Json, Outcome
from ...core.template import context_values, expand, without_nul
from ..capture import OutputRules
from ..endings import interrupted, never_began
from ..processes.messages import Command, Invocation, Job
from ..processes.pool import Pool
from ..running import RunningAttempt
from .environment import ToolEnvironment


@dataclass(frozen=True)
class Work:
    """One attempt at a tool, with all that its runner needs."""

    tool: Tool
    running: RunningAttempt
    workspace: Path
    secrets: dict[str, str]
    output_rules: OutputRules
    run_context: Any = None
    """The `context` that the run was started with."""

    @property
    def arguments(self) -> Json:
        return self.tool.spec.with_defaults(self.running.attempt.call.input)

    @property
    def variables(self) -> Mapping[str, str]:
        """What `${NAME}` reads: the tool's secrets, and the worker's environment."""
        return ChainMap(self.secrets, os.environ)

    @property
    def cwd(self) -> str:
        cwd = self.tool.section.cwd or "."
        return str(self.workspace / Path(expand(cwd, self.variables, self.secrets)).expanduser())

    @property
    def env(self) -> dict[str, str]:
        """What the tool gets on top of the environment that it inherits."""
        call = {"TIMEWARD_IDEMPOTENCY_KEY": self.running.attempt.key, "TIMEWARD_RUN_ID": self.running.run_id}
        own = self.tool.section.env
        values = self.secrets | context_values(own, self.run_context)
        filled = {name: expand(text, self.variables, values, escape=without_nul) for name, text in own.items()}
        return {**filled, **self.secrets, **call}

    @property
    def context(self) -> ToolContext:
        attempt = self.running.attempt
        return ToolContext(
            context=self.run_context if self.tool.spec.takes_context else None,
            idempotency_key=attempt.key,
            run_id=self.running.run_id,
            call_id=attempt.call.id,
            attempt=attempt.number,
            workspace=self.workspace,
            secrets=self.secrets,
        )

    def command(self, argv: list[str], environment: ToolEnvironment) -> Command:
        """A program to run with this tool's variables and folder, and in its sandbox."""
        command = environment.command(argv, self.tool.folder, self.cwd, self.env)
        if not self.tool.sandbox:
            return command
        may_write = self.tool.spec.policy.effect != "read"
        return environment.sandboxes.confine(
            command, self.tool.sandbox, self.workspace, may_write=may_write, owner=self.running.run_id
        )

    async def supervised(self, pool: Pool, what: Command | Invocation) -> Outcome:
        """Run a command or a function under a supervisor, which keeps the attempt's deadlines."""
        running = self.running
        if running.halted:
            return never_began(running.halted)
        budget = running.attempt.budget
        job = Job(
            what,
            budget,
            self.output_rules,
            stall_ms=running.attempt.stall_ms,
            lease=running.lease,
            end_file=running.end_file,
        )
        try:
            outcome = await pool.run(job, running.listen, running.attach)
        finally:
            running.attach(None)
        if outcome.failure == "timeout" and self.running.halted == "worker_lost":
            # The machine slept through the deadline, which is no fault of the tool's.
            lost = interrupted("worker_lost", budget, tail=outcome.tail, end="stopped")
            return replace(lost, duration_ms=running.elapsed_ms, signal=outcome.signal)
        return outcome


class Runner(Protocol):
    """One kind of tool that runs on a worker."""

    async def run(self, work: Work) -> Outcome:
        """Make one attempt, under `Work.supervised` or `within_budget`. `ToolError` refuses it before it begins."""
        ...

    async def close(self) -> None: ...
