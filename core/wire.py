"""Values as the readable JSON that history stores. Defaults are left out, so they are part of the format."""

from functools import cache
from typing import Annotated, Any, ClassVar, Union, cast, get_args

from pydantic import Discriminator, GetPydanticSchema, Tag, TypeAdapter, computed_field

from .outcome import Json


class Tagged:
    """A member of a union whose JSON names the member under `kind`. A `tag` is stored, so it never changes."""

    tag: ClassVar[str]

    @computed_field
    @property
    def kind(self) -> str:
        return self.tag


def by_kind(union: Any) -> GetPydanticSchema:
    """Marks a union of `Tagged` dataclasses as discriminated by `kind`."""
    members: Any = tuple(Annotated[member, Tag(member.tag)] for member in get_args(union))
    discriminated: Any = Annotated[Union[members], Discriminator(_kind_of)]  # noqa: UP007
    return GetPydanticSchema(lambda _, handler: handler.generate_schema(discriminated))


def _kind_of(value: object) -> str | None:
    return cast(Json, value).get("kind") if isinstance(value, dict) else getattr(value, "tag", None)


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def dump(value: object) -> bytes:
    return _adapter(type(value)).dump_json(value, exclude_defaults=True)


def load[T](shape: type[T], data: bytes) -> T:
    return _adapter(shape).validate_json(data)


def convert[T](shape: type[T], data: object) -> T:
    return _adapter(shape).validate_python(data)


def plain(value: object) -> Json:
    return _adapter(type(value)).dump_python(value, mode="json")
