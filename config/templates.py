"""Checking a file's placeholders, and finding the variables that it reads."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from ..core.errors import suggest
from ..core.outcome import Json
from ..core.template import (
    CONTEXT,
    check_argv,
    check_url,
    inline_scripts,
    malformed,
    placeholders,
    strays,
    texts_in,
    variables,
)
from .keys import MisconfiguredError, under
from .schema import AgentFile, McpSection, SecretCommand, ToolSection

_OWN_BRACES = re.compile(r"[gmn]?awk|jq|yq|gojq|xargs|parallel|fd|fzf|sed|perl")
"""Programs in whose arguments a word in braces has a meaning."""
_FORMS = "write ${NAME}, ${NAME:-default} or {context.NAME}, or $${ for a plain ${"


@dataclass(frozen=True)
class VariableUse:
    """One `${NAME}` in a file."""

    owner: str
    """The tool, server or provider that has it."""
    place: str
    """The variable or header that it goes into."""
    name: str
    default: str | None


def check_tool(section: ToolSection) -> None:
    """Refuse a placeholder that could run as code, or that is plainly meant as one though nothing will fill it."""
    fillable = [*section.parameters, *section.secrets]
    check_filled({"env": section.env, "cwd": section.cwd}, section.secrets, unless_like=fillable)
    if names := placeholders(section.cwd or "", ()):
        raise MisconfiguredError(("cwd",), f"{{{names[0]}}} could lead anywhere; pass it to the command as an argument")
    _check_secret_commands(section, fillable)
    if section.command:
        with under("command"):
            check_argv(section.command, section.parameters)
            _check_command(section.command, section.parameters, others=section.secrets)
    if section.http:
        with under("http"):
            with under("url"):
                check_url(section.http.url, section.parameters)
            check_filled({"url": section.http.url, "headers": section.http.headers}, fillable)
            with under("json"):
                _check_body(section.http.body, fillable)


def check_server(section: McpSection) -> None:
    if section.url:
        with under("url"):
            check_url(section.url, ())
    secrets = section.secrets
    fetching = [source.command for source in secrets.values() if isinstance(source, SecretCommand)]
    check_filled({"url": section.url, "headers": section.headers}, secrets, shared=True)
    check_filled({"env": section.env, "cwd": section.cwd}, secrets, unless_like=secrets, shared=True)
    check_filled({"command": section.command, "secrets": fetching}, (), unless_like=secrets, shared=True)


def check_filled(
    templates: Json, fillable: Collection[str], *, unless_like: Collection[str] | None = None, shared: bool = False
) -> None:
    """Refuse each word in braces that nothing fills, in templates that are given by their key.

    With `unless_like`, braces may be plain text, and only a word like one of those is refused. What is `shared` serves
    all runs at once, so it has no context.
    """
    for key, template in templates.items():
        with under(key):
            for text in texts_in(template):
                if shared and (names := placeholders(text, ())):
                    raise ValueError(f"all runs share this, so it cannot have {{{names[0]}}}; use an http tool")
                if key not in ("command", "secrets") and (odd := malformed(text)):
                    raise ValueError(f"{odd} is not filled; {_FORMS}")
                for name in strays(text, fillable):
                    is_meant = _is_like(name, unless_like or ()) and text.count("{") == 1
                    if unless_like is None or is_meant or _is_of_a_run(name):
                        raise ValueError(_unfilled(name, fillable))


def variable_uses(file: AgentFile) -> Iterator[VariableUse]:
    for name, tool in file.tools.items():
        http = {"url": tool.http.url, **tool.http.headers} if tool.http else {}
        yield from _uses(name, {"cwd": tool.cwd, **tool.env}, tool.secrets)
        yield from _uses(name, http, [*tool.parameters, *tool.secrets])
    for name, server in file.mcp.items():
        places = {"url": server.url, "command": server.command, "cwd": server.cwd, **server.env, **server.headers}
        yield from _uses(name, places, server.secrets)
    for name, provider in file.providers.items():
        yield from _uses(name, {"base_url": provider.base_url, **provider.headers}, ())


def unfilled_words(section: ToolSection) -> list[str]:
    """The words of a command that look like a placeholder, and reach its program as they are."""
    fetching = [source.command for source in section.secrets.values() if isinstance(source, SecretCommand)]
    argv = [word for command in (section.command or [], *fetching) for word in command]
    if _has_own_braces(argv):
        return []
    suspects = [word for word in argv if re.fullmatch(r"(?:--?[\w-]+=)?(?:\{\w+\}|\$\{\w+\}\S*)", word)]
    return [word for word in suspects if not placeholders(word, section.parameters)]


def _uses(owner: str, places: Json, declared: Collection[str]) -> Iterator[VariableUse]:
    for place, template in places.items():
        for text in texts_in(template):
            for name, default in variables(text, declared):
                # In `?key=${NAME}` or `--token=${NAME}`, the word before it says what it is.
                label = re.search(rf"([\w-]{{1,64}})=\$\{{{name}\b", text)
                yield VariableUse(owner, label[1].lstrip("-") if label else place, name, default)


def _check_secret_commands(section: ToolSection, names: Collection[str]) -> None:
    for name, source in section.secrets.items():
        if isinstance(source, SecretCommand):
            with under("secrets", name, "command"):
                check_argv(source.command, ())
                _check_command(source.command, (), others=names)


def _check_command(argv: Sequence[str], parameters: Collection[str], *, others: Collection[str]) -> None:
    """`others` are the tool's own names that this command is not given."""
    if _has_own_braces(argv):
        return
    used = {name for word in argv for name in placeholders(word, parameters)}
    unused = [name for name in parameters if name not in used]
    scripts = [script for _, script in inline_scripts(argv)]
    for word in (word for word in argv if word not in scripts):
        if (odd := malformed(word)) and not odd.startswith("$"):
            raise ValueError(f"{odd} is not filled; {_FORMS}")
        for name in strays(word, parameters):
            if name in others:
                raise ValueError(f"{{{name}}} is not filled in this command; a secret reaches a tool as a variable")
            stands_alone = word.rpartition("=")[2] == f"{{{name}}}"
            if _is_like(name, parameters) or (stands_alone and unused):
                raise ValueError(_unfilled(name, parameters))


def _check_body(body: object, fillable: Collection[str]) -> None:
    for text in texts_in(body):
        if names := [name for name, _ in variables(text, fillable) if name.isupper()]:
            raise ValueError(f"${{{names[0]}}} is not filled here; declare it under secrets, and write {{{names[0]}}}")
        for name in strays(text, fillable):
            # As in a GraphQL query, whose fields may be named like the parameters.
            has_other_braces = text.count("{") > len(strays(text, ()))
            if text == f"{{{name}}}" or (_is_like(name, fillable) and not has_other_braces):
                raise ValueError(_unfilled(name, fillable))


def _has_own_braces(argv: Sequence[str]) -> bool:
    words = (part.rpartition("/")[2] for word in argv for part in word.split())
    return any(map(_OWN_BRACES.fullmatch, words))


def _is_like(name: str, known: Collection[str]) -> bool:
    lowered = [other.lower() for other in known]
    return _is_of_a_run(name) or bool(get_close_matches(name.lower(), lowered, cutoff=0.8))


def _is_of_a_run(name: str) -> bool:
    """Whether a name is a near miss of a part of the context."""
    first, dot, _ = name.lower().partition(".")
    return first == "context" or bool(dot and (first == "ctx" or get_close_matches(first, ["context"], cutoff=0.8)))


def _unfilled(name: str, fillable: Collection[str]) -> str:
    if _is_of_a_run(name):
        remedy = f"write {{{CONTEXT}NAME}} for a part of the run's context"
    elif name.isupper():
        remedy = f"declare it under secrets, or write ${{{name}}} for a variable"
    else:
        remedy = (
            suggest(name, fillable) if fillable else "only declared parameters and secrets are filled, where allowed"
        )
    return f"nothing will fill {{{name}}} here; {remedy}"
