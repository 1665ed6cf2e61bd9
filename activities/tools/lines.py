"""Reading text files by the line, however large they are, or their lines."""

import io
from pathlib import Path
from typing import BinaryIO, TextIO

BLOCK_BYTES = 1 << 20
_PIECE_CHARS = 65_536


def as_text(content: BinaryIO) -> TextIO:
    """The rest of a file. A byte order mark counts only at its start."""
    encoding = "utf-8" if content.tell() else "utf-8-sig"
    return io.TextIOWrapper(content, encoding=encoding, errors="replace", newline="\n")


def is_binary(file: Path) -> bool:
    with file.open("rb") as content:
        return b"\0" in content.read(8192)


def skip_lines(content: BinaryIO, count: int) -> int:
    """Move past this many lines, and return how many there were."""
    skipped = 0
    is_mid_line = False
    while skipped < count and (block := content.read(BLOCK_BYTES)):
        if (ends := block.count(b"\n")) >= count - skipped:
            rest = block.split(b"\n", count - skipped)[-1]
            content.seek(-len(rest), io.SEEK_CUR)
            return count
        skipped += ends
        is_mid_line = not block.endswith(b"\n")
    return skipped + is_mid_line


def next_line(text: TextIO, skip: int, most: int) -> str | None:
    """Part of the next line, without ever holding all of a huge one."""
    if not (piece := text.readline(_PIECE_CHARS)):
        return None
    kept = ""
    while piece:
        kept += piece[skip : skip + most + 2 - len(kept)]
        skip = max(0, skip - len(piece))
        piece = "" if piece.endswith("\n") else text.readline(_PIECE_CHARS)
    return kept.removesuffix("\n").removesuffix("\r")[:most]
