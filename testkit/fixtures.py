"""pytest finds these by itself once timeward is installed."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .kit import Kit


@pytest.fixture(scope="session")
def timeward_home(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """The home folder of a Temporal server that only these tests use."""
    from ..worker.server import stop_server

    home = tmp_path_factory.mktemp("timeward")
    yield home
    stop_server(home)


@pytest.fixture
def timeward_kit(timeward_home: Path) -> Iterator[Kit]:
    from .kit import Kit

    with Kit(timeward_home, keep_server=True) as kit:
        yield kit
