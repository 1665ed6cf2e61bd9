"""The `timeward` command. What a command needs is imported lazily, so that `--help` is quick."""

import atexit
import gc
import logging
import os
import signal
import sys
lazy import asyncio

import typer

from ..config.own_files import ChangedFileError, accept
from ..core.errors import TimewardError
from ..core.terminal import inert
from . import acting, batch, dlq, files, reading, replaying, running, schedules, serving, setup
from .help import WholeLines
from .output import fail
lazy from .console import Console, interactive

GROUPS = {
    "Begin": ("demo", "init", "check", "schema"),
    "Run an agent": ("run", "chat", "batch", "exec", "resume", "mcp"),
    "Act on a run": ("ui", "approve", "deny", "answer", "send", "cancel", "dlq"),
    "Read runs": ("runs", "show", "watch", "report", "stats", "tune"),
    "Go back in a run": ("export", "replay", "fork", "diff", "undo"),
    "Run a fleet": ("worker", "start", "schedule", "server", "codec-server"),
}


class _Commands(WholeLines):
    """Lists the commands by what they are for."""

    groups = GROUPS


app = typer.Typer(
    cls=_Commands,
    description="Long-running LLM agents on Temporal, with a deadline on every wait.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    *(setup.demo, setup.init, setup.check, setup.schema),
    *(running.run, running.resume, batch.batch, running.chat, running.exec_, running.fork),
    *(files.diff, files.undo),
    *(serving.worker, serving.start, serving.mcp, serving.ui, serving.codec_server),
    *(acting.approve, acting.deny, acting.answer, acting.cancel, acting.send),
    *(
        reading.runs,
        reading.show,
        reading.watch,
        reading.export,
        replaying.replay,
        reading.report,
        reading.stats,
        reading.tune,
    ),
):
    app.command(command.__name__.strip("_").replace("_", "-"))(command)
app.add_typer(dlq.app, name="dlq")
app.add_typer(schedules.app, name="schedule")
app.add_typer(serving.server, name="server")


def _run() -> None:
    """Run the command. If a call has changed a file that it loads, a person at the terminal may accept that."""
    while True:
        try:
            return app(prog_name="timeward")
        except ChangedFileError as changed:
            question = f"{changed.path} was changed during {changed.by}. Have you read it, and do you accept it?"
            if not (interactive() and asyncio.run(Console().confirm(inert(question)))):
                raise
            accept(changed.path)


def main() -> None:
    # Imports make many objects that all stay, and collecting them at the default pace is a third of a short command.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    logging.basicConfig(format="[warn] %(message)s")
    logging.getLogger("timeward.temporal").propagate = False
    try:
        _run()
    except TimewardError as error:
        fail(str(error))
        sys.exit(2)
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except Exception as error:
        if type(error).__name__ != "RPCError":
            raise
        fail(f"Temporal did not answer as it should ({error}); check the server, then try again")
        sys.exit(1)
