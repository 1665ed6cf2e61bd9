"""Printing. Results go to stdout and all else to stderr, and no text from a model or tool can drive the terminal."""

import json
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

lazy from rich.cells import cell_len, set_cell_size

from ..core.errors import TimewardError
from ..core.terminal import inert, one_line

_GAP = "  "
_NARROWEST = 4
_NEVER_CUT = ("ID", "ENTRY")
"""People copy these into the next command."""


def say(text: str = "") -> None:
    print(inert(text), flush=True)


def tell(text: str) -> None:
    print(inert(text), file=sys.stderr, flush=True)


def fail(message: str) -> None:
    tell(f"timeward: {message}")


def say_json(value: object) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None), flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print columns that line up, whatever the width of their characters. On a terminal, they are cut to fit it."""
    # Not rich's `Table`, which takes seconds for the timeline of a long run.

    cells = [[one_line("" if cell is None else str(cell), 240) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    if sys.stdout.isatty():
        whole = {index for index, name in enumerate(header) if name in _NEVER_CUT}
        widths = _fitted(widths, shutil.get_terminal_size().columns - len(_GAP) * (len(widths) - 1), whole)
    say("\n".join(_GAP.join(map(_cell, row, widths, strict=True)).rstrip() for row in cells))


def _fitted(widths: list[int], room: int, whole: set[int]) -> list[int]:
    """Narrow the widest columns until all fit the room, or can give no more."""
    widths = list(widths)
    cuttable = [index for index in range(len(widths)) if index not in whole]
    while sum(widths) > room and widths[widest := max(cuttable, key=widths.__getitem__)] > _NARROWEST:
        widths[widest] -= 1
    return widths


def _cell(text: str, width: int) -> str:
    return set_cell_size(text, width) if cell_len(text) <= width else f"{set_cell_size(text, width - 1)}…"


def save(path: Path, text: str) -> None:
    """Write a file that only its owner can read, since it holds a whole conversation."""
    try:
        path.touch(0o600)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise TimewardError(f"cannot write {path}: {error.strerror}") from None
