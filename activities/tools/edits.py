"""What `edit_file` says when it cannot make an edit."""

import difflib
import re
from collections.abc import Sequence

_MOST_PLACES = 20
_MOST_LINES = 30
_LINE_CHARS = 300
_SEARCHED_LINES = 50_000
_ALIKE = 0.6


def lines_of(matches: Sequence[re.Match[str]]) -> str:
    """The lines on which some matches begin, as "3, 17 and 40"."""
    numbers: list[str] = []
    line = 1
    at = 0
    for match in matches[:_MOST_PLACES]:
        line += match.string.count("\n", at, match.start())
        at = match.start()
        numbers.append(str(line))
    last = "more" if len(matches) > _MOST_PLACES else numbers.pop()
    return f"{', '.join(numbers)} and {last}"


def nearest(text: str, wanted: str) -> str:
    """The lines of a text that are most like the wanted ones, numbered as `read_file` has them. Or nothing."""
    lines = text.split("\n")
    sought = [_squeezed(line) for line in wanted.strip("\r\n").split("\n")][:_MOST_LINES]
    squeezed = [_squeezed(line) for line in lines[:_SEARCHED_LINES]]
    anchor = max(sought, key=len)
    alike = {line for line in squeezed if anchor and anchor in line} or set(
        difflib.get_close_matches(anchor, set(squeezed), n=3, cutoff=_ALIKE)
    )
    starts = [max(0, number - sought.index(anchor)) for number, line in enumerate(squeezed) if line in alike]
    if not starts:
        return ""
    start = max(starts, key=lambda at: sum(map(str.__eq__, sought, squeezed[at : at + len(sought)], strict=False)))
    shown = enumerate(lines[start : start + len(sought)], start + 1)
    return "\n".join(f"{number}\t{line.rstrip(chr(13))}" for number, line in shown)


def _squeezed(line: str) -> str:
    return " ".join(line[: 4 * _LINE_CHARS].split())[:_LINE_CHARS]
