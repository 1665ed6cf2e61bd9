"""Commands for getting started: demo, init, check and schema."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..core.errors import TimewardError
from .options import AgentFile, AsJson, finish
from .output import say, say_json, table, tell

if TYPE_CHECKING:
    from ..client.checking import Check, ServerCheck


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


def check(
    file: AgentFile,
    connect: Annotated[
        bool, typer.Option("--connect", description="Start each MCP server, and list its tools.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Validate an agent file or a budget manifest, and print each tool's budget. Exits 1 if a server fails."""
    from dataclasses import asdict

    from ..client import checking
    from ..config.load import load_file

    definition = load_file(file)

    async def work() -> int:
        found = await checking.check(definition, connect=connect)
        if as_json:
            say_json(asdict(found))
        else:
            _show_check(file, found)
        return 0 if found.ok else 1

    finish(work())


def _show_check(file: Path, found: "Check") -> None:
    from ..core.duration import format_duration

    rows = [
        (
            *(name, tool["class"], tool["effect"]),
            *(format_duration(tool[key]) for key in ("soft_ms", "grace_ms", "hard_ms")),
            ", ".join(f"{failure} x{count}" for failure, count in tool["retried"].items()) or "nothing",
            ", ".join(f"{key} {tool[key]}" for key in ("approval", "reset", "fallback") if tool[key]),
        )
        for name, tool in found.tools.items()
    ]
    say(f"{file} is valid.")
    if rows:
        table(("TOOL", "CLASS", "EFFECT", "SOFT", "GRACE", "HARD", "RETRIED", "WITH"), rows)
    for name, server in found.servers.items():
        for line in _about_server(name, server):
            say(line)
    for warning in found.warnings:
        say(f"[warn] {warning}")
    if found.withheld:
        say(f"Withheld from commands, unless declared under `secrets`: {', '.join(found.withheld)}")


def _about_server(name: str, server: "ServerCheck | None") -> Iterator[str]:
    if not server:
        yield f"[mcp] {name}: not started; pass --connect to list its tools"
    elif server.error:
        yield f"[error] {name}: {server.error}"
    else:
        yield f"[mcp] {name}: {len(server.tools)} {'tool' if len(server.tools) == 1 else 'tools'}"
        yield from (f"[mended] {tool}: {'; '.join(what)}" for tool, what in server.mended.items())
        yield from (f"[left out] {tool}: {why}" for tool, why in server.left_out.items())


def schema() -> None:
    """Print the JSON Schema of agent files, for an editor."""
    import json

    from ..config.schema import json_schema

    print(json.dumps(json_schema(), indent=2))
