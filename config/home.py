"""The folder in which timeward keeps what belongs to one user on one machine."""

import os
from pathlib import Path

from platformdirs import user_data_path

from ..core.errors import TimewardError


def home() -> Path:
    return Path(os.environ.get("TIMEWARD_HOME") or user_data_path("timeward")).expanduser().absolute()


def private_folder(root: Path, *parts: str) -> Path:
    """A folder of timeward's, made so that only its owner can read it.

    One that is already there may be in other use, so it keeps its mode. The files in it are private by their own.
    """
    folder = root.joinpath(*parts)
    try:
        for path in (root, folder):
            path.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        remedy = "set TIMEWARD_HOME to a folder of your own"
        raise TimewardError(f"cannot use {folder}: {error.strerror}; {remedy}") from None
    return folder
