"""Python tools on their way to another process, and as they are called there."""

import dataclasses
import inspect
import io
import pickle
import pkgutil
import sys
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import cloudpickle  # pyright: ignore[reportMissingTypeStubs]

from ...config.functions import Function
from ...config.imports import import_object
from ...config.signature import Signature

_CACHED = type(lru_cache(print))


@dataclass(frozen=True)
class Packed:
    """A function by the name under which a file imports it, or else pickled."""

    pickled: bytes = b""
    reference: str = ""
    folder: str = ""
    preload: bool = True
    """Load it when the pool starts, and not at its first call."""

    @cached_property
    def loaded(self) -> Loaded:
        if self.folder:
            return Loaded(import_object(self.reference, Path(self.folder)))
        if self.reference:
            return Loaded(pkgutil.resolve_name(self.reference))
        return Loaded(pickle.loads(self.pickled))


class _Pickler(cloudpickle.Pickler):
    """Adds two things that scripts often have: a dataclass that pydantic will look at, and a cached function."""

    @classmethod
    def dumps(cls, function: Function) -> bytes:
        file = io.BytesIO()
        cls(file).dump(function)  # pyright: ignore[reportUnknownMemberType]
        return file.getvalue()

    def reducer_override(self, obj: Any) -> Any:
        if obj is dataclasses.MISSING:
            return getattr, (dataclasses, "MISSING")
        if isinstance(obj, _CACHED) and (obj.__module__ == "__main__" or "<locals>" in cast(Any, obj).__qualname__):
            return _cached, (obj.__wrapped__, obj.cache_parameters())
        return cast(Any, super()).reducer_override(obj)


def _cached(function: Function, parameters: dict[str, Any]) -> Function:
    return lru_cache(**parameters)(function)


def pickled(function: Function) -> Packed:
    """Pack a module's function by its name, and that of a script, a notebook or a closure with all that it uses."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    pickler = cast(Any, cloudpickle)
    if module is None or module.__name__ in pickler.list_registry_pickle_by_value() or _importable(module):
        return Packed(_Pickler.dumps(function))
    pickler.register_pickle_by_value(module)
    try:
        return Packed(_Pickler.dumps(function))
    finally:
        pickler.unregister_pickle_by_value(module)


def _importable(module: ModuleType) -> bool:
    """Whether another process would find it by its name. One loaded from a path, as pytest can, it would not."""
    spec = None
    parts = module.__name__.split(".")
    for depth in range(1, len(parts) + 1):
        name = ".".join(parts[:depth])
        places = spec and list(spec.submodule_search_locations or ())
        if not (spec := next(filter(None, (finder.find_spec(name, places) for finder in sys.meta_path)), None)):
            return False
    return bool(spec) and spec.origin == getattr(module.__spec__, "origin", None)


class Loaded:
    """A function that is ready to be called in this process."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.signature = Signature(function)
        self.signature.prepare()
        if inspect.iscoroutinefunction(function):
            import asyncio  # noqa: F401  # pyright: ignore[reportUnusedImport]
        self._state = _state_of(function)

    @property
    def changed(self) -> bool:
        """Whether a copied function has changed what was copied with it."""
        return self._state is not None and _state_of(self.function) != self._state


class _StatePickler(_Pickler):
    def persistent_id(self, obj: Any) -> str | None:
        """Classes, modules and code are not state, and libraries cache things on them."""
        return obj.__name__ if isinstance(obj, type | ModuleType) else "code" if inspect.iscode(obj) else None


def _state_of(function: Function) -> bytes | None:
    try:
        return _StatePickler.dumps(function)
    except Exception:
        return None
