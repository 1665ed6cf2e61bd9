"""The report of a long run, and the page of `timeward ui` among many runs."""

import json
import statistics
import subprocess
import time
from contextlib import ExitStack

import httpx2
from rig import TIMEWARD, table

RUNS = 10_000
AT_ONCE = 50
NEEDY = 100
"""So many runs wait for approval, and as many have left a dead letter and stopped short."""


def report(rig):
    with rig.contender(TIMEWARD, keys={}) as contender:
        lap = contender.lap(3000)
    assert lap.finished, lap.error
    run = lap.plans[0].name
    page = rig.folder / "report.html"
    rounds = [(rig.time_cli("show", run), rig.time_cli("report", run, "-o", page)) for _ in range(5)]
    show_s, report_s = map(statistics.median, zip(*rounds, strict=True))
    return table(
        ("`show`", "`report`", "ratio", "goal", "the page"),
        (
            f"{show_s:.1f} s",
            f"{report_s:.1f} s",
            f"{report_s / show_s:.2f}x",
            "1.5x",
            f"{page.stat().st_size / 1e6:.0f} MB",
        ),
    )


def ui(rig):
    with rig.contender(TIMEWARD) as contender:
        for _ in range((RUNS - 2 * NEEDY) // AT_ONCE):
            assert contender.lap(0, runs=AT_ONCE).finished
    broken = {"classify": [{"exit_code": [1], "as": "permanent"}], "failures": {"permanent": {"then": "dead_letter"}}}
    with ExitStack() as stack:
        for name, tool in (("asks", {"approval": "human"}), ("fails", broken)):
            document = {"tools": {"work": {"command": ["false"], **tool}}}
            (file := rig.folder / f"{name}.yaml").write_text(json.dumps(document))
            keys = {"file": str(file), "awaits": False, "max_steps": 1}
            stack.enter_context(rig.contender(TIMEWARD, keys=keys)).lap(2, runs=NEEDY, arguments={})
        time.sleep(30)
        return _time_page(rig)


def _time_page(rig):
    link = rig.cli("ui", stdout=subprocess.PIPE, text=True).stdout.readline().strip()
    loads = []
    for _ in range(9):
        began = time.perf_counter()
        page = httpx2.get(link, timeout=60).text
        loads.append(1000 * (time.perf_counter() - began))
    assert all(f'class="card {kind}"' in page for kind in ("approval", "dead-letter", "stopped"))
    return table(
        ("the first load", "median of nine", "goal"),
        (f"{loads[0]:.0f} ms", f"{statistics.median(loads):.0f} ms", "under 1 s"),
    )
