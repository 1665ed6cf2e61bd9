"""Arguments and results in shapes that models and Python programs really give them."""

import datetime
import enum
import io
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest
from pydantic import BaseModel, ConfigDict, Field

from support import pending, results, sh, story, texts
from timeward import Agent, TimewardError, tool
from timeward.activities.capture import OutputRules
from timeward.activities.results import returned
from timeward.testkit import call

EDIT = {name: {"builtin": name} for name in ("edit_file", "write_file")}
both_places = pytest.mark.parametrize("isolation", ["process", "inline"])


async def test_an_approval_and_the_tool_see_the_arguments_as_the_schema_means_them(project):
    parameters = {"amount": {"type": "integer"}, "currency": {"type": "string", "default": "EUR"}}
    tools = {"pay": sh('echo "$@"', "{amount}", "{currency}", parameters=parameters, approval="human")}
    agent = project.agent(tools, [call("pay", amount="3", currency=None), "Done."])
    async with agent.worker():
        handle = await agent.start("Pay.")
        [approval] = await pending(handle)
        await handle.approve()
        result = await handle.result()
    assert approval.input == {"amount": 3, "currency": "EUR"}
    assert texts(result) == ["3 EUR"]


async def test_a_write_in_doubt_keeps_its_key_however_the_model_spells_it(project):
    script = 'echo "$TIMEWARD_IDEMPOTENCY_KEY" >> keys; sleep 300'
    tools = {"pay": sh(script, "{amount}", parameters={"amount": {"type": "integer"}}, timeout="300ms")}
    await project.run(tools, [call("pay", amount=3), call("pay", amount="3"), "Done."])
    first, second = project.lines("keys")
    assert first == second


class Size(enum.Enum):
    SMALL = "small"


class Order(BaseModel):
    model_config = ConfigDict(strict=True)
    day: datetime.date
    size: Size
    corner: tuple[int, int]
    name: str = Field(pattern=r"^\p{L}+$")


@both_places
@pytest.mark.parametrize("model", ["claude-sonnet-5-6", "openai-responses:m"])
async def test_a_strict_model_with_a_date_an_enum_and_a_unicode_pattern_is_called(kit, isolation, model):
    @tool(isolation=isolation)
    def book(order: Order) -> str:
        return f"{order.day:%A} {order.size.name} {order.name}"

    order = {"day": "2027-01-04", "size": "small", "corner": [1, 2], "name": "Zoë"}
    script = [call("book", order=order), call("book", order={**order, "name": "R2"}), "Done."]
    result = await kit.agent(Agent([book], model=model), script).run("Book.")
    assert texts(result)[0] == "Monday SMALL Zoë"
    assert result.receipts[1].failure == "invalid_input"


@both_places
async def test_a_generator_runs_to_its_end_and_its_error_is_its_own(kit, isolation):
    @tool(isolation=isolation)
    async def pages():
        yield "one"
        yield {"page": 2}

    @tool(isolation=isolation)
    def broken():
        yield "one"
        raise KeyError("page two")

    result = await kit.agent(Agent([pages, broken]), [call("pages"), call("broken"), "Done."]).run("Go.")
    assert json.loads(texts(result)[0]) == ["one", {"page": 2}]
    assert "KeyError: 'page two'" in texts(result)[1]


class Handle:
    def __repr__(self):
        return "<handle>"


@dataclass
class Row:
    id: int
    handle: Handle


def test_one_value_that_json_lacks_costs_no_other():
    cycle = [1]
    cycle.append(cycle)
    value = {"row": Row(7, Handle()), (1, 2): b"\xff", "day": datetime.date(2027, 1, 4), "cycle": cycle}
    assert json.loads(returned(value, OutputRules()).text) == {
        "row": {"id": 7, "handle": "<handle>"},
        "[1, 2]": "b'\\xff'",
        "day": "2027-01-04",
        "cycle": [1, "[a cycle, or nested too deeply]"],
    }


async def test_a_return_hint_and_the_context_may_be_imported_only_for_type_checking(project):
    Path("typed_tools.py").write_text(
        "from __future__ import annotations\n"
        "from typing import TYPE_CHECKING\n"
        "if TYPE_CHECKING:\n    import pandas as pd\n    from timeward import ToolContext\n"
        "def rows(count: int, call: ToolContext) -> list[pd.Series[int]] | pd.DataFrame: return [count, call.attempt]\n"
        "def takes(frame: pd.DataFrame) -> int: ...\n"
    )
    result = await project.run({"rows": {"python": "typed_tools:rows"}}, [call("rows", count=2), "Done."])
    assert texts(result) == ["[2, 1]"]
    with pytest.raises(TimewardError, match="hint of frame"):
        Agent.from_file(project.write({"takes": {"python": "typed_tools:takes"}}))


@pytest.mark.parametrize("hint", [io.TextIOBase, Callable[[], int], list[Handle], 5])
def test_a_parameter_with_no_json_form_is_named(hint):
    def load(name: str, source: hint): ...

    with pytest.raises(TimewardError, match=r"load.*the parameter source has no JSON form"):
        Agent([load])


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        (lambda: Agent().run_sync(["Look.", "a.png"]), "task must be text, not a list"),
        (lambda: Agent().run_sync(None), "task must be text"),
        (lambda: Agent().run_sync("Go.", id=7), "ID must be text"),
        (lambda: Agent().run_sync("Go.", context=Handle()), "context"),
        (lambda: Agent("claude-sonnet-5-6"), "list of tools"),
        (lambda: Agent(print), "list of tools"),
        (lambda: Agent(output_type=Handle), "output_type"),
    ],
)
def test_a_wrong_type_is_named(mistake, named):
    with pytest.raises(TimewardError, match=named):
        mistake()


@pytest.mark.parametrize(
    ("before", "asked", "after"),
    [
        ("café x".encode("cp1252"), call("edit_file", path="f", old_string="x", new_string="très"), None),
        ("café x".encode("cp1252"), call("edit_file", path="f", old_string="caf\ufffd", new_string="bar"), None),
        ("café x".encode("cp1252"), call("write_file", path="f", content="caf\ufffd y"), None),
        ("x".encode("utf-16"), call("edit_file", path="f", old_string="x", new_string="yy"), None),
        ("café x".encode("cp1252"), call("edit_file", path="f", old_string="x", new_string="y"), b"caf\xe9 y"),
    ],
)
async def test_a_file_in_another_encoding_is_never_mixed_or_damaged(project, before, asked, after):
    Path("f").write_bytes(before)
    result = await project.run(EDIT, [asked, "Done."])
    assert Path("f").read_bytes() == (after or before)
    assert ("UTF-8" in texts(result)[0]) == (after is None)


@pytest.mark.parametrize(
    ("old", "hint"),
    [
        ("if ready:\n  return total", "4\t    if ready:\n5\t        return total"),
        ("total = sum(prices)", "2\t    total = sum(price)"),
        ("total", "at lines 2, 3 and 5"),
    ],
)
async def test_an_edit_that_misses_is_shown_where_to_look(project, old, hint):
    Path("f").write_text("def f():\n    total = sum(price)\n    print(total)\n    if ready:\n        return total\n")
    result = await project.run(EDIT, [call("edit_file", path="f", old_string=old, new_string=""), "Done."])
    assert story(result) == [("edit_file", "tool_error", "report")]
    assert hint in results(result)[0]["content"]
