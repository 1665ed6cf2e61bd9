"""The folder in which timeward keeps what belongs to one user on one machine."""

import os
from pathlib import Path

from platformdirs import user_data_path

from ..core.errors import TimewardError


def home() -> Path:
    return Path(os.environ.get("TIMEWARD_HOME") or user_data_path("timeward")).expanduser().absolute()


def private_folder(root: Path, *parts: str) -> Path:
    """Only its owner can read it: it holds conversations, saved output and the signing key."""
    folder = root.joinpath(*parts)
    try:
        for path in dict.fromkeys((root, folder)):
            path.mkdir(0o700, parents=True, exist_ok=True)
            if path.stat().st_mode & 0o077:
                path.chmod(0o700)
    except OSError as error:
        raise TimewardError(
            f"cannot use {folder}: {error.strerror}; set TIMEWARD_HOME to a folder of your own"
        ) from None
    return folder
