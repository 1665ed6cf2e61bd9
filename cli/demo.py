"""`timeward demo`: a scripted model drives real tools."""

import shlex
import tempfile
from dataclasses import replace
from pathlib import Path

from ..client.agent import Agent
from ..config import kernel
from ..config.home import home
from ..config.load import load_file
from ..testkit.model import ScriptedModel
from ..testkit.script import Line, call
from .console import Console
from .files import account_of
from .output import tell


async def show_demo(as_json: bool) -> int:
    tell("The model in this demo is scripted. The tools, their processes and Temporal are real.\n")
    workspace = Path(tempfile.mkdtemp(prefix="timeward-demo-")).resolve()
    (workspace / "notes.txt").write_text("Release notes\n")
    has_sandbox = bool(kernel.landlock_version())
    file = Path(__file__).with_name("demo.yaml" if has_sandbox else "demo-unconfined.yaml")
    with ScriptedModel(_script(has_sandbox)) as model:
        agent = Agent.of(replace(load_file(file, workspace), client_options=model.client_options))
        console = Console()
        code = await console.drive(agent.run("Check the release.", on_event=console), as_json)
    if not code and console.progress.run:
        tell(f"\nThe run deleted notes.txt. `timeward undo {console.progress.run}` puts it back:")
        tell(account_of(await agent.undo(console.progress.run)))
        tell(f"notes.txt reads: {(workspace / 'notes.txt').read_text().strip()}")
    return code


def _script(has_sandbox: bool) -> list[Line]:
    outside = f"echo done > {shlex.quote(str(home() / 'demo.txt'))}"
    refused: list[Line] = [["I will leave a note outside the workspace.", call("bash", command=outside)]]
    return [
        ["I will check the disk first.", call("disk_space")],
        ["Now the checkout flow.", call("checkout_flow")],
        ["That hung, but its fallback answered. Next, the release notes.", call("publish_notes")],
        *(refused if has_sandbox else []),
        ["Now to tidy up.", call("bash", command="rm notes.txt")],
        "The disk is fine and the shop answers. The checkout flow hangs, and the notes wait for an operator.",
    ]
