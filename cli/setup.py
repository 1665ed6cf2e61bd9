"""Commands for getting started: demo, init, check and schema."""

from pathlib import Path
from typing import Annotated

import typer

from ..core.errors import TimewardError
from .options import AgentFile, AsJson, finish
from .output import say, say_json, table, tell


def demo(as_json: AsJson = False) -> None:
    """See deadlines, a fallback and a dead letter at work. Needs no API key."""
    from dataclasses import replace

    from ..client.agent import Agent
    from ..config.load import load_file
    from ..testkit.model import ScriptedModel
    from ..testkit.script import call
    from .console import Console

    script = [
        ["I will check the disk first.", call("disk_space")],
        ["Now the checkout flow.", call("checkout_flow")],
        ["That hung, but its fallback answered. Next, the release notes.", call("publish_notes")],
        "The disk is fine and the shop answers. The checkout flow hangs, and the notes wait for an operator.",
    ]
    tell("The model in this demo is scripted. The tools, their processes and Temporal are real.\n")
    with ScriptedModel(script) as model:
        agent = Agent.of(replace(load_file(Path(__file__).with_name("demo.yaml")), client_options=model.client_options))
        console = Console()
        finish(console.drive(agent.run("Check the release.", on_event=console), as_json))


def init(file: Annotated[Path, typer.Argument(metavar="[FILE]")] = Path("agent.yaml")) -> None:
    """Write a coding agent to start from."""
    try:
        with file.open("xb") as new:
            new.write(Path(__file__).with_name("coder.yaml").read_bytes())
    except OSError as error:
        raise TimewardError(f"cannot write {file}: {error.strerror}; name another file") from None
    say(f'Wrote {file}. With ANTHROPIC_API_KEY set, try:\n  timeward run {file} "Explain this project"')


def check(file: AgentFile, as_json: AsJson = False) -> None:
    """Validate an agent file or a budget manifest, and print each tool's budget."""
    from ..config import advice
    from ..config.load import load_file
    from ..core.duration import format_duration

    definition = load_file(file)
    budgets = advice.budgets(definition)
    warnings = list(advice.warnings(definition))
    withheld = advice.withheld(definition)
    if as_json:
        return say_json({"agent": definition.name, "tools": budgets, "warnings": warnings, "withheld": withheld})
    rows = [
        (
            *(name, tool["class"], tool["effect"]),
            *(format_duration(tool[key]) for key in ("soft_ms", "grace_ms", "hard_ms")),
            ", ".join(f"{failure} x{count}" for failure, count in tool["retried"].items()) or "nothing",
            ", ".join(f"{key} {tool[key]}" for key in ("approval", "reset", "fallback") if tool[key]),
        )
        for name, tool in budgets.items()
    ]
    say(f"{file} is valid.")
    if rows:
        table(("TOOL", "CLASS", "EFFECT", "SOFT", "GRACE", "HARD", "RETRIED", "WITH"), rows)
    for warning in warnings:
        say(f"[warn] {warning}")
    if withheld:
        say(f"Withheld from commands, unless declared under `secrets`: {', '.join(withheld)}")
    return None


def schema() -> None:
    """Print the JSON Schema of agent files, for an editor."""
    import json

    from ..config.schema import json_schema

    print(json.dumps(json_schema(), indent=2))
