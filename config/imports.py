"""Importing `module:name` from the folder of the file that names it."""

import importlib
import os
import sys
from contextlib import suppress
from functools import reduce
from importlib.machinery import PathFinder, all_suffixes
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

from .own_files import check_unchanged


def import_object(reference: str, folder: Path) -> Any:
    module, name = _parts_of(reference)
    if not module or not name:
        raise ValueError('write it as "module:name"')
    for path in files_behind(reference, folder):
        check_unchanged(path)
        # A command could have changed the compiled form, which nothing watches.
        with suppress(OSError):
            os.unlink(cache_from_source(path))
    sys.path.insert(0, str(folder))
    try:
        importlib.invalidate_caches()
        _forget_namesake(module.partition(".")[0], folder)
        return reduce(getattr, name.split("."), importlib.import_module(module))
    finally:
        # From now on it comes last, so that no file of the model's takes the place of an installed module.
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))


def files_behind(reference: str, folder: Path) -> list[str]:
    """The files in a folder that importing a module would run, or would run in their place if they were made."""
    parts = _parts_of(reference)[0].split(".")
    stems = [folder.joinpath(*parts[:depth]) for depth in range(1, len(parts) + 1)]
    return [f"{stem}{inner}{suffix}" for stem in stems for inner in ("", "/__init__") for suffix in all_suffixes()]


def _parts_of(reference: str) -> tuple[str, str]:
    module, _, name = reference.partition(":")
    return module.removesuffix(".py").replace("/", "."), name


def _forget_namesake(package: str, folder: Path) -> None:
    """Two agents in one process may each have a `tools.py`."""
    loaded = sys.modules.get(package)
    own = PathFinder.find_spec(package, [str(folder)])
    if loaded is None or own is None:
        return
    if package in sys.stdlib_module_names:
        raise ValueError(f'"{package}" is also a standard module; rename yours')
    if getattr(loaded, "__file__", None) != own.origin or own.origin is None:
        for name in [name for name in sys.modules if name.partition(".")[0] == package]:
            del sys.modules[name]
