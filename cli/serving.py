"""Commands for standing workers and servers."""

import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated
lazy import asyncio
lazy import logging
lazy import secrets

import typer

from ..core.errors import TimewardError
from .help import WholeLines
from .options import AgentFile, AsJson, Attach, Context, NewId, Task, finish, json_of, text_of
from .output import say, say_json, tell
lazy from ..client.agent import Agent
lazy from ..client.fleet import serve_until
lazy from ..client.mcp_server import McpServer
lazy from ..client.runs import Runs
lazy from ..client.tool_connection import connection_to
lazy from ..config.home import home
lazy from ..config.load import load_file
lazy from ..web.app import serve_ui
lazy from ..worker.codec import KEY_VARIABLE, Cipher, data_converter
lazy from ..worker.connection import configured_server, connect
lazy from ..worker.endpoints import codec_endpoint
lazy from ..worker.logs import JsonLines, logger
lazy from ..worker.server import running_server, stop_server

_SERVED_FILES = "TIMEWARD_SERVED_FILES"
"""The variable in which `timeward mcp` tells its own MCP servers which files are served above them."""

server = typer.Typer(
    cls=WholeLines, description="The embedded Temporal server.", no_args_is_help=True, rich_markup_mode=None
)


def worker(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", description="Agent files.")],
    health_port: Annotated[
        int | None, typer.Option(envvar="TIMEWARD_HEALTH_PORT", description="Answer GET /health here.")
    ] = None,
    health_host: Annotated[str, typer.Option()] = "127.0.0.1",
) -> None:
    """Serve agents until SIGTERM or Ctrl-C, then let running calls finish."""
    agents = [Agent.from_file(file) for file in files]
    logging.root.handlers[0].setFormatter(JsonLines())
    logger.setLevel(logging.INFO)
    logging.getLogger("timeward.temporal").propagate = True

    async def work() -> None:
        stop = asyncio.Event()
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, stop.set)
        loop.add_signal_handler(signal.SIGINT, lambda: os._exit(1) if stop.is_set() else stop.set())
        await serve_until(stop, agents, None if health_port is None else (health_host, health_port))

    finish(work())


def start(
    agent: Annotated[str, typer.Argument(metavar="AGENT", description="The agent's name, or its file.")],
    task: Task,
    id: NewId = None,
    context: Context = None,
    attach: Attach = None,
    as_json: AsJson = False,
) -> None:
    """Start a run on an agent's standing workers, and print its ID."""
    target = load_file(Path(agent)) if agent.lower().endswith((".yaml", ".yml")) else agent
    given = json_of(context, "--context")

    async def work() -> None:
        run_id = await Runs().start(target, text_of(task), id=id, context=given, attachments=attach)
        if as_json:
            say_json({"id": run_id})
        else:
            say(run_id)

    finish(work())


def mcp(file: AgentFile, context: Context = None) -> None:
    """Serve a file's tools to another agent over MCP, on standard input and output."""
    _refuse_to_serve_itself(file)
    # A tool's module may print as it is imported, and that must not reach the client.
    output = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    agent = Agent.from_file(file)
    given = json_of(context, "--context")

    async def work() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with connection_to(Runs.on(agent.hosting), agent.definition, given) as connection:
            tell(f"[run] {connection.id}")
            connection.on_approval = lambda approval: tell(f"[warn] {connection.how_to_answer(approval)}")
            serving = asyncio.create_task(McpServer(connection).serve(output))
            serving.add_done_callback(lambda _: stop.set())
            await stop.wait()
        if not serving.done():
            # The thread that reads standard input cannot be stopped.
            os._exit(0)
        serving.result()

    finish(work())


def _refuse_to_serve_itself(file: Path) -> None:
    """A file may take its MCP servers from a client's list, where it stands itself."""
    served = os.environ.get(_SERVED_FILES, "").splitlines()
    if (path := str(file.resolve())) in served:
        raise TimewardError(f"{file} has itself among its MCP servers; give it a list of servers without that one")
    os.environ[_SERVED_FILES] = "\n".join((*served, path))


def ui(port: Annotated[int, typer.Option(ge=0, le=65535, description="On 127.0.0.1; by default any.")] = 0) -> None:
    """Serve one page of what needs a person: approvals, questions, dead letters, and runs that stopped short."""
    with suppress(KeyboardInterrupt):
        finish(serve_ui(port, say))


def codec_server(
    origin: Annotated[
        str | None, typer.Option(description="The address of the Temporal UI; by default the embedded one's.")
    ] = None,
    port: Annotated[int, typer.Option(description="On 127.0.0.1; by default any.")] = 0,
) -> None:
    """Let the Temporal UI in your browser read encrypted payloads. Prints the endpoint to give it."""
    codec = data_converter(None if configured_server() else home()).payload_codec
    token = secrets.token_urlsafe(16)
    if not isinstance(codec, Cipher):
        raise TimewardError(f"there is nothing to decrypt with; set {KEY_VARIABLE}")

    async def work() -> None:
        if not (ui := origin or (await connect()).link("")):
            raise TimewardError("pass the address of the Temporal UI with --origin")
        with codec_endpoint(port, codec, ui, token) as bound:
            say(f"http://127.0.0.1:{bound}/{token}")
            await asyncio.Event().wait()

    finish(work())


@server.command()
def status(as_json: AsJson = False) -> None:
    """Say whether it runs, and where. Exits 1 if it does not."""
    found = running_server(home())
    if as_json:
        facts = {"pid": found.pid, "address": found.address, "ui": found.ui} if found else {}
        say_json({"running": bool(found), **facts, "home": str(home())})
    else:
        say(f"running at {found.address} (pid {found.pid}), with its UI at {found.ui}" if found else "not running")
    raise typer.Exit(int(not found))


@server.command()
def stop(as_json: AsJson = False) -> None:
    """Stop it. Its runs stay on disk, and the next command starts it again."""
    stopped = stop_server(home())
    if as_json:
        say_json({"stopped": stopped})
    else:
        say("stopped" if stopped else "not running")
