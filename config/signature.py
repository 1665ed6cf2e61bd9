"""A function's parameters: as a JSON Schema for the model, and as the values that the function is called with."""

import inspect
import typing
from collections.abc import Callable
from functools import cached_property
from typing import Any

from ..core.errors import InvalidInputError
from ..core.outcome import Json
from .functions import Function, ToolContext

_PLAIN = (str, bool, Any)


class Signature:
    """A function's parameters, as a schema for the model and as the values that it is called with."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self.parameters: dict[str, inspect.Parameter] = {}
        self.context: str | None = None
        """The parameter that takes a `ToolContext`."""
        try:
            parameters = inspect.signature(function, eval_str=True).parameters
        except NameError as error:
            raise ValueError(
                f"a type hint cannot be resolved ({error}); define or import it at the top of the module"
            ) from None
        for name, parameter in parameters.items():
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
        from pydantic import PydanticUserError

        doc = parse(inspect.getdoc(self._function) or "")
        try:
            schema = self._adapter.json_schema()
        except PydanticUserError as error:
            cause = str(error).partition(". ")[0].partition("\n")[0]
            raise ValueError(f"a parameter has no JSON form ({cause}); use plain types or pydantic models") from None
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

    def _convert(self, arguments: Json) -> Json:
        from pydantic import ValidationError

        try:
            return self._adapter.validate_python(arguments)
        except ValidationError as invalid:
            problems = [f"{'.'.join(map(str, error['loc']))}: {error['msg']}" for error in invalid.errors()]
            raise InvalidInputError("; ".join(problems[:5])) from None

    @cached_property
    def _adapter(self) -> Any:
        from pydantic import TypeAdapter

        def collect(**arguments: Any) -> Json:
            return arguments

        named = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in self.parameters.values()]
        vars(collect)["__signature__"] = inspect.Signature(named)
        collect.__annotations__ = self.hints
        return TypeAdapter(collect)  # pyright: ignore[reportArgumentType, reportUnknownVariableType]
