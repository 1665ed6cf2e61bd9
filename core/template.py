"""Placing values into argv, a URL, a header or a JSON body, so that they stay text.

`{name}` is an argument or a secret, and `{context.name}` a part of the run's context. Where a template may read the
worker's environment, `${NAME}` and `${NAME:-default}` do that, and `$${` stands for `${`.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, cast
from urllib.parse import quote, urlsplit

from .errors import DeniedError, InvalidInputError
from .outcome import Json

Escape = Callable[[str, str], str]
"""From a placeholder's name and its text, to that text in a form that is safe where it lands."""
CONTEXT = "context."
_PLACEHOLDER = re.compile(r"\{([\w-]+(?:\.[\w-]+)*)\}")
_VARIABLE = re.compile(r"\$\$\{|\$\{(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^{}]*))?\}")
_SHELL_CODE = re.compile(r"-[a-zA-Z]*c[a-zA-Z]*|--command")
_SHELL = re.compile(r"(?:a|ba|da|z|k|c|tc|fi)?sh|su")
_CODE_OPTIONS = (
    (_SHELL, _SHELL_CODE),
    (re.compile(r"python[\d.]*"), re.compile(r"-[a-zA-Z]*c")),
    (re.compile(r"node|perl|ruby"), re.compile(r"-[a-z]*[eE]|--eval")),
)
_TAKES_A_VALUE = re.compile(r"[-+][a-zA-Z]*[oO]|-[WX]|--rcfile|--init-file")


def placeholders(template: str, declared: Collection[str]) -> list[str]:
    """The names of those that will be filled: the declared ones, and the parts of the context."""
    return [name for name in _PLACEHOLDER.findall(template) if name in declared or name.startswith(CONTEXT)]


def strays(template: str, declared: Collection[str]) -> list[str]:
    """The names that stand in braces by themselves, and that nothing will fill."""
    found = [match for match in _PLACEHOLDER.finditer(template) if not placeholders(match[0], declared)]
    # A number or a GUID in braces is no name.
    found = [match for match in found if not match[1][0].isdigit() and match[1].count("-") < 3]
    return [match[1] for match in found if not template.endswith(tuple("$%^@{\\"), 0, match.start())]


def variables(template: str, declared: Collection[str] = ()) -> list[tuple[str, str | None]]:
    """Each variable that a template reads, with its default. A declared name is not a variable."""
    found = [(match["name"], match["default"]) for match in _VARIABLE.finditer(template)]
    return [(name, default) for name, default in found if name and name not in declared]


def malformed(template: str) -> str | None:
    """The start of a variable, or of a part of the context, that is written in a way that is not filled."""
    rest = _PLACEHOLDER.sub("", _VARIABLE.sub("", template))
    match = re.search(r"\$\{[^}]{0,40}\}?|\{context[.\[][^}]{0,40}\}?", rest)
    return match and match[0]


def inline_scripts(argv: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each interpreter in a command, with the script that it is given as an argument."""
    for index, word in enumerate(argv):
        program = word.rpartition("/")[2]
        if option := next((option for name, option in _CODE_OPTIONS if name.fullmatch(program)), None):
            yield program, _script(argv[index + 1 :], option)


def texts_in(template: Any) -> Iterator[str]:
    """Each string in a JSON value."""
    if isinstance(template, str):
        yield template
    elif isinstance(template, dict | list):
        for item in cast(Json, template).values() if isinstance(template, dict) else cast(list[Any], template):
            yield from texts_in(item)


def context_values(templates: Any, context: Any) -> Json:
    """By placeholder, the parts of a run's context that some templates name. Raises `DeniedError` if it lacks one."""
    values: Json = {}
    for name in (name for text in texts_in(templates) for name in placeholders(text, ())):
        value = context
        for key in name.split(".")[1:]:
            value = cast(Json, value).get(key) if isinstance(value, dict) else None
        if value is None:
            raise DeniedError(f"It did not run: it needs {name}, and the run was started without that.")
        values[name] = value
    return values


def main_argument(arguments: Mapping[str, object]) -> str:
    """The argument that says most about a call, whichever order the model gave them in."""
    telling = (arguments.get(name) for name in ("command", "job", "pattern", "glob", "path", "question", "task"))
    return as_text(next(filter(None, telling), next(iter(arguments.values()), "")))


def as_text(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def _as_it_is(_: str, text: str) -> str:
    return text


def without_nul(name: str, text: str) -> str:
    if "\0" in text:
        raise InvalidInputError(f"{name}: a command's argument or variable cannot hold a NUL character")
    return text


def fill(template: str, values: Json, escape: Escape = _as_it_is) -> str:
    """One pass, so a value that looks like a placeholder stays as it is."""
    return _PLACEHOLDER.sub(lambda m: escape(m[1], as_text(values[m[1]])) if m[1] in values else m[0], template)


def expand(
    template: str,
    environment: Mapping[str, str],
    values: Json | None = None,
    *,
    escape: Escape = _as_it_is,
    escape_variable: Escape = _as_it_is,
) -> str:
    """`fill`, for a template that may read the environment. Raises `DeniedError` for a variable that is not set."""
    values = values or {}
    pieces: list[str] = []
    at = 0
    for match in _VARIABLE.finditer(template):
        name = match["name"]
        # With a parameter of that name, `${amount}` is a dollar sign and that argument.
        if name in values and name not in environment:
            continue
        if name and name not in environment and match["default"] is None:
            raise DeniedError(f"It needs the variable {name}, which is not set on the worker.")
        text = escape_variable(name, environment.get(name) or match["default"] or "") if name else "${"
        pieces += [fill(template[at : match.start()], values, escape), text]
        at = match.end()
    return "".join([*pieces, fill(template[at:], values, escape)])


def check_argv(argv: Sequence[str], declared: Collection[str]) -> None:
    """Refuse a command in which an argument would be run as code."""
    if names := placeholders(argv[0], declared):
        raise ValueError(f"{{{names[0]}}} would let the model pick the program; name the program first")
    for program, script in inline_scripts(argv):
        if names := placeholders(script, declared):
            slot = f'"{{{names[0]}}}"'
            safe = (
                f"[{program}, -c, '… \"$1\" …', --, {slot}]"
                if _SHELL.fullmatch(program)
                else f"[…, SCRIPT, --, {slot}]"
            )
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
        fixed = bool(lead.strip("-")) or "enum" in schemas.get(names[0], ()) or (bool(lead) and isinstance(value, int))
        words = [without_nul(names[0], text) for text in words]
        if not fixed and "--" not in argv[:index] and any(text.startswith("-") for text in words):
            raise InvalidInputError(f'{names[0]}: a value that starts with "-" would be read as an option')
        filled += words
    return filled


def check_url(url: str, declared: Collection[str]) -> None:
    # A variable may hold the scheme and the host, or stand for the port.
    url = _VARIABLE.sub(lambda match: match[0] if match["name"] in declared else "{_}", url)
    url = f"https://{url}" if url.startswith("{_}") and "://" not in url.partition("?")[0] else url
    parts = urlsplit(url)
    if names := placeholders(url.partition("/")[0] + parts.netloc, declared):
        who = "whoever starts a run" if names[0].startswith(CONTEXT) else "the model"
        raise ValueError(f"{{{names[0]}}} would let {who} pick the host; put it in the path or the query")
    # Reading `port` raises for one that is out of range. A secret's placeholder may stand there.
    if parts.scheme not in ("http", "https") or not parts.hostname or ("{" not in parts.netloc and parts.port == 0):
        raise ValueError("write a whole URL that starts with http:// or https://")


def fill_url(url: str, values: Json, environment: Mapping[str, str]) -> str:
    def segment(name: str, text: str) -> str:
        if not text or {".", ".."} & set(re.split(r"[/\\]", text)):
            raise InvalidInputError(f"{name}: the value is empty, or would leave the URL's path")
        return quote(text, safe="")

    def quoted(_: str, text: str) -> str:
        return quote(text, safe="")

    at = len(_VARIABLE.sub(lambda match: "_" * len(match[0]), url).partition("?")[0])
    path = expand(url[:at], environment, values, escape=segment, escape_variable=lambda _, text: text.strip())
    return path + expand(url[at:], environment, values, escape=quoted, escape_variable=quoted)


def fill_header(template: str, values: Json, environment: Mapping[str, str]) -> str:
    def single_line(name: str, text: str) -> str:
        if re.search(r"[\x00-\x1f\x7f]", text):
            raise InvalidInputError(f"{name}: a header cannot hold a line break or control character")
        return text

    def variable(name: str, text: str) -> str:
        return single_line(name, text.strip())

    return expand(template, environment, values, escape=single_line, escape_variable=variable).strip()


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
