"""A run as one HTML page that needs nothing else."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ..core.attempt import MODEL_ROLES
from ..core.duration import format_duration
from ..core.mask import Mask, spellings
from ..core.messages import result_parts
from ..core.outcome import Json
from ..core.receipt import Receipt
from ..core.secrets import guessed_secrets
from ..core.terminal import clip
from .stats import time_spent

_PATCH_CHARS = 1_000_000
_LONGEST_GAP_MS = 5000
"""A longer wait with nothing running, such as for a person, is drawn at this length."""


@dataclass(frozen=True)
class _Bar:
    receipt: Receipt
    kind: str
    spans: list[tuple[str, int, int]]
    """Each part's name, start and length, in milliseconds on the page's axis."""
    waited_ms: int


def render_report(run: Json, receipts: Sequence[Receipt], patch: bytes = b"") -> str:
    """`run` is what `--json` prints, and `patch` what `diff` does."""
    bars, total = _bars(sorted(receipts, key=lambda receipt: receipt.started_at))
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    return environment.get_template("report.html").render(
        run=run,
        bars=bars,
        total=total,
        changed=sorted({path for receipt in receipts for path in receipt.changed}),
        patch=_shown_patch(patch),
        spent=time_spent(receipts),
        duration=format_duration,
        parts=result_parts,
        json=_json,
    )


def _shown_patch(patch: bytes) -> str:
    """A patch for reading: without the content of binary files, within a size, and with secrets masked."""
    text = re.sub(rb"(?m)^GIT binary patch\n(?:(?!diff --git ).*\n)*", b"(a binary file)\n", patch)
    secrets = [secret for name, value in os.environ.items() for secret in guessed_secrets(name, value)]
    mask = Mask(spelling for secret in secrets for spelling in spellings(secret))
    return clip(mask.text(text.decode(errors="replace")), _PATCH_CHARS)


def _json(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def _bars(receipts: list[Receipt]) -> tuple[list[_Bar], int]:
    bars: list[_Bar] = []
    origin = receipts[0].started_at - receipts[0].queued_ms if receipts else 0
    end = 0
    for receipt in receipts:
        gap = receipt.started_at - receipt.queued_ms - origin - end
        origin += max(0, gap - _LONGEST_GAP_MS)
        start = receipt.started_at - origin
        soft = receipt.budget.soft_ms
        worked = min(receipt.duration_ms, soft) if receipt.result == "timed_out" else receipt.duration_ms
        spans = [
            ("budget", start, soft),
            ("queue", start - receipt.queued_ms, receipt.queued_ms),
            ("work", start, max(1, worked)),
            ("grace", start + worked, receipt.duration_ms - worked),
            ("backoff", start + receipt.duration_ms, receipt.backoff_ms),
        ]
        kind = "failed" if receipt.result != "ok" else "model" if receipt.role in MODEL_ROLES else receipt.role
        bars.append(_Bar(receipt, kind, [span for span in spans if span[2] > 0], gap if gap > _LONGEST_GAP_MS else 0))
        end = max(end, start + receipt.duration_ms + receipt.backoff_ms)
    return bars, max(1, end)
