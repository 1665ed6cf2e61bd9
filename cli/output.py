"""Printing. Results go to stdout and all else to stderr, and no text from a model or tool can drive the terminal."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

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


def exactly(value: object) -> str:
    """JSON in which nothing is invisible, for arguments that a person must judge."""
    spelled = json.dumps(value, ensure_ascii=False)
    return spelled if spelled.isprintable() else json.dumps(value)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[one_line("" if cell is None else str(cell), 240) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    say("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))


def save(path: Path, text: str) -> None:
    """It holds a whole conversation, so only its owner can read it."""
    try:
        path.touch(0o600)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise TimewardError(f"cannot write {path}: {error.strerror}") from None


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def dollars(cost: float | None) -> str:
    return "" if cost is None else f"${cost:.2f}" if cost >= 0.1 else f"${cost:.4f}"
