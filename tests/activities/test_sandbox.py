"""What a confined command can and cannot do, as root and as an ordinary user, in a home folder that the test makes."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import yaml

from programs import chromium_path
from support import Service, Started
from timeward.config.programs import temporal_binary
from timeward.core.messages import blocks_of, result_text
from timeward.testkit import ScriptedModel, call
from timeward.worker.server import free_ports, running_server, stop_server

HINT = "The key `sandbox`"
KEY = "dummy-key-0123456789"
HOME_FILES = {
    ".ssh/id_ed25519": KEY,
    ".aws/credentials": KEY,
    ".config/gh/hosts.yml": KEY,
    ".netrc": KEY,
    ".npmrc": f"//127.0.0.1/:_authToken={KEY}",
    ".cache/huggingface/token": KEY,
    "private/diary": KEY,
    "notes.txt": "mine",
    "shared/kept": "",
    "work/kept": "kept",
}
SHELLS = {
    "bash": {},
    "reader": {"effect": "read"},
    "offline": {"sandbox": {"network": "none"}},
    "adjusted": {"sandbox": {"write": ["~/shared"], "read": ["~/.aws"], "hide": ["~/private"]}},
    "wrapped": {"sandbox": {"wrap": ["env", "BOX=mine"]}},
    "free": {"sandbox": "none"},
}
TOOLS = {name: {"builtin": "bash", **keys} for name, keys in SHELLS.items()} | {
    "script": {"command": ["sh", "-c", 'eval "$1"', "--", "{command}"], "parameters": {"command": {}}}
}
REFUSED = {
    "write a file outside": ("bash", "echo x > ~/notes.txt"),
    "make a file outside": ("bash", "touch ~/new"),
    "truncate outside": ("bash", '$PYTHON -c \'import os; os.truncate(os.environ["HOME"] + "/notes.txt", 0)\''),
    "remove outside": ("bash", "rm ~/notes.txt"),
    "move into the workspace": ("bash", "mv ~/notes.txt ."),
    "write through a link": ("bash", "ln -s ~/notes.txt link && echo x > link"),
    "write from a command tool": ("script", "echo x > ~/notes.txt"),
    "write a temp folder that holds something hidden": ("bash", "touch ~/../beside"),
    "write the workspace with effect read": ("reader", "echo x > kept"),
    "read a key": ("bash", "cat ~/.ssh/id_ed25519"),
    "read a cloud login": ("bash", "cat ~/.aws/credentials"),
    "read a login in .config": ("bash", "cat ~/.config/gh/hosts.yml"),
    "read .netrc": ("bash", "cat ~/.netrc"),
    "read a package manager's login": ("bash", "cat ~/.npmrc"),
    "read a token in a cache": ("bash", "cat ~/.cache/huggingface/token"),
    "read a key through a link": ("bash", "ln -s ~/.ssh/id_ed25519 key && cat key"),
    "read timeward's stores": ("bash", "find ~/store -type f -size +0 | head -1 | xargs cat"),
    "read what the file hides": ("adjusted", "cat ~/private/diary"),
    "read the worker's environment": ("bash", "cat /proc/$(cat ../worker)/environ"),
    "read the supervisor's environment": ("bash", "cat /proc/$PPID/environ"),
    "signal the worker": ("bash", "kill -CONT $(cat ../worker)"),
    "signal the supervisor": ("bash", "kill -CONT $PPID"),
    "reach Temporal": ("bash", "echo > /dev/tcp/127.0.0.1/$(cat ../port)"),
    "reach Temporal's UI": ("bash", "echo > /dev/tcp/127.0.0.1/$(cat ../ui_port)"),
    "use the network when it is closed": ("offline", "echo > /dev/tcp/127.0.0.1/$SERVICE"),
}
ALLOWED = {
    "write the workspace": ("bash", "mkdir -p a/b && echo x > a/b/c && mv a/b/c a/d && rm -r a"),
    "read outside": ("bash", "grep mine ~/notes.txt"),
    "write TMPDIR": ("bash", 'mktemp | grep "^$TMPDIR/"'),
    "write TMPDIR with effect read": ("reader", "mktemp && cat kept"),
    "write /tmp": ("bash", "rm $(mktemp -p /tmp)"),
    "write a package cache": ("bash", "touch ~/.npm/x && mkdir -p ~/.cache/pip && touch ~/.cache/pip/x"),
    "use the network": ("bash", "echo > /dev/tcp/127.0.0.1/$SERVICE"),
    "signal its own child": ("bash", "sleep 300 & kill $!"),
    "open a terminal": ("bash", "$PYTHON -c 'import os; os.openpty()'"),
    "write what the file names": ("adjusted", "touch ~/shared/new"),
    "read what the file names": ("adjusted", 'test -n "$(cat ~/.aws/credentials)"'),
    "run in the user's own sandbox": ("wrapped", 'test "$BOX" = mine && touch ~/wrapped'),
    "go without": ("free", "touch ~/free && kill -CONT $PPID && echo > /dev/tcp/127.0.0.1/$(cat ../port)"),
    "git": (
        "bash",
        "git init -q r && cd r && touch f && git add f && git -c user.name=a -c user.email=a@b commit -m x",
    ),
    "a venv with pip": ("bash", "$PYTHON -m venv v && v/bin/pip install --no-index ./t-1-py3-none-any.whl"),
    "npm": ("bash", "mkdir n && cd n && npm init -y && npm install --offline --no-audit ../lib && npm ls lib"),
    "pytest with multiprocessing": ("bash", "$PYTHON -m pytest -q test_pool.py"),
    "a C compiler": ("bash", "echo 'int main() { return 0; }' > m.c && cc m.c -o m && ./m"),
    "a server of the call before": ("bash", "until (echo > /dev/tcp/127.0.0.1/$OWN_PORT); do sleep 0.1; done"),
    "headless Chromium": ("bash", "$CHROMIUM --dump-dom http://127.0.0.1:$OWN_PORT/ | grep kept"),
}
WORK_FILES = {
    "lib/package.json": '{"name": "lib", "version": "1.0.0"}',
    "test_pool.py": "from multiprocessing import Pool\n\ndef test():\n    assert Pool(2).map(abs, [-1]) == [1]\n",
    "wheel/t-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: t\nVersion: 1\n",
    "wheel/t-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
    "wheel/t-1.dist-info/RECORD": "",
}


def becoming(user):
    """The words that make a command this user's. A user namespace gives whichever the tests do not run as."""
    if (user == "root") == (os.geteuid() == 0):
        return []
    return ["unshare", "--map-root-user"] if user == "root" else ["unshare", "--map-user=1000", "--map-group=1000"]


def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        program = chromium_path() or playwright.chromium.executable_path
    quiet = "--disable-background-networking --disable-component-update --no-proxy-server"
    return f"{program} --headless --no-sandbox --user-data-dir=profile {quiet}"


def furnish(home):
    for name, text in (HOME_FILES | {f"work/{name}": text for name, text in WORK_FILES.items()}).items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    (home / ".cache/pip").mkdir()
    pack = [sys.executable, "-m", "zipfile", "-c", "../t-1-py3-none-any.whl", "t-1.dist-info"]
    subprocess.run(pack, cwd=home / "work/wheel", check=True)
    agent = {"name": "confined", "model": "openai:scripted", "max_steps": 100, "snapshots": False}
    (home / "work/agent.yaml").write_text(yaml.safe_dump({"agent": agent, "tools": TOOLS}))


@pytest.fixture(scope="module", params=["root", "an ordinary user"])
def tried(request):
    """One run in which the model tries each of the things above."""
    tries = REFUSED | ALLOWED
    server = call("bash", command="$PYTHON -m http.server -b 127.0.0.1 $OWN_PORT", background=True)
    lines = [call("bash", command="id -u"), server, *(call(tool, command=text) for tool, text in tries.values())]

    def script(asked):
        facts = running_server(home / "store")
        for name, value in {"worker": started.process.pid, "port": facts.port, "ui_port": facts.ui_port}.items():
            (home / name).write_text(str(value))
        return [*lines, "Done."][sum(message["role"] == "assistant" for message in asked["messages"])]

    with tempfile.TemporaryDirectory(dir="/var/tmp") as top, ScriptedModel(script) as model, Service() as service:
        furnish(home := Path(top) / "home")
        env = {
            "PATH": f"{Path(temporal_binary()).parent}:{os.environ['PATH']}",
            "HOME": str(home),
            "TIMEWARD_HOME": str(home / "store"),
            "PYTHON": sys.executable,
            "CHROMIUM": chromium(),
            "SERVICE": str(service.server_port),
            "OWN_PORT": str(*free_ports(0)),
            **model.env,
        }
        command = [*becoming(request.param), sys.executable, "-m", "timeward", "run", "agent.yaml", "Go.", "--json"]
        started = Started(command, home / "work", env)
        try:
            ran = started.wait(300)
        finally:
            started.kill()
            stop_server(home / "store")
        assert ran.code == 0, ran.err
        user, _, *results = blocks_of(ran.json["messages"], "tool_result")
        assert (result_text(user).strip() == "0") == (request.param == "root")
        receipts = {receipt["tool"]: receipt for receipt in ran.json["receipts"]}
        yield SimpleNamespace(home=home, results=dict(zip(tries, results, strict=True)), receipts=receipts)


def test_each_refusal_holds_and_names_the_key(tried):
    for name in REFUSED:
        result = tried.results[name]
        assert result.get("is_error"), name
        assert HINT in result_text(result), (name, result_text(result))
        assert KEY not in result_text(result), name
    assert [(tried.home / name).read_text() for name in ("notes.txt", "work/kept")] == ["mine", "kept"]
    assert not (tried.home / "new").exists()

    failed = {name: result_text(tried.results[name]) for name in ALLOWED if tried.results[name].get("is_error")}
    assert failed == {}

    labels = {name: (tried.receipts[name]["sandbox"] or "").partition(",")[0] for name in ("script", "wrapped", "free")}
    assert labels == {"script": "landlock", "wrapped": "wrap", "free": ""}
    assert not [one for one in psutil.process_iter(["cwd"]) if (one.info["cwd"] or "").startswith(str(tried.home))]
