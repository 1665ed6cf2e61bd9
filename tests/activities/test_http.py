import json
import logging
import time

import pytest

from support import QUICK, Service, story, texts
from timeward.testkit import call
from timeward.worker.server import free_ports


def api(service, path="/", method="POST", http=None, **keys):
    return {"api": {"class": "api_call", "http": {"method": method, "url": service.url + path, **(http or {})}, **keys}}


async def once(project, tools, **arguments):
    return await project.run(tools, [call("api", **arguments), "Done."])


@pytest.mark.parametrize(
    ("status", "failure", "unknown", "requests"),
    [
        (429, "rate_limited", False, 4),
        (503, "unavailable", False, 4),
        (529, "unavailable", False, 4),
        (502, "unavailable", True, 1),
        (504, "unavailable", True, 1),
        (500, "tool_error", True, 1),
        (404, "tool_error", False, 1),
        (401, "permanent", False, 1),
    ],
)
async def test_a_status_decides_the_class_and_whether_a_write_is_repeated(
    project, service, status, failure, unknown, requests
):
    service.answers = [(status, "the reason", {"Retry-After": "0"})]
    result = await once(project, api(service))
    assert (result.receipts[0].failure, result.receipts[0].outcome_unknown, len(service.requests)) == (
        failure,
        unknown,
        requests,
    )
    assert len({request.headers["idempotency-key"] for request in service.requests}) == 1
    assert "the reason" in texts(result)[0]


async def test_a_payment_that_times_out_after_the_server_took_it_is_sent_once(project, service):
    service.answers = [service.hang]
    result = await once(project, api(service, timeout="500ms"))
    assert (story(result), len(service.requests), "may have happened" in texts(result)[0]) == (
        [("api", "timeout", "report")],
        1,
        True,
    )


async def test_a_refused_connection_is_retried_and_a_lost_one_is_not(project, service):
    closed = {"api": {"class": "api_call", "http": {"method": "POST", "url": f"http://127.0.0.1:{free_ports(0)[0]}/"}}}
    assert [r.decision for r in (await once(project, closed)).receipts] == ["retry"] * 3 + ["report"]
    service.answers = [lambda handler: None]
    assert story(await once(project, api(service))) == [("api", "unavailable", "report")]


@pytest.mark.parametrize(("chunk", "pause", "failure"), [(b".", 0.05, "timeout"), (b"." * 1_000_000, 0, None)])
async def test_a_body_that_never_ends_is_bounded_in_time_and_size(project, service, chunk, pause, failure):
    def endless(handler):
        handler.send_response(200)
        handler.end_headers()
        while True:
            handler.wfile.write(chunk)
            time.sleep(pause)

    service.answers = [endless]
    result = await once(project, api(service, method="GET", **(QUICK if pause else {})))
    assert (result.receipts[0].failure, len(texts(result)[0]) < 31_000) == (failure, True)


async def test_arguments_are_escaped_for_where_they_land(project, service):
    http = {"headers": {"X-Note": "{text}"}, "json": {"note": "say {text}", "count": "{count}"}}
    tools = api(service, "/items/{text}?q={text}", http=http, parameters={"text": None, "count": {"type": "integer"}})
    await once(project, tools, text='a/b?c#d&e="é', count=2)
    [request] = service.requests
    escaped = "a%2Fb%3Fc%23d%26e%3D%22%C3%A9"
    assert (request.path, json.loads(request.body)) == (
        f"/items/{escaped}?q={escaped}",
        {"note": 'say a/b?c#d&e="é', "count": 2},
    )
    for text in ("..", "../admin", "a\r\nX-Admin: 1"):
        assert story(await once(project, tools, text=text, count=2)) == [("api", "invalid_input", "report")]
    assert len(service.requests) == 1


async def test_a_secret_follows_no_redirect_to_another_host_and_reaches_no_log(project, service, monkeypatch, caplog):
    monkeypatch.setenv("SHOP_TOKEN", "opensesame")
    caplog.set_level(logging.INFO)
    with Service() as other:
        service.answers = [(302, "", {"Location": "/moved", "Set-Cookie": "a=b"}), (302, "", {"Location": other.url})]
        http = {"headers": {"X-Token": "{SHOP_TOKEN}"}}
        result = await once(project, api(service, "/?t={SHOP_TOKEN}", "GET", http, secrets={"SHOP_TOKEN": "env"}))
    assert [request.headers.get("x-token") for request in (*service.requests, *other.requests)] == [
        "opensesame",
        "opensesame",
        None,
    ]
    assert (result.receipts[0].result, "cookie" in service.requests[1].headers, "opensesame" in caplog.text) == (
        "ok",
        False,
        False,
    )


async def test_arguments_that_are_not_placed_become_the_query_unless_no_url_can_hold_them(project, service):
    tools = api(service, "/find?v=1", "GET", parameters={"q": None, "page": {"default": None}})
    result = await project.run(tools, [call("api", q="a&b"), call("api", q="a" * 70_000), "Done."])
    assert ([r.path for r in service.requests], result.receipts[1].failure) == (["/find?v=1&q=a%26b"], "invalid_input")
