"""Finding the programs that timeward runs, or installing them from conda-forge for this user."""

import asyncio
import logging
import os
import shutil
from contextlib import suppress
from pathlib import Path
from time import time

from filelock import FileLock
from platformdirs import user_data_path
lazy import rattler

from ..core.errors import TimewardError

_TRY_AGAIN_S = 86_400


def temporal_binary() -> str:
    if found := shutil.which("temporal"):
        return found
    try:
        return _installed("temporal", "temporalio-cli >=1.7,<2", "Temporal's dev server", timeout_s=300)
    except Exception as error:
        cause = str(error).partition("\n")[0] or "timed out"
        remedy = "put `temporal` on PATH, or set TEMPORAL_ADDRESS"
        raise TimewardError(f"cannot install Temporal's dev server ({cause}); {remedy}") from None


def ripgrep(workspace: Path) -> str | None:
    """None if it cannot be had. Then an install is not tried again for a day."""
    if found := shutil.which("rg", path=path_outside(workspace)):
        return found
    failed = _folder() / "rg.failed"
    with suppress(OSError):
        if failed.stat().st_mtime > time() - _TRY_AGAIN_S:
            return None
    try:
        return _installed("rg", "ripgrep >=14", "ripgrep", timeout_s=60)
    except Exception:
        logging.getLogger("timeward").warning("ripgrep could not be installed, so `search` is slow; put `rg` on PATH")
        with suppress(OSError):
            failed.touch()
        return None


def path_outside(workspace: Path) -> str:
    """PATH without the folders that the model can write."""
    folders = [folder for folder in os.get_exec_path() if os.path.isabs(folder)]
    return os.pathsep.join(one for one in folders if not Path(one).resolve().is_relative_to(workspace.resolve()))


def _folder() -> Path:
    # Not in the user's cache, which a sandbox may write.
    return user_data_path("timeward-programs")


def _installed(program: str, package: str, title: str, *, timeout_s: int) -> str:
    prefix = _folder() / program
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not (prefix / "installed").exists():
            logging.getLogger("timeward").warning("Installing %s from conda-forge, once.", title)
            asyncio.run(asyncio.wait_for(_install(package, prefix), timeout_s))
            (prefix / "installed").touch()
    return str(prefix / "bin" / program)


async def _install(package: str, prefix: Path) -> None:
    records = await rattler.solve(["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect())
    # Files are linked from this cache, so it must be as safe as they are.
    cache = _folder() / "packages"
    await rattler.install(records, prefix, cache_dir=cache, show_progress=False)  # pyright: ignore[reportUnknownMemberType]
