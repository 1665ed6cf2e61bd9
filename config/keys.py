"""Placing a mistake under its key, while an agent is loaded."""

from collections.abc import Generator
from contextlib import contextmanager

from .source import Key


class MisconfiguredError(Exception):
    """A mistake under a key, before it is known which file set that key."""

    def __init__(self, key: Key, message: str) -> None:
        super().__init__(message)
        self.key = key


@contextmanager
def under(*key: str) -> Generator[None]:
    """Place the errors that a block raises under this key of the file."""
    try:
        yield
    except MisconfiguredError as error:
        raise MisconfiguredError((*key, *error.key), str(error)) from None
    except ValueError as error:
        raise MisconfiguredError(key, str(error)) from None
