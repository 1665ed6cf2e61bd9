"""The public API, as a type checker and a reader of its docs meet it."""

import dataclasses
import inspect
import json
import re
import subprocess
import sys
from annotationlib import Format, get_annotations

from pydantic import TypeAdapter

import timeward
from support import ROOT, Terminal

RIGHT = """
from typing import assert_type

from pydantic import BaseModel

from timeward import Agent, Approval, Event, Receipt, RunResult, ToolContext, bash, read_file, tool

class Answer(BaseModel):
    ok: bool

@tool("quick_read", timeout="4s", effect="read", rate_limit="5/s")
def saved(sku: str) -> float:
    return 1

@tool(fallback=saved, approval=lambda sku: True, name="cost")
def price(sku: str, call: ToolContext) -> float:
    return saved(sku)

helper = Agent(model=["claude-sonnet-5-6", {"name": "openai:gpt-5"}], mcp=".mcp.json", max_cost_usd=2)
agent = Agent([price, bash(timeout="1m"), read_file, helper.as_tool(description="Helps.")], output_type=Answer)
assert_type(agent.run_sync("Go.", id="a", context={}).output, Answer)
assert_type(Agent.from_file("a.yaml", output_type=Answer, max_steps=3), Agent[Answer])

async def main() -> None:
    assert_type(await agent.resume("a", deps=1), RunResult[Answer])
    await agent.runs(stop_reason="max_steps", limit=3)
    async for result in agent.map(["a", {"task": "b"}], concurrency=2):
        assert_type(result.output, Answer)

def hear(event: Event) -> None:
    if event.type == "receipt":
        assert_type(event.receipt, Receipt)
    elif event.type == "approval":
        assert_type(event.approval, Approval)
"""
MISSPELT = [
    'Agent(modle="x")',
    'Agent(max_steps="many")',
    'Agent.from_file("a.yaml", sytem="x")',
    'tool(timout="4s")',
    'tool(effect="raed")',
    'bash(aproval="human")',
    'helper.as_tool(descripton="x")',
    'agent.run_sync("Go.", contxt={})',
    'agent.stream("Go.", dps=1)',
    'print(agent.runs(stop_reason="done"))',
    'print(agent.exec("a", inptu={}))',
]


def test_pyright_takes_right_uses_and_refuses_each_misspelt_one(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "timeward").symlink_to(ROOT)
    (tmp_path / "pyrightconfig.json").write_text(json.dumps({"include": ["use.py"], "extraPaths": ["site"]}))
    (tmp_path / "use.py").write_text(RIGHT + "\n".join(MISSPELT))
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable]
    found = json.loads(subprocess.run(command, capture_output=True, text=True).stdout)["generalDiagnostics"]
    lines = (tmp_path / "use.py").read_text().splitlines()
    assert {lines[one["range"]["start"]["line"]] for one in found if one["severity"] == "error"} == set(MISSPELT)


def test_each_argument_has_a_line_of_documentation(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs" / "generate")
    from api_page import arguments_of

    methods = [timeward.Agent, timeward.tool, timeward.Builtin.__call__]
    for kind in (timeward.Agent, timeward.RunHandle):
        methods += [
            getattr(kind, name) for name in vars(kind) if not name.startswith("_") and name not in ("of", "hosted")
        ]
    undocumented = [
        (method.__qualname__, name)
        for method in methods
        if not isinstance(method, property)
        for name, text in arguments_of(method).items()
        if not text
    ]
    assert undocumented == []


def test_each_type_that_a_user_receives_is_exported():
    exported = {name: getattr(timeward, name) for name in timeward.__all__}
    hints = []
    for thing in filter(dataclasses.is_dataclass, filter(inspect.isclass, exported.values())):
        if thing not in (timeward.SubAgent, timeward.Attempt):
            hints += get_annotations(thing, format=Format.STRING).values()
    for kind in (timeward.Agent, timeward.RunHandle):
        public = (value for name, value in vars(kind).items() if not name.startswith("_") and inspect.isfunction(value))
        hints += [get_annotations(method, format=Format.STRING)["return"] for method in public]
    standard = {"Any", "None", "Json", "Literal", "Path", "Mapping", "Callable", "AsyncGenerator", "Output", "ClassVar"}
    assert set(re.findall(r"(?<!['\"])\b[A-Z]\w+", " ".join(hints))) - standard - exported.keys() == set()


def test_an_event_is_still_an_event_with_every_field():
    event = timeward.NoticeEvent(run="a", text="Hello.")
    assert isinstance(event, timeward.Event)
    assert TypeAdapter(timeward.Event).dump_python(event)["type"] == "notice"
    assert event.receipt is None


def test_help_has_each_command_in_a_group_with_a_whole_sentence(project):
    from typer.main import get_command

    from timeward.cli.main import GROUPS, app

    assert sorted(name for names in GROUPS.values() for name in names) == sorted(get_command(app).commands)
    for command in ([], ["dlq"], ["schedule"], ["server"]):
        assert "...\n" not in project.cli(*command, "--help").out.partition("Options:")[2]
    assert "Run an agent:" in project.cli("--help").out


def test_the_shell_completes_commands_and_options(project):
    def completed(*words):
        project.env |= {"_TIMEWARD_COMPLETE": "complete_bash", "COMP_WORDS": " ".join(("timeward", *words))}
        project.env["COMP_CWORD"] = str(len(words))
        return project.cli().out.split()

    assert completed("res") == ["resume"]
    assert completed("batch", "--max-c") == ["--max-cost"]


def test_a_table_fits_its_terminal_and_keeps_its_ids_whole(project):
    project.prepare({}, ["Done."])
    project.cli("run", "agent.yaml", "A task that is far too long for a narrow terminal to show.", "--id", project.id)
    project.env["COLUMNS"] = "80"
    lines = Terminal(project, "runs", "--agent", project.name).shows(project.id).shows("\n", 2).screen.splitlines()
    assert max(map(len, lines)) <= 80
    assert lines[1].endswith("…")
