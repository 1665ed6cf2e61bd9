"""Using one tool: its gates, its attempts, and the reset after each that was killed.

Every way to run a tool comes through `use_tool`, so none gets around an approval.
"""

import json
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from temporalio import workflow

from ..core.attempt import Attempt
from ..core.duration import format_duration
from ..core.journal import Approval, Attempted, Notice, WriteBegan
from ..core.manifest import Gate, Kind
from ..core.outcome import NOT_BEGUN, Json, Outcome
from ..core.policy import Decision
from ..core.receipt import Receipt
from ..core.rules import Rules
from ..core.terminal import listed
from .approvals import ask_person
from .attempt import Made, attempt_on_worker
from .sub_agent import run_sub_agent
from .use import InWorkflowKind, Use, Used
from .waiting import ask, wait

_IN_WORKFLOW: dict[Kind, InWorkflowKind] = {"agent": run_sub_agent, "wait": wait, "ask": ask}
_OLD_ATTEMPT_DIES_S = 1
_MOST_TOOL_CHANGES = 10
_GONE = Outcome("It did not run: the agent no longer has this tool.", "invalid_input")


async def use_tool(use: Use) -> Used:
    """Attempt a tool until it answers, or until its policy says what is to follow instead."""
    changes = 0
    while True:
        if refusal := await pass_gates(use):
            return use.refuse(refusal)
        attempt = use.next_attempt()
        if not (made := await _attempt(use, attempt)):
            # A deploy has changed the tools, so this one's gates and effect are looked at again.
            if (changes := changes + 1) == _MOST_TOOL_CHANGES:
                return use.refuse(Outcome("It did not run: its workers disagree about it.", "unavailable"))
            continue
        outcome = made.outcome
        use.clock.charge(0 if use.is_free else outcome.spent_ms)
        use.may_have_happened |= outcome.unknown
        if use.spec.policy.effect == "read":
            outcome = replace(outcome, unknown=False)
        if outcome.failure == "worker_lost" and outcome.unknown:
            await workflow.sleep(_OLD_ATTEMPT_DIES_S, summary="let the lost attempt die")
            outcome = await _with_aftermath(use, attempt, outcome)
        if outcome.notice:
            use.run.note(Notice(outcome.notice))
        if outcome.killed and outcome.changed:
            use.heard.append(_account_of_changes(use, outcome))
        no_retry, reset_receipts = await _reset(use) if outcome.killed else ("", [])
        decision = use.conclude(attempt, outcome, no_retry=no_retry)
        for receipt in reset_receipts:
            use.receipts.append(receipt)
            use.run.note(Attempted(receipt))
        if decision.action != "retry":
            return Used(outcome, decision, made.source)
        if decision.wait_ms:
            why = f"backoff of {format_duration(decision.wait_ms)} after {decision.reason}"
            await use.run.pause(decision.wait_ms, why, use.stopped)
            use.clock.charge(decision.wait_ms)
        if use.stopped():
            return Used(Outcome("It was cancelled before its retry.", cancelled=True), Decision("report", "cancelled"))


async def pass_gates(use: Use) -> Outcome | None:
    """Get all the consent that the next attempt needs. Returns the refusal if there is one."""
    run = use.run
    while True:
        if use.stopped():
            return NOT_BEGUN
        await run.loosen_if_told()
        opening = run.opening
        if not (spec := run.manifest.tools.get(use.spec.name)):
            return _GONE
        use.spec = spec
        call = use.call
        if refusal := _unfit(use) or await _invalid_input(use):
            return refusal
        for gate in () if spec.only_reads_a_job(call.input) else spec.gates:
            if run.opening is opening and use.call is call and (denial := await _pass_gate(use, gate)):
                return NOT_BEGUN if use.stopped() else denial
        # While somebody was asked, new tools may have come, or they may have changed the arguments.
        if run.opening is opening and use.call is call:
            return _unfit(use)


async def tell_people(use: Use, tool: str | None, facts: Json) -> None:
    """Run the agent's `on_approval` or `on_dead_letter`, if it has one."""
    if notice := use.serving(tool, "notice", {"run": use.run.id, "agent": use.run.manifest.name, **facts}):
        await use_tool(notice)
        await use.run.journal.flush()


async def _attempt(use: Use, attempt: Attempt) -> Made | None:
    """Make one attempt. Returns None if the run's tools have changed, and nothing ran."""
    run = use.run
    spec = use.spec
    # Reads run side by side, and their fallbacks may be writes.
    async with run.writing if attempt.fenced and use.acts_for else nullcontext():
        if run.manifest.tools.get(spec.name) != spec:
            return None
        if attempt.fenced and use.acts_for:
            run.note(_write_began(use, use.acts_for))
        if in_workflow := _IN_WORKFLOW.get(spec.kind):
            return await in_workflow(use, attempt, partial(_notify, use))
        heartbeat_ms = spec.policy.limits.heartbeat_ms
        return await attempt_on_worker(run, attempt, heartbeat_ms=heartbeat_ms, stop=use.stopped, may_queue=spec.queues)


def _write_began(use: Use, digest: str) -> WriteBegan:
    began = WriteBegan(call=use.call.id, tool=use.spec.name, digest=digest, key=use.key)
    if use.role == "fallback":
        return replace(began, fallback_digest=use.digest)
    return replace(began, aliases=tuple(other for other in use.digests if other != digest))


async def _with_aftermath(use: Use, attempt: Attempt, outcome: Outcome) -> Outcome:
    """The outcome of an attempt whose worker was lost, with the files that it had changed."""
    if not use.run.manifest.snapshots or not attempt.fenced:
        return outcome
    look = replace(attempt, check_only=True, fenced=False, aftermath=True)
    made = await attempt_on_worker(use.run, look, stop=use.stopped)
    return replace(outcome, changed=made.outcome.changed, changed_count=made.outcome.changed_count) if made else outcome


def _account_of_changes(use: Use, outcome: Outcome) -> str:
    files = listed(outcome.changed, of=outcome.changed_count)
    return f"Before {use.spec.name} was stopped, it had changed these files: {files}."


async def _reset(use: Use) -> tuple[str, list[Receipt]]:
    """Clean up after a killed attempt. Returns a reason against a retry, if there is one, and the reset's receipts."""
    if not use.spec.reset:
        return "", []
    if not (reset := use.serving(use.spec.reset, "reset", use.arguments)):
        return "its reset is missing", []
    used = await use_tool(reset)
    return "" if used.outcome.ok else "its reset failed", reset.receipts


def _unfit(use: Use) -> Outcome | None:
    """Why no approval could let the next attempt run."""
    policy = use.spec.policy
    if use.may_have_happened and not policy.repeatable:
        text = "It was not tried again: a deploy has made it a write, and its last attempt may have happened."
        return Outcome(text, "denied", unknown=True)
    redriven = {digest for digests in use.run.mailbox.redriving.values() for digest in digests}
    if redriven and not policy.repeatable and redriven.intersection(use.digests):
        return Outcome("It did not run: an operator is making this same call. You will hear how it ends.", "denied")
    if policy.effect == "destructive" and (budget := use.next_attempt().budget).cut:
        text = f"It did not run: the {budget.limited_by} has too little time left for a destructive call."
        return Outcome(text, "denied")
    return None


async def _invalid_input(use: Use) -> Outcome | None:
    """Have a worker look at a call that will not reach one at once, so that nobody approves what could not run."""
    # No worker sees an attempt that the workflow makes, so this is also where its deploy is noticed.
    unseen = use.spec.kind in _IN_WORKFLOW
    if not unseen and (not use.spec.gates or use.attempts):
        return None
    check = replace(use.next_attempt(), check_only=True, fenced=False)
    made = await attempt_on_worker(use.run, check, stop=use.stopped)
    if made and (made.outcome.failure == "invalid_input" or (unseen and not made.outcome.ok)):
        return replace(made.outcome, unknown=False, killed=False)
    return None


async def _pass_gate(use: Use, gate: Gate) -> Outcome | None:
    """Returns the denial, or None if the call may pass."""
    digest = use.digest_to_approve
    if (gate, digest) in use.passed:
        return None
    if gate.rules:
        ruling = await _ruling(use, gate.rules)
        if ruling == "deny":
            return _denied("a rule of the agent's denies it.", "rule")
        if ruling == "allow":
            use.passed.add((gate, digest))
            use.approved_by = use.approved_by or "rule"
        if ruling != "human":
            return None
    if gate.by == "unconfined" and use.run.state.unconfined_by:
        use.approved_by = use.approved_by or use.run.state.unconfined_by
        return None
    if gate.by != "tool" and use.approved_digest == digest:
        return None
    if gate.tool:
        answer = await _ask_check(use, gate)
        if not answer.ok or use.clock.expired:
            said = answer.text if answer.failure == "tool_error" else ""
            return _denied(f"its approval check {gate.tool} did not pass. {said}")
        if gate.by == "tool" and answer.says_false:
            return _denied(f"its approval check {gate.tool} said no.")
        # A predicate says whether a person is needed.
        if gate.by == "tool" or answer.text == "false":
            use.passed.add((gate, digest))
            if gate.by == "tool":
                use.approved_by = use.approved_by or gate.tool
            return None
    return await _pass_person(use, gate)


async def _pass_person(use: Use, gate: Gate) -> Outcome | None:
    verdict = await ask_person(use, gate, partial(_notify, use))
    if not verdict.approved:
        return _denied(f"{'a person denied it' if verdict.by else 'it needs approval'}. {verdict.note}", verdict.by)
    if verdict.input is not None:
        use.correct(verdict.input)
    if verdict.note:
        use.heard.append(f"The person who approved {use.spec.name} says: {verdict.note}")
    use.approved_by = verdict.by
    use.approved_digest = use.digest_to_approve
    return None


async def _ruling(use: Use, rules: Rules) -> str | None:
    """What a worker makes of a call by these rules. None if the run has taken up other tools meanwhile."""
    check = replace(use.next_attempt(), check_only=True, fenced=False, rules=rules)
    if not (made := await attempt_on_worker(use.run, check, stop=use.stopped)):
        return None
    # A call that could not be read may hold a command that is denied.
    return made.outcome.text if made.outcome.ok else "deny" if rules.otherwise == "deny" else "human"


async def _ask_check(use: Use, gate: Gate) -> Outcome:
    """Run the tool or predicate that judges a call."""
    identity = {"run": use.run.id, "agent": use.run.manifest.name, "tool": use.call.name, "call": use.call.id}
    declared = {name: value for name, value in use.arguments.items() if name in use.spec.parameters}
    # Only a parameter that the tool declares can take the place of a fact, and for a check never of its identity.
    offered = {**use.call.input, "input": use.call.input, "message": "", **identity, **declared}
    if gate.by == "tool":
        offered |= identity
    if not (check := use.serving(gate.tool, "approval", offered)):
        return Outcome(failure="permanent")
    return (await use_tool(check)).outcome


def _denied(why: str, by: str = "") -> Outcome:
    text = f"It did not run: {why}".strip()
    return Outcome(text, "denied", tail=f"{text} (denied by {by})" if by else text)


async def _notify(use: Use, approval: Approval) -> None:
    arguments = json.dumps(approval.input, ensure_ascii=False)[:1000]
    command = f"timeward approve {use.run.id} --call {approval.call}"
    message = f"Run {use.run.id} waits for approval of {approval.tool} {arguments}. Answer with: {command}"
    if approval.question:
        choices = f" ({' / '.join(approval.choices)[:1000]})" if approval.choices else ""
        command = f"timeward answer {use.run.id} TEXT --call {approval.call}"
        message = f"Run {use.run.id} asks: {approval.question[:2000]}{choices} Answer with: {command}"
    facts = {"tool": approval.tool, "input": approval.input, "call": approval.call, "message": message}
    # A deploy can leave the notice itself with a gate, and it must not wait to announce its own approval.
    if use.role != "notice" or use.spec.name != use.run.manifest.on_approval:
        await tell_people(use, use.run.manifest.on_approval, facts)
