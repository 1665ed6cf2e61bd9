"""Each page's examples run in order, in one folder. A block that begins with a file's name is saved under it."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from support import ROOT, Started
from timeward.cli.main import app
from timeward.config.schema import json_schema
from timeward.testkit import ScriptedModel, call

PAGES = [ROOT / "README.md", ROOT / "examples" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(yaml|python|sh|jsonl)\n(?:# (\S+\.\w+)\n)?(.*?)^```", re.MULTILINE | re.DOTALL)
SET_UP = ("make ", "source ", "docker ")
"""CI itself runs make, and test_packaging.py has the Compose file."""


def persistent(request):
    """Calls the first tool until that succeeds."""
    last = request["messages"][-1]["content"][0]
    if not request.get("tools") or last.get("is_error") is False:
        return "Done."
    tool = request["tools"][0]
    samples = {"order_id": 9, "sku": "A-17", "command": "ls"}
    return call(tool["name"], **{name: samples[name] for name in tool["input_schema"]["properties"] if name in samples})


def commands_of(language, name, text):
    if language == "sh":
        return [line for line in text.splitlines() if not line.startswith(SET_UP)]
    name = name or "example.py"
    Path(name).write_text(text)
    if language == "jsonl":
        return []
    return [f"{'timeward check' if language == 'yaml' else 'pytest' if name.startswith('test_') else 'python'} {name}"]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.stem)
def test_the_examples_run(page, project, own_home):
    shutil.copytree(ROOT / "examples", "examples")
    model = project.enter_context(ScriptedModel(persistent))
    env = {**os.environ, **model.env, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for block in BLOCK.findall(page.read_text()):
        for line in commands_of(*block):
            script = f"exec {line[:-1]}" if line.endswith("&") else line
            started = Started(["bash", "-o", "pipefail", "-c", script], project.folder, env)
            project.callback(started.kill)
            if script == line:
                ran = started.wait(300)
                print(f"$ {line}\n{ran.err}{ran.out}")
                assert (ran.code, "Traceback" in ran.err) == (int("# exits 1" in line), False)
    assert model.rejected == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_make_targets_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().replace("`", ""), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
    for target in re.findall(r"(?:^|`)make ([a-z-]+)", page.read_text(), re.MULTILINE):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()


def test_every_command_and_key_is_in_the_manual():
    keys = {key for section in json_schema()["$defs"].values() for key in section["properties"]}
    code = " ".join(re.findall(r"`+([^`]+)`+", "".join(page.read_text() for page in PAGES)))
    assert {*keys, *get_command(app).commands} - set(re.findall(r"[\w-]+", code)) == set()
