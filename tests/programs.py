"""The programs that the tests drive. Run this file to install those that are missing."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

PREFIX = Path(__file__).parent.parent / ".cache" / "programs"
COMPOSE = PREFIX / "bin" / "docker-compose"


def chromium_path():
    """None leaves the choice to Playwright."""
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


def postgres_folder():
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb"), *PREFIX.glob("bin/initdb")]
    return next((Path(initdb).resolve().parent for initdb in found if initdb), None)


async def from_conda_forge(packages, prefix):
    import rattler

    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


def install():
    from timeward.config.programs import ripgrep, temporal_binary

    missing = [name for name, found in (("chromium", chromium_path()), ("postgresql", postgres_folder())) if not found]
    if (
        missing
        and os.geteuid() == 0
        and Path("/etc/debian_version").exists()
        and "ubuntu" not in Path("/etc/os-release").read_text()
    ):
        env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        subprocess.run(["apt-get", "update", "-qq"], check=True, env=env)
        subprocess.run(["apt-get", "install", "-y", "-qq", *missing], check=True, env=env, stdout=subprocess.DEVNULL)
    if not chromium_path():
        subprocess.run([sys.executable, "-m", "playwright", "install", "--only-shell", "chromium"], check=True)
    if not COMPOSE.exists() or not postgres_folder():
        asyncio.run(from_conda_forge(["docker-compose", *([] if postgres_folder() else ["postgresql"])], PREFIX))
    temporal_binary()
    assert ripgrep(PREFIX)


if __name__ == "__main__":
    install()
