"""Each page's examples run in order, in one folder. A block that begins with a file's name is saved under it.

A `text` block right after an example is its output. Its lines must all be printed, though figures and IDs may differ.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from support import ROOT, Started
from timeward.testkit import ScriptedModel, call

PAGES = [ROOT / "README.md", ROOT / "examples" / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(
    r"^```(yaml|python|sh|jsonl)\n(?:# (\S*\.\w+)\n)?((?:(?!```).*\n)*)```\n(?:\n```text\n((?:(?!```).*\n)*)```)?",
    re.MULTILINE,
)
JSON_FILE = re.compile(r"`(\S*\.json)`:\n\n```json\n(.*?)```", re.DOTALL)
"""JSON has no comments, so the sentence before it names the file."""
SET_UP = ("make ", "source ", "docker ")
"""CI itself runs make, and test_packaging.py has the Compose file."""
VARYING = re.compile(r"(?<=dead-)\w+|\d[\d.,]*(?:ms|s|m)?\b|\d+")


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


def missing_lines(shown, printed):
    def forms(text):
        return [" ".join(VARYING.sub("#", line).split()) for line in text.splitlines()]

    return [line for line in forms(shown) if line not in ("", "…", *forms(printed))]


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.stem
)
def test_the_examples_run_and_print_what_is_shown(page, project, own_home):
    shutil.copytree(ROOT / "examples", "examples")
    for name, text in JSON_FILE.findall(page.read_text()):
        Path(name).write_text(text)
    model = project.enter_context(ScriptedModel(persistent))
    env = {**os.environ, **model.env, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, name, text, shown in EXAMPLE.findall(page.read_text()):
        printed = ""
        for line in commands_of(language, name, text):
            script = f"exec {line[:-1]}" if line.endswith("&") else line
            started = Started(["bash", "-o", "pipefail", "-c", script], project.folder, env)
            project.callback(started.kill)
            if script == line:
                ran = started.wait(300)
                printed += f"{ran.err}\n{ran.out}\n"
                assert ran.code == int("# exits 1" in line), printed
                assert "Traceback" not in ran.err, printed
        assert missing_lines(shown, printed) == [], printed
    assert model.rejected == []


def test_shown_output_may_differ_in_its_figures_and_in_nothing_else():
    assert missing_lines("[tool] a ok in 1ms\n…", "other\n[tool]  a ok in 2.5s") == []
    assert missing_lines("[tool] a ok in 1ms", "[tool] a failed in 1ms") == ["[tool] a ok in #"]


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
