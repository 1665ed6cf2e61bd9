"""A run as one HTML page that needs nothing else: first the answers, then the steps."""

import heapq
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import batched
from typing import Any

from ..core.attempt import MODEL_ROLES
from ..core.health import telling
from ..core.mask import Mask, spellings
from ..core.messages import result_parts
from ..core.receipt import Receipt
from ..core.secrets import guessed_secrets
from ..core.terminal import clip
from ..history.family import Family
from ..history.result import RunResult
from .pages import render_page
from .stats import time_spent
from .steps import Step, Story

_PATCH_CHARS = 1_000_000
_SLOWEST = 5
_STEPS_IN_A_GROUP = 50
_BAR_KINDS = {"model": "model", "summary": "model", "fallback": "fallback"}


@dataclass(frozen=True)
class _Placed:
    """An attempt, and where the page has it."""

    receipt: Receipt
    name: str
    step: Step
    whose: str
    """The sub-agent, if it is one's."""


@dataclass
class _Cause:
    """The failures of one class of one tool."""

    last: _Placed
    attempts: int = 0
    steps: dict[str, _Placed] = field(default_factory=dict[str, _Placed])
    """By anchor."""


def render_report(
    family: Family, result: RunResult[Any], now_ms: int, patch: bytes = b"", link: str | None = None
) -> str:
    """`patch` is what `diff` prints, and `link` leads to the Temporal UI."""
    story = Story(family)
    attempts = list(_placed(story))
    calls = [one for one in attempts if one.receipt.role not in MODEL_ROLES]
    total_ms = now_ms - result.started_at
    return render_page(
        "report.html",
        run=result,
        confidence=telling(result.confidence, result.stop_reason),
        link=link,
        now=now_ms,
        total_ms=total_ms,
        story=story,
        groups=list(batched(story.steps, _STEPS_IN_A_GROUP, strict=False)),
        causes=_causes(attempts),
        slowest=heapq.nlargest(_SLOWEST, calls, key=lambda one: one.receipt.duration_ms),
        spent=time_spent(family.record.receipts, total_ms),
        costs=_costs(family.record.receipts),
        changed={path: one for one in calls for path in one.receipt.changed},
        patch=_shown_patch(patch),
        bars=_bars,
        parts=result_parts,
    )


def _placed(story: Story) -> Iterator[_Placed]:
    for member in story.members:
        whose = "" if member is story else member.record.agent[-1]
        for step in member.steps:
            for call in (step.model, *step.calls.values()):
                for receipt in call.attempts:
                    yield _Placed(receipt, call.name if receipt.role == "call" else receipt.tool, step, whose)


def _causes(attempts: list[_Placed]) -> list[_Cause]:
    """The most frequent first."""
    causes: dict[tuple[str, str], _Cause] = {}
    for one in attempts:
        if one.receipt.failure:
            cause = causes.setdefault((one.receipt.tool, one.receipt.failure), _Cause(one))
            cause.last = one
            cause.attempts += 1
            cause.steps[one.step.anchor] = one
    return sorted(causes.values(), key=lambda cause: -cause.attempts)


def _costs(receipts: list[Receipt]) -> list[tuple[str, int, float | None]]:
    """The tokens and the cost of each model and sub-agent, the most tokens first."""
    tokens: Counter[str] = Counter()
    costs: dict[str, float] = {}
    for receipt in receipts:
        if usage := receipt.usage:
            name = f"{receipt.tool} (summaries)" if receipt.role == "summary" else receipt.tool
            tokens[name] += usage.total_tokens
            if usage.cost_usd is not None:
                costs[name] = costs.get(name, 0) + usage.cost_usd
    return [(name, count, costs.get(name)) for name, count in tokens.most_common() if count]


def _bars(receipt: Receipt, step: Step) -> Iterator[tuple[str, float, float]]:
    """The parts of an attempt: the name of each, and its start and length in percent of the step."""
    start = receipt.started_at - step.began_at
    worked = min(receipt.duration_ms, receipt.budget.soft_ms) if receipt.result == "timed_out" else receipt.duration_ms
    kind = _BAR_KINDS.get(receipt.role, "tool") if receipt.result == "ok" else "failed"
    parts = (
        ("queue", start - receipt.queued_ms, receipt.queued_ms),
        (f"work {kind}", start, max(1, worked)),
        ("grace", start + worked, receipt.duration_ms - worked),
        ("backoff", start + receipt.duration_ms, receipt.backoff_ms),
    )
    whole = max(1, step.duration_ms)
    return ((name, round(at / whole * 100, 1), round(ms / whole * 100, 1)) for name, at, ms in parts if ms > 0)


def _shown_patch(patch: bytes) -> str:
    """A patch for reading: without the content of binary files, within a size, and with secrets masked."""
    text = re.sub(rb"(?m)^GIT binary patch\n(?:(?!diff --git ).*\n)*", b"(a binary file)\n", patch)
    secrets = [secret for name, value in os.environ.items() for secret in guessed_secrets(name, value)]
    mask = Mask(spelling for secret in secrets for spelling in spellings(secret))
    return clip(mask.text(text.decode(errors="replace")), _PATCH_CHARS)
