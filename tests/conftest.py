import os
import shutil
import subprocess
import tempfile
from datetime import UTC, datetime
from functools import partial

import pytest
from journals import check_runs

from programs import postgres_folder
from support import Project, Service
from timeward.client.agent import block_on
from timeward.worker.server import free_ports, start_server, stop_server


@pytest.fixture(autouse=True)
def isolated(monkeypatch, timeward_home, tmp_path):
    """No test reaches a server, model or collector that the developer has configured."""
    for name in list(os.environ):
        if name.startswith(("TEMPORAL_", "ANTHROPIC_", "OPENAI_", "OTEL_", "TIMEWARD_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TIMEWARD_HOME", str(timeward_home))
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "no-profile.toml"))
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def sound_journals(isolated, timeward_home):
    """Every run of every test has a journal without a gap, and one result for each call."""
    began = datetime.now(UTC)
    yield
    block_on(check_runs(timeward_home, began))


@pytest.fixture
def kit(timeward_kit):
    return timeward_kit


@pytest.fixture
def project(tmp_path, kit):
    with Project(tmp_path, kit) as made:
        yield made


@pytest.fixture
def own_home(tmp_path_factory, monkeypatch, isolated):
    """For a test that lists all runs, or stops the server."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("TIMEWARD_HOME", str(home))
    began = datetime.now(UTC)
    yield home
    try:
        block_on(check_runs(home, began))
    finally:
        stop_server(home)


@pytest.fixture
def cluster(own_home, monkeypatch, tmp_path_factory):
    """A server that commands take for a cluster, so that payloads are not signed."""
    home = tmp_path_factory.mktemp("cluster")
    server = start_server(home)
    monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
    monkeypatch.setenv("TIMEWARD_UI_URL", server.ui)
    yield server
    stop_server(home)


@pytest.fixture
def service():
    with Service() as running:
        yield running


@pytest.fixture(scope="session")
def postgres():
    """The URL of a real PostgreSQL server, which refuses to run as root."""
    programs, user, [port] = postgres_folder(), "nobody" if os.geteuid() == 0 else None, free_ports(0)
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        control = partial(subprocess.run, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        control(
            [programs / "initdb", "-D", "data", "-U", "app", "-A", "trust", "--no-sync", "-E", "UTF8", "--no-locale"]
        )
        options = f"-p {port} -h 127.0.0.1 -k {folder}"
        control([programs / "pg_ctl", "-D", "data", "-l", "log", "-o", options, "start"])
        yield f"postgresql://app@127.0.0.1:{port}/postgres"
        control([programs / "pg_ctl", "-D", "data", "-m", "immediate", "stop"])
