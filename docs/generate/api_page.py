"""The reference of the Python API."""

import ast
import dataclasses
import inspect
import re
import textwrap
import typing
from annotationlib import Format, get_annotations
from itertools import pairwise

from docstring_parser import parse
from markdown import table

import timeward
from timeward import testkit

_INTRO = """# The Python API

[Python](../python.md) and [Testing](../testing.md) show these at work."""
_INTERNAL = {
    "Agent": {"of", "hosted"},
    "Runs": {"on", "see_through", "original", "writes_of_fork", "report_of", "result_of", "signal", "open", "read"},
}
_FILE_KEYS = {
    "AgentKeys": "[the keys of `agent`](keys.md#agent), and the file's [other sections](keys.md#sections)",
    "ToolKeys": "[the keys of a tool](keys.md#a-tool), and `name`",
}


def page():
    parts = [_INTRO]
    for module in (timeward, testkit):
        parts.append(f"## {module.__name__}")
        for name in sorted(module.__all__, key=str.lower):
            parts += _entry(name, getattr(module, name))
    return "\n\n".join(filter(None, parts)) + "\n"


def _entry(name, thing):
    parts = [f"### {name}"]
    if isinstance(thing, timeward.Builtin):
        return [*parts, "A [built-in tool](../agent-file.md#builtin). The model reads:", f"> {thing.description}"]
    if typing.get_origin(thing):
        choices = [getattr(choice, "__name__", choice) for choice in typing.get_args(thing)]
        return [*parts, f"One of {', '.join(f'`{choice}`' for choice in choices)}."]
    if name in _FILE_KEYS:
        return [*parts, f"The keyword arguments that are {_FILE_KEYS[name]}."]
    if inspect.isfunction(thing):
        return [*parts, *_function(name, thing)]
    if not inspect.isclass(thing):
        return [*parts, "A [stand-in](../testing.md#stand-ins) that passes its deadline at once."]
    is_data = dataclasses.is_dataclass(thing) or typing.is_typeddict(thing)
    parts += [_text(thing.__doc__), _fields(thing)] if is_data else _function(name, thing)
    for member, value in _members(thing):
        if member not in _INTERNAL.get(name, ()):
            is_property = isinstance(value, property)
            parts += [f"**`.{member}`** {_text(value.__doc__)}"] if is_property else _function(f".{member}", value)
    return parts


def _members(kind):
    """Its public methods and properties that have a docstring, in the order of the source."""
    own = (base for base in kind.__mro__ if base.__module__.startswith("timeward"))
    for name in dict.fromkeys(name for base in own for name in vars(base) if not name.startswith("_")):
        value = getattr(kind, name, None)
        if (inspect.isroutine(value) or isinstance(value, property)) and value.__doc__:
            yield name, value


def _function(name, function):
    if inspect.isclass(function) and issubclass(function, BaseException):
        return [_text(function.__doc__)]
    signature = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [one for one in signature.parameters.values() if one.name != "self"]
    bare = inspect.Signature([one.replace(annotation=one.empty) for one in parameters])
    returns = "" if signature.return_annotation in (signature.empty, "None") else f" → `{signature.return_annotation}`"
    kind = "async " if inspect.iscoroutinefunction(function) else ""
    rows = [(f"`{name}`", text) for name, text in arguments_of(function).items() if text]
    heading = f"**`{kind}{name}{re.sub(r'<.*?>', '…', str(bare))}`**{returns}"
    return [heading, _text(function.__doc__), table(("argument", "is"), rows) if rows else ""]


def arguments_of(function):
    """By name, what each argument is. Those of a `TypedDict` are spelled out, unless they are the file's keys."""
    documented = {one.arg_name: one.description for one in parse(inspect.getdoc(function) or "").params}
    found = {}
    for name, parameter in inspect.signature(function, annotation_format=Format.STRING).parameters.items():
        if name in documented or not (options := re.fullmatch(r"Unpack\[(\w+)\]", str(parameter.annotation))):
            found[name] = documented.get(name, "")
        else:
            found |= _field_docs(inspect.unwrap(function).__globals__[options[1]])
    found.pop("self", None)
    return found


def _text(doc):
    return (parse(inspect.cleandoc(doc or "")).description or "").strip()


def _fields(kind):
    types = {
        name: text for base in _lineage(kind) for name, text in get_annotations(base, format=Format.STRING).items()
    }
    # Every event has the fields of all kinds, and only those of its own are of interest.
    own = get_annotations(kind, format=Format.STRING).keys() | {"run"} if kind.__name__.endswith("Event") else types
    rows = [
        (f"`{name}`", f"`{types[name]}`", text)
        for name, text in _field_docs(kind).items()
        if name in own and not name.startswith("_") and "ClassVar" not in types[name]
    ]
    return table(("field", "type", "is"), rows) if rows else ""


def _lineage(kind):
    """A class and its bases in timeward, the bases first."""
    bases = getattr(kind, "__orig_bases__", kind.__bases__) if typing.is_typeddict(kind) else kind.__bases__
    return [*(one for base in bases if base.__module__.startswith("timeward") for one in _lineage(base)), kind]


def _field_docs(kind):
    docs = {}
    for base in _lineage(kind):
        body = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0].body
        for field, after in pairwise([*body, None]):
            if isinstance(field, ast.AnnAssign):
                has_doc = isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant)
                docs[field.target.id] = after.value.value if has_doc else docs.get(field.target.id, "")
    return docs
