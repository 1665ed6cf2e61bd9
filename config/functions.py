"""`@tool` and `ToolContext`. Tool processes import this, so it imports little."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any, Unpack, overload

from ..core.outcome import Json
lazy from .keywords import ToolKeys

Function = Callable[..., Any]
_MARK = "__timeward__"


@dataclass(frozen=True)
class ToolContext:
    """What a Python tool may know of its call. Annotate a parameter with this type; the model never sees it."""

    context: Any = None
    """What the run was started with, such as who the user is."""
    deps: Any = None
    """For an inline tool: what the worker was given."""
    idempotency_key: str = ""
    """The same for every attempt of one call, and for no other."""
    run_id: str = ""
    call_id: str = ""
    attempt: int = 1
    """Counted from 1."""
    deadline: float = 0
    """The soft deadline, in seconds since the epoch."""
    workspace: Path = field(default_factory=Path.cwd)
    """The folder that the agent works in."""
    secrets: Mapping[str, str] = field(default_factory=dict[str, str], repr=False)
    """The values of those that the tool declares."""
    _ends_at: float = field(default=0, repr=False)
    _output: Callable[[str], object] = field(default=print, repr=False)
    _stopped: Callable[[], bool] = field(default=bool, repr=False)

    @property
    def time_left(self) -> float:
        """Seconds until the soft deadline."""
        return max(0, self._ends_at - monotonic())

    @property
    def cancelled(self) -> bool:
        """Whether an inline tool has been asked to stop. A sync one should look now and then."""
        return self._stopped()

    def progress(self, message: object = "") -> None:
        """Say that the tool is slow, not stuck. It counts as a line of output."""
        self._output(str(message))


@overload
def tool[F: Function](class_name: F, /) -> F: ...
@overload
def tool[F: Function](class_name: str | None = None, /, **keys: Unpack[ToolKeys]) -> Callable[[F], F]: ...
def tool(class_name: Any = None, /, **keys: Any) -> Any:
    """Make a function a tool, of a class such as `"quick_read"`.

    The function stays callable as it was.

    Args:
        class_name: The class whose budget it has.
        keys: Those of a tool in the agent file, and `name`. `fallback` and `reset` take functions too. `approval` takes
            a predicate over the tool's arguments, which says when to ask a person.
    """
    if callable(class_name):
        return tool(**keys)(class_name)

    def mark[F: Function](function: F) -> F:
        setattr(function, _MARK, {**({"class": class_name} if class_name else {}), **keys})
        return function

    return mark


def keys_of(function: Function) -> Json:
    return dict(getattr(function, _MARK, {}))
