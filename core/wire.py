"""Values as the readable JSON that history stores. Defaults are left out, so they are part of the format."""

import re
from functools import cache
from typing import Any, TypeVar, cast

from pydantic import GetPydanticSchema, TypeAdapter
from pydantic_core import core_schema

from .outcome import Json

T = TypeVar("T")


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


@cache
def kind_of(shape: type) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", shape.__name__).lower()


def dump(value: object) -> bytes:
    return _adapter(type(value)).dump_json(value, exclude_defaults=True)


def load(shape: type[T], data: bytes) -> T:
    return _adapter(shape).validate_json(data)


def convert(shape: type[T], data: object) -> T:
    return _adapter(shape).validate_python(data)


def plain(value: object, *, compact: bool = False) -> Json:
    return _adapter(type(value)).dump_python(value, mode="json", exclude_defaults=compact)


def tagged(union: Any) -> GetPydanticSchema:
    """Marks a union of dataclasses whose JSON names the member under `kind`."""
    members = {kind_of(member): member for member in union.__args__}

    def read(data: object) -> object:
        if not isinstance(data, dict):
            return data
        fields = cast(Json, data)
        if fields.get("kind") not in members:
            raise ValueError(f"unknown kind {fields.get('kind')!r}")
        return convert(members[fields["kind"]], fields)

    def write(value: object) -> Json:
        return {"kind": kind_of(type(value)), **plain(value, compact=True)}

    serializer = core_schema.plain_serializer_function_ser_schema(write)
    return GetPydanticSchema(lambda _, __: core_schema.no_info_plain_validator_function(read, serialization=serializer))
