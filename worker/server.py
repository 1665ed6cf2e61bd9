"""The embedded Temporal server: one for each home folder, started on demand and shared between commands."""

import json
import os
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil
from filelock import FileLock

from ..config.home import private_folder
from ..config.programs import temporal_binary
from ..core.errors import TimewardError

_RELAUNCHES = 2
_START_S = 60
SETTINGS = {
    # Each step is two activities in a row, and by default the server picks up 20 tasks a second.
    "history.transferProcessorMaxPollRPS": 10_000,
    "system.enableActivityEagerExecution": True,
    # By default a timer can fire a second late, and an ID cannot be used again for a second.
    "history.timerProcessorMaxTimeShift": "100ms",
    "history.workflowIdReuseMinimalInterval": "0s",
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
    "frontend.namespaceRPS.visibility": 1000,
}


@dataclass(frozen=True)
class Server:
    """The embedded server of one home folder, as it was last started."""

    pid: int
    created: float
    port: int
    ui_port: int

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    @property
    def ui(self) -> str:
        return f"http://127.0.0.1:{self.ui_port}"

    @property
    def process(self) -> psutil.Process | None:
        """None once it has ended, even if another process has its number now."""
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if _age(process) == self.created and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None


def running_server(home: Path) -> Server | None:
    server = _last(home)
    return server if server and server.process else None


def start_server(home: Path) -> Server:
    folder = private_folder(home, "server")
    with FileLock(folder / "lock"):
        server = _last(home)
        if not server or not server.process:
            server = _launch(folder, server)
        deadline = time.monotonic() + _START_S
        relaunches = 0
        while not (_listens(server.port) and _listens(server.ui_port)):
            # Another program may take one of its ports between the choice and the use.
            if not server.process and (relaunches := relaunches + 1) <= _RELAUNCHES:
                server = _launch(folder, server)
                continue
            if not server.process or time.monotonic() > deadline:
                said = (folder / "log").read_text(errors="replace").strip().rpartition("\n")[2][:300]
                raise TimewardError(f"the embedded Temporal server did not start: {said}; see {folder / 'log'}")
            time.sleep(0.02)
        return server


def stop_server(home: Path) -> bool:
    """Stop the embedded server, and return whether it was running. Its data stays."""
    with FileLock(private_folder(home, "server") / "lock"):
        server = running_server(home)
        if not server or not (process := server.process):
            return False
        with suppress(psutil.NoSuchProcess):
            process.terminate()
            deadline = time.monotonic() + 3
            while server.process:
                if time.monotonic() > deadline:
                    process.kill()
                time.sleep(0.02)
        return True


def _last(home: Path) -> Server | None:
    with suppress(OSError, ValueError, TypeError):
        return Server(**json.loads((home / "server" / "server.json").read_bytes()))
    return None


def _launch(folder: Path, last: Server | None) -> Server:
    """Start the server, on its earlier ports if they are free, so that links and running workers still reach it."""
    port, ui_port = free_ports(*((last.port, last.ui_port) if last else (0, 0)))
    command = [temporal_binary(), "server", "start-dev", "--ip", "127.0.0.1", "--log-level", "error"]
    command += ["--port", str(port), "--ui-port", str(ui_port), "--db-filename", str(folder / "temporal.db")]
    command += ["--sqlite-pragma", "journal_mode=WAL"]
    for key, value in SETTINGS.items():
        command += ["--dynamic-config-value", f"{key}={json.dumps(value)}"]
    env = {name: os.environ[name] for name in ("PATH", "HOME", "TMPDIR") if name in os.environ}
    # Go then collects garbage less often, for as long as the server is small.
    env |= {"GOGC": "400", "GOMEMLIMIT": "768MiB"}
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=folder,
            env=env,
            umask=0o077,
            start_new_session=True,
        )
    server = Server(process.pid, _age(psutil.Process(process.pid)), port, ui_port)
    threading.Thread(target=process.wait, daemon=True).start()
    (folder / "server.json").write_text(json.dumps(asdict(server)))
    return server


def free_ports(*wanted: int) -> list[int]:
    """A free port for each wanted one: that very port if it is free, or else any."""
    ports: list[int] = []
    with ExitStack() as held:
        for port in wanted:
            try:
                probe = socket.create_server(("127.0.0.1", port))
            except OSError:
                probe = socket.create_server(("127.0.0.1", 0))
            ports.append(held.enter_context(probe).getsockname()[1])
    return ports


def _age(process: psutil.Process) -> float:
    """A number for when it began, which stays the same when the wall clock is set."""
    if psutil.MACOS:
        # There the boot time moves with the clock. A process hashes by its ID and its fixed start time.
        return hash(process)
    return round(process.create_time() - psutil.boot_time(), 2)


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex(("127.0.0.1", port)) == 0
