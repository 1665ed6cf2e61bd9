from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from timeward.core.budget import Budget, Limits, TimeLeft, resolve_budget
from timeward.core.classify import retry_after
from timeward.core.compaction import compact
from timeward.core.duration import exact_duration, parse_duration
from timeward.core.mask import Mask
from timeward.core.messages import append, result_block, text_block
from timeward.core.outcome import Outcome
from timeward.core.policy import DEFAULT_TREATMENTS, Policy, Situation, decide
from timeward.core.scrub import scrub
from timeward.core.terminal import inert, render
from timeward.testkit import assert_well_formed

seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)
times = st.integers(1, 4_000_000)


@pytest.mark.parametrize(
    ("left", "budget"),
    [
        (TimeLeft(60_000, 60_000), Budget(12_000, 5000, 20_000)),
        (TimeLeft(60_000, 10_000), Budget(6500, 3500, 10_000, "step")),
        (TimeLeft(10, 60_000), Budget(975, 525, 1500, "task")),
    ],
)
def test_a_budget_is_cut_to_the_time_left(left, budget):
    assert resolve_budget(Limits(12_000, 5000, 20_000), left) == budget


@seeded
@given(times, times, st.integers(1500, 4_000_000), times, times)
def test_the_kill_always_falls_within_the_hard_deadline_and_the_time_left(soft, grace, hard, task, step):
    budget = resolve_budget(Limits(soft, grace, hard), TimeLeft(task, step))
    assert 500 <= budget.soft_ms <= budget.hard_ms - budget.grace_ms
    assert budget.hard_ms <= min(hard, max(1500, min(task, step)))


outcomes = st.builds(
    Outcome,
    failure=st.sampled_from(list(DEFAULT_TREATMENTS)),
    unknown=st.booleans(),
    duration_ms=st.integers(1, 5000),
    retry_after_ms=st.none() | times,
)


@seeded
@given(
    st.lists(outcomes, min_size=8, max_size=8),
    st.sampled_from(["read", "idempotent", "write", "destructive"]),
    st.integers(0, 3),
    times,
)
def test_retries_stay_within_count_and_time_and_never_repeat_a_doubtful_write(failures, effect, retries, left_ms):
    policy, situation = (
        Policy(Limits(5000, 0, 5000, retries), effect),
        Situation(Budget(5000, 0, 5000), left_ms, fallback="write"),
    )
    for outcome in failures:
        situation = replace(situation, left_ms=situation.left_ms - outcome.duration_ms)
        decision = decide(outcome, policy, situation)
        if outcome.unknown and not policy.repeatable:
            assert (decision.action != "retry", decision.falls_back) == (True, False)
        if decision.action != "retry":
            break
        assert (outcome.retry_after_ms or 0) <= decision.wait_ms < situation.left_ms
        situation = replace(
            situation, left_ms=situation.left_ms - decision.wait_ms, retried=(*situation.retried, outcome.failure)
        )
    lost = situation.retried.count("worker_lost")
    assert (lost <= 3, len(situation.retried) - lost <= retries) == (True, True)


def test_backoff_doubles_within_its_jitter_and_its_cap():
    policy, budget = Policy(Limits(1, 1, 1, 99), "read"), Budget(1, 1, 1)
    waits = [
        decide(
            Outcome(failure="unavailable"), policy, Situation(budget, 10**6, ("unavailable",) * used, jitter)
        ).wait_ms
        for used in (0, 1, 20)
        for jitter in (0, 1)
    ]
    assert waits == [250, 500, 500, 1000, 15_000, 30_000]


@pytest.mark.parametrize(
    ("value", "ms"), [("2", 2000), ("Thu, 01 Jan 1970 00:00:15 GMT", 5000), ("soon", None), ("-1", None)]
)
def test_retry_after_takes_seconds_or_a_date(value, ms):
    assert retry_after({"retry-after": value}, now=10) == ms


@seeded
@given(st.lists(st.sampled_from([b"s3cret-value", b"s3cr", b"-", b"pg://u:pw-pw@h", b" ", b":"])), st.integers(1, 9))
def test_a_stream_is_masked_wherever_it_is_split(parts, size):
    data, mask = b" ".join(parts), Mask([b"s3cret-value"])
    masked = b"".join(mask.feed(data[at : at + size]) for at in range(0, len(data), size)) + mask.flush()
    assert masked == data.replace(b"s3cret-value", b"[masked]").replace(b"pw-pw", b"[masked]")


@pytest.mark.parametrize(
    "leak",
    [
        "redis://cache:6379/0",
        "api.corp",
        "db.local:5432",
        "192.168.1.9",
        "fd00::1",
        "10.0.0.5",
        "Server=db;Password=x1",
    ],
)
def test_scrub_removes_what_is_internal(leak):
    assert leak not in scrub(f"failed at {leak} today")


@pytest.mark.parametrize(
    "text",
    [
        *("threading.local", ".env.local", "localhost:3000", "self.internal", "8.8.8.8", "version 10.2.3"),
        *("login(password=None)", "redis://localhost/0", "import app.internal", "version 10.2.3.4"),
        "curand 10.3.2.106, not 10.3.5.147",
    ],
)
def test_scrub_keeps_what_only_looks_internal(text):
    assert scrub(f"failed at {text} today") == f"failed at {text} today"


@seeded
@given(st.text(st.sampled_from("ab\r\n\b\x1b[]0;1AKm\x07\x00\x9b\ud800")))
def test_no_control_character_survives_rendering(text):
    for shown in (render(text), inert(text)):
        assert shown.replace("\n", "").isprintable()


@seeded
@given(times)
def test_a_duration_reads_back_as_it_was_written(ms):
    assert parse_duration(exact_duration(ms)) == ms


@seeded
@given(st.lists(st.lists(st.integers(1, 9000), min_size=1, max_size=4), min_size=1, max_size=12), st.integers(25, 5000))
def test_compaction_keeps_the_task_and_each_call_with_its_result(turns, keep_tokens):
    context = [{"role": "user", "content": [text_block("The task.")]}]
    for turn, sizes in enumerate(turns):
        calls = [{"type": "tool_use", "id": f"c{turn}_{n}", "name": "t", "input": {}} for n in range(len(sizes))]
        append(context, "assistant", [{"type": "thinking", "thinking": "", "signature": "s"}, *calls])
        append(
            context,
            "user",
            [result_block(call["id"], "x" * size, False) for call, size in zip(calls, sizes, strict=True)],
        )
    compacted = compact(context, ["The task."], "", keep_tokens)
    assert_well_formed(compacted)
    assert (compacted[0]["content"][0]["text"], "signature" in str(compacted)) == ("The task.", False)
