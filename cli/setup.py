"""Commands for getting started: demo, init, check and schema."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated
lazy import json
lazy from dataclasses import asdict

import typer

from ..core.errors import TimewardError
from .options import AgentFile, AsJson, finish
from .output import say, say_json, table, tell
lazy from ..client import checking
lazy from ..client.checking import Check, ServerCheck
lazy from ..config.load import accept_changes, load_file
lazy from ..config.schema import json_schema
lazy from ..core.duration import format_duration
lazy from .demo import show_demo


def demo(as_json: AsJson = False) -> None:
    """See deadlines, a fallback, a dead letter, the sandbox and an undo at work. Needs no API key."""
    finish(show_demo(as_json))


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
    accept: Annotated[
        bool, typer.Option("--accept", description="Confirm what a run has changed in the agent's own files.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Validate an agent file or a budget manifest, and print each tool's budget. Exits 1 if a server fails."""
    for path in accept_changes(file) if accept else ():
        tell(f"Accepted {path}.")
    if accept and file.suffix == ".py":
        return
    definition = load_file(file)

    async def work() -> int:
        found = await checking.check(definition, connect=connect)
        if as_json:
            say_json(asdict(found))
        else:
            _show_check(file, found)
        return 0 if found.ok else 1

    finish(work())


def _show_check(file: Path, found: Check) -> None:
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
    if found.confined:
        say(f"In a sandbox: {', '.join(f'{name} ({label})' for name, label in found.confined.items())}")
    for name, server in found.servers.items():
        for line in _about_server(name, server):
            say(line)
    for warning in found.warnings:
        say(f"[warn] {warning}")
    if found.withheld:
        say(f"Withheld from commands, unless declared under `secrets`: {', '.join(found.withheld)}")


def _about_server(name: str, server: ServerCheck | None) -> Iterator[str]:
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
    print(json.dumps(json_schema(), indent=2))
