"""Telling the model that a limit is near, in time for it to leave a report."""

from collections.abc import Iterator

from .duration import format_duration
from .state import State

_FEW_STEPS = 3
_LAST_SHARE = 0.1
_REPORT = "Finish what matters most, and say what is done and what is left."
_LAST_STEP = "This is your last step. You will not see the result of a call, so say now what is done and what is left."


def warnings_due(state: State, step_before: State) -> Iterator[tuple[str, str]]:
    """Each limit that has newly come near, with what to say. `step_before` is the state that the last step found."""
    return ((limit, text) for limit, text in _warnings(state, step_before) if limit not in state.warned)


def _warnings(state: State, before: State) -> Iterator[tuple[str, str]]:
    steps = state.last_step - state.step
    if steps == 1:
        yield "last step", _LAST_STEP
    elif steps <= _FEW_STEPS:
        yield "steps", f"You have {steps} steps left, this one included. {_REPORT}"
    if _is_near(state.task_left_ms, before.task_left_ms, state.granted_ms):
        yield "time", f"You have {format_duration(state.task_left_ms)} of working time left. {_REPORT}"
    left = state.allowance
    granted = state.granted_allowance
    few_tokens = _is_near(left.tokens, before.allowance.tokens, granted.tokens)
    if few_tokens or _is_near(left.cost_usd, before.allowance.cost_usd, granted.cost_usd):
        yield "spend", f"You are close to this run's spend limit. {_REPORT}"


def _is_near(left: float | None, before: float | None, granted: float | None) -> bool:
    """Whether what is left is the last tenth, or would last only a few steps like the one before."""
    if left is None or before is None or granted is None:
        return False
    return left <= max(granted * _LAST_SHARE, min((before - left) * _FEW_STEPS, granted * 0.6))
