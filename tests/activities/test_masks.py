"""Masks hide secrets and nothing else."""

import json
from functools import partial

import pytest

from support import results, sh, texts
from timeward.core.mask import MASK_NOTE, Mask, spellings
from timeward.core.secrets import guessed_secrets
from timeward.testkit import call

TOOLS = {name: {"builtin": name} for name in ("bash", "read_file", "write_file", "edit_file")}
ORDINARY = [
    '{"api":"http://localhost:8000","owner":"ann@example.com"}',
    'url = f"amqp://{user}:{password}@{host}/"',
    "import postgres_utils",
    "postgres://user:password@localhost/db and https://${USER}:${TOKEN}@example.com",
    "FROM registry://image:1.2@sha256:0123abcd",
    "https://example.com:8443,ann@example.com",
    "git push https://ci:$K8S_TOKEN@example.com https://ci:$$DB_PASS@example.com",
    'load("bert-base-uncased", client="frontend-application")',
]


async def test_text_without_a_secret_arrives_byte_for_byte(project, monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    monkeypatch.setenv("TOKENIZER", "bert-base-uncased")
    monkeypatch.setenv("KEYCLOAK_CLIENT_ID", "frontend-application")
    monkeypatch.setenv("AUTH_EMAIL", "ann@example.com")
    (project.folder / "file").write_text("\n".join(ORDINARY))
    result = await project.run(TOOLS, [call("read_file", path="file"), call("bash", command="cat file"), "Done."])
    read, printed = texts(result)
    assert [line.partition("\t")[2] for line in read.splitlines()] == ORDINARY
    assert printed.splitlines() == ORDINARY


async def test_a_declared_secret_is_masked_however_ordinary_it_looks(project, monkeypatch):
    monkeypatch.setenv("PHRASE", "orange")
    tools = {"show": sh('echo "it is $PHRASE"', secrets={"PHRASE": "env"})}
    assert texts(await project.run(tools, [call("show"), "Done."])) == [f"it is [masked]\n{MASK_NOTE}"]


@pytest.mark.parametrize("secret", ["user=bob\npw=Zx81kq9a", "pä\"ss'Zx81kq9a"])
@pytest.mark.parametrize(
    "spell", [repr, json.dumps, partial(json.dumps, ensure_ascii=False), lambda text: text.replace("\n", "\r\n2\t")]
)
def test_a_declared_secret_is_masked_however_a_program_spells_it(secret, spell):
    assert "Zx81kq9a" not in Mask(spellings(secret)).text(f"got {spell(secret)}")


async def test_no_column_of_a_line_shows_a_part_of_a_secret(project, monkeypatch):
    monkeypatch.setenv("VAULT", "Zx81kQ92")
    line = "é=Zx81kQ92 pg://app:Yw70jP93@db/shop"
    (project.folder / "file").write_text(line)
    tools = {**TOOLS, "own": sh("true", secrets={"VAULT": "env"})}
    reads = [call("read_file", path="file", column=column) for column in range(len(line))]
    shown = texts(await project.run(tools, [reads, "Done."]))
    assert [text for text in shown if "2 " in text or "3@" in text] == []
    assert shown[-4] == "1\tshop"


@pytest.mark.parametrize("name", ["DB_PASS_PROD", "MYSQL_PWD_2", "GH_PAT", "STRIPE_KEY_LIVE", "APIKEY"])
def test_the_value_of_a_variable_that_is_named_as_a_secret_is_masked(name):
    assert guessed_secrets(name, "Zx81kq9a0b") == {"Zx81kq9a0b"}


async def test_a_masked_result_says_so_and_no_file_tool_stores_the_mask(project):
    settings = "url = postgres://app:Zx81kq0w@db/shop\nport = 1\n"
    masked = settings.replace("Zx81kq0w", "[masked]")
    (project.folder / "settings").write_text(settings)
    script = [
        call("read_file", path="settings"),
        call("write_file", path="settings", content=masked),
        call("edit_file", path="settings", old_string="port = 1", new_string=masked),
        call("edit_file", path="settings", old_string="port = 1", new_string="port = 2"),
        "Done.",
    ]
    result = await project.run(TOOLS, script)
    assert MASK_NOTE in texts(result)[0]
    assert "Zx81kq0w" not in str(result.messages)
    assert [bool(block.get("is_error")) for block in results(result)] == [False, True, True, False]
    assert (project.folder / "settings").read_text() == settings.replace("port = 1", "port = 2")


async def test_bash_is_not_scrubbed_and_elsewhere_different_values_stay_different(project):
    failing = "echo redis://cache/0 redis://cache/1 redis://localhost/0; exit 1"
    result = await project.run({**TOOLS, "test": sh(failing)}, [call("bash", command=failing), call("test"), "Done."])
    by_bash, by_command = texts(result)
    assert "redis://cache/0 redis://cache/1" in by_bash
    first, second = [part.partition("]")[0] for part in by_command.split("[connection string ")[1:]]
    assert first != second
    assert "redis://localhost/0" in by_command


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TEMPORAL_GRPC_META_AUTHORIZATION", "Bearer 0a1b2c3d4e"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-api-key=0a1b2c3d4e"),
        ("MYSQL_PWD", "0a1b2c3d4e"),
        ("GH_PAT", "0a1b2c3d4e"),
        ("DATABASE_URL", "postgres://app:0a1b2c3d4e@db/shop"),
    ],
)
def test_a_credential_is_withheld_from_commands_and_check_names_it(project, name, value):
    project.write({"names": sh("env | cut -d= -f1")})
    project.env |= {name: value, "HARMLESS": "1"}
    inherited = project.cli("exec", "agent.yaml", "names").out.split()
    assert "HARMLESS" in inherited
    assert name not in inherited
    checked = project.cli("check", "agent.yaml")
    assert name in checked.out + checked.err
