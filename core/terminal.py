"""Text as a person would have seen it in a terminal, in a form that any API accepts."""

import json
import re
from collections.abc import Sequence

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_TOKEN = re.compile(
    r"\x1b\[(?P<count>[0-?]*)[ -/]*(?P<command>[@-~])"
    r"|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?"
    r"|\x1b[ -/]*[0-~]"
    r"|(?P<control>[\x00-\x08\x0a-\x1f\x7f-\x9f])"
    r"|(?P<text>[^\x00-\x08\x0a-\x1f\x7f-\x9f]+)"
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_DIRECTION = re.compile("[\u202a-\u202e\u2066-\u2069]")
_WIDEST_JUMP = 200
_MOST_NAMES = 30


def encodable(text: str) -> str:
    """Without lone surrogates, which UTF-8 cannot hold."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def render(text: str) -> str:
    """Carry out returns, backspaces and cursor moves; drop colours and every other control sequence."""
    text = encodable(text).replace("\r\n", "\n")
    if not _CONTROL.search(text):
        return text
    screen = _Screen()
    for token in _TOKEN.finditer(text):
        if token["text"]:
            screen.write(token["text"])
        else:
            digits = (token["count"] or "")[:4]
            count = min(int(digits), _WIDEST_JUMP) if digits.isdigit() else 0
            screen.control(token["control"] or token["command"], count)
    return "\n".join("".join(line) for line in screen.lines)


class _Screen:
    """Lines of characters and a cursor. No control code costs more than `_WIDEST_JUMP` characters of work."""

    def __init__(self) -> None:
        self.lines: list[list[str]] = [[]]
        self._row = 0
        self._column = 0

    def write(self, text: str) -> None:
        line = self.lines[self._row]
        if self._column > len(line):
            self._column = max(len(line), min(self._column, _WIDEST_JUMP))
            line += " " * (self._column - len(line))
        line[self._column : self._column + len(text)] = text
        self._column += len(text)

    def control(self, code: str | None, count: int) -> None:
        line = self.lines[self._row]
        match code:
            case "\n":
                self._row += 1
                self._column = 0
                if self._row == len(self.lines):
                    self.lines.append([])
            case "\r":
                self._column = 0
            case "\b" | "D":
                self._column = max(0, self._column - (count or 1))
            case "G":
                self._column = max(0, count - 1)
            case "A":
                self._row = max(0, self._row - (count or 1))
            case "B":
                self._row = min(len(self.lines) - 1, self._row + (count or 1))
            case "K" if count == 1:
                line[: self._column] = " " * min(self._column, _WIDEST_JUMP)
                self._column = min(self._column, _WIDEST_JUMP)
            case "K":
                del line[0 if count else self._column :]
            case _:
                pass


def inert(text: str) -> str:
    """Safe to print: nothing in it can move the cursor, hide other text or reorder it."""
    shown = _TOKEN.sub(lambda token: token["text"] or ("\n" if token["control"] == "\n" else ""), encodable(text))
    return _DIRECTION.sub("", shown)


def exactly(value: object, indent: int | None = None) -> str:
    """JSON in which nothing is invisible, for arguments that a person must judge."""
    spelled = json.dumps(value, ensure_ascii=False, indent=indent)
    return spelled if spelled.replace("\n", "").isprintable() else json.dumps(value, indent=indent)


def one_line(text: str, width: int) -> str:
    line = " ".join(inert(text[: width * 8]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def clip(text: str, limit: int) -> str:
    """The start and the end of a text that is too long."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters cut]\n{text[len(text) - half :]}"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def dollars(cost: float | None) -> str:
    if cost is None:
        return ""
    return f"${cost:.2f}" if cost >= 0.1 else f"${cost:.4f}"


def listed(names: Sequence[str], *, of: int = 0) -> str:
    """The first names, and how many more there are. `of` is the whole count, if these are not all."""
    shown = names[:_MOST_NAMES]
    more = max(of, len(names)) - len(shown)
    return ", ".join(shown) + (f" and {more} more" if more else "")
