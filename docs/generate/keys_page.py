"""The reference of the agent file's keys."""

import json

from markdown import table

from timeward.config.schema import json_schema
from timeward.core.duration import exact_duration

_SECTIONS = {
    "AgentSection": "`agent`",
    "ModelSection": "A model in `agent.model`",
    "Price": "A price in `agent.prices`",
    "ProviderSection": "A provider",
    "BudgetSection": "Budget keys",
    "ToolSection": "A tool",
    "HttpSection": "`http`",
    "McpSection": "An MCP server",
    "FailureSection": "A class in `failures`",
    "RuleSection": "A rule in `classify`",
    "ApprovalRules": "`approval` by rule",
    "ApprovalTool": "`approval` by a tool",
    "ApprovalFunction": "`approval` by a predicate",
    "SandboxSection": "`sandbox`",
    "SecretCommand": "A secret's command",
}
_INTRO = """# The keys of an agent file

[The agent file](../agent-file.md) explains how they work together. A key that ends in `_ms` takes milliseconds, or a
time such as `90s` or `1h 30m`."""


def page():
    schema = json_schema()
    sections = schema["$defs"]
    assert sections.keys() == _SECTIONS.keys()
    budget = sections["BudgetSection"]["properties"]
    parts = [_INTRO, "## Sections", _table(schema["properties"])]
    for name, title in _SECTIONS.items():
        keys = sections[name]["properties"]
        about = sections[name]["description"]
        if name in ("ToolSection", "McpSection"):
            keys = {key: value for key, value in keys.items() if key not in budget}
            about += " It also takes the [budget keys](#budget-keys)."
        parts += [f"## {title}", about, _table(keys)]
    return "\n\n".join(parts) + "\n"


def _table(keys):
    rows = [(f"`{name}`", _default(name, key), key["description"] + _choices(key)) for name, key in keys.items()]
    return table(("key", "default", "meaning"), rows)


def _default(name, key):
    default = key.get("default")
    if not default:
        return ""
    is_time = name.endswith("_ms") or name == "timeout"
    return f"`{exact_duration(default) if is_time else json.dumps(default).strip('"')}`"


def _choices(key):
    words = [word for form in (key, *key.get("anyOf", ())) for word in form.get("enum", ())]
    is_said = all(f"`{word}`" in key["description"] for word in words)
    return "" if is_said else f" One of {', '.join(f'`{word}`' for word in words)}."
