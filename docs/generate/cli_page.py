"""The reference of the commands."""

from markdown import table
from typer.main import get_command

from timeward.cli.main import GROUPS, app

_INTRO = """# Commands

[Operations](../operations.md#commands) has what holds for all of them, such as the exit codes."""


def page():
    commands = get_command(app).commands
    parts = [_INTRO]
    for title, names in GROUPS.items():
        parts.append(f"## {title}")
        for name in names:
            inner = getattr(commands[name], "commands", None) or {"": commands[name]}
            for verb, command in inner.items():
                parts += _command(f"{name} {verb}".strip(), command)
    return "\n\n".join(parts) + "\n"


def _command(name, command):
    shown = [one for one in command.params if not getattr(one, "hidden", False)]
    arguments = [one.metavar or one.name.upper() for one in shown if one.param_type_name == "argument"]
    rows = [(f"`{_spelled(one)}`", _about(one)) for one in shown if _about(one)]
    usage = " ".join(("timeward", name, *arguments))
    return [f"### {name}", f"`{usage}`", command.help, *([table(("takes", "meaning"), rows)] if rows else [])]


def _spelled(parameter):
    if parameter.param_type_name == "argument":
        return parameter.metavar
    return ", ".join(parameter.opts) + ("" if parameter.is_flag else f" {parameter.metavar or 'VALUE'}")


def _about(parameter):
    about = parameter.help or ""
    has_default = (
        parameter.param_type_name == "option" and isinstance(parameter.default, str | int) and parameter.default
    )
    return f"{about} Default: `{parameter.default}`." if has_default and parameter.default is not True else about
