"""The shape of an agent file. The JSON Schema for editors is made from these models."""

import re
import shlex
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, cast

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import PydanticCustomError

from ..core.duration import parse_duration
from ..core.errors import suggest
from ..core.models import Medium
from ..core.outcome import Failure, Json
from ..core.policy import Effect, Then
from ..core.rules import Ruling
from .quotas import parse_rate

_YEAR_MS = 366 * 86_400_000


def _time(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise ValueError("write milliseconds, or a number with ms, s, m or h")
    text = str(value).strip()
    ms = parse_duration(f"{text}ms" if re.fullmatch(r"-?[\d.]+", text) else text)
    if ms > _YEAR_MS:
        raise ValueError("a time cannot be longer than a year; write a shorter one")
    return ms


def _time_with_unit(value: object) -> int:
    if re.fullmatch(r"[\d.]+", str(value).strip()):
        raise ValueError(f"this needs a unit; write {value}s or {value}ms")
    return _time(value)


def _rate(value: object) -> object:
    if value is not None:
        parse_rate(value)
    return value


def _at_least(least_ms: int) -> AfterValidator:
    def check(ms: int) -> int:
        if ms < least_ms:
            raise ValueError(f"{ms} ms is too short; write at least {least_ms}ms (a bare number is milliseconds)")
        return ms

    return AfterValidator(check)


def _argv(value: object) -> object:
    if isinstance(value, str):
        words = shlex.split(value)
        if operator := next(
            (w for w in shlex.split(value, posix=False) if w in ("|", "||", "&&", ";", ">", ">>", "<")), None
        ):
            raise ValueError(f"no shell runs this, so {operator} would be plain text; write [sh, -c, '…']")
        return words
    if isinstance(value, list) and any(isinstance(word, dict) for word in cast(list[object], value)):
        raise ValueError('YAML reads bare braces as a mapping; put quotes around the placeholder, as in "{name}"')
    return cast(object, value)


def _listed(value: object) -> object:
    return cast(object, value) if isinstance(value, list | tuple) else [value]


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _variable_name(value: str) -> str:
    name = value.strip().removeprefix("${").removesuffix("}")
    # The value is not shown, since it may be the key itself.
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*|[a-z_]+", name):
        raise ValueError("write the name of the variable that holds the key, such as DEEPSEEK_API_KEY, and not the key")
    return name


def _models(value: object) -> object:
    """A model is its name, or a mapping with its name and options."""
    return [{"name": one} if isinstance(one, str) else one for one in cast(list[object], _listed(value))]


def _pattern(value: str) -> str:
    try:
        re.compile(value)
    except re.error as error:
        raise ValueError(f"not a regular expression ({error}); escape special characters with \\") from None
    return value


def _either(*schemas: Json) -> WithJsonSchema:
    return WithJsonSchema({"anyOf": list(schemas)})


_TEXT: Json = {"type": "string"}
_TEXTS: Json = {"type": "array", "items": {"type": ["string", "number", "boolean"]}}
_WORD = BeforeValidator(_lower)
Time = Annotated[int, BeforeValidator(_time), _either({"type": "integer", "minimum": 0}, _TEXT)]
Deadline = Annotated[Time, _at_least(1)]
TimeWithUnit = Annotated[int, BeforeValidator(_time_with_unit), _at_least(1), WithJsonSchema(_TEXT)]
Count = Annotated[int, Field(ge=0, le=1000)]
Positive = Annotated[int, Field(gt=0)]
Argv = Annotated[list[str], Field(min_length=1), BeforeValidator(_argv), _either(_TEXT, _TEXTS)]
Names = Annotated[list[str], BeforeValidator(_listed), _either(_TEXT, _TEXTS)]
Codes = Annotated[list[int], BeforeValidator(_listed), WithJsonSchema({"type": ["integer", "array"]})]
Texts = Annotated[dict[str, str], WithJsonSchema({"type": "object", "additionalProperties": _TEXTS["items"]})]
FailureName = Annotated[Failure, _WORD]


class Section(BaseModel):
    """A mapping with known keys. An empty one, and a key left empty, are as if absent."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, use_attribute_docstrings=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: object) -> object:
        if not isinstance(data, dict):
            return {} if data is None else data
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in cast(Json, data):
            if key not in known:
                raise PydanticCustomError(
                    "unknown_key", "unknown key; {remedy}", {"key": key, "remedy": suggest(key, known)}
                )
        return {key: value for key, value in cast(Json, data).items() if value is not None}


class FailureSection(Section):
    """How one failure class is treated."""

    max_retries: Count | Literal["tool"] | None = Field(
        default=None, description="Retries after this failure, in place of the tool's count. `tool` shares that one."
    )
    backoff_ms: Time | None = Field(default=None, description="The wait before the first retry. It doubles each time.")
    max_backoff_ms: Time | None = Field(default=None, description="The longest such wait.")
    then: Annotated[Then, _WORD] | None = Field(default=None, description="What follows once the retries are spent.")


class ApprovalTool(Section):
    """A tool that must agree to each call."""

    tool: str = Field(description="The name of that tool.")


class ApprovalFunction(Section):
    """A predicate that says when to ask a person."""

    python: str = Field(description="module:function, imported from this file's folder.")


class ApprovalRules(Section):
    """Patterns that decide most calls, with * for any text."""

    allow: Names = Field(default=[], description="Calls that run with nobody asked.")
    deny: Names = Field(default=[], description="Calls that never run. This beats `allow`.")
    otherwise: Annotated[Ruling, _WORD] = Field(
        default="human", alias="else", description="What happens to all other calls."
    )


def _approval_form(value: object) -> str:
    """Which form of `approval` is meant, so that a mistake is reported for that one."""
    if callable(value):
        return "predicate"
    keys = cast(Json, value) if isinstance(value, dict) else getattr(type(value), "model_fields", None)
    if keys is None:
        return "word"
    return next((f"by {key}" for key in ("tool", "python") if key in keys), "rules")


class SandboxSection(Section):
    """How a sandbox differs from the default one. Paths are relative to the workspace."""

    write: Names = Field(default=[], description="More that it may write.")
    read: Names = Field(default=[], description="Hidden paths that it may read all the same.")
    hide: Names = Field(default=[], description="More that it cannot read.")
    network: Annotated[Literal["open", "none"], _WORD] = Field(
        default="open", description="Whether it may open connections."
    )
    wrap: Argv | None = Field(default=None, description="A sandbox of your own: this goes before the command.")

    @model_validator(mode="after")
    def _wrap_stands_alone(self) -> Self:
        if self.wrap and self.model_fields_set != {"wrap"}:
            raise ValueError("`wrap` takes the place of timeward's sandbox, so the other keys would do nothing")
        return self


def _sandbox_word(value: object) -> object:
    word = _lower(value)
    if word is True or word == "default":
        return {}
    if isinstance(word, str) and word != "none":
        raise ValueError("write none, default, or a mapping such as {network: none}")
    return "none" if word is False else word


Sandbox = Annotated[Literal["none", "default"] | SandboxSection, BeforeValidator(_sandbox_word)]
Predicate = Annotated[Callable[..., object], WithJsonSchema({"not": {}})]


Approver = Annotated[
    Annotated[Literal["human", "none"], _WORD, Tag("word")]
    | Annotated[ApprovalTool, Tag("by tool")]
    | Annotated[ApprovalFunction, Tag("by python")]
    | Annotated[ApprovalRules, Tag("rules")]
    | Annotated[Predicate, Tag("predicate")],
    Discriminator(_approval_form),
]


class BudgetSection(Section):
    """What `defaults`, a class or a tool may set."""

    timeout: TimeWithUnit | None = Field(
        default=None, description="Short for `soft_timeout_ms`. It needs a unit, as in 30s."
    )
    soft_timeout_ms: Deadline | None = Field(default=None, description="When the call gets SIGTERM and has failed.")
    grace_timeout_ms: Time | None = Field(default=None, description="From SIGTERM to SIGKILL.")
    hard_timeout_ms: Annotated[Time, _at_least(500)] | None = Field(
        default=None, description="The most for one attempt."
    )
    heartbeat_timeout_ms: Annotated[Time, _at_least(500)] | None = Field(
        default=None,
        description="A worker that is silent for this long is lost. "
        "By default 5s on the embedded server, and 20s on any other.",
    )
    stall_timeout_ms: Deadline | None = Field(
        default=None, description="Ends a tool that prints nothing for this long."
    )
    max_retries: Count | None = Field(
        default=None, description="How often a call is retried after a timeout or an outage."
    )
    effect: Annotated[Effect, _WORD] | None = Field(
        default=None, description="What a call does to the world, which decides whether it may be repeated."
    )
    failures: dict[FailureName, FailureSection] = Field(default={}, description="By failure class, how it is treated.")
    approval: Approver | None = Field(
        default=None, description="Who must agree before a call runs: `human`, or one of the forms below."
    )
    approval_timeout_ms: Deadline | None = Field(
        default=None, description="How long that may take, by default 24h. Silence is a denial."
    )
    max_concurrent: Positive | None = Field(default=None, description="Attempts at once on one worker.")
    rate_limit: Annotated[str | None, BeforeValidator(_rate)] = Field(
        default=None, description="Attempts that may begin on one worker, such as 50/m."
    )
    isolation: Annotated[Literal["process", "inline"], _WORD] | None = Field(
        default=None, description="For a Python tool: a process of its own, or `inline` in the worker's."
    )
    sandbox: Sandbox | None = Field(default=None, description="`default`, `none`, or how its sandbox differs.")

    @model_validator(mode="after")
    def _deadlines_agree(self) -> Self:
        if self.timeout and self.soft_timeout_ms:
            raise ValueError("timeout is short for soft_timeout_ms; keep one of them")
        soft = self.timeout or self.soft_timeout_ms
        if soft and self.hard_timeout_ms and soft > self.hard_timeout_ms:
            raise ValueError("the soft deadline is after hard_timeout_ms; raise that, or leave it out")
        return self


class RuleSection(Section):
    """A rule that names the class of a failure. All of its conditions must hold."""

    failure: FailureName = Field(alias="as", description="The class that a matching failure gets.")
    output: Annotated[str, AfterValidator(_pattern)] | None = Field(
        default=None, description="A regular expression that is found in its output."
    )
    exit_code: Codes = Field(default=[], description="One of these is its exit code.")
    status: Codes = Field(default=[], description="One of these is its HTTP status.")
    exception: str | None = Field(
        default=None, description="The name of the exception that it raised, or of a base class."
    )

    @model_validator(mode="after")
    def _has_condition(self) -> Self:
        if not (self.output or self.exit_code or self.status or self.exception):
            raise ValueError("this rule would match every failure; add output, exit_code, status or exception")
        return self


class SecretCommand(Section):
    """A command that prints a secret."""

    command: Argv = Field(description="The program and its arguments.")
    timeout: TimeWithUnit = Field(default=10_000, description="How long it may take.")


Secrets = dict[str, Annotated[Literal["env"], _WORD] | SecretCommand]


class HttpSection(Section):
    """The request that an HTTP tool makes."""

    url: str = Field(description="The address, with placeholders.")
    method: Annotated[
        Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"],
        BeforeValidator(lambda value: str(value).upper()),
    ] = Field(default="GET", description="The HTTP method.")
    headers: Texts = Field(default={}, description="Headers, with placeholders.")
    body: Any = Field(default=None, alias="json", description="The JSON body, with placeholders.")


class ToolSection(BudgetSection):
    """One tool."""

    class_name: str | None = Field(default=None, alias="class", description="The class whose budget it has.")
    description: str | None = Field(default=None, description="What the model reads about it.")
    command: Argv | None = Field(default=None, description="A program and its arguments. No shell runs it.")
    python: str | None = Field(default=None, description="module:function, imported from this file's folder.")
    http: HttpSection | None = Field(default=None, description="A request to make.")
    builtin: (
        Annotated[Literal["bash", "read_file", "write_file", "edit_file", "search", "wait", "ask"], _WORD] | None
    ) = Field(default=None, description="One of timeward's own tools.")
    agent: str | None = Field(default=None, description="The file of a sub-agent.")
    parameters: dict[str, Json | None] = Field(
        default={}, description="For `command` and `http`: a JSON Schema each. One with no `default` is required."
    )
    env: Texts = Field(default={}, description="More environment variables.")
    cwd: str | None = Field(default=None, description="Its working folder, relative to the workspace.")
    secrets: Secrets = Field(default={}, description="By name: `env`, or a command that prints the secret.")
    classify: list[RuleSection] = Field(default=[], description="Rules that name the class of a failure.")
    reset: str | None = Field(default=None, description="A tool to run after each killed attempt.")
    fallback: str | None = Field(default=None, description="A tool to run when the attempts are spent.")
    hidden: bool = Field(default=False, description="Not offered to the model.")
    max_timeout_ms: Deadline = Field(
        default=1_800_000, description="For bash: the longest timeout that the model may ask for."
    )


class McpSection(BudgetSection):
    """One MCP server, and the keys that its tools share."""

    class_name: str | None = Field(default=None, alias="class", description="The class whose budget its tools have.")
    command: Argv | None = Field(default=None, description="For a server on stdio: its program and arguments.")
    url: str | None = Field(default=None, description="For a server on streamable HTTP or on SSE: its address.")
    env: Texts = Field(default={}, description="More environment variables for its program.")
    cwd: str | None = Field(default=None, description="The working folder of its program.")
    headers: Texts = Field(default={}, description="Headers for each request.")
    secrets: Secrets = Field(default={}, description="By name: `env`, or a command that prints the secret.")
    include: Names | None = Field(default=None, description="Those of its tools to offer. By default all.")
    trust_hints: bool = Field(default=False, description="Take the server's word that a tool is read-only.")
    start_timeout_ms: Deadline = Field(default=15_000, description="The time for starting, and for listing its tools.")


class Price(Section):
    """US dollars for a million tokens."""

    input: Annotated[float, Field(ge=0)] = Field(description="For tokens that are read.")
    output: Annotated[float, Field(ge=0)] = Field(description="For tokens that are written.")
    cache_read: Annotated[float, Field(ge=0)] | None = Field(
        default=None, description="For tokens that are read from the cache. By default as `input`."
    )
    cache_write: Annotated[float, Field(ge=0)] | None = Field(
        default=None, description="For tokens that are written to the cache. By default as `input`."
    )


class ProviderSection(Section):
    """A server that has models. `NAME:MODEL` names one of them."""

    api: Annotated[Literal["anthropic", "openai-chat", "openai-responses"], _WORD] = Field(
        description="The API that it speaks."
    )
    base_url: str = Field(description="Its address.")
    key: Annotated[str, AfterValidator(_variable_name)] | None = Field(
        default=None, description="The variable that holds its API key. Without one, no key is sent."
    )
    headers: Texts = Field(default={}, description="Headers for each request.")


class ModelSection(Section):
    """One model, with options that beat the agent's."""

    name: Annotated[str, AfterValidator(str.strip), Field(min_length=1, max_length=2048)] = Field(
        description="The model, as `NAME` or `PROVIDER:NAME`."
    )
    context_tokens: Annotated[int, Field(ge=100)] | None = Field(
        default=None, description="The conversation is compacted beyond this size."
    )
    max_tokens: Positive | None = Field(default=None, description="The most for one reply.")
    thinking: Json | Annotated[str, _WORD] | None = Field(
        default=None, description="Claude's `thinking` setting, or only its type."
    )
    effort: Annotated[str, _WORD] | None = Field(
        default=None, description="How hard the model thinks, in its API's words."
    )
    takes: Annotated[list[Annotated[Medium, _WORD]], BeforeValidator(_listed)] | None = Field(
        default=None, description="What it reads besides text."
    )


_THEIR_SERVER: Json = {"type": "object", "anyOf": [{"required": ["args"]}, {"required": ["type"]}]}
_MODEL: Json = {"anyOf": [_TEXT, {"$ref": "#/$defs/ModelSection"}]}


class AgentSection(Section):
    """The model, and the limits of a run."""

    name: Annotated[str, Field(min_length=1, max_length=100)] | None = Field(
        default=None, description="Names its runs and task queues. By default the file's stem."
    )
    model: Annotated[list[ModelSection], Field(min_length=1), BeforeValidator(_models)] = Field(
        default_factory=lambda: [ModelSection(name="claude-sonnet-5-6")],
        description="The model, by default claude-sonnet-5-6. A list is a fallback order.",
    )
    system: str = Field(default="", description="The system prompt.")
    max_steps: Positive = Field(
        default=100, description="The most steps of a run. A step is one model turn and its calls."
    )
    task_timeout_ms: Deadline = Field(
        default=3_600_000,
        description="The time for all attempts and backoffs of a run. Waiting for a person or a worker is free.",
    )
    step_timeout_ms: Deadline | None = Field(default=None, description="The same, for the calls of one step.")
    max_cost_usd: Annotated[float, Field(gt=0)] | None = Field(
        default=None, description="Ends a run as `spend_limit`. It is checked between model calls."
    )
    max_total_tokens: Positive | None = Field(default=None, description="The same, in tokens.")
    context_tokens: Annotated[int, Field(ge=100)] = Field(
        default=150_000, description="The conversation is compacted beyond this size."
    )
    max_tokens: Positive | None = Field(default=None, description="The most for one reply.")
    thinking: Json | Annotated[str, _WORD] | None = Field(
        default=None, description="Claude's `thinking` setting, or only its type."
    )
    effort: Annotated[str, _WORD] | None = Field(
        default=None, description="How hard the model thinks, in its API's words."
    )
    prices: dict[str, Price] = Field(default={}, description="By model, prices in place of those of genai-prices.")
    output_schema: Json | None = Field(
        default=None, description="A JSON Schema for the answer. One that does not fit goes back to the model."
    )
    workspace: str | None = Field(
        default=None,
        description="The tools' working folder, relative to this file. By default where the command began.",
    )
    local_files: bool | None = Field(default=None, description="Keep a run's calls on the host where it began.")
    snapshots: bool | None = Field(
        default=None,
        description="Save the workspace around each call that may write. "
        "By default on with a built-in tool that writes.",
    )
    history_events: Annotated[int, Field(ge=20, le=20_000)] = Field(
        default=4000, description="A run continues as a new Temporal execution beyond this many events."
    )
    on_dead_letter: str | None = Field(default=None, description="A tool that tells people of a dead letter.")
    on_approval: str | None = Field(default=None, description="A tool that tells people of a call that waits for them.")
    on_end: str | None = Field(default=None, description="A tool that tells people how a run has ended.")
    done_when: str | None = Field(default=None, description="A tool that must succeed before a run ends in end_turn.")
    instructions: Names = Field(default=[], description="Files for the system prompt, such as AGENTS.md.")
    skills: Names = Field(default=[], description="Folders that hold a SKILL.md, or folders of those.")


class AgentFile(Section):
    """A timeward agent, or a budget manifest."""

    extends: Names = Field(default=[], description="Files whose keys this one starts from, relative to it.")
    agent: AgentSection = Field(
        default_factory=AgentSection, description="The model, its system prompt, and the limits of a run."
    )
    providers: dict[str, ProviderSection] = Field(default={}, description="By name, other vendors' servers.")
    defaults: BudgetSection = Field(default_factory=BudgetSection, description="Budget keys for all tools.")
    classes: dict[str, BudgetSection] = Field(default={}, description="By name, budget keys for a class of tools.")
    failures: dict[FailureName, FailureSection] = Field(default={}, description="By failure class, how it is treated.")
    tools: dict[str, ToolSection] = Field(default={}, description="By name, the tools.")
    mcp: dict[str, McpSection] = Field(
        default={},
        description="By name, MCP servers. It may also be an `mcpServers` file or block, or a list of these.",
    )


def json_schema() -> Json:
    """For editors. As in a file, a section may be left empty."""
    schema = AgentFile.model_json_schema()
    agent = schema["$defs"]["AgentSection"]["properties"]
    models = [_MODEL, {"type": "array", "items": _MODEL}]
    agent["model"] = {"anyOf": models, "description": agent["model"]["description"]}
    for section in (schema, *schema["$defs"].values()):
        section["type"] = ["object", "null"]
        for key in section["properties"].values():
            key.pop("title", None)
            if key.get("type") in ("object", "array"):
                key["type"] = [key["type"], "null"]
    # These forms are read before the rest, by `mcp_files`.
    theirs: Json = {"type": "object"}
    mcp = schema["properties"]["mcp"]
    pasted = {**mcp, "additionalProperties": {"anyOf": [mcp["additionalProperties"], _THEIR_SERVER]}}
    pasted["properties"] = {"mcpServers": theirs}
    forms = [_TEXT, pasted]
    schema["properties"]["mcp"] = {
        "description": mcp["description"],
        "anyOf": [*forms, {"type": "array", "items": {"anyOf": forms}}],
    }
    schema["properties"]["mcpServers"] = {**theirs, "description": "A block that is pasted from Claude or Cursor."}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
