"""The attempts that run on this event loop. A follower here sees their output at once, without asking the server."""

import asyncio
from collections.abc import Callable, Generator
from contextlib import contextmanager

from ..core.protocol import Snapshot

_Key = tuple[asyncio.AbstractEventLoop, str]
"""A loop, and an execution's ID."""
_attempts: dict[tuple[_Key, int], Callable[[], Snapshot]] = {}
_listeners: dict[_Key, list[Callable[[int], None]]] = {}


@contextmanager
def offering(execution_id: str, number: int, snapshot: Callable[[], Snapshot]) -> Generator[None]:
    """Offer the output of the attempt in one activity, for as long as the block runs."""
    key = (_key(execution_id), number)
    _attempts[key] = snapshot
    try:
        yield
    finally:
        _attempts.pop(key, None)


@contextmanager
def listening(execution_id: str, listener: Callable[[int], None]) -> Generator[None]:
    """Have the listener called with an activity's number whenever its attempt has more to show."""
    key = _key(execution_id)
    _listeners.setdefault(key, []).append(listener)
    try:
        yield
    finally:
        _listeners[key].remove(listener)
        if not _listeners[key]:
            del _listeners[key]


def announce(execution_id: str, number: int) -> None:
    """Say that the attempt in one activity has more to show."""
    for listener in _listeners.get(_key(execution_id), ()):
        listener(number)


def snapshot_of(execution_id: str, number: int) -> Snapshot | None:
    """What an attempt has come to, if it runs here."""
    snapshot = _attempts.get((_key(execution_id), number))
    return snapshot() if snapshot else None


def _key(execution_id: str) -> _Key:
    return asyncio.get_running_loop(), execution_id
