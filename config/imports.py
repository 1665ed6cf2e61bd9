"""Importing `module:name` from the folder of the file that names it."""

import importlib
import sys
from functools import reduce
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from .own_files import check_unchanged


def import_object(reference: str, folder: Path) -> Any:
    module, name = _parts_of(reference)
    if not module or not name:
        raise ValueError('write it as "module:name"')
    for path in files_behind(reference, folder):
        check_unchanged(path)
    if str(folder) in sys.path:
        sys.path.remove(str(folder))
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    _forget_namesake(module.partition(".")[0], folder)
    return reduce(getattr, name.split("."), importlib.import_module(module))


def files_behind(reference: str, folder: Path) -> list[str]:
    """The files in a folder that importing a module would run, or would run in their place if they were made."""
    parts = _parts_of(reference)[0].split(".")
    stems = [folder.joinpath(*parts[:depth]) for depth in range(1, len(parts) + 1)]
    return [file for stem in stems for file in (f"{stem}.py", f"{stem}/__init__.py")]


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
