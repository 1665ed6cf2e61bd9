import codecs
import json

import jsonschema
import pytest
import yaml

from support import ROOT
from timeward import Agent, TimewardError, tool
from timeward.config.advice import budgets, warnings
from timeward.config.load import load_file
from timeward.config.schema import json_schema

CLEAN = "agent:\n  system: Prüfe.\ntools:\n  a:\n    class: quick_read\n    command: [sleep, 1]\n"


@pytest.fixture
def load(tmp_path):
    def write_and_load(content, **others):
        for name, text in others.items():
            (tmp_path / f"{name}.yaml").write_text(text)
        (tmp_path / "agent.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_file((tmp_path / "agent.yaml").relative_to(tmp_path))

    return write_and_load


def numbers(definition, name="a"):
    return tuple(budgets(definition)[name][key] for key in ("soft_ms", "grace_ms", "hard_ms", "max_retries", "effect"))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("", (15_000, 5000, 25_000, 1, "write")),
        ("class: quick_read", (4000, 1000, 6000, 0, "read")),
        ("class: verify_medium", (30_000, 10_000, 45_000, 1, "idempotent")),
        ("class: browser_action", (12_000, 5000, 20_000, 1, "write")),
        ("class: api_call", (10_000, 1000, 12_000, 3, "write")),
        ("class: shell", (120_000, 5000, 130_000, 0, "write")),
        ("class: migration", (300_000, 30_000, 360_000, 0, "destructive")),
        ("class: quick_read, timeout: 20m", (1_200_000, 1000, 1_202_000, 0, "read")),
        ("hard_timeout_ms: 1m", (55_000, 5000, 60_000, 1, "write")),
        ("hard_timeout_ms: 2000, effect: Read", (1300, 700, 2000, 1, "read")),
    ],
)
def test_a_tools_keys_beat_its_class_and_one_deadline_moves_the_other(load, keys, expected):
    assert numbers(load(f"tools: {{a: {{{keys}}}}}")) == expected


def test_files_merge_key_by_key_and_the_later_wins(load):
    base = "defaults: {max_retries: 7}\nclasses: {own: {timeout: 9s, effect: read}}\ntools: {a: {class: own}}"
    definition = load("extends: [base.yaml]\nclasses: {own: {timeout: 8s}}", base=base)
    assert numbers(definition) == (8000, 4900, 14_000, 7, "read")
    assert definition.manifest.model_policy.limits.max_retries == 0


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        f"---\n{CLEAN}classes:\nmcp:\ndefaults:\nfailures:\nextends:\n",
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(load, content):
    assert load(content).manifest == load(CLEAN).manifest


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("tools:\n  a:\n    class: verify_mdium", r'agent.yaml:3: tools.a.class: .*did you mean "verify_medium"'),
        ("tools:\n  a:\n    timout: 1s", r'agent.yaml:3: tools.a.timout: unknown key; did you mean "timeout"'),
        ("tools:\n  a: {}\n  a: {}", r"agent.yaml:3: tools.a: duplicate key"),
        ("defaults:\n  grace_timeout_ms: -5", r"agent.yaml:2: defaults.grace_timeout_ms: .*negative"),
        ("defaults:\n  timeout: 30", r"agent.yaml:2: defaults.timeout: .*unit"),
        ("extends: agent.yaml", r"agent.yaml:1: extends: a cycle"),
        ("extends: gone.yaml", r"agent.yaml:1: extends: gone.yaml: No such file"),
        ("tools: {a: {command: x, fallback: b}, b: {command: x, fallback: a}}", r"a cycle: a -> b -> a"),
        ("tools: {a: {agent: agent.yaml}}", r"tools.a.agent: a cycle"),
        ("tools: {a: {command: [sh, -c, 'cat {f}'], parameters: {f: }}}", r'\{f\} is inside a sh script.*"\$1"'),
        ("tools: {a: {http: {url: 'http://{h}/'}, parameters: {h: }}}", r"pick the host"),
        ("tools: {a: {http: {url: 'http://localhost:99999/'}}}", r"tools.a.http.url: Port"),
        ("tools: {a: {command: x, parameters: {p: {type: string, enum: [yes, no]}}}}", r"parameters.p: .*quotes"),
        ("mcp: {s_: {command: x}}", r"mcp.s_: .*name"),
        ("tools: {a: {python: 'nowhere:f'}}", r"tools.a.python: cannot import"),
        ("tools: [", r"not valid YAML"),
        ("# " + "x" * 1_000_000, r"over 1 MB"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)), r"aliases expand"),
        ("a: " + "[" * 5000, r"nest"),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistake_is_named_with_its_place_and_remedy(load, content, message):
    with pytest.raises(TimewardError, match=message):
        load(content)


def test_check_names_a_budget_that_cannot_be_reached(load):
    [warning] = warnings(load("agent: {step_timeout_ms: 1m}\ntools: {a: {class: migration, command: x}}"))
    assert ("step_timeout_ms" in warning, "denied" in warning) == (True, True)


def test_a_manifest_sets_the_budgets_of_functions(tmp_path):
    @tool("quick_read")
    def a():
        pass

    (tmp_path / "budgets.yaml").write_text("tools: {a: {timeout: 9s}}")
    assert numbers(Agent([a], extends="budgets.yaml").definition)[::4] == (9000, "read")
    with pytest.raises(TimewardError, match='did you mean "max_steps"'):
        Agent(max_step=1)


def test_the_shipped_schema_is_current_and_takes_every_file_of_ours():
    schema = json.loads((ROOT / "config" / "agent.schema.json").read_text())
    assert schema == json_schema(), "run `timeward schema > config/agent.schema.json`"
    for folder in ("config", "cli", "examples"):
        for file in (ROOT / folder).rglob("*.yaml"):
            jsonschema.validate(yaml.safe_load(file.read_bytes()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"tools": {"a": {"timout": "1s"}}}, schema)


def test_a_sub_agent_that_many_tools_name_is_loaded_once(load):
    def naming(file):
        return yaml.safe_dump({"tools": {f"t{number}": {"agent": f"{file}.yaml"} for number in range(30)}})

    definition = load(naming("second"), second=naming("third"), third=naming("last"), last="tools: {}")
    assert len(definition.family) == 4
