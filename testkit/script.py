"""What a scripted model can say and do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ..core.messages import text_block
from ..core.outcome import Json

Content = str | Json | Sequence[str | Json]


def call(tool: str, /, **arguments: Any) -> Json:
    """A call to a tool. Put several in a list for one turn."""
    return {"type": "tool_use", "name": tool, "input": arguments}


def thinking(text: str = "") -> Json:
    """A thinking block, signed against all that came before it, as the API's are."""
    return {"type": "thinking", "thinking": text}


@dataclass(frozen=True)
class Turn:
    """A reply with more than content."""

    content: Content = ()
    stop_reason: str | None = None
    """In Anthropic's terms. By default `tool_use` or `end_turn`."""
    usage: Mapping[str, int] | None = None
    fault: Literal["stall", "break", "end_early", "error"] | None = None
    """What happens to the stream after its first piece of content."""
    pause: float = 0
    """Seconds after each piece of content, during which only keep-alives are sent."""

    @property
    def blocks(self) -> list[Json]:
        parts = [self.content] if isinstance(self.content, str | dict) else self.content
        return [text_block(part) if isinstance(part, str) else dict(part) for part in parts]


@dataclass(frozen=True)
class ApiError:
    """An HTTP error in place of a reply."""

    status: int
    message: str = "scripted failure"
    type: str = "api_error"
    code: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict[str, str])


Line = Content | Turn | ApiError
Script = Sequence[Line] | Callable[[Json], Line]
"""Replies in order, or a function from the request's body to a reply."""
