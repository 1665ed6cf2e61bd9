"""timeward beside the peers: the same server, model and tool, in turns."""

import time
from contextlib import ExitStack

from plot import plot_steps
from rig import FLOOR, NO_COMPACTION, ON_SQLITE, ON_TEMPORAL, TIMEWARD, processes_in, table

EVERYONE = [TIMEWARD, *ON_TEMPORAL, *ON_SQLITE]
_WATCH_S = 20


def warm(rig, stack, entry, **options):
    contender = stack.enter_context(rig.contender(entry, **options))
    lap = contender.lap(3)
    assert lap.finished, f"{entry.name}: {lap.error}"
    return contender


def in_turns(contenders, rounds, steps, **work):
    """The laps of each, by name, the quickest first."""
    laps = [[contender.lap(steps, **work) for contender in contenders] for _ in range(rounds)]
    return {
        contender.name: sorted(own, key=lambda lap: (not lap.finished, lap.seconds))
        for contender, own in zip(contenders, zip(*laps, strict=True), strict=True)
    }


def _median(laps):
    return laps[len(laps) // 2]


def _ending(lap):
    return f"{'sticks' if lap.error == 'stuck' else 'dies'} at step {lap.plans[0].reached}"


def _compared(laps, stored=None):
    """`laps` has a list for each name, the quickest first."""
    ours = _median(laps[TIMEWARD.name]).ms_a_step
    has_spread = len(laps[TIMEWARD.name]) > 1
    rows = []
    for name, own in laps.items():
        lap = _median(own)
        row = (
            [name, f"{lap.ms_a_step:.1f}", f"{lap.ms_a_step / ours:.2f}x"] if lap.finished else [name, _ending(lap), ""]
        )
        if has_spread:
            row.append(f"{own[0].ms_a_step:.1f} to {own[-1].ms_a_step:.1f}" if own[-1].finished and own[1:] else "")
        if stored:
            row.append(f"{stored[name] / 1000 / max(1, lap.plans[0].reached or lap.plans[0].steps):.1f}")
        rows.append(row)
    head = ["", "ms a step", "against timeward", *["spread"] * has_spread, *["KB stored a step"] * bool(stored)]
    return table(head, *rows)


def _once_each(rig, entries, steps, size=2000, **options):
    """One at a time, since a run that is stuck would load the server for the next."""
    laps, stored = {}, {}
    for entry in entries:
        with ExitStack() as stack:
            contender = warm(rig, stack, entry, **options)
            lap = contender.lap(steps, size)
            laps[entry.name] = [lap]
            stored[entry.name] = contender.stored_bytes(lap.plans[0])
    return laps, stored


def steps_20(rig):
    with ExitStack() as stack:
        return _compared(in_turns([warm(rig, stack, entry) for entry in (FLOOR, *EVERYONE)], 9, 20))


def quick_start(rig):
    """A peer's worker is up before the clock starts. timeward's quick start makes one for each run, on the clock."""
    stock = rig.stock_server()
    with ExitStack() as stack:
        peers = [warm(rig, stack, entry, address=stock) for entry in ON_TEMPORAL]
        return _compared(in_turns([warm(rig, stack, TIMEWARD, keys={"standing": False}), *peers], 5, 20))


def steps_200(rig):
    """temporal-agent-harness dies on the way, so it runs once, by itself."""
    dying = ON_TEMPORAL[1]
    with ExitStack() as stack:
        contenders = [warm(rig, stack, entry) for entry in (FLOOR, *EVERYONE) if entry is not dying]
        laps = in_turns(contenders, 3, 200)
        # On SQLite, one file holds all three runs.
        stored = {
            one.name: one.stored_bytes(laps[one.name][0].plans[0]) / (1 if one.entry.on_temporal else 3)
            for one in contenders
        }
    last, its_bytes = _once_each(rig, [dying], 200)
    rig.curves |= {entry.name: _median((laps | last)[entry.name]).plans[0] for entry in ON_TEMPORAL}
    return _compared(laps | last, stored | its_bytes)


def at_once(rig):
    with ExitStack() as stack:
        return _compared(in_turns([warm(rig, stack, entry) for entry in (FLOOR, *EVERYONE)], 3, 20, runs=20))


def steps_1000(rig):
    laps, stored = _once_each(rig, [TIMEWARD, *ON_SQLITE], 1000, keys=NO_COMPACTION)
    plot_steps(rig.curves | {name: lap.plans[0] for name, [lap] in laps.items()}, rig.images / "steps.svg")
    return _compared(laps, stored)


def large_results(rig):
    return _compared(*_once_each(rig, EVERYONE, 500, 20_000, keys={}))


def faults(rig):
    rows = []
    for entry in EVERYONE:
        cells = [_fault(rig, entry, order) for order in ("hang", "leak", "slow")]
        rows.append((entry.name, *cells))
    return table(("", "a hung tool", "a leaking shell", "a killed worker"), *rows)


def _fault(rig, entry, order):
    """The tool is a write that notes each start in a ledger. Its deadline is 2 s, or 10 s where the worker dies."""
    with ExitStack() as stack:
        contender = warm(rig, stack, entry, timeout_s=10 if order == "slow" else 2)
        plan, ledger = rig.model.plan(1, {"step": 0, "order": order}, faulty=True), contender.folder / "ledger"
        contender.order([plan])
        if order == "slow":
            while not processes_in(contender.folder, "sleep"):
                time.sleep(0.05)
            time.sleep(0.5)
            contender.kill()
            contender.__enter__().order([plan], resume=True)
        contender.answers_within(_WATCH_S)
        time.sleep(1)
        left, repeated = len(processes_in(contender.folder, "sleep")), len(ledger.read_text().split()) - 1
        return f"{left} left, {repeated} repeated{'' if plan.reached else ', model not told'}"
