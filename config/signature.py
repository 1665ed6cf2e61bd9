"""A function's parameters: as a JSON Schema for the model, and as the values that the function is called with."""

import inspect
import json
import re
import typing
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from ..core.errors import InvalidInputError
from ..core.outcome import Json
from .functions import Function, ToolContext

_PLAIN = (str, bool, Any)
_NAME = re.compile(r"[a-zA-Z0-9_]{1,64}")


class Signature:
    """A function's parameters, as a schema for the model and as the values that it is called with."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self.parameters: dict[str, inspect.Parameter] = {}
        self.context: str | None = None
        """The parameter that takes a `ToolContext`."""
        for name, parameter in _parameters_of(function).items():
            if parameter.kind == parameter.POSITIONAL_ONLY:
                raise ValueError(f"{name} is positional-only; arguments are passed by name, so remove the /")
            if ToolContext in (parameter.annotation, *typing.get_args(parameter.annotation)):
                self.context = name
            elif parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                untyped = parameter.annotation is parameter.empty
                self.parameters[name] = parameter.replace(annotation=Any) if untyped else parameter
        self.hints = {name: parameter.annotation for name, parameter in self.parameters.items()}

    def describe(self) -> tuple[str, Json]:
        """The description and the schema, from the docstring and the type hints."""
        from docstring_parser import parse

        doc = parse(inspect.getdoc(self._function) or "")
        if odd := [name for name in self.parameters if not _NAME.fullmatch(name)]:
            raise ValueError(f"model APIs refuse the parameter name {odd[0]}; use up to 64 ASCII letters, digits and _")
        for name, hint in self.hints.items():
            if type_name := _foreign_context(hint):
                raise ValueError(f"{name} is a {type_name} of another framework; make it a timeward ToolContext")
        try:
            schema = self._adapter.json_schema()
        except Exception as error:
            raise ValueError(f"{self._without_json_form(error)}; use plain types or pydantic models") from None
        notes = {note.arg_name: note.description for note in doc.params if note.description}
        for name, part in schema["properties"].items():
            part.pop("title", None)
            if name in notes:
                part.setdefault("description", notes[name])
        return (doc.description or "").strip(), {"type": "object", **schema}

    def prepare(self) -> None:
        """Do the slow part of the first `bind` now."""
        if any(hint not in (*_PLAIN, int, float) for hint in self.hints.values()):
            _ = self._adapter

    def bind(self, arguments: Json, context: Callable[[], ToolContext]) -> Json:
        """The arguments have passed the schema, so plain ones need no more work, nor pydantic's import."""
        plain = all(
            self.hints.get(name, Any) in _PLAIN or self.hints.get(name) is type(value) in (int, float)
            for name, value in arguments.items()
        )
        defaults_are_plain = all(
            type(parameter.default).__name__ != "FieldInfo" for parameter in self.parameters.values()
        )
        bound = dict(arguments) if plain and defaults_are_plain else self._convert(arguments)
        return {**bound, self.context: context()} if self.context else bound

    def _without_json_form(self, error: Exception) -> str:
        """Which parameter an error of the whole schema comes from, and why."""
        culprit = "a parameter"
        for name, parameter in reversed(self.parameters.items()):
            try:
                _adapter_for({name: parameter}).json_schema()
            except Exception as own:
                culprit = f"the parameter {name}"
                error = own
        cause = str(error).partition(". ")[0].partition("\n")[0]
        return f"{culprit} has no JSON form ({cause})"

    def _convert(self, arguments: Json) -> Json:
        from pydantic import ValidationError

        try:
            # As JSON, since a strict model takes a date or an enum from text only there.
            return self._adapter.validate_json(json.dumps(arguments))
        except ValidationError as invalid:
            problems = [f"{'.'.join(map(str, error['loc']))}: {error['msg']}" for error in invalid.errors()]
            raise InvalidInputError("; ".join(problems[:5])) from None

    @cached_property
    def _adapter(self) -> Any:
        return _adapter_for(self.parameters)


class _Absent:
    """Stands for a name that is imported only for type checking, in whatever way a hint uses it."""

    def _itself(self, *_: object) -> _Absent:
        return self

    __getitem__ = __or__ = __ror__ = __call__ = _itself

    def __getattr__(self, name: str) -> _Absent:
        if name.startswith("__"):
            raise AttributeError(name)
        return self


def _parameters_of(function: Function) -> Mapping[str, inspect.Parameter]:
    """A function's parameters with their hints resolved. Its return hint need not resolve."""
    written = inspect.signature(function).parameters
    stand_ins: Json = {}
    while True:
        try:
            return inspect.signature(function, eval_str=True, locals=stand_ins).parameters
        except NameError as error:
            missing = error.name or ""
            users = [name for name, one in written.items() if re.search(rf"\b{missing}\b", str(one.annotation))]
            if missing in stand_ins or (users and missing != ToolContext.__name__):
                remedy = "define or import it at the top of the module"
                raise ValueError(f"the hint of {', '.join(users)} cannot be resolved ({error}); {remedy}") from None
            stand_ins[missing] = ToolContext if users else _Absent()


def _adapter_for(parameters: Mapping[str, inspect.Parameter]) -> Any:
    from pydantic import TypeAdapter

    def collect(**arguments: Any) -> Json:
        return arguments

    named = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters.values()]
    vars(collect)["__signature__"] = inspect.Signature(named)
    collect.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    return TypeAdapter(collect)  # pyright: ignore[reportArgumentType, reportUnknownVariableType]


def _foreign_context(hint: object) -> str:
    """The name of this type, if another agent framework passes its own context in it."""
    kind = typing.get_origin(hint) or hint
    name = getattr(kind, "__name__", "")
    is_foreign = getattr(kind, "__module__", "").partition(".")[0] in ("pydantic_ai", "agents")
    return name if is_foreign and "Context" in name else ""
