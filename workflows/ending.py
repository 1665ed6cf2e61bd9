"""The tools around a run's ending: `done_when`, which must agree to it, and `on_end`, which tells of it."""

from dataclasses import replace

from ..core.journal import Ended, Said
from ..core.manifest import ON_END_CALL
from ..core.outcome import Call
from ..core.terminal import clip, one_line
from .run import Run
from .step import run_own_call, step_clock
from .tool import use_tool
from .use import Use

_FACT_CHARS = 30_000


async def is_done(run: Run, answer: str) -> bool:
    """Whether the agent's `done_when` lets the run end. If not, the model is told why."""
    if not (name := run.manifest.done_when):
        return True
    if step_clock(run).expired:
        return False
    spec = run.manifest.tools.get(name)
    facts = {"run": run.id, "agent": run.manifest.name, "output": clip(answer, _FACT_CHARS)}
    call = Call(f"done_when_{run.state.step}", name, spec.declared(facts) if spec else {})
    result = await run_own_call(run, call)
    if result.outcome.ok and not result.outcome.says_false:
        run.note(result.answer)
        return True
    account = replace(result.answer, standing="unanswered")
    run.note(account)
    parts = (account.text, result.outcome.text if account.source else "", account.remark)
    run.note(Said("\n".join(filter(None, (f"You are not done: the check {name} has not passed.", *parts)))))
    return False


async def tell_of_end(run: Run, ended: Ended) -> None:
    """Run the agent's `on_end`, if it has one."""
    if not run.manifest.on_end:
        return
    words = one_line(ended.error or ended.output, 1000)
    check = run.manifest.done_when or ""
    failing = f", and {check} has not passed" if run.state.standings.get(check) == "unanswered" else ""
    message = f"Run {run.id} has ended with {ended.stop_reason}{failing}" + (f": {words}" if words else ".")
    facts = {"run": run.id, "agent": run.manifest.name, "message": message, "stop_reason": ended.stop_reason}
    facts |= {"output": clip(ended.output, _FACT_CHARS), "error": clip(ended.error, _FACT_CHARS)}
    offered = Call(f"{ON_END_CALL}{run.state.step}", run.manifest.on_end, facts)
    notice = Use.of(run, offered, "notice", step_clock(run))
    # A deploy, or a system with no sandbox, can give it a gate. A cancelled run must not wait at that.
    if notice and not (notice.spec.gates and ended.stop_reason == "cancelled" and not run.state.unconfined_by):
        await use_tool(notice)
