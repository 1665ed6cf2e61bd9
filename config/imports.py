"""Importing `module:name` from the folder of the file that names it."""

import importlib
import sys
from functools import reduce
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any


def import_object(reference: str, folder: Path) -> Any:
    module, _, name = reference.partition(":")
    module = module.removesuffix(".py").replace("/", ".")
    if not module or not name:
        raise ValueError('write it as "module:name"')
    if str(folder) in sys.path:
        sys.path.remove(str(folder))
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    _forget_namesake(module.partition(".")[0], folder)
    return reduce(getattr, name.split("."), importlib.import_module(module))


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
