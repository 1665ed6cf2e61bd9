"""A model as an agent names it: its provider, its name there, and its options."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from .outcome import Json

Api = Literal["anthropic", "bedrock", "vertex", "openai-chat", "openai-responses"]
Medium = Literal["images", "pdfs"]
BUILT_IN_PROVIDERS = ("anthropic", "bedrock", "vertex", "openai", "openai-chat", "openai-responses")
_CLAUDE = re.compile(r"claude-(?:(?P<family>[a-z]+)-)?(?P<major>\d+)(?:[-.](?P<minor>\d)(?!\d))?")
_GPT = re.compile(r"gpt-(?P<major>\d)(?:\.(?P<minor>\d+))?(?!\d)")


@dataclass(frozen=True)
class ModelSpec:
    """One of an agent's models."""

    provider: str
    name: str
    options: Json = field(default_factory=Json)
    """`max_tokens`, `thinking` and `effort`, where they are set."""
    context_tokens: int | None = None
    """None if the agent's holds."""
    takes: tuple[Medium, ...] | None = None
    """None if it takes what is usual for its API."""
    server: str = ""
    """For a provider of the file's: a digest of its API and its base URL, as they are written."""


def split_model(model: str, declared: Collection[str] = ()) -> tuple[str, str]:
    """The provider, and the model's name there. `declared` names the providers of the agent's file."""
    prefix, _, name = model.partition(":")
    for provider in (*declared, *BUILT_IN_PROVIDERS):
        if name and provider.lower() == prefix.lower():
            return provider, name
    return "anthropic", model


def claude_version(name: str) -> tuple[str, tuple[int, int]] | None:
    """The family and version in a Claude model's name, as in ("haiku", (4, 5))."""
    if not (match := _CLAUDE.search(name.lower())):
        return None
    return match["family"] or "", (int(match["major"]), int(match["minor"] or 0))


def gpt_version(name: str) -> tuple[int, int]:
    """The version in a GPT model's name, or (0, 0) for another model."""
    match = _GPT.match(name.lower())
    return (int(match["major"]), int(match["minor"] or 0)) if match else (0, 0)


def has_no_tools_in_chat(name: str) -> bool:
    """Whether OpenAI refuses this model function tools on its chat API."""
    return gpt_version(name) >= (5, 6)
