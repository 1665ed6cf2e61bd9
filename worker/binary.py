"""Finding Temporal's `temporal` program, or installing it for this user."""

import asyncio
import logging
import shutil
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from ..core.errors import TimewardError

_PACKAGE = "temporalio-cli >=1.7,<2"
_INSTALL_S = 300


def temporal_binary() -> str:
    if found := shutil.which("temporal"):
        return found
    prefix = user_cache_path("timeward") / "temporal"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not (prefix / "installed").exists():
            logging.getLogger("timeward").warning("Installing Temporal's dev server from conda-forge, once.")
            try:
                asyncio.run(asyncio.wait_for(_install(prefix), _INSTALL_S))
            except Exception as error:
                raise TimewardError(
                    f"cannot install Temporal's dev server ({str(error).partition(chr(10))[0] or 'timed out'}); "
                    "put `temporal` on PATH, or set TEMPORAL_ADDRESS"
                ) from None
            (prefix / "installed").touch()
    return str(prefix / "bin" / "temporal")


async def _install(prefix: Path) -> None:
    import rattler

    records = await rattler.solve(["conda-forge"], [_PACKAGE], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)  # pyright: ignore[reportUnknownMemberType]
