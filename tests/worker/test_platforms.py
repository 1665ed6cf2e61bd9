"""What other databases and systems need. macOS itself is not at hand, so its branches run here."""

import subprocess
import sys

import psutil

from support import sh, texts
from timeward.activities.processes import pool
from timeward.core.digest import ID_CHARS
from timeward.testkit import call
from timeward.worker import server


async def test_every_id_that_a_run_makes_fits_postgresql(project):
    name = "a" * 64
    project.write({"broken": {"command": ["./missing"]}}, file="4.yaml")
    for level in (3, 2, 1):
        project.write({name: {"agent": f"{level + 1}.yaml"}}, file=f"{level}.yaml")
    script = [*[call(name, task="Go.")] * 4, call("broken"), *["Done."] * 5]
    agent = project.agent({name: {"agent": "1.yaml"}}, script)
    run_id = project.id.ljust(ID_CHARS, "x")
    assert (await agent.run("Go.", id=run_id)).stop_reason == "end_turn"
    [dead_letter] = await agent.dead_letters(run=run_id)
    assert len(dead_letter.id) <= 255


def test_on_macos_a_server_is_known_again_by_another_process_after_the_clock_is_set(monkeypatch):
    monkeypatch.setattr(psutil, "MACOS", True)
    mine = server._age(psutil.Process())
    script = (
        "import psutil; psutil.MACOS = True; psutil.boot_time = lambda: 1.0\n"
        "from timeward.worker.server import _age; print(_age(psutil.Process().parent()))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == str(mine)


async def test_on_macos_a_descriptor_stays_open_until_its_supervisor_has_it(project, monkeypatch):
    monkeypatch.setattr(pool, "_LOSES_DESCRIPTORS", True)
    spawn = pool.Pool.spawn
    ready = []

    async def watched(*arguments):
        supervisor = await spawn(*arguments)
        ready.append(supervisor.ready.done())
        return supervisor

    monkeypatch.setattr(pool.Pool, "spawn", watched)
    assert texts(await project.run({"echo": sh("echo fine")}, [call("echo"), "Done."])) == ["fine"]
    assert ready == [True]
