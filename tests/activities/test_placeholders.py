"""`{context.NAME}` and `${NAME}` in tools."""

import json
import sys

import pytest

from support import results, sh, story, texts
from timeward import Agent, TimewardError
from timeward.config import advice
from timeward.config.load import load_file
from timeward.testkit import call

TOKEN = "q7Zx9Lm2Vb8Rt4Kd6Hs1"
ARGV = [sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]


async def test_a_tool_fetches_one_users_token_and_the_context_is_escaped_as_arguments_are(project, service):
    service.answers = [(200, f"your token is {TOKEN}-7", {})]
    vault = {"command": ["sh", "-c", f'echo {TOKEN}-"$1"', "--", "{context.user.id}"]}
    http = {
        "method": "POST",
        "url": f"{service.url}/{{context.name}}?q={{context.name}}",
        "headers": {"Authorization": "Bearer {TOKEN}", "X-User": "{context.name}"},
        "json": {"user": "{context.user}", "said": "{text}"},
    }
    tools = {"post": {"http": http, "secrets": {"TOKEN": vault}, "parameters": {"text": None}}}
    agent = project.agent(tools, [call("post", text="{context.name} ${HOME}"), "Done."])
    result = await agent.run("Go.", context={"user": {"id": 7}, "name": "a/b&{text}"})
    [request] = service.requests
    assert request.path == "/a%2Fb%26%7Btext%7D?q=a%2Fb%26%7Btext%7D"
    assert request.headers["authorization"] == f"Bearer {TOKEN}-7"
    assert request.headers["x-user"] == "a/b&{text}"
    assert json.loads(request.body) == {"user": {"id": 7}, "said": "{context.name} ${HOME}"}
    assert TOKEN not in str(result.to_dict())


@pytest.mark.parametrize(
    ("context", "failure"),
    [
        ({"user": "ann; rm $(x)"}, None),
        ({"user": "--force"}, "invalid_input"),
        ({"user": None}, "denied"),
        ({}, "denied"),
        ("ann", "denied"),
    ],
)
async def test_the_context_is_one_word_of_a_command_or_the_call_does_not_run(project, context, failure):
    agent = Agent.from_file(project.write({"who": {"command": [*ARGV, "{context.user}"]}}))
    result = await agent.exec("who", context=context)
    assert result.receipts[0].failure == failure
    assert result.output == json.dumps([context["user"]]) if not failure else "context.user" in result.output


async def test_the_context_reaches_a_sub_agents_command_and_a_redrive(project):
    tool = sh('test -e ready && echo "$WHO" >> seen', env={"WHO": "{context.user}"})
    tool["classify"] = [{"exit_code": 1, "as": "permanent"}]
    project.write({"who": tool}, file="helper.yaml")
    script = [call("helper", task="Go."), call("who"), "Failed.", "Done."]
    agent = project.agent({"helper": {"agent": "helper.yaml"}}, script)
    await agent.run("Go.", context={"user": "ann"})
    (project.folder / "ready").touch()
    [dead_letter] = await agent.dead_letters()
    await agent.redrive(dead_letter.id)
    assert project.lines("seen") == ["ann"]


async def test_variables_are_read_in_env_url_and_headers_but_not_in_a_command(project, service, monkeypatch):
    monkeypatch.setenv("BASE", f"{service.url}/v1")
    monkeypatch.setenv("REGION", "eu {n}&west")
    http = {"url": "${BASE}/${n}?r=${REGION}", "headers": {"X-Region": "${REGION}", "X-Tier": "${TIER:-free} $${TIER}"}}
    tools = {
        "get": {"http": http, "parameters": {"n": None}},
        "env": sh('echo "$WHERE" "$1"', "${REGION}", env={"WHERE": "in ${REGION}"}),
        "unset": sh("touch ran", env={"WHERE": "${NOWHERE}"}),
    }
    result = await project.run(tools, [call("get", n="5"), call("env"), call("unset"), "Done."])
    [request] = service.requests
    assert request.path == "/v1/$5?r=eu%20%7Bn%7D%26west"
    assert request.headers["x-region"] == "eu {n}&west"
    assert request.headers["x-tier"] == "free ${TIER}"
    assert texts(result)[1] == "in eu {n}&west ${REGION}"
    assert story(result)[2] == ("unset", "denied", "report")
    assert "NOWHERE" in texts(result)[2]
    assert "unset: the variable NOWHERE is not set here" in advice.warnings(load_file(project.folder / "agent.yaml"))


@pytest.mark.parametrize(
    ("place", "value", "is_secret"),
    [
        ("SETTING", TOKEN, True),
        ("SETTING", f"https://hooks.example.com/T01/{TOKEN}", True),
        ("API_KEY", "hunter2-hunter2", True),
        ("SETTING", "https://db-eu-west-1.example.com/orders", False),
        ("SETTING", f"/srv/{TOKEN}", False),
        ("SSH_KEY", "/home/alice", False),
    ],
)
async def test_a_variable_that_looks_like_a_secret_is_masked_and_withheld(
    project, monkeypatch, place, value, is_secret
):
    monkeypatch.setenv("PLAIN", value)
    tools = {"own": sh(f'echo "${place}" | tee got', env={place: "${PLAIN}"}), "other": sh('echo "${PLAIN:-unset}"')}
    result = await project.run(tools, [call("own"), call("other"), "Done."])
    assert project.lines("got") == [value]
    assert (value in str(results(result))) != is_secret
    assert texts(result)[1] == ("unset" if is_secret else value)


URL = "http://127.0.0.1:9"


@pytest.mark.parametrize(
    ("tool", "cause"),
    [
        ({"command": ["cat", "{pth}"], "parameters": {"path": None}}, 'did you mean "path"'),
        ({"command": ["cat", "--file={target}"], "parameters": {"path": None}}, "nothing will fill {target}"),
        ({"command": ["id", "{ctx.user}"]}, "{context.NAME}"),
        ({"command": ["login", "{TOKEN}"], "secrets": {"TOKEN": "env"}}, "as a variable"),
        ({"command": ["sh", "-c", "id {context.user}"]}, "run as code"),
        ({"command": ["{context.program}"]}, "program"),
        ({"command": ["id"], "secrets": {"T": {"command": ["sh", "-c", "get {context.user}"]}}}, "run as code"),
        ({"command": ["id"], "env": {"P": "{path}"}, "parameters": {"path": None}}, "nothing will fill {path}"),
        ({"command": ["id", "{contxt.user}"]}, "{context.NAME}"),
        ({"command": ["id", "{context.users[0]}"]}, "not filled"),
        ({"command": ["id"], "env": {"A": "${B:?needed}"}}, "not filled"),
        ({"command": ["id"], "env": {"A": "${B:-${C}}"}}, "not filled"),
        ({"command": ["id"], "cwd": "{context.user}"}, "could lead anywhere"),
        ({"http": {"url": "https://{context.host}/a"}}, "pick the host"),
        ({"http": {"url": "${BASE}{path}"}, "parameters": {"path": None}}, "pick the host"),
        ({"http": {"url": URL + "/{id}"}}, "nothing will fill {id}"),
        ({"http": {"url": URL, "headers": {"A": "Bearer {TOKEN}"}}}, "declare it under secrets"),
        ({"http": {"url": URL, "json": {"a": "{text}"}}}, "nothing will fill {text}"),
        ({"http": {"url": URL, "json": {"a": "${TOKEN}"}}}, "not filled here"),
    ],
)
def test_a_placeholder_that_nothing_fills_or_that_is_unsafe_is_a_load_error(project, tool, cause):
    with pytest.raises(TimewardError) as refusal:
        load_file(project.write({"t": tool}))
    assert cause in str(refusal.value)
    assert "agent.yaml:" in str(refusal.value)


@pytest.mark.parametrize("server", [{"url": URL, "headers": {"A": "{context.t}"}}, {"command": ["s", "{context.t}"]}])
def test_a_server_that_all_runs_share_has_no_context(server):
    with pytest.raises(TimewardError, match="all runs share"):
        Agent(mcp={"s": server})


@pytest.mark.parametrize(
    "tool",
    [
        {"command": ["awk", "{print}", "{path}"]},
        {"command": ["python3", "-c", 'print(f"{paths}")', "{path}"], "env": {"FORMAT": "{time} {path}"}},
        {"http": {"url": URL + "/{path}", "headers": {"Id": "{ab2f6c1e-0b7a-4c11-9d2e-5f0c3a7b9e10}"}}},
        {"command": ["jq", "{paths}", "{path}"]},
        {"command": ["find", "{path}", "-exec", "wc", "{}", ";"]},
        {"command": ["git", "show", "{path}^{tree}", "@{upstream}"]},
        {"command": ["sh", "-c", 'echo "${paths}" "$1"', "--", "{path}"], "env": {"FORMAT": "{time} {message}"}},
        {"http": {"url": URL + "/{path}", "json": {"query": "query {user {paths}}"}}},
    ],
)
def test_braces_with_a_meaning_of_their_own_are_left_alone(project, tool):
    definition = load_file(project.write({"t": {**tool, "parameters": {"path": None}}}))
    assert list(advice.warnings(definition)) == []


async def test_gits_numbered_settings_work_and_one_with_a_credential_is_withheld(project, monkeypatch):
    settings = {"http.extraHeader": f"Authorization: Bearer {TOKEN}", "user.name": "Ann"}
    settings[f"url.https://ann:{TOKEN}@example.com/.insteadOf"] = "https://example.com/"
    monkeypatch.setenv("GIT_CONFIG_COUNT", "3")
    for number, (key, value) in enumerate(settings.items()):
        monkeypatch.setenv(f"GIT_CONFIG_KEY_{number}", key)
        monkeypatch.setenv(f"GIT_CONFIG_VALUE_{number}", value)
    result = await project.run({"git": sh("env > seen; git config user.name")}, [call("git"), "Done."])
    assert texts(result) == ["Ann"]
    assert TOKEN not in (project.folder / "seen").read_text()
