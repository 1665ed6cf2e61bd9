"""Testing an agent with no API key and no real waiting. See docs/testing.md."""

# Lazy, because pytest imports this package in every project that has timeward installed.
lazy from .kit import Kit
lazy from .model import ScriptedModel
lazy from .recording import Playback, PlayedCall, Recording, recorded
lazy from .rules import assert_well_formed
lazy from .script import ApiError, Turn, call, thinking
lazy from .stand_ins import TIMEOUT, Hang

__all__ = [
    "TIMEOUT",
    "ApiError",
    "Hang",
    "Kit",
    "Playback",
    "PlayedCall",
    "Recording",
    "ScriptedModel",
    "Turn",
    "assert_well_formed",
    "call",
    "recorded",
    "thinking",
]
