"""Placing a model's arguments into argv, a URL, a header or a JSON body, so that they stay text."""

import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, cast
from urllib.parse import quote, urlsplit

from .errors import InvalidInputError
from .outcome import Json

_PLACEHOLDER = re.compile(r"\{([\w-]+)\}")
_SHELL_CODE = re.compile(r"-[a-zA-Z]*c[a-zA-Z]*|--command")
_CODE_OPTIONS = (
    (re.compile(r"(?:a|ba|da|z|k|c|tc|fi)?sh|su"), _SHELL_CODE),
    (re.compile(r"python[\d.]*"), re.compile(r"-[a-zA-Z]*c")),
    (re.compile(r"node|perl|ruby"), re.compile(r"-[a-z]*[eE]|--eval")),
)
_TAKES_A_VALUE = re.compile(r"[-+][a-zA-Z]*[oO]|-[WX]|--rcfile|--init-file")


def placeholders(template: str, declared: Collection[str]) -> list[str]:
    return [name for name in _PLACEHOLDER.findall(template) if name in declared]


def as_text(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def fill(template: str, values: Json, escape: Callable[[str, str], str] = lambda _, text: text) -> str:
    """One pass, so a value that looks like a placeholder stays as it is."""
    return _PLACEHOLDER.sub(lambda m: escape(m[1], as_text(values[m[1]])) if m[1] in values else m[0], template)


def check_argv(argv: Sequence[str], declared: Collection[str]) -> None:
    """Refuse a command in which an argument would be run as code."""
    if names := placeholders(argv[0], declared):
        raise ValueError(f"{{{names[0]}}} would let the model pick the program; name the program first")
    for index, word in enumerate(argv):
        program = word.rpartition("/")[2]
        option = next((option for name, option in _CODE_OPTIONS if name.fullmatch(program)), None)
        if option and (names := placeholders(_script(argv[index + 1 :], option), declared)):
            slot = f'"{{{names[0]}}}"'
            safe = f"[{program}, -c, '… \"$1\" …', --, {slot}]" if option is _SHELL_CODE else f"[…, SCRIPT, --, {slot}]"
            raise ValueError(
                f"{{{names[0]}}} is inside a {program} script, where its value would run as code; "
                f"pass it as an argument: {safe}"
            )


def _script(words: Sequence[str], code_option: re.Pattern[str]) -> str:
    inline = False
    for previous, word in zip(("", *words), words, strict=False):
        if word.startswith(("-", "+")) and " " not in word:
            inline = inline or bool(code_option.fullmatch(word))
        elif not _TAKES_A_VALUE.fullmatch(previous):
            return word if inline else ""
    return ""


def fill_argv(argv: Sequence[str], values: Json, schemas: Mapping[str, Json]) -> list[str]:
    """A word that is one placeholder gives one word for each item of a list, and none for null."""
    filled: list[str] = []
    for index, word in enumerate(argv):
        names = placeholders(word, values)
        if not names:
            filled.append(word)
            continue
        value = values[names[0]]
        if word == f"{{{names[0]}}}" and (value is None or isinstance(value, list)):
            words = [as_text(item) for item in cast(list[object], value or [])]
        else:
            words = [fill(word, values)]
        lead = word.partition(f"{{{names[0]}}}")[0]
        fixed = bool(lead.strip("-")) or "enum" in schemas[names[0]] or (bool(lead) and isinstance(value, int))
        if any("\0" in text for text in words):
            raise InvalidInputError(f"{names[0]}: a command's argument cannot hold a NUL character")
        if not fixed and "--" not in argv[:index] and any(text.startswith("-") for text in words):
            raise InvalidInputError(f'{names[0]}: a value that starts with "-" would be read as an option')
        filled += words
    return filled


def check_url(url: str, declared: Collection[str]) -> None:
    parts = urlsplit(url)
    if names := placeholders(url.partition("/")[0] + parts.netloc, declared):
        raise ValueError(f"{{{names[0]}}} would let the model pick the host; put it in the path or the query")
    # Reading `port` raises for one that is out of range. A secret's placeholder may stand there.
    if parts.scheme not in ("http", "https") or not parts.hostname or ("{" not in parts.netloc and parts.port == 0):
        raise ValueError("write a whole URL that starts with http:// or https://")


def fill_url(url: str, values: Json) -> str:
    def segment(name: str, text: str) -> str:
        if not text or {".", ".."} & set(re.split(r"[/\\]", text)):
            raise InvalidInputError(f"{name}: the value is empty, or would leave the URL's path")
        return quote(text, safe="")

    path, mark, query = url.partition("?")
    return fill(path, values, segment) + mark + fill(query, values, lambda _, text: quote(text, safe=""))


def fill_header(template: str, values: Json) -> str:
    def single_line(name: str, text: str) -> str:
        if re.search(r"[\x00-\x1f\x7f]", text):
            raise InvalidInputError(f"{name}: a header cannot hold a line break or control character")
        return text

    return fill(template, values, single_line).strip()


def fill_json(template: Any, values: Json) -> Any:
    """A string that is one placeholder takes the argument's own type."""
    if isinstance(template, dict):
        return {key: fill_json(item, values) for key, item in cast(Json, template).items()}
    if isinstance(template, list):
        return [fill_json(item, values) for item in cast(list[Any], template)]
    if not isinstance(template, str):
        return template
    whole = _PLACEHOLDER.fullmatch(template)
    return values[whole[1]] if whole and whole[1] in values else fill(template, values)
