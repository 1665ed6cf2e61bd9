"""From one entry under `tools` to a `Tool`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..core.classify import Rule
from ..core.errors import suggest
from ..core.manifest import TOOL_NAME, WAITING_KINDS, Kind, ToolSpec, server_of
from ..core.outcome import Json
from ..core.typed import compiled, problems_of, validator_of
from .builtins import BUILTINS
from .definition import Tool
from .functions import Function
from .keys import MisconfiguredError, under
from .layers import IMPLEMENTATIONS
from .policies import class_quotas, gates_of, policy_of, settings_of
from .quotas import quotas_of
from .schema import AgentFile, ApprovalRules, BudgetSection, McpSection, ToolSection
from .signature import Signature
from .templates import check_tool

_TASK: dict[str, Json | None] = {"task": {"type": "string", "description": "All that the agent needs to know."}}


def kind_of(section: ToolSection) -> Kind | None:
    kinds: list[Kind] = [kind for kind in IMPLEMENTATIONS if getattr(section, kind)]
    if len(kinds) > 1:
        raise ValueError(f"it has both {kinds[0]} and {kinds[1]}; keep one of them")
    return kinds[0] if kinds else None


def class_of(file: AgentFile, section: ToolSection | McpSection, default: str = "defaults") -> str:
    name = section.class_name or default
    if name != "defaults" and name not in file.classes:
        raise MisconfiguredError(("class",), f'no class "{name}"; {suggest(name, file.classes)}')
    return name


def budgeted_tool(
    file: AgentFile,
    name: str,
    kind: Kind,
    section: ToolSection,
    folder: Path,
    *,
    default_class: str = "defaults",
    beneath: Sequence[BudgetSection] = (),
) -> Tool:
    """All of a tool that does not depend on what it executes. `beneath` stands between its class and its own keys."""
    class_name = class_of(file, section, default_class)
    settings = settings_of(file, class_name, *beneath, section)
    quotas = quotas_of(f"tool {name}", section.max_concurrent, section.rate_limit)
    # The tool's own limit of each kind takes the place of its class's.
    own_kinds = {bool(quota.period_ms) for quota in quotas}
    quotas += tuple(quota for quota in class_quotas(file, class_name) if bool(quota.period_ms) not in own_kinds)
    spec = ToolSpec(
        name,
        policy_of(settings, class_name),
        kind,
        section.description or "",
        hidden=section.hidden,
        fallback=section.fallback,
        reset=section.reset,
        gates=gates_of(settings, name),
        queues=bool(quotas),
    )
    rules = tuple(Rule(r.failure, r.output, tuple(r.exit_code), tuple(r.status), r.exception) for r in section.classify)
    return Tool(spec, section, folder, rules, inline=settings.get("isolation") == "inline", quotas=quotas)


def mcp_tool(file: AgentFile, name: str, folder: Path, *, reads: bool = False) -> Tool:
    """All of a server's tool but what the server says of it."""
    server_name = server_of(name)
    own = file.tools.get(name) or ToolSection.model_validate({})
    server = file.mcp[server_name]
    # An entry that names a class of its own wants that class's budget, not the server's.
    beneath: list[BudgetSection] = [] if own.class_name else [server]
    if reads:
        beneath.append(BudgetSection(effect="read"))
    tool = budgeted_tool(file, name, "mcp", own, folder, default_class=server.class_name or "defaults", beneath=beneath)
    quotas = tool.quotas + quotas_of(f"server {server_name}", server.max_concurrent, server.rate_limit)
    spec = replace(tool.spec, queues=bool(quotas), schema={"type": "object", "properties": {}})
    return replace(tool, spec=spec, quotas=quotas)


def build_tool(
    file: AgentFile, name: str, kind: Kind, section: ToolSection, folder: Path, *, function: Function | None
) -> Tool:
    """A tool of any kind but MCP, with its description and schema."""
    builtin = BUILTINS[section.builtin] if section.builtin else None
    default_class = builtin.keys.get("class", "defaults") if builtin else "sub_agent" if kind == "agent" else "defaults"
    if section.builtin in WAITING_KINDS:
        kind = section.builtin
    beneath = _longest_wait(kind, section)
    tool = budgeted_tool(file, name, kind, section, folder, default_class=default_class, beneath=beneath)
    if section.parameters and kind not in ("command", "http"):
        raise MisconfiguredError(("parameters",), f"a {kind} tool has parameters of its own; remove these")
    if section.isolation == "inline" and kind != "python":
        raise MisconfiguredError(("isolation",), "only a Python tool can run inline; remove this")
    if section.sandbox and section.sandbox != "none" and kind != "command" and section.builtin != "bash":
        raise MisconfiguredError(("sandbox",), "only bash, a command and an MCP server on stdio have one; remove this")
    if isinstance(section.approval, ApprovalRules) and kind not in ("command", "builtin"):
        raise MisconfiguredError(("approval",), "rules match a command or a path; write {python: module:function} here")
    _check_parameters(section)
    check_tool(section)
    if function:
        with under("python"):
            signature = Signature(function)
            description, schema = signature.describe()
        spec = replace(
            tool.spec,
            description=section.description or description,
            schema=schema,
            takes_context=bool(signature.context),
        )
        return replace(tool, spec=spec, function=function)
    if builtin:
        spec = replace(
            tool.spec,
            description=section.description or builtin.description,
            schema=_object_schema({**builtin.parameters}),
            max_timeout_ms=section.max_timeout_ms if builtin.name == "bash" else None,
        )
        return replace(tool, spec=spec)
    schema = _object_schema(_TASK if kind == "agent" else section.parameters)
    return replace(tool, spec=replace(tool.spec, schema=schema))


def _longest_wait(kind: Kind, section: ToolSection) -> list[BudgetSection]:
    """The keys that limit the model's deadlines and an approval also limit `wait` and `ask`."""
    key = {"wait": "max_timeout_ms", "ask": "approval_timeout_ms"}.get(kind)
    return [BudgetSection(soft_timeout_ms=getattr(section, key))] if key and key in section.model_fields_set else []


def _check_parameters(section: ToolSection) -> None:
    for name, schema in section.parameters.items():
        with under("parameters", name):
            if not TOOL_NAME.fullmatch(name) or name in section.secrets:
                raise ValueError("use up to 64 letters, digits, _ and -, and not the name of a secret")
            check_schema(schema or {})
            _check_examples(schema or {})


def check_schema(schema: Json) -> None:
    from jsonschema import Draft202012Validator, FormatChecker, SchemaError

    formats = FormatChecker(())
    formats.checks("regex")(_is_pattern)
    try:
        Draft202012Validator.check_schema(schema, format_checker=formats)
    except SchemaError as error:
        where = ".".join(map(str, error.path))
        raise ValueError(
            f"not a JSON Schema at {where}: {error.message}; write, for example, {{type: string}}"
        ) from None


def _is_pattern(value: object) -> bool:
    return not isinstance(value, str) or bool(compiled(value))


def _check_examples(schema: Json) -> None:
    """Refuse a default or enum of the wrong type. YAML reads a bare `yes` or `1.10` as something other than text."""
    if "type" not in schema:
        return
    validator = validator_of({"type": schema["type"]})
    for value in (schema.get("default"), *schema.get("enum", ())):
        if value is not None and (problem := problems_of(validator, value)):
            raise ValueError(f"in its default or enum, {problem}; put quotes around text, or change the type")


def _object_schema(parameters: dict[str, Json | None]) -> Json:
    properties: dict[str, Json] = {name: schema or {"type": "string"} for name, schema in parameters.items()}
    required = [name for name, schema in properties.items() if "default" not in schema]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
