"""Time per step against the length of a run."""

import statistics
from itertools import pairwise

_WINDOW = 20


def step_times(plan):
    return [1000 * (later - earlier) for earlier, later in pairwise(plan.asked_at.values())]


def plot_steps(plans, file):
    from matplotlib import figure, rcParams

    rcParams["svg.fonttype"] = "none"
    axes = figure.Figure((8, 4), layout="constrained").subplots()
    for name, plan in plans.items():
        times = step_times(plan)
        ends = range(_WINDOW, len(times) + 1, _WINDOW)
        means = [statistics.mean(times[end - _WINDOW : end]) for end in ends]
        axes.plot(ends, means, label=name, linewidth=2.5 if name == "timeward" else 1.2)
    axes.set(xlabel="steps so far", ylabel=f"ms a step (mean of {_WINDOW})", xlim=0, ylim=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    axes.figure.savefig(file, metadata={"Date": None, "Creator": None})
