"""Building an agent's `Definition`, and refusing one that is wrong before anything starts."""

import inspect
import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import cast

from ..core.errors import TimewardError
from ..core.manifest import TOOL_NAME, Manifest
from ..core.outcome import Json
from ..core.template import placeholders
from ..core.usage import Allowance
from .builtins import Builtin
from .code import Code, SubAgent, remedy_for_foreign
from .definition import Definition, Tool
from .functions import Function
from .imports import files_behind, import_object
from .keys import MisconfiguredError, under
from .layers import folder_of, layers_of, merge, read_file
from .links import check_links
from .models import model_specs, options_of
from .own_files import ChangedFileError, accept, check_unchanged
from .policies import class_quotas, policy_of, predicate_name, settings_of
from .prices import has_price
from .sandboxes import with_guards
from .schema import AgentFile, ApprovalFunction, ApprovalRules, BudgetSection, ToolSection
from .source import Source, blame
from .templates import check_server
from .tools import budgeted_tool, build_tool, check_schema, class_of, kind_of

MAX_AGENT_DEPTH = 4
_PREDICATE_KEYS = {"class": "quick_read", "hidden": True, "approval": "none"}
_ANSWER_AS_JSON = "When you are done, answer with JSON alone, which must be valid against this schema:"


@dataclass(frozen=True)
class _Loading:
    """Where one agent stands while its family is loaded."""

    path: Path | None
    workspace: Path
    """Where its tools work, unless its file says otherwise."""
    above: tuple[Path, ...] = ()
    """The files of the agents that lead to it."""
    loaded: dict[tuple[Path, Path], Definition] = field(default_factory=dict[tuple[Path, Path], Definition])
    """The sub-agents of the whole family, by file and workspace."""


def load_file(path: Path, workspace: Path | None = None) -> Definition:
    """Load an agent file. `workspace` is where its tools work, unless the file says otherwise."""
    return with_guards(_define(layers_of(read_file(path)), Code(), _Loading(path.resolve(), workspace or Path.cwd())))


def accept_changes(file: str | os.PathLike[str]) -> list[str]:
    """Confirm what calls have changed in an agent's file and all that it loads, or in a module. Returns those files."""
    accepted: list[str] = []
    while True:
        try:
            if Path(file).suffix == ".py":
                check_unchanged(file)
            else:
                load_file(Path(file))
            return accepted
        except ChangedFileError as changed:
            if changed.path in accepted:
                raise
            accept(changed.path)
            accepted.append(changed.path)


def load_code(document: Json, code: Code, path: Path | None = None) -> Definition:
    """Load an agent made in Python, over a file if there is one. That file's word on a tool beats the decorator's."""
    here = Path.cwd()
    more = document.get("extends", [])
    extends = [more] if isinstance(more, str) else list(map(str, more))
    if path:
        read_file(path)
        extends.append(os.path.abspath(path))
    *earlier, last = layers_of(Source("Agent()", here, {**document, "extends": extends}))
    shipped, decorators = layers_of(Source("@tool", here, {"tools": code.entries}))
    return with_guards(
        _define([shipped, decorators, *earlier[1:], last], code, _Loading(path and path.resolve(), here))
    )


def _define(layers: list[Source], code: Code, loading: _Loading) -> Definition:
    try:
        layers.insert(1, _imported(layers, code))
        return _assemble(layers, code, loading)
    except MisconfiguredError as error:
        raise blame(layers, error.key, str(error)) from None


def _imported(layers: list[Source], code: Code) -> Source:
    """The keys that `@tool` gives the functions that a file names. The file's own keys beat them."""
    file = merge(layers)
    for name, section in file.tools.items():
        if section.python and name not in code.objects:
            with under("tools", name, "python"):
                code.add(_import(section.python, folder_of(layers, "tools", name, "python")), name=name)
    return layers_of(Source("@tool", layers[-1].folder, {"tools": code.entries}))[-1]


def _import(reference: str, folder: Path) -> Function:
    try:
        function = import_object(reference, folder)
    except ChangedFileError:
        raise
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"cannot import {reference} ({cause}); it is looked for beside this file") from None
    if remedy := remedy_for_foreign(function):
        raise ValueError(remedy)
    if not callable(function) and not isinstance(function, SubAgent):
        raise ValueError(f"{reference} is not a function")
    return cast(Function, function)


def _assemble(layers: list[Source], code: Code, loading: _Loading) -> Definition:
    file = merge(layers)
    path = loading.path
    workspace = loading.workspace
    if file.agent.workspace:
        workspace = (folder_of(layers, "agent", "workspace") / Path(file.agent.workspace).expanduser()).resolve()
    if not workspace.is_dir():
        raise MisconfiguredError(("agent", "workspace"), f"no folder {workspace}; create it")
    tools: dict[str, Tool] = {}
    agents: dict[str, Definition] = {}
    budget_only: dict[str, Tool] = {}
    for name, section in file.tools.items():
        with under("tools", name):
            if not TOOL_NAME.fullmatch(name):
                raise ValueError("model APIs refuse this name; use up to 64 letters, digits, _ and -")
            kind = kind_of(section)
            given = code.objects.get(name)
            folder = folder_of(layers, "tools", name, kind or "class")
            if isinstance(given, SubAgent):
                own = given.definition
                kind = "agent"
                agents[name] = own if own.file.agent.workspace else own.moved(workspace)
            elif section.agent:
                with under("agent"):
                    agents[name] = _sub_agent(folder / section.agent, workspace, loading)
            function = None if isinstance(given, Builtin | SubAgent) else given
            if kind := "python" if function else kind:
                tools[name] = build_tool(file, name, kind, section, folder, function=function)
                tools.update(_predicate(file, tools[name]))
            else:
                budget_only[name] = budgeted_tool(file, name, "command", section, folder)
    tools |= _named_predicates(file, layers)
    _check_servers(file)
    if file.agent.skills and not any(tool.section.builtin == "read_file" for tool in tools.values()):
        raise MisconfiguredError(("agent", "skills"), "the model reads a skill with read_file; add that built-in tool")
    manifest = _manifest(file, tools, path.stem if path else "agent")
    check_links(manifest, file.mcp, {name: tool.spec for name, tool in budget_only.items()})
    definition = Definition(
        manifest=manifest,
        file=file,
        tools=tools,
        folder=path.parent if path else layers[-1].folder,
        workspace=workspace,
        path=path,
        changed_at=_changed_at(layers, tools.values(), agents.values()),
        own_files=_own_files(layers, tools.values()),
        agents=agents,
        budget_only=budget_only,
    )
    _check_family(definition)
    return definition


def _changed_at(layers: list[Source], tools: Iterable[Tool], agents: Iterable[Definition]) -> int:
    """When the newest file of the agent's own was written. The first layer is timeward's."""
    times = [*(layer.changed_at for layer in layers[1:]), *(agent.changed_at for agent in agents)]
    for function in filter(None, (tool.function for tool in tools)):
        with suppress(TypeError, OSError):
            times.append(os.stat(inspect.getfile(function)).st_mtime_ns // 1_000_000)
    return max(times)


def _own_files(layers: list[Source], tools: Iterable[Tool]) -> tuple[str, ...]:
    """The files that hold the agent's rules. Raises `ChangedFileError` for one that a call has changed."""
    files = [path for layer in layers[1:] for path in layer.paths]
    for tool in tools:
        if tool.section.python:
            files += files_behind(tool.section.python, tool.folder)
        with suppress(TypeError):
            if tool.function and os.path.isfile(module := inspect.getfile(inspect.unwrap(tool.function))):
                files.append(os.path.abspath(module))
    own = tuple(dict.fromkeys(files))
    for path in own:
        check_unchanged(path)
    return own


def _sub_agent(path: Path, workspace: Path, caller: _Loading) -> Definition:
    chain = (*caller.above, caller.path) if caller.path else caller.above
    if path.resolve() in chain:
        cycle = " -> ".join(link.name for link in (*chain, path))
        raise ValueError(f"a cycle, so the depth has no limit: {cycle}; remove one of these links")
    if len(chain) > MAX_AGENT_DEPTH:
        raise ValueError(f"sub-agents pass the depth limit of {MAX_AGENT_DEPTH}; flatten them")
    if not path.is_file():
        raise ValueError(f"no file {path.name}; paths are relative to this file")
    key = (path.resolve(), workspace)
    if key not in caller.loaded:
        layers = layers_of(read_file(Path(os.path.relpath(path))))
        caller.loaded[key] = _define(layers, Code(), _Loading(path.resolve(), workspace, chain, caller.loaded))
    return caller.loaded[key]


def _predicate(file: AgentFile, tool: Tool) -> dict[str, Tool]:
    """The hidden tool for a tool's approval predicate, if it has one. It is the user's code, so it needs a deadline."""
    predicate = settings_of(file, tool.spec.policy.class_name, tool.section).get("approval")
    if not callable(predicate):
        return {}
    section = ToolSection.model_validate(_PREDICATE_KEYS | {"isolation": "inline" if tool.inline else "process"})
    name = predicate_name(tool.spec.name)
    return {name: build_tool(file, name, "python", section, tool.folder, function=predicate)}


def _named_predicates(file: AgentFile, layers: list[Source]) -> dict[str, Tool]:
    """The hidden tool for each predicate that the file names, wherever it does."""
    places: dict[tuple[str, ...], BudgetSection] = {("defaults",): file.defaults}
    for key, sections in (("classes", file.classes), ("tools", file.tools), ("mcp", file.mcp)):
        places |= {(key, name): section for name, section in sections.items()}
    tools: dict[str, Tool] = {}
    for place, section in places.items():
        if isinstance(section.approval, ApprovalFunction):
            reference = section.approval.python
            folder = folder_of(layers, *place, "approval")
            own = ToolSection.model_validate(_PREDICATE_KEYS | {"python": reference, "isolation": "process"})
            with under(*place, "approval"):
                name = predicate_name(reference)
                tools[name] = build_tool(file, name, "python", own, folder, function=_import(reference, folder))
    return tools


def _check_servers(file: AgentFile) -> None:
    for name, server in file.mcp.items():
        with under("mcp", name):
            class_of(file, server)
            if not re.fullmatch(r"[a-zA-Z0-9_-]{1,32}", name) or "__" in f"{name}_":
                raise ValueError("use up to 32 letters, digits, - and single _ between them for a server's name")
            if bool(server.command) == bool(server.url):
                raise ValueError("give either command or url")
            if server.url and server.sandbox and server.sandbox != "none":
                raise MisconfiguredError(("sandbox",), "only a server on stdio has one; remove this")
            if isinstance(server.approval, ApprovalRules):
                raise MisconfiguredError(
                    ("approval",), "rules match a command or a path; write {python: module:function}"
                )
            check_server(server)


def _manifest(file: AgentFile, tools: dict[str, Tool], default_name: str) -> Manifest:
    agent = file.agent
    system = agent.system
    if names := placeholders(system, ()):
        raise MisconfiguredError(
            ("agent", "system"), f"{{{names[0]}}} is not filled here; the model never sees the context"
        )
    if agent.output_schema is not None:
        with under("agent", "output_schema"):
            check_schema(agent.output_schema)
        system = f"{system}\n\n{_ANSWER_AS_JSON}\n{json.dumps(agent.output_schema)}".strip()
    return Manifest(
        name=agent.name or default_name,
        models=tuple(model.name for model in agent.model),
        model_policy=replace(policy_of(settings_of(file, "model"), "model"), effect="read"),
        model_queues=bool(class_quotas(file, "model")),
        tools={name: tool.spec for name, tool in tools.items()},
        max_steps=agent.max_steps,
        task_timeout_ms=agent.task_timeout_ms,
        context_tokens=agent.context_tokens,
        history_events=agent.history_events,
        system=system,
        options=options_of(agent),
        model_specs=model_specs(file),
        step_timeout_ms=agent.step_timeout_ms,
        allowance=Allowance(agent.max_total_tokens, agent.max_cost_usd),
        output_schema=agent.output_schema,
        on_dead_letter=agent.on_dead_letter,
        on_approval=agent.on_approval,
        on_end=agent.on_end,
        done_when=agent.done_when,
    )


def _check_family(definition: Definition) -> None:
    if definition.depth > MAX_AGENT_DEPTH:
        raise TimewardError(f"{definition.name}: sub-agents pass the depth limit of {MAX_AGENT_DEPTH}; flatten them")
    if definition.file.agent.max_cost_usd is None:
        return
    for member in definition.family:
        for model in member.manifest.models:
            if not has_price(model, member.manifest.spec_of(model), member.file):
                remedy = f'set agent.prices: {{"{model}": {{input: …, output: …}}}} in dollars per million tokens'
                raise MisconfiguredError(("agent", "max_cost_usd"), f"no price is known for {model}; {remedy}")
