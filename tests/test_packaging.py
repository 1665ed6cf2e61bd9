"""timeward as it is installed away from its checkout: from a wheel, from a git URL, and in the worker's image."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from programs import COMPOSE
from support import ROOT, Started, until
from timeward.config.programs import temporal_binary
from timeward.testkit import ScriptedModel, call
from timeward.worker.server import free_ports, start_server

pytestmark = pytest.mark.timeout(900)


def output(*command, **options):
    ran = subprocess.run(command, capture_output=True, text=True, **options)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def services():
    return json.loads(output(COMPOSE, "config", "--format", "json", cwd=ROOT))["services"]


def instruction(pattern):
    return re.search(f"^{pattern}$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[1]


def new_environment():
    output(sys.executable, "-m", "venv", "venv")
    return {**os.environ, "PATH": f"{Path('venv/bin').resolve()}{os.pathsep}{os.environ['PATH']}"}


@pytest.fixture
def source(tmp_path_factory):
    """The files that a commit of this checkout would have."""
    copy = tmp_path_factory.mktemp("source")
    for name in output("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    return copy


def test_a_wheel_built_from_a_git_url_runs_the_demo(source):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "All of it"]):
        output("git", *command, cwd=source)
    env = new_environment()
    output("pip", "wheel", "--no-deps", f"git+{source.as_uri()}", env=env)
    [wheel] = Path().glob("timeward-*.whl")
    output("pip", "install", "--no-compile", "--constraint", source / "constraints.txt", wheel, env=env)
    shutil.rmtree(source)
    result = json.loads(output("timeward", "demo", "--json", env=env))
    assert (result["stop_reason"], result["receipts"][1]["signal"]) == ("end_turn", "SIGKILL")
    assert "checkout_flow" in output("timeward", "report", result["id"], env=env)
    output("timeward", "init", env=env)


def test_the_workers_image_installs_starts_serves_and_stops(project, source, own_home, service):
    for pattern in (ROOT / ".dockerignore").read_text().split():
        for path in list(source.glob(pattern)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    env, stack, address = new_environment(), services(), start_server(own_home).address
    output("sh", "-c", instruction("RUN (pip .*)"), cwd=source, env=env)

    env |= {"TEMPORAL_ADDRESS": address, "TEMPORAL_NAMESPACE": "fleet", "TIMEWARD_HEALTH_PORT": str(free_ports(0)[0])}
    job = [word.replace("$$", "$") for word in stack["namespace"]["entrypoint"] + stack["namespace"]["command"]]
    for _ in range(2):
        output(*job, env={**env, "PATH": f"{Path(temporal_binary()).parent}{os.pathsep}{env['PATH']}"})

    mount = stack["worker"]["volumes"][0]
    Path("agent.yaml").write_text(
        Path(mount["source"], "agent.yaml").read_text().replace("http://ui:8080", service.url)
    )
    env |= project.enter_context(ScriptedModel([call("ui_settings"), "It is up."])).env
    command = [word.replace(f"{mount['target']}/", "") for word in json.loads(instruction("CMD (.*)"))]
    worker, health = Started(command, project.folder, env), json.loads(instruction("HEALTHCHECK .* CMD (.*)"))
    project.callback(worker.kill)
    worker.says('"serving"')
    until(lambda: subprocess.run(health, env=env, capture_output=True).returncode == 0)
    run = output("timeward", "start", "monitor", "Is the UI up?", env=env).strip()
    assert json.loads(output("timeward", "watch", run, "--json", env=env))["receipts"][0]["result"] == "ok"
    worker.process.terminate()
    assert (worker.wait().code, subprocess.run(health, env=env, capture_output=True).returncode) == (0, 1)


def test_the_stack_is_pinned_checked_and_on_loopback():
    stack = services()
    worker = stack.pop("worker")
    assert (worker["init"], "ports" in worker, instruction("USER (.*)") in ("0", "root")) == (True, False, False)
    for name, service in stack.items():
        assert re.search(r":\d+\.\d+", service["image"]), name
        assert ("healthcheck" in service) == ("restart" in service), name
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ())), name


def test_the_stack_passes_other_keys_on_and_takes_any_database_password(tmp_path, monkeypatch):
    password = 'a"b\\c$d'
    monkeypatch.setenv("POSTGRES_PASSWORD", password)
    monkeypatch.setenv("OPENAI_API_KEY", "from the shell")
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)
    (tmp_path / "worker.env").write_text("DEEPSEEK_API_KEY=from-the-file\n")
    stack = json.loads(output(COMPOSE, "config", "--format", "json", cwd=tmp_path))["services"]
    assert stack["worker"]["environment"]["OPENAI_API_KEY"] == "from the shell"
    assert stack["worker"]["environment"]["DEEPSEEK_API_KEY"] == "from-the-file"
    *shell, script = stack["temporal"]["command"]
    script = script.replace("$$", "$").replace("/etc/temporal/entrypoint.sh", "printenv POSTGRES_PWD")
    escaped = output(*shell, script, env={**os.environ, "POSTGRES_PWD": password}).removesuffix("\n")
    assert yaml.safe_load(f'password: "{escaped}"') == {"password": password}


def test_imports_point_one_way():
    order = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs" / "internals.md").read_text(), re.MULTILINE)
    assert set(order) == {file.parent.name for file in ROOT.glob("*/__init__.py")}
    for place, folder in enumerate(order):
        for file in (ROOT / folder).rglob("*.py"):
            # An event names the result's type, for type checkers alone.
            source = file.read_text()
            if file == ROOT / "core" / "events.py":
                source = source.replace("if TYPE_CHECKING:\n    from ..history.result import RunResult", "if 0:\n    0")
            imports = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom)]
            outside = {
                node.module.partition(".")[0] for node in imports if node.level == len(file.relative_to(ROOT).parts)
            }
            assert outside <= set(order[:place]), file
