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
        default=None, description="A count, or `tool` to share the tool's."
    )
    backoff_ms: Time | None = None
    max_backoff_ms: Time | None = None
    then: Annotated[Then, _WORD] | None = None


class ApprovalTool(Section):
    """A tool that must agree to each call."""

    tool: str


class ApprovalFunction(Section):
    """A predicate that says when to ask a person."""

    python: str = Field(description="module:function, imported from this file's folder.")


class ApprovalRules(Section):
    """Patterns that decide most calls, with * for any text."""

    allow: Names = []
    deny: Names = []
    otherwise: Annotated[Ruling, _WORD] = Field(default="human", alias="else")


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
    network: Annotated[Literal["open", "none"], _WORD] = "open"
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

    timeout: TimeWithUnit | None = Field(default=None, description="Short for soft_timeout_ms. Needs a unit.")
    soft_timeout_ms: Deadline | None = Field(default=None, description="When the call gets SIGTERM and has failed.")
    grace_timeout_ms: Time | None = Field(default=None, description="From SIGTERM to SIGKILL.")
    hard_timeout_ms: Annotated[Time, _at_least(500)] | None = Field(
        default=None, description="The most for one attempt."
    )
    heartbeat_timeout_ms: Annotated[Time, _at_least(500)] | None = Field(
        default=None, description="A worker silent for this long is lost."
    )
    stall_timeout_ms: Deadline | None = Field(
        default=None, description="Ends a tool that prints nothing for this long."
    )
    max_retries: Count | None = None
    effect: Annotated[Effect, _WORD] | None = None
    failures: dict[FailureName, FailureSection] = {}
    approval: Approver | None = None
    approval_timeout_ms: Deadline | None = None
    max_concurrent: Positive | None = Field(default=None, description="Attempts at once on one worker.")
    rate_limit: Annotated[str | None, BeforeValidator(_rate)] = Field(
        default=None, description="Attempts that may begin on one worker, such as 50/m."
    )
    isolation: Annotated[Literal["process", "inline"], _WORD] | None = None
    sandbox: Sandbox | None = None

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

    failure: FailureName = Field(alias="as")
    output: Annotated[str, AfterValidator(_pattern)] | None = None
    exit_code: Codes = []
    status: Codes = []
    exception: str | None = None

    @model_validator(mode="after")
    def _has_condition(self) -> Self:
        if not (self.output or self.exit_code or self.status or self.exception):
            raise ValueError("this rule would match every failure; add output, exit_code, status or exception")
        return self


class SecretCommand(Section):
    """A command that prints a secret."""

    command: Argv
    timeout: TimeWithUnit = 10_000


Secrets = dict[str, Annotated[Literal["env"], _WORD] | SecretCommand]


class HttpSection(Section):
    """The request that an HTTP tool makes."""

    url: str
    method: Annotated[
        Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"],
        BeforeValidator(lambda value: str(value).upper()),
    ] = "GET"
    headers: Texts = {}
    body: Any = Field(default=None, alias="json")


class ToolSection(BudgetSection):
    """One tool."""

    class_name: str | None = Field(default=None, alias="class")
    description: str | None = None
    command: Argv | None = Field(default=None, description="argv. No shell runs it.")
    python: str | None = Field(default=None, description="module:function, imported from this file's folder.")
    http: HttpSection | None = None
    builtin: (
        Annotated[Literal["bash", "read_file", "write_file", "edit_file", "search", "wait", "ask"], _WORD] | None
    ) = None
    agent: str | None = Field(default=None, description="The file of a sub-agent.")
    parameters: dict[str, Json | None] = Field(
        default={}, description="A JSON Schema each; required unless it has a default."
    )
    env: Texts = {}
    cwd: str | None = None
    secrets: Secrets = {}
    classify: list[RuleSection] = []
    reset: str | None = Field(default=None, description="A tool to run after each killed attempt.")
    fallback: str | None = Field(default=None, description="A tool to run when the attempts are spent.")
    hidden: bool = Field(default=False, description="Not offered to the model.")
    max_timeout_ms: Deadline = Field(
        default=1_800_000, description="For bash: the longest timeout that the model may ask for."
    )


class McpSection(BudgetSection):
    """One MCP server, and the keys that its tools share."""

    class_name: str | None = Field(default=None, alias="class")
    command: Argv | None = None
    url: str | None = None
    env: Texts = {}
    cwd: str | None = None
    headers: Texts = {}
    secrets: Secrets = {}
    include: Names | None = Field(default=None, description="The server's tools to offer; default: all.")
    trust_hints: bool = Field(default=False, description="Take the server's word that a tool is read-only.")
    start_timeout_ms: Deadline = 15_000


class Price(Section):
    """US dollars for a million tokens."""

    input: Annotated[float, Field(ge=0)]
    output: Annotated[float, Field(ge=0)]
    cache_read: Annotated[float, Field(ge=0)] | None = None
    cache_write: Annotated[float, Field(ge=0)] | None = None


class ProviderSection(Section):
    """A server that has models. `NAME:MODEL` names one of them."""

    api: Annotated[Literal["anthropic", "openai-chat", "openai-responses"], _WORD]
    base_url: str
    key: Annotated[str, AfterValidator(_variable_name)] | None = Field(
        default=None, description="The variable that holds its API key. Without one, no key is sent."
    )
    headers: Texts = {}


class ModelSection(Section):
    """One model, with options that beat the agent's."""

    name: Annotated[str, AfterValidator(str.strip), Field(min_length=1, max_length=2048)]
    context_tokens: Annotated[int, Field(ge=100)] | None = None
    max_tokens: Positive | None = None
    thinking: Json | Annotated[str, _WORD] | None = None
    effort: Annotated[str, _WORD] | None = None
    takes: Annotated[list[Annotated[Medium, _WORD]], BeforeValidator(_listed)] | None = Field(
        default=None, description="What it reads besides text."
    )


_MODEL: Json = {"anyOf": [_TEXT, {"$ref": "#/$defs/ModelSection"}]}


class AgentSection(Section):
    """The model, and the limits of a run."""

    name: Annotated[str, Field(min_length=1, max_length=100)] | None = None
    model: Annotated[list[ModelSection], Field(min_length=1), BeforeValidator(_models)] = Field(
        default_factory=lambda: [ModelSection(name="claude-sonnet-5-6")]
    )
    system: str = ""
    max_steps: Positive = 100
    task_timeout_ms: Deadline = 3_600_000
    step_timeout_ms: Deadline | None = None
    max_cost_usd: Annotated[float, Field(gt=0)] | None = None
    max_total_tokens: Positive | None = None
    context_tokens: Annotated[int, Field(ge=100)] = 150_000
    max_tokens: Positive | None = None
    thinking: Json | Annotated[str, _WORD] | None = None
    effort: Annotated[str, _WORD] | None = None
    prices: dict[str, Price] = {}
    output_schema: Json | None = None
    workspace: str | None = None
    local_files: bool | None = Field(default=None, description="Keep a run's calls on the host where it began.")
    snapshots: bool | None = Field(default=None, description="Save the workspace around each call that may write.")
    history_events: Annotated[int, Field(ge=20, le=20_000)] = Field(
        default=4000, description="Continue as new beyond this."
    )
    on_dead_letter: str | None = None
    on_approval: str | None = None
    on_end: str | None = Field(default=None, description="A tool that tells people how a run has ended.")
    done_when: str | None = Field(default=None, description="A tool that must succeed before a run ends in end_turn.")
    instructions: Names = Field(default=[], description="Files for the system prompt, such as AGENTS.md.")
    skills: Names = Field(default=[], description="Folders that hold a SKILL.md, or folders of those.")


class AgentFile(Section):
    """A timeward agent, or a budget manifest."""

    extends: Names = []
    agent: AgentSection = Field(default_factory=AgentSection)
    providers: dict[str, ProviderSection] = {}
    defaults: BudgetSection = Field(default_factory=BudgetSection)
    classes: dict[str, BudgetSection] = {}
    failures: dict[FailureName, FailureSection] = {}
    tools: dict[str, ToolSection] = {}
    mcp: dict[str, McpSection] = {}


def json_schema() -> Json:
    """For editors. As in a file, a section may be left empty."""
    schema = AgentFile.model_json_schema()
    schema["$defs"]["AgentSection"]["properties"]["model"] = {"anyOf": [_MODEL, {"type": "array", "items": _MODEL}]}
    for section in (schema, *schema["$defs"].values()):
        section["type"] = ["object", "null"]
        for key in section["properties"].values():
            key.pop("title", None)
            if key.get("type") in ("object", "array"):
                key["type"] = [key["type"], "null"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
