"""Python tools on their way to another process, and as they are called there."""

import inspect
import io
import pickle
import pkgutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle  # pyright: ignore[reportMissingTypeStubs]

from ...config.functions import Function
from ...config.imports import import_object
from ...config.signature import Signature


@dataclass(frozen=True)
class Packed:
    """A function by the name under which a file imports it, or else pickled."""

    pickled: bytes = b""
    reference: str = ""
    folder: str = ""

    @cached_property
    def loaded(self) -> "Loaded":
        if self.folder:
            return Loaded(import_object(self.reference, Path(self.folder)))
        if self.reference:
            return Loaded(pkgutil.resolve_name(self.reference))
        return Loaded(pickle.loads(self.pickled))


def pickled(function: Function) -> Packed:
    """A module's function goes by its name. That of a script, a notebook or a closure is copied with what it uses."""
    return Packed(cloudpickle.dumps(function))  # pyright: ignore[reportUnknownMemberType]


class Loaded:
    def __init__(self, function: Function) -> None:
        self.function, self.signature = function, Signature(function)
        self.signature.prepare()
        if inspect.iscoroutinefunction(function):
            import asyncio  # noqa: F401  # pyright: ignore[reportUnusedImport]
        self._state = _state_of(function)

    @property
    def changed(self) -> bool:
        """Whether a copied function has changed what was copied with it."""
        return self._state is not None and _state_of(self.function) != self._state


class _StatePickler(cloudpickle.Pickler):
    def persistent_id(self, obj: Any) -> str | None:
        """Classes, modules and code are not state, and libraries cache things on them."""
        return obj.__name__ if isinstance(obj, type | ModuleType) else "code" if inspect.iscode(obj) else None


def _state_of(function: Function) -> bytes | None:
    file = io.BytesIO()
    try:
        _StatePickler(file).dump(function)  # pyright: ignore[reportUnknownMemberType]
    except Exception:
        return None
    return file.getvalue()
