"""What a tool's approval rules say of one call."""

import os
from pathlib import Path
from typing import Any

from ...config.builtins import FILE_TOOLS
from ...config.definition import Tool
from ...core.outcome import Json, Outcome
from ...core.rules import Rules
from .command import argv_of
from .environment import ToolEnvironment


async def ruling_on(
    tool: Tool, given: Json, rules: Rules, environment: ToolEnvironment, *, workspace: Path, run_context: Any
) -> Outcome:
    """An outcome whose text is the ruling. Rules match a script's commands, a command's words, or a file's path."""
    arguments = tool.spec.with_defaults(given)
    if tool.section.builtin == "bash":
        return await environment.check("ruling_on_script", {"rules": rules, "script": arguments["command"]})
    if tool.section.command:
        words = argv_of(tool, arguments, run_context)
    elif tool.section.builtin in FILE_TOOLS and "\0" not in arguments["path"]:
        words = [os.path.relpath(os.path.realpath(workspace / arguments["path"]), workspace.resolve())]
    else:
        return Outcome(rules.otherwise)
    return await environment.check("ruling_on_command", {"rules": rules, "words": words})
