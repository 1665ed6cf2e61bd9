"""Printing. Results go to stdout and all else to stderr, and no text from a model or tool can drive the terminal."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

lazy from rich.cells import cell_len, set_cell_size

from ..core.errors import TimewardError
from ..core.terminal import inert, one_line


def say(text: str = "") -> None:
    print(inert(text), flush=True)


def tell(text: str) -> None:
    print(inert(text), file=sys.stderr, flush=True)


def fail(message: str) -> None:
    tell(f"timeward: {message}")


def say_json(value: object) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None), flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print columns that line up, whatever the width of their characters."""
    # Not rich's `Table`, which takes seconds for the timeline of a long run.

    cells = [[one_line("" if cell is None else str(cell), 240) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    say("\n".join("  ".join(map(set_cell_size, row, widths, strict=True)).rstrip() for row in cells))


def save(path: Path, text: str) -> None:
    """Write a file that only its owner can read, since it holds a whole conversation."""
    try:
        path.touch(0o600)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise TimewardError(f"cannot write {path}: {error.strerror}") from None
