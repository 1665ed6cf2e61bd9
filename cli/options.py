"""The arguments that several commands share."""

import sys
from collections.abc import Coroutine
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, NoReturn
lazy import asyncio

import typer

from ..core.duration import parse_duration
from ..core.errors import TimewardError
lazy from ..core.errors import suggest
lazy from ..core.typed import parse_json

AgentFile = Annotated[Path, typer.Argument(metavar="FILE", description="An agent file.")]
Task = Annotated[str, typer.Argument(metavar="TASK", description="What to do; - reads it from standard input.")]
RunId = Annotated[str, typer.Argument(metavar="ID")]
RunIds = Annotated[list[str], typer.Argument(metavar="ID...")]
RunOrFile = Annotated[
    str, typer.Argument(metavar="ID-OR-FILE", description="A run, an export, or a history from the Temporal UI.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", description="Go ahead although writes may be repeated.")]
NewId = Annotated[str | None, typer.Option("--id", description="The run's ID; by default a new one.")]
Context = Annotated[
    str | None,
    typer.Option(metavar="JSON", description="Stored with the run for its tools, and hidden from the model."),
]
Attach = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", description="An image or a PDF to show the model. Repeatable.")
]
OtherFile = Annotated[
    Path | None,
    typer.Option("--file", description="The agent file, in place of the one remembered. It may loosen approvals."),
]
AsJson = Annotated[bool, typer.Option("--json", description="Print the result as JSON.")]
Force = Annotated[bool, typer.Option("--force", description="Put a file back even if someone else has changed it.")]
Detach = Annotated[bool, typer.Option("--detach", description="Print the ID and return. The run goes on by itself.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", description="Show the budget of every call.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", description="Print only IDs.")]
AgentName = Annotated[str | None, typer.Option("--agent", description="Only this agent's.")]
Since = Annotated[str | None, typer.Option(description="A time ago such as 2h, or a date and time.")]
By = Annotated[str | None, typer.Option(description="Who does this; by default the user's login.")]


def finish(work: Coroutine[Any, Any, int | None]) -> NoReturn:
    """Do a command's work, and exit with the code that it returns."""
    raise typer.Exit(asyncio.run(work) or 0)


def text_of(argument: str) -> str:
    return sys.stdin.buffer.read(2_000_000).decode("utf-8-sig", errors="replace") if argument == "-" else argument


def json_of(text: str | None, option: str) -> Any:
    try:
        return None if text is None else parse_json(text)
    except ValueError as error:
        raise TimewardError(f"""{option} is not JSON ({error}); write it as '{{"name": "value"}}'""") from None


def arguments_of(text: str | None) -> dict[str, Any] | None:
    arguments = json_of(text, "--input")
    if text is not None and not isinstance(arguments, dict):
        raise TimewardError("""--input must be one JSON object, such as '{"name": "value"}'""")
    return arguments  # pyright: ignore[reportUnknownVariableType]


def moment_of(text: str | None) -> datetime | None:
    try:
        return None if text is None else datetime.now(UTC) - timedelta(milliseconds=parse_duration(text))
    except ValueError, OverflowError:
        try:
            return datetime.fromisoformat(text or "").astimezone(UTC)
        except ValueError, OverflowError:
            raise TimewardError(
                f'"{text}" is not a time; write a time ago such as 2h, or a date such as 2027-01-31'
            ) from None


def choice_of(text: str | None, literal: Any, what: str) -> str | None:
    if text is not None and text.lower() not in literal.__args__:
        raise TimewardError(f'no {what} "{text}"; {suggest(text, literal.__args__)}')
    return text and text.lower()
