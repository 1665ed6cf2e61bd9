"""The built-in file tools. They run in a supervised process, since a disk or a pattern can hang too."""

import re
from itertools import islice
from pathlib import Path

from ...config.functions import ToolContext
from ...core.errors import InvalidInputError, ToolError
from ...core.mask import MASK, Mask, with_mask_note
from ...core.outcome import Outcome
from ...core.scrub import SCRUBBED
from ...core.terminal import encodable
from ..media import MOST_FILE_BYTES, PAGES_A_RESULT, SIGN_BYTES, MediaError, kind_of, show_file
from .edits import lines_of, nearest
from .file_access import FileRules, opened, replace_file, to_read, to_write
from .lines import as_text, is_binary, next_line, skip_lines

_EDITABLE_BYTES = 50_000_000
_LOOK_BEHIND_CHARS = 16_000
_SAMPLE_BYTES = 65_536
_BOM = "\ufeff"
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_NEAREST_CHARS = 1200
_READ_AND_COPY = "Read the file, and copy the text exactly."
_MASK_REMEDY = "The model is never shown a secret. Use edit_file on the text beside it, and leave the secret alone."


def read_file(path: str, offset: int, limit: int, column: int, call: ToolContext) -> str | Outcome:
    rules: FileRules = call.context
    file = to_read(call.workspace, path, rules)
    if not file.exists():
        raise ToolError(f"There is no file {path}.")
    if file.is_dir():
        names = [f"{entry.name}/" if entry.is_dir() else entry.name for entry in file.iterdir()]
        return "\n".join(sorted(names)) or "(an empty folder)"
    first = max(1, int(offset))
    if _is_media(_regular(file, path)):
        return _show(file, path, first_page=first, most_pages=int(limit), room=rules.output.media_bytes)
    if is_binary(file) and file.is_relative_to(call.workspace.resolve()):
        raise ToolError(f"{path} is not a text file.")
    room = rules.output.chars - 300
    shown: list[str] = []
    with opened(file) as content:
        skipped = skip_lines(content, first - 1)
        text = as_text(content)
        for number in range(first, first + int(limit) + 1):
            skip = int(column) if number == first else 0
            behind = min(skip, _LOOK_BEHIND_CHARS)
            if (line := next_line(text, skip - behind, behind + room + 1)) is None:
                break
            cut = _before_split_secret(line, behind, rules)
            line = line[cut:]
            skip -= behind - cut
            if shown and (len(line) + 10 > room or len(shown) == limit):
                shown.append(f"[More follows: read on with offset={number}.]")
                break
            if len(line) > room:
                start = _without_split_secret(line[:room], rules)
                shown.append(f"{number}\t{start}")
                shown.append(f"[The line goes on: read on with offset={number}, column={skip + len(start)}.]")
                break
            shown.append(f"{number}\t{line}")
            room -= len(shown[-1]) + 1
    return "\n".join(shown) or f"(The file has {skipped} lines.)"


def write_file(path: str, content: str, call: ToolContext) -> str:
    file = to_write(call.workspace, path, call.context)
    if path.endswith("/"):
        raise InvalidInputError(f"{path} names a folder; give a file's path, and its folders are made.")
    old = ""
    if file.exists():
        with opened(_regular(file, path)) as existing:
            whole = "[" in content or "\ufffd" in content
            old = existing.read(_EDITABLE_BYTES if whole else _SAMPLE_BYTES).decode(errors="surrogateescape")
        if "\ufffd" in content and _NOT_UTF8.search(old) and "\ufffd" not in old:
            raise ToolError(
                f"Nothing was written: {path} is not UTF-8, and \ufffd stands for a character it would lose."
            )
        content = _with_endings_of(old[:_SAMPLE_BYTES], content)
        if old.startswith(_BOM) and not content.startswith(_BOM):
            content = _BOM + content
    _refuse_masks(old, content, call.context)
    replace_file(file, content)
    return f"Wrote {len(content):,} characters to {path}."


def edit_file(path: str, old_string: str, new_string: str, replace_all: bool, call: ToolContext) -> str:
    file = _regular(to_write(call.workspace, path, call.context), path)
    if file.stat().st_size > _EDITABLE_BYTES:
        raise ToolError(f"{path} is over 50 MB, too large to edit.")
    with opened(file) as existing:
        text = existing.read().decode(errors="surrogateescape")
    _refuse_other_encoding(path, text, old_string + new_string)
    pattern = re.compile(r"\r?\n".join(map(re.escape, re.split(r"\r?\n", old_string))))
    edited, count = pattern.subn(
        lambda old: _with_endings_of(old[0] if "\n" in old[0] else text[:_SAMPLE_BYTES], new_string), text
    )
    if not count and MASK in old_string:
        raise ToolError(f"old_string is not in {path}: the file has a secret in place of {MASK}. {_MASK_REMEDY}")
    if not count:
        # Masked before it is cut, since half of a secret would not be recognised.
        mask = Mask(call.context.output.secrets)
        near = mask.text(nearest(text, old_string))[:_NEAREST_CHARS]
        hint = f"The nearest text is below; copy it exactly, with its spaces.\n{near}" if near else _READ_AND_COPY
        raise ToolError(f"old_string is not in {path}. {with_mask_note(hint) if mask.used else hint}")
    if count > 1 and not replace_all:
        places = f"{count} times, at lines {lines_of(list(islice(pattern.finditer(text), 100)))}"
        raise ToolError(f"old_string is in {path} {places}. Give more of the text around it, or set replace_all.")
    _refuse_masks(text, edited, call.context)
    replace_file(file, edited)
    return f"Replaced {count} {'occurrence' if count == 1 else 'occurrences'} in {path}."


def _show(file: Path, path: str, *, first_page: int, most_pages: int, room: int) -> Outcome:
    with opened(file) as content:
        data = content.read(MOST_FILE_BYTES + 1)
    try:
        pages = min(most_pages, PAGES_A_RESULT)
        shown = show_file(data, name=encodable(file.name), room=room, first_page=first_page, most_pages=pages)
    except MediaError as error:
        raise ToolError(f"{path} {error}.") from None
    more = f"\n[More follows: read on with offset={shown.next_page}.]" if shown.next_page else ""
    return Outcome(shown.caption + more, images=(shown.block,))


def _refuse_other_encoding(path: str, text: str, edit: str) -> None:
    """Refuse an edit that would put UTF-8 into a file in another encoding."""
    if text.startswith(("\udcff\udcfe", "\udcfe\udcff")):
        raise ToolError(f"Nothing was written: {path} is in UTF-16, and only UTF-8 can be edited. Convert it first.")
    if not edit.isascii() and (odd := _NOT_UTF8.search(text)):
        line = text.count("\n", 0, odd.start()) + 1
        raise ToolError(
            f"Nothing was written: the encoding of {path} is not UTF-8 (see line {line}), and this edit would mix two "
            "encodings. Keep old_string and new_string to ASCII, or convert the file first."
        )


def _refuse_masks(old: str, new: str, rules: FileRules) -> None:
    """Refuse a write that would put a mask where the secret or host behind it belongs."""
    if labels := set(SCRUBBED.findall(new)) - set(SCRUBBED.findall(old)):
        raise InvalidInputError(f"Nothing was written: {min(labels)} is a mask for a host that is hidden from you.")
    if MASK not in new:
        return
    mask = Mask(rules.output.secrets)
    mask.text(old)
    # Where no secret is in play, the word is only a word.
    is_mask = rules.saw_mask or mask.used or f":{MASK}@" in new
    if is_mask and new.count(MASK) > old.count(MASK):
        raise InvalidInputError(f"Nothing was written: {MASK} is a mask, and not the secret itself. {_MASK_REMEDY}")


def _before_split_secret(line: str, column: int, rules: FileRules) -> int:
    """A column, or if that is inside a secret, the secret's start. The rest of one would not be masked."""
    mask = Mask(rules.output.secrets)
    if not column or mask.text(line) == mask.text(line[:column]) + mask.text(line[column:]):
        return column
    before = line[:column].encode()
    return len(before[: mask.safe_length(before)].decode(errors="ignore"))


def _without_split_secret(start: str, rules: FileRules) -> str:
    """The start of a line, cut short where it would end inside a secret. Half of one would not be masked."""
    data = start.encode()
    return data[: Mask(rules.output.secrets).safe_length(data)].decode(errors="ignore") or start


def _regular(file: Path, path: str) -> Path:
    if not file.is_file():
        raise ToolError(f"{path} is not a regular file." if file.exists() else f"There is no file {path}.")
    return file


def _is_media(file: Path) -> bool:
    with file.open("rb") as content:
        return kind_of(content.read(SIGN_BYTES)) is not None


def _with_endings_of(old: str, new: str) -> str:
    if "\n" not in old:
        return new
    return re.sub(r"\r?\n", "\r\n" if old.count("\r\n") * 2 > old.count("\n") else "\n", new)
