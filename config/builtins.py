"""The built-in tools as the model sees them, for `Agent(tools=[bash, read_file])` and `builtin:` alike."""

from dataclasses import dataclass, field, replace
from typing import Unpack

from ..core.outcome import Json
lazy from .keywords import ToolKeys


@dataclass(frozen=True)
class Builtin:
    """A built-in tool. Call it to change its keys, as in `bash(timeout="10m")`."""

    name: str
    description: str
    parameters: dict[str, Json]
    keys: Json = field(default_factory=Json)

    def __call__(self, class_name: str | None = None, /, **keys: Unpack[ToolKeys]) -> Builtin:
        """This tool with other keys.

        Args:
            class_name: The class whose budget it has.
            keys: Those of a tool in the agent file, and `name`.
        """
        return replace(self, keys={**self.keys, **({"class": class_name} if class_name else {}), **keys})


def _text(description: str, **more: object) -> Json:
    return {"type": "string", "description": description, **more}


_PATH = _text("Relative to the workspace.")
_TIMEOUT = "Seconds, if it needs longer. With `job`: wait up to this long for the job to end."

bash = Builtin(
    "bash",
    "Run a command with bash in the workspace. Each call is a new shell with no terminal and no input, and all that "
    "it started ends with it. For a server or a long build set `background`, then read the job with `job`.",
    {
        "command": _text("The script to run.", default=""),
        "timeout": {"type": "number", "minimum": 0, "default": 0, "description": _TIMEOUT},
        "background": {"type": "boolean", "default": False, "description": "Keep it running, and return a job ID."},
        "job": _text("In place of a command: the ID of a background job, to read its new output.", default=""),
        "stop": {"type": "boolean", "default": False, "description": "With `job`: stop it."},
    },
    {"class": "shell"},
)
read_file = Builtin(
    "read_file",
    "Read a page of a text file, with line numbers, or see an image or a PDF. For a PDF, `offset` and `limit` count "
    "pages. It also reads the files in which long output was saved.",
    {
        "path": _PATH,
        "offset": {"type": "integer", "minimum": 0, "default": 1, "description": "The first line, counted from 1."},
        "limit": {"type": "integer", "minimum": 1, "default": 2000, "description": "The most lines."},
        "column": {
            "type": "integer",
            "minimum": 0,
            "default": 0,
            "description": "Characters to skip in the first line.",
        },
    },
    {"class": "quick_read"},
)
write_file = Builtin(
    "write_file",
    "Create a file, or replace all of one.",
    {"path": _PATH, "content": _text("The whole text.")},
)
edit_file = Builtin(
    "edit_file",
    "Replace a piece of text in a file. It must occur exactly once, unless `replace_all` is set.",
    {
        "path": _PATH,
        "old_string": _text("The exact text to replace, without line numbers.", minLength=1),
        "new_string": _text("What to put in its place."),
        "replace_all": {"type": "boolean", "default": False},
    },
)
search = Builtin(
    "search",
    "Find lines that match a regular expression in the workspace's files. With no pattern, list the files that match "
    "`glob`. What git ignores is left out.",
    {
        "pattern": _text("A Python regular expression.", default=""),
        "context": {"type": "integer", "minimum": 0, "maximum": 50, "default": 0, "description": "Lines around each."},
        "path": _text("A file or folder.", default="."),
        "glob": _text("Only files whose name or path matches, such as *.py.", default="*"),
    },
    {"class": "quick_read"},
)
wait = Builtin(
    "wait",
    "Wait for some seconds or until a time, for minutes or for days. It costs nothing, so use it in place of sleeping "
    "or polling. A message for you ends it early. The result says what time it is.",
    {
        "seconds": {"type": "number", "minimum": 0, "default": 0},
        "until": _text("In place of seconds: ISO 8601 with an offset, such as 2030-01-31T09:00:00Z.", default=""),
        "reason": _text("What you wait for, for the people who watch.", default=""),
    },
    {"class": "wait"},
)
ask = Builtin(
    "ask",
    "Ask a person, and wait for the answer. That can take hours, so ask only what you cannot find out or decide.",
    {
        "question": _text("With all that they need to know.", pattern=r"\S", maxLength=10_000),
        "choices": {"type": "array", "items": {"type": "string", "maxLength": 500}, "maxItems": 20, "default": []},
    },
    {"class": "ask"},
)
FILE_TOOLS = ("read_file", "write_file", "edit_file", "search")
BUILTINS = {tool.name: tool for tool in (bash, read_file, write_file, edit_file, search, wait, ask)}
