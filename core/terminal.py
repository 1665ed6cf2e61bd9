"""Text as a person would have seen it in a terminal, in a form that any API accepts."""

import re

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


def encodable(text: str) -> str:
    """Without lone surrogates, which UTF-8 cannot hold."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def render(text: str) -> str:
    """Carry out returns, backspaces and cursor moves; drop colours and every other control sequence."""
    text = encodable(text).replace("\r\n", "\n")
    if not _CONTROL.search(text):
        return text
    lines, row, column = [""], 0, 0
    for token in _TOKEN.finditer(text):
        line = lines[row]
        if written := token["text"]:
            lines[row] = line[:column].ljust(column) + written + line[column + len(written) :]
            column += len(written)
            continue
        digits = (token["count"] or "")[:4]
        count = min(int(digits), _WIDEST_JUMP) if digits.isdigit() else 0
        match token["control"] or token["command"]:
            case "\n":
                row, column = row + 1, 0
                if row == len(lines):
                    lines.append("")
            case "\r":
                column = 0
            case "\b" | "D":
                column = max(0, column - (count or 1))
            case "G":
                column = max(0, count - 1)
            case "A":
                row = max(0, row - (count or 1))
            case "B":
                row = min(len(lines) - 1, row + (count or 1))
            case "K":
                lines[row] = "" if count == 2 else " " * column + line[column:] if count else line[:column]
            case _:
                pass
    return "\n".join(lines)


def inert(text: str) -> str:
    """Safe to print: nothing in it can move the cursor, hide other text or reorder it."""
    shown = _TOKEN.sub(lambda token: token["text"] or ("\n" if token["control"] == "\n" else ""), encodable(text))
    return _DIRECTION.sub("", shown)


def one_line(text: str, width: int) -> str:
    line = " ".join(inert(text[: width * 8]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def clip(text: str, limit: int) -> str:
    """The start and the end of a text that is too long."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters cut]\n{text[len(text) - half :]}"
