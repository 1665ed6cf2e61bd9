"""Servers that speak a model API in a way of their own. Each stream here has the shape of some vendor's."""

import json
import socket
import socketserver
import threading
import time
from contextlib import suppress

import pytest

from support import pending, sh
from timeward import Agent, TimewardError
from timeward.activities.models.refusals import refusal_of, refused
from timeward.testkit import ApiError, ScriptedModel, Turn, assert_well_formed, call, thinking

ECHO = {"echo": sh("echo fine", effect="read")}
USAGE = {"choices": [], "usage": {"prompt_tokens": 20, "completion_tokens": 5}}


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def a_call(id="call_1", **more):
    return delta(tool_calls=[{"index": 0, "id": id, "function": {"name": "echo", "arguments": "{}"}, **more}])


def stream(*events, done=True):
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n" * done
    return 200, body, {"Content-Type": "text/event-stream"}


def error(status, body):
    return status, json.dumps(body), {"Content-Type": "application/json"}


ANSWER = stream(delta(content="Done."), delta("stop"), USAGE)
CALLS = stream(a_call(), delta("tool_calls"), USAGE)


async def talk(project, service, *answers, api="openai-chat", tools=ECHO, classes=None, **keys):
    """Run against a server that gives these answers, with no wait between tries."""
    service.answers = list(answers)
    sections = {
        "providers": {"vendor": {"api": api, "base_url": service.url}},
        "classes": {"model": {"failures": {"unavailable": {"backoff_ms": 0, "max_retries": 2}}, **(classes or {})}},
    }
    file = project.write(tools, sections=sections, **{"model": "vendor:m", **keys})
    result = await Agent.from_file(file).run("Do the task.")
    assert_well_formed(result.messages)
    return result


def sent(service, number=-1):
    return json.loads(service.requests[number].body)


def failures(result):
    return [receipt.failure for receipt in result.model_receipts]


@pytest.mark.parametrize(
    ("pieces", "back"),
    [
        ([{"reasoning_content": "ha"}, {"reasoning_content": "ha"}], {"reasoning_content": "haha"}),
        ([{"reasoning_content": ""}], {"reasoning_content": ""}),
        ([{"reasoning": "a", "channel": "x"}, {"reasoning": "b", "channel": "x"}], {"reasoning": "ab", "channel": "x"}),
        (
            [
                {"reasoning_details": [{"type": "t", "text": "a", "signature": "", "format": "f", "index": 0}]},
                {"reasoning_details": [{"type": "t", "text": "b", "format": "f", "index": 0}]},
                {"reasoning_details": [{"type": "t", "signature": "s", "format": "f", "index": 0}]},
                {"reasoning_details": [{"type": "e", "data": "1", "index": 0}, {"type": "e", "data": "2", "index": 0}]},
            ],
            {
                "reasoning_details": [
                    {"type": "t", "text": "ab", "signature": "s", "format": "f", "index": 0},
                    {"type": "e", "data": "1", "index": 0},
                    {"type": "e", "data": "2", "index": 0},
                ]
            },
        ),
        (
            [{"content": [{"type": "thinking", "thinking": [{"type": "text", "text": word}]}]} for word in "ab"],
            {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "ab"}]}]},
        ),
        ([{"never_seen_before": {"state": [1, 2]}}], {"never_seen_before": {"state": [1, 2]}}),
    ],
)
async def test_what_a_server_attaches_to_a_turn_goes_back_to_it(project, service, pieces, back):
    result = await talk(project, service, stream(*(delta(**p) for p in pieces), a_call(), delta("tool_calls")), ANSWER)
    assert sent(service)["messages"][1].items() >= back.items()
    assert [block["type"] for block in result.messages[1]["content"]] == ["tool_use"]


async def test_a_call_goes_back_with_its_own_id_and_fields_even_if_the_id_repeats(project, service):
    signed = {"extra_content": {"google": {"thought_signature": "abc"}}}
    turn = stream(a_call("functions.echo:0", **signed), delta("stop"))
    result = await talk(project, service, turn, turn, ANSWER, history_events=20)
    _, *rest = sent(service)["messages"]
    for asking, answer in (rest[:2], rest[2:]):
        assert asking["tool_calls"][0].items() >= {"id": "functions.echo:0", **signed}.items()
        assert answer["tool_call_id"] == "functions.echo:0"
    assert len({receipt.tool_use_id for receipt in result.receipts}) == 2


@pytest.mark.parametrize(
    "models",
    [
        ["openai-chat:gemini-x", "openai-chat:deepseek-x", "openai-responses:gpt-6", "claude-sonnet-5-6"],
        ["claude-sonnet-5-6", "openai-responses:gpt-6", "openai-responses:gpt-7", "openai-chat:mistral-x"],
    ],
)
async def test_what_one_server_attached_reaches_no_other(project, kit, models):
    asked = []

    def one_turn_each(request):
        asked.append(request["model"])
        if asked.count(request["model"]) == 1:
            return [thinking(f"private to {request['model']}"), call("echo")]
        return "Done." if models[-1].endswith(request["model"]) else ApiError(402)

    result = await project.agent(ECHO, one_turn_each, model=models).run("Go.")
    assert result.output == "Done."
    assert len(result.receipts) == 4
    for request in kit.model.requests:
        others = [name.rpartition(":")[2] for name in models if not name.endswith(request["model"])]
        assert not any(f"private to {other}" in json.dumps(request) for other in others)
    assert all("Missing `reasoning_content`" in problem for problem in kit.model.rejected)


async def test_a_server_that_wants_its_own_marks_on_every_turn_can_take_over(project, kit):
    script = [call("echo"), ApiError(402), call("echo"), "Done."]
    result = await project.agent(ECHO, script, model=["claude-sonnet-5-6", "openai:gemini-x"]).run("Go.")
    assert failures(result) == [None, "permanent", None, None]
    assert len(kit.model.rejected) == 1


@pytest.mark.parametrize("model", ["openai:deepseek-x", "openai:gemini-x", "openai:gpt-6"])
async def test_reasoning_outlasts_compaction_and_a_new_execution(project, kit, model):
    script = [[thinking("hm"), call("echo")]] * 8 + ["Done."]
    tools = {"echo": sh("seq 200", effect="read")}
    result = await project.run(tools, script, model=model, context_tokens=900, history_events=30)
    assert result.output == "Done."
    assert "summary" in [receipt.role for receipt in result.model_receipts]
    assert any(mark in json.dumps(kit.model.requests[-1]) for mark in ('"hm"', "encrypted-"))


async def test_the_responses_api_stores_nothing_and_gets_its_items_back(project, kit):
    script = [[thinking(), "I will look.", call("echo")], "Done."]
    await project.run(ECHO, script, model="openai-responses:m", system="Be brief.", effort="low", max_tokens=99)
    request = kit.model.requests[-1]
    assert request["store"] is False
    assert "previous_response_id" not in request
    assert request.items() >= {"instructions": "Be brief.", "reasoning": {"effort": "low"}}.items()
    assert request["max_output_tokens"] == 99
    assert request["tools"][0]["strict"] is False
    kinds = [item.get("type") for item in request["input"]]
    assert kinds == [None, "reasoning", "message", "function_call", "function_call_output"]


async def test_commentary_keeps_its_phase_and_is_no_part_of_the_answer(project, service):
    def said(text, phase):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return {"type": "message", "id": phase, "role": "assistant", "phase": phase, "content": content}

    output = [said("Let me see.", "commentary"), said("Four.", "final_answer")]
    ending = {"type": "response.completed", "response": {"status": "completed", "output": output}}
    result = await talk(project, service, stream(ending, done=False), api="openai-responses")
    await Agent.from_file("agent.yaml").resume(result.id, "And then?")
    assert result.output == "Four."
    assert sent(service)["input"][1:3] == output


@pytest.mark.parametrize(
    ("variables", "model", "path"),
    [
        ({}, "openai:m", "/responses"),
        ({"OPENAI_BASE_URL": "http://127.0.0.1:9"}, "openai:m", "/chat/completions"),
        ({"OPENAI_BASE_URL": "http://127.0.0.1:9"}, "openai-responses:m", "/responses"),
        ({}, "openai-chat:m", "/chat/completions"),
    ],
)
async def test_the_prefix_and_the_base_url_choose_the_api(service, monkeypatch, variables, model, path):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    service.answers = [401]
    definition = Agent(model=model).definition
    definition.client_options[model.partition(":")[0]] = {"base_url": service.url, "api_key": "key"}
    await Agent.of(definition).run("Go.")
    assert [request.path for request in service.requests] == [path]


@pytest.mark.parametrize(
    "answer",
    [
        stream(delta(content="Done."), USAGE),
        stream(delta(content=[{"type": "text", "text": "Do"}]), delta(content="ne."), delta("STOP")),
        stream(delta(content="Done.", refusal="", tool_calls=None), delta("eos"), done=False),
        error(200, {"choices": [{"message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}]}),
    ],
    ids=["no finish reason", "parts", "no last event", "no stream"],
)
async def test_an_answer_in_an_odd_shape_is_read(project, service, answer):
    result = await talk(project, service, answer)
    assert result.output == "Done."
    assert len(service.requests) == 1


HALF = delta(content="Half a")


@pytest.mark.parametrize(
    ("broken", "failure"),
    [
        (stream(HALF, delta("error")), "unavailable"),
        (stream(HALF, a_call(), delta("insufficient_system_resource"), USAGE), "unavailable"),
        (stream(HALF, delta("a_reason_of_tomorrow"), USAGE), "tool_error"),
        (stream(HALF), "tool_error"),
        (stream(HALF, USAGE, done=False), "unavailable"),
        (stream(HALF, delta("tool_calls")), "tool_error"),
        (stream(HALF, {"error": {"type": "invalid_request_error", "message": "Bad call."}}), "tool_error"),
        (error(400, {"error": {"code": "tool_use_failed", "message": "Bad call."}}), "tool_error"),
        (stream(HALF, {"error": {"code": 502, "message": "Upstream error."}}), "unavailable"),
        (stream(HALF, delta("length"), {"error": {"code": 400, "message": "Token limit reached"}}), None),
        (stream({"choices": [{"delta": 5}]}), "tool_error"),
        (stream(HALF, {"choices": [{"delta": {}, "error": {"code": 502, "message": "Gone."}}]}, USAGE), "unavailable"),
        (stream(HALF, USAGE, {"object": "error", "message": "The engine died.", "code": 500}), "unavailable"),
    ],
)
async def test_a_reply_that_broke_off_gets_another_try_and_its_tokens_count(project, service, broken, failure):
    result = await talk(project, service, broken, ANSWER)
    assert result.output == "Done."
    assert failures(result) == [failure, None]
    assert result.receipts == []


async def test_a_web_page_in_place_of_an_api_is_named_at_once(project, service):
    result = await talk(project, service, (200, "<html></html>", {"Content-Type": "text/html"}))
    assert failures(result) == ["permanent"]
    assert "base URL" in result.error


@pytest.mark.parametrize(
    ("complaint", "gone"),
    [
        ({"detail": [{"type": "extra_forbidden", "loc": ["body", "max_tokens"]}]}, '"max_tokens"'),
        ({"error": {"message": "Unknown parameter: 'stream_options'."}}, "stream_options"),
        ({"error": {"message": "'messages.1' : property 'channel' is unsupported"}}, "channel"),
        ({"message": "Tool call id was call_1 but must be a-z, A-Z, 0-9, with a length of 9."}, "call_1"),
    ],
)
async def test_a_detail_that_a_server_refuses_is_sent_otherwise_from_then_on(project, service, complaint, gone):
    first = stream(delta(channel="x", reasoning="kept"), a_call(), delta("tool_calls"))
    second = stream(a_call("abcdefghi"), delta("tool_calls"))
    result = await talk(project, service, first, error(422, complaint), second, ANSWER, max_tokens=500)
    assert failures(result) == [None, None, None]
    assert [gone in request.body.decode() for request in service.requests[1:]] == [True, False, False]
    assert sent(service)["messages"][1]["reasoning"] == "kept"
    assert 500 in sent(service).values()


@pytest.mark.parametrize(
    ("status", "message", "too_long"),
    [
        (400, "The maximum prompt length is 9000, and this request has 9500 tokens.", True),
        (400, "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).", True),
        (400, "Your input exceeds the context window of this model.", True),
        (400, "Input is too long for requested model.", True),
        (400, "Invalid request: Your request exceeded model token limit: 262144", True),
        (400, "Range of input length should be [1, 30720]", True),
        (400, "Prompt contains 40000 tokens, too large for model with 32768 maximum context length", True),
        (422, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8192.", True),
        (500, "the request exceeds the available context size", True),
        (429, "Request too large for m on tokens per min (TPM): Limit 30000, Requested 45000.", True),
        (429, "Rate limit reached on tokens per min (TPM): Limit 30000, Used 29000, Requested 4000.", False),
        (429, "This request would exceed your rate limit of 30,000 tokens a minute. Reduce the prompt length.", False),
        (429, "Too many tokens, please wait before trying again.", False),
        (400, "max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens", False),
        (400, "Invalid 'tools[0].function.name': string too long.", False),
        (400, "max_tokens exceeds the limit of 8192 tokens", False),
        (400, "Invalid schema for function 'get_context_length'", False),
    ],
)
def test_a_prompt_that_is_too_long_is_told_from_other_errors(status, message, too_long):
    assert (
        refused(refusal_of([{"error": {"type": "invalid_request_error", "message": message}}], status)).overflow
        == too_long
    )


async def test_a_request_over_the_tokens_a_minute_is_compacted(project):
    too_large = ApiError(429, "Request too large: Limit 300, Requested 450.")
    result = await project.run(ECHO, [call("echo"), too_large, "Done."], model="openai:m")
    assert [receipt.role for receipt in result.model_receipts] == ["model", "model", "summary", "model"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("claude-sonnet-5-6", "messages.1.content.0: Invalid `signature` in `thinking` block"),
        ("openai-responses:m", "The encrypted content for item rs_1 could not be verified."),
    ],
)
@pytest.mark.parametrize("times", [1, 2])
async def test_refused_thinking_is_dropped_for_one_more_try(project, kit, model, message, times):
    script = [[thinking("hm"), call("echo")], *[ApiError(400, message)] * times, call("echo"), "Done."]
    result = await project.run(ECHO, script, model=model)
    has_thinking = ['"signature"' in body or "encrypted-" in body for body in map(json.dumps, kit.model.requests)]
    assert has_thinking == [False, True, False, False][: 5 - times]
    assert result.stop_reason == ("end_turn" if times == 1 else "model_error")


@pytest.mark.parametrize(("second", "output"), [("Done.", "Done."), ([], "")])
async def test_an_empty_reply_is_asked_for_once_more_within_its_step(project, kit, second, output):
    result = await project.run({}, [[thinking()], second], max_steps=1)
    assert result.stop_reason == "end_turn"
    assert result.output == output
    assert len(kit.model.requests) == 2


def slowly(before, after, seconds):
    def answer(handler):
        handler.send_response(200)
        handler.end_headers()
        handler.wfile.write(stream(*before, done=False)[1].encode())
        time.sleep(seconds)
        handler.wfile.write(stream(*after)[1].encode())

    return answer


REASONING = {"type": "response.output_item.added", "item": {"type": "reasoning"}}
SAID = {"type": "message", "content": [{"type": "output_text", "text": "Done."}]}


@pytest.mark.parametrize(
    ("api", "before", "after"),
    [
        ("openai-chat", [delta(role="assistant")], [delta("stop", content="Done.")]),
        ("openai-responses", [REASONING], [{"type": "response.completed", "response": {"output": [SAID]}}]),
    ],
)
async def test_a_model_that_works_in_silence_has_not_stalled(project, service, api, before, after):
    result = await talk(project, service, slowly(before, after, 1.5), api=api, classes={"stall_timeout_ms": 400})
    assert failures(result) == [None]


async def test_a_server_that_never_begins_has_stalled(project, service):
    result = await talk(project, service, service.hang, ANSWER, classes={"stall_timeout_ms": 400})
    assert failures(result) == ["stalled", None]


@pytest.mark.parametrize("model", ["claude-sonnet-5-6", "openai:m", "openai-responses:m"])
async def test_killed_attempts_count_towards_the_spend_limit(project, model):
    script = lambda _: Turn("x" * 4000, fault="stall")  # noqa: E731
    sections = {"classes": {"model": {"stall_timeout_ms": 300}}}
    result = await project.run({}, script, model=model, max_total_tokens=1500, sections=sections)
    assert result.stop_reason == "spend_limit"
    assert failures(result) == ["stalled", "stalled"]


@pytest.mark.parametrize("api", ["anthropic", "openai-chat", "openai-responses"])
@pytest.mark.parametrize("key", ["VENDOR_LOGIN", None])
async def test_a_provider_gets_its_own_key_and_nothing_of_anothers(project, service, monkeypatch, api, key):
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "not-yours")
    for name in ("ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "X-Gateway: not-yours\nauthorization: not-yours")
    monkeypatch.setenv("VENDOR_LOGIN", "own-key")
    monkeypatch.setenv("VENDOR_URL", service.url)
    service.answers = [error(401, {"error": {"message": "No such key: own-key"}})]
    provider = {"api": api, "base_url": "${VENDOR_URL}/v9", "key": key, "headers": {"X-Title": "mine"}}
    result = await Agent(providers={"vendor": provider}, model="vendor:m").run("Go.")
    [request] = service.requests
    assert request.path.startswith("/v9/")
    assert "not-yours" not in str(request.headers)
    assert request.headers["authorization"] == ("Bearer own-key" if key else "Bearer none")
    assert request.headers["x-title"] == "mine"
    assert ("own-key" in result.error) == (not key)


async def test_a_providers_key_reaches_no_command_and_is_asked_for_before_the_run(project, monkeypatch):
    providers = {"vendor": {"api": "openai-chat", "base_url": "http://127.0.0.1:9", "key": "VENDOR_LOGIN"}}
    fetched = {"SEEN": {"command": ["sh", "-c", "echo ${VENDOR_LOGIN:-nothing} | tee seen"]}}
    tools = {"env": sh("echo ${VENDOR_LOGIN:-unset} >> seen", secrets=fetched)}
    agent = Agent.from_file(project.write(tools, sections={"providers": providers}, model="vendor:m"))
    with pytest.raises(TimewardError, match="set VENDOR_LOGIN"):
        await agent.run("Go.")
    monkeypatch.setenv("VENDOR_LOGIN", "own-key")
    await agent.exec("env")
    assert project.lines("seen") == ["nothing", "unset"]


async def test_options_and_the_context_differ_by_model(project, kit):
    providers = {"small": {"api": "openai-chat", "base_url": "http://127.0.0.1:9", "key": "UNSET_KEY"}}
    models = ["claude-sonnet-5-6", {"name": "small:m", "effort": "low", "context_tokens": 500}]
    script = [call("echo"), call("echo"), call("echo"), ApiError(402), "Done."]
    tools = {"echo": sh("seq 300", effect="read")}
    result = await project.run(tools, script, model=models, effort="high", sections={"providers": providers})
    assert [(receipt.role, receipt.tool) for receipt in result.model_receipts[-2:]] == [
        ("summary", "small:m"),
        ("model", "small:m"),
    ]
    assert kit.model.requests[0]["output_config"] == {"effort": "high"}
    assert kit.model.requests[-1]["reasoning_effort"] == "low"


async def test_a_task_too_long_for_one_model_goes_to_the_next(project):
    result = await project.run({}, [ApiError(400, "prompt is too long"), "Done."], model=["small", "large"])
    assert [receipt.decision for receipt in result.model_receipts] == ["fallback", "done"]


class _Socks(socketserver.BaseRequestHandler):
    """A SOCKS5 proxy that leads to one port on this host, whatever it is asked for."""

    def handle(self):
        self.request.recv(16)
        self.request.sendall(b"\5\0")
        self.server.asked.append(self.request.recv(300))
        with socket.create_connection(self.server.target) as target:
            self.request.sendall(b"\5\0\0\1\0\0\0\0\0\0")
            threading.Thread(target=self._copy, args=(target, self.request), daemon=True).start()
            self._copy(self.request, target)

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)


@pytest.fixture
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize("model", ["claude-sonnet-5-6", "openai:m"])
def test_a_socks_proxy_is_used(project, no_proxies, model):
    project.prepare({}, ScriptedModel(["Done."]), model=model)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Socks) as proxy:
        proxy.daemon_threads = True
        proxy.asked = []
        proxy.target = ("127.0.0.1", int(project.model.url.rpartition(":")[2]))
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        project.env["ALL_PROXY"] = f"socks5://127.0.0.1:{proxy.server_address[1]}"
        assert project.cli("run", "agent.yaml", "Go.").out == "Done.\n"
        proxy.shutdown()
    assert len(proxy.asked) == 1


@pytest.mark.parametrize(("name", "value"), [("NO_PROXY", "localhost,fd00::/8"), ("all_proxy", "socks://u:pw9@h:1")])
def test_a_proxy_variable_that_cannot_be_read_is_named_in_one_line(project, no_proxies, name, value):
    project.prepare({}, ["Done."], model="claude-sonnet-5-6")
    project.env[name] = value
    [line] = project.cli("run", "agent.yaml", "Go.", code=2).err.splitlines()
    assert name in line
    assert "pw9" not in line


def piece(arguments, id=None, name=None, index=0):
    return delta(tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}])


@pytest.mark.parametrize(
    ("pieces", "made"),
    [
        ([piece('{"n":', "a", "pay"), piece("1}"), piece('{"n": 1}', "a", "pay")], ["1"]),
        ([piece('{"n":', "a", "pay"), piece("1}"), piece('{"n": 1}', "a", "pay", index=1)], ["1"]),
        ([piece("{}", "a", "pay"), piece('{"n":'), piece("1}")], ["1"]),
        ([piece("{}", "a", "pay"), piece('{"n":1}', "a", "pay")], ["1"]),
        ([piece('{"n":', "a", "pay"), piece("1}", "b")], ["1"]),
        ([piece(json.dumps('{"n": 1}'), "a", "pay")], ["1"]),
        ([piece('{"n":1}', "a", "pay"), piece('{"n":1}', "b", "pay")], ["1", "1"]),
        ([piece('{"n":1}', "a", "pay"), piece('{"n":2}', "a", "pay")], ["1", "2"]),
        ([piece('{"n":1}', None, "pay"), piece('{"n":2}', None, "pay")], ["1", "2"]),
    ],
)
async def test_each_call_is_made_once_however_it_is_streamed(project, service, pieces, made):
    tools = {"pay": sh('echo "$1" >> paid', "{n}", parameters={"n": {"type": "integer"}})}
    await talk(project, service, stream(*pieces, delta("tool_calls")), ANSWER, tools=tools)
    assert project.lines("paid") == made


async def test_a_run_never_sends_its_model_to_a_server_that_has_taken_its_providers_name(project, service):
    def agent(url, model):
        providers = {"vendor": {"api": "openai-chat", "base_url": url}}
        tools = {"echo": sh("echo fine", approval="human")}
        return Agent.from_file(project.write(tools, sections={"providers": providers}, model=model))

    service.answers = [CALLS, ANSWER]
    old = agent(f"{service.url}/old", "vendor:m")
    async with old.worker():
        handle = await old.start("Go.")
        await pending(handle)
    new = agent(f"{service.url}/new", "vendor:other")
    async with new.worker():
        await handle.approve()
        assert "a deploy has changed" in (await handle.result()).error
        assert (await new.resume(handle.id)).output == "Done."
    assert [json.loads(request.body)["model"] for request in service.requests] == ["m", "other"]
