"""Testing an agent with no API key and no real waiting. See docs/testing.md."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .kit import Kit as Kit
    from .model import ScriptedModel as ScriptedModel
    from .rules import assert_well_formed as assert_well_formed
    from .script import ApiError as ApiError
    from .script import Turn as Turn
    from .script import call as call
    from .script import thinking as thinking
    from .stand_ins import TIMEOUT as TIMEOUT
    from .stand_ins import Hang as Hang

# Lazy, because pytest imports this package in every project that has timeward installed.
_MODULES = {
    "Kit": "kit", "ScriptedModel": "model", "assert_well_formed": "rules", "TIMEOUT": "stand_ins", "Hang": "stand_ins",
    "ApiError": "script", "Turn": "script", "call": "script", "thinking": "script",
}  # fmt: skip
__all__ = list(_MODULES)  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
