import subprocess
from pathlib import Path

import pytest

from timeward.analysis.patch import diff_for
from timeward.analysis.stats import Percentile, percentile, stats_of
from timeward.analysis.tune import propose
from timeward.config.load import load_file
from timeward.core.budget import Budget
from timeward.core.receipt import Receipt

HUNG = None


def receipts(durations, soft_ms=15_000, tool="a"):
    budget = Budget(soft_ms, 5000, soft_ms + 6000)
    return [
        Receipt(
            n,
            tool,
            f"c{n}",
            1,
            budget,
            "ok" if ms else "timed_out",
            None if ms else "timeout",
            duration_ms=ms or soft_ms + 5000,
            started_at=n,
        )
        for n, ms in enumerate(durations)
    ]


def test_a_timed_out_call_counts_as_at_least_its_deadline():
    sample = receipts([100] * 90 + [HUNG] * 10)
    assert [percentile(sample, share) for share in (0.5, 0.95)] == [Percentile(100), Percentile(15_000, at_least=True)]
    row = stats_of({"run": sample}).tools["a"]
    assert (row.calls, row.timeout_rate, row.lost_ms) == (100, 0.1, 200_000)


def test_calls_cut_short_by_a_small_budget_do_not_pull_the_median_down():
    assert percentile(receipts([HUNG] * 60, soft_ms=500) + receipts([2000] * 40), 0.5) == Percentile(2000)


@pytest.mark.parametrize(
    ("durations", "proposed", "slower"),
    [
        ([100] * 19, None, False),
        ([300] * 40, 1000, False),
        ([HUNG] + [300] * 40, None, False),
        ([HUNG, 12_000] * 20, 45_000, False),
        ([HUNG] * 20, 30_000, False),
        ([100] * 30 + [900] * 10, None, True),
    ],
)
def test_a_deadline_is_proposed_only_on_good_grounds(project, durations, proposed, slower):
    [proposal] = propose(load_file(project.write({"a": {"command": "x"}})), receipts(durations))
    assert (proposal.proposed_ms, proposal.slower) == (proposed, slower)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_diff_applies_and_keeps_every_comment(project, newline):
    text = (
        "\ufeff# Größe\ntools:\n  a:  # first\n    command: x\n  b: {command: x}  # second\n"
        "  c:\n    command: x\n    soft_timeout_ms: 9s  # third\n    hard_timeout_ms: 1m"
    )
    file = Path("agent.yaml")
    file.write_bytes(text.replace("\n", newline).encode())
    sample = [receipt for tool in "abc" for receipt in receipts([600] * 20, tool=tool)]
    diff, missed = diff_for(file, load_file(file), propose(load_file(file), sample))
    subprocess.run(["git", "apply", "-p0"], input=diff.encode(), check=True)
    assert ([tool.spec.policy.limits.soft_ms for tool in load_file(file).tools.values()], missed) == ([2000] * 3, [])
    assert all(comment in file.read_text() for comment in ("# Größe", "# first", "# second", "# third"))
