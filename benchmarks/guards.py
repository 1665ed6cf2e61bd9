"""What the sandbox and the snapshots add to a step, by whole runs with and without them."""

import json
import os
import random
import statistics
import subprocess
import time
from contextlib import ExitStack

from rig import NO_COMPACTION, TIMEWARD, table

WRITE = {"command": "date +%N > changed"}


def _lane(rig, name, workspace, *, sandbox, snapshots):
    document = {"agent": {"snapshots": snapshots}, "tools": {"work": {"builtin": "bash", "sandbox": sandbox}}}
    (file := rig.folder / f"{name}.yaml").write_text(json.dumps(document))
    return rig.contender(TIMEWARD, keys=NO_COMPACTION | {"file": str(file), "workspace": str(workspace)})


def _ms_a_step(contender, steps):
    lap = contender.lap(steps, arguments=WRITE)
    assert lap.finished, lap.error
    return lap.ms_a_step


def sandbox(rig):
    (workspace := rig.folder / "work").mkdir()
    with (
        _lane(rig, "free", workspace, sandbox="none", snapshots=False) as free,
        _lane(rig, "confined", workspace, sandbox="default", snapshots=False) as confined,
    ):
        rounds = [(_ms_a_step(free, 50), _ms_a_step(confined, 50)) for _ in range(16)][1:]
    added = statistics.median(inside - outside for outside, inside in rounds)
    ratio = statistics.median(inside / outside for outside, inside in rounds)
    return table(
        ("", "ms added", "goal", "against no sandbox"), ("a `bash` step", f"{added:.1f}", "under 3", f"{ratio:.2f}x")
    )


def snapshots(rig):
    rows = [_snapshots_of(rig, files, steps) for files, steps in ((1000, 40), (50_000, 8))]
    return table(("files", "the first, ms", "around a call, ms", "git, ms", "against git", "goal"), *rows)


def _snapshots_of(rig, files, steps):
    workspace = _tree(rig.folder / f"tree-{files}", files)
    env = {**os.environ, "GIT_DIR": str(rig.folder / f"git-{files}"), "GIT_WORK_TREE": str(workspace)}

    def git_ms(*commands):
        began = time.perf_counter()
        for command in commands:
            subprocess.run(["git", *command.split()], env=env, cwd=workspace, check=True, capture_output=True)
        return 1000 * (time.perf_counter() - began)

    git_ms("init", "add -A", "write-tree")
    with ExitStack() as stack:
        off, on = (
            stack.enter_context(_lane(rig, f"{files}-{taken}", workspace, sandbox="none", snapshots=taken))
            for taken in (False, True)
        )
        first = 1000 * (on.lap(1, arguments=WRITE).seconds - off.lap(1, arguments=WRITE).seconds)
        rounds = []
        for _ in range(5):
            added = _ms_a_step(on, steps) - _ms_a_step(off, steps)
            # Git trusts no file that is as new as its index.
            time.sleep(1)
            rounds.append((added, statistics.median(git_ms("add -A", "write-tree") for _ in range(5))))
    logs = list((rig.home / "snapshots" / "logs").iterdir())
    assert max(logs, key=os.path.getmtime).read_text().count("\n") == 2 * steps
    ours, gits = map(statistics.median, zip(*rounds, strict=True))
    ratio = statistics.median(added / git for added, git in rounds)
    return f"{files:,}", f"{first:,.0f}", f"{ours:.0f}", f"{gits:.0f}", f"{ratio:.1f}x", "2.5x"


def _tree(root, files):
    """Files of 4 KB, fifty to a folder."""
    luck = random.Random(files)
    for number in range(files):
        (folder := root / f"d{number // 2500}" / f"e{number // 50}").mkdir(parents=True, exist_ok=True)
        (folder / f"f{number}.txt").write_text(luck.randbytes(2048).hex())
    return root
