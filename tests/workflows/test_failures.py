import random
import socket
from subprocess import TimeoutExpired
from urllib.error import HTTPError

import pytest

from support import QUICK, results, sh, story, texts
from timeward import LockWaitError, PermanentError, RateLimitedError, ToolError, UnavailableError
from timeward.testkit import TIMEOUT, call

ONCE = [call("tool"), "Done."]
BACKUP = {"backup": sh("echo from backup", effect="read", hidden=True)}


def tool(**keys):
    return {
        "tool": {"command": ["true"], "effect": "idempotent", "max_retries": 2, "fallback": "backup", **keys},
        **BACKUP,
    }


@pytest.mark.parametrize(
    ("stand_in", "failure", "decisions"),
    [
        (TIMEOUT, "timeout", ["retry", "retry", "fallback", "done"]),
        (RateLimitedError, "rate_limited", ["retry", "retry", "fallback", "done"]),
        (UnavailableError, "unavailable", ["retry", "retry", "fallback", "done"]),
        (ConnectionRefusedError, "unavailable", ["retry", "retry", "fallback", "done"]),
        (socket.gaierror, "unavailable", ["retry", "retry", "fallback", "done"]),
        (ToolError("no"), "tool_error", ["report"]),
        (KeyError("no"), "tool_error", ["report"]),
        (PermanentError, "permanent", ["dead_letter", "done"]),
        (LockWaitError, "lock_wait", ["escalate"]),
    ],
)
async def test_each_failure_class_gets_its_treatment(project, stand_in, failure, decisions):
    result = await project.run(tool(), ONCE, {"tool": stand_in})
    assert (result.receipts[0].failure, [receipt.decision for receipt in result.receipts]) == (failure, decisions)
    assert all(receipt.reason for receipt in result.receipts if receipt.failure)
    assert result.stop_reason == ("escalated" if failure == "lock_wait" else "end_turn")
    assert results(result)[0]["is_error"] == (decisions[-1] != "done")


async def test_a_command_that_never_prints_has_stalled_and_is_not_retried(project):
    result = await project.run(tool(command=["sleep", "300"], timeout="500ms"), ONCE)
    assert story(result) == [("tool", "stalled", "fallback"), ("backup", "ok", "done")]
    assert (result.receipts[0].result, result.confidence) == ("timed_out", "medium")
    assert all(word in texts(result)[0] for word in ("tool", "backup", "from backup"))


async def test_silence_ends_a_tool_early_and_output_keeps_it_alive(project):
    tools = {
        "silent": sh("echo once; sleep 300", stall_timeout_ms=600, timeout="1m"),
        "chatty": sh("for i in $(seq 12); do echo $i; sleep 0.1; done", stall_timeout_ms=600),
    }
    silent, chatty = (await project.run(tools, [[call("silent"), call("chatty")], "Done."])).receipts
    assert (silent.failure, silent.stdout_heartbeat_ms >= 600, chatty.result) == ("stalled", True, "ok")


async def test_classify_rules_come_first(project):
    rules = [{"output": "waiting for .*lock", "as": "lock_wait"}, {"exit_code": 75, "as": "unavailable"}]
    tools = {
        "busy": sh("exit 75", classify=rules),
        "locked": sh("echo waiting for a lock; sleep 300", classify=rules, **QUICK),
    }
    result = await project.run(tools, [call("busy"), call("locked")])
    assert story(result) == [
        ("busy", "unavailable", "retry"),
        ("busy", "unavailable", "report"),
        ("locked", "lock_wait", "escalate"),
    ]


async def test_a_count_under_failures_replaces_the_tools(project):
    result = await project.run(
        tool(failures={"tool_error": {"max_retries": 1, "then": "dead_letter"}}), ONCE, {"tool": KeyError}
    )
    assert [receipt.decision for receipt in result.receipts] == ["retry", "dead_letter"]


async def test_backoff_honours_retry_after_unless_it_would_outlast_the_budget(project):
    waits = [RateLimitedError(retry_after=0.4), RateLimitedError(retry_after=3600)]
    first, second, _ = (await project.run(tool(), ONCE, {"tool": waits}, task_timeout_ms="5m")).receipts
    assert (first.backoff_ms, second.started_at - first.started_at >= 400) == (400, True)
    assert (second.decision, second.backoff_ms) == ("fallback", 0)


async def test_reset_runs_after_each_killed_attempt_and_before_the_retry(project):
    tools = {
        "tool": sh(
            "echo try | tee -a log; sleep 300", **{**QUICK, "max_retries": 1}, effect="idempotent", reset="reset"
        ),
        "reset": sh("echo reset >> log", hidden=True),
    }
    result = await project.run(tools, ONCE)
    assert project.lines("log") == ["try", "reset", "try", "reset"]
    assert [receipt.tool for receipt in result.receipts] == ["tool", "reset", "tool", "reset"]


async def test_fallbacks_chain_and_each_gets_the_arguments_that_it_declares(project):
    tools = {
        "tool": {"command": ["./missing"], "parameters": {"sku": None, "size": None}, "fallback": "second"},
        "second": sh("exit 75", classify=[{"exit_code": 75, "as": "unavailable"}], max_retries=0, fallback="third"),
        "third": {"command": ["echo", "{sku}"], "parameters": {"sku": None}, "class": "quick_read"},
    }
    result = await project.run(tools, [call("tool", sku="A1", size="L"), "Done."])
    assert [(r.tool, r.fallback) for r in result.receipts] == [("tool", "second"), ("second", "third"), ("third", None)]
    assert (texts(result)[0].endswith("A1"), result.receipts[2].budget.soft_ms) == (True, 4000)


async def test_after_an_unknown_outcome_a_write_is_not_retried_nor_replaced_by_another_write(project):
    tools = {**tool(effect="write"), "backup": sh("touch backup")}
    result = await project.run(tools, ONCE, {"tool": TIMEOUT})
    assert (story(result), result.receipts[0].outcome_unknown) == ([("tool", "timeout", "report")], True)
    assert "may have happened" in texts(result)[0]


async def test_a_key_is_shared_only_by_tries_at_one_write(project):
    script = "echo $TIMEWARD_IDEMPOTENCY_KEY >> keys; case $(grep -c . keys) in 1) exit 75;; 2) sleep 300;; esac"
    keys = {**QUICK, "max_retries": 1, "classify": [{"exit_code": 75, "as": "unavailable"}], "parameters": {"n": None}}
    tools = {"pay": sh(script, **keys)}
    await project.run(tools, [call("pay", n="1"), call("pay", n="2"), call("pay", n="1"), call("pay", n="1"), "Done."])
    await project.run(tools, [call("pay", n="1"), "Done."])
    first, retry, other, again, new, next_run = project.lines("keys")
    assert first == retry == again
    assert len({first, other, new, next_run}) == 4


@pytest.mark.parametrize("seed", range(4))
async def test_random_failures_never_lose_a_result_overspend_or_repeat_a_write(project, kit, seed):
    rng, ledger = random.Random(seed), []
    endings = [
        "ok",
        ToolError,
        UnavailableError,
        RateLimitedError,
        ConnectionResetError,
        TimeoutError,
        PermanentError,
        TIMEOUT,
    ]

    def acting(name):
        def act(n):
            ledger.append((name, n, ending := rng.choice(endings[:-1])))
            if ending != "ok":
                raise ending
            return ending

        return [TIMEOUT if rng.random() < 0.2 else act for _ in range(99)]

    shared = {"command": ["true"], "parameters": {"n": {"type": "integer"}}, "max_retries": 2, "timeout": "3s"}
    tools = {
        "read": {**shared, "effect": "read"},
        "put": {**shared, "effect": "idempotent", "fallback": "read"},
        "pay": {**shared, "fallback": "pay_by_post"},
        "pay_by_post": {**shared, "fallback": "read"},
    }
    script = [[call(rng.choice(list(tools)), n=step * 10 + i) for i in range(rng.randint(1, 3))] for step in range(12)]
    result = await project.run(tools, [*script, "Done."], {name: acting(name) for name in tools}, step_timeout_ms="12s")
    assert (result.stop_reason, len(results(result))) == ("end_turn", sum(map(len, script)))
    assert max(receipt.attempt for receipt in result.receipts) <= 3
    assert all(receipt.budget.hard_ms <= 9000 for receipt in result.receipts)
    for index, receipt in enumerate(result.receipts):
        if receipt.outcome_unknown and receipt.effect == "write":
            assert {r.effect for r in result.receipts[index + 1 :] if r.tool_use_id == receipt.tool_use_id} <= {"read"}
    for index, (name, n, ending) in enumerate(ledger):
        if name.startswith("pay") and ending in ("ok", ConnectionResetError, TimeoutError):
            assert not [later for later in ledger[index + 1 :] if later[0].startswith("pay") and later[1] == n]


@pytest.mark.parametrize(
    ("error", "failure", "attempts"),
    [
        (UnavailableError, "unavailable", 3),
        (ConnectionRefusedError, "unavailable", 1),
        (HTTPError("/", 429, "", {}, None), "rate_limited", 1),
        (HTTPError("/", 504, "", {}, None), "unavailable", 1),
        (TimeoutExpired("pay", 1), "tool_error", 1),
    ],
)
async def test_a_python_write_is_repeated_only_if_it_says_that_nothing_was_done(project, error, failure, attempts):
    result = await project.run(tool(effect="write", fallback=None), ONCE, {"tool": error})
    assert [(r.failure, r.outcome_unknown) for r in result.receipts] == [(failure, attempts == 1)] * attempts


async def test_a_write_in_doubt_keeps_its_key_however_it_is_spelled(project):
    parameters = {"amount": {"type": "number"}, "currency": {"default": "USD"}}
    pay = sh('echo "$TIMEWARD_IDEMPOTENCY_KEY" | tee -a keys; sleep 300', parameters=parameters, **QUICK)
    await project.run({"pay": pay}, [call("pay", amount=5), call("pay", amount=5.0, currency="USD"), "Done."])
    assert project.lines("keys") == project.lines("keys")[:1] * 2


async def test_the_write_fallbacks_of_parallel_reads_do_not_overlap(project):
    tools = {**tool(effect="read", max_retries=0), "backup": sh("echo in >> log; sleep 0.3; echo out >> log")}
    await project.run(tools, [[call("tool")] * 2, "Done."], {"tool": UnavailableError})
    assert project.lines("log") == ["in", "out"] * 2
