"""Claude on Bedrock and Vertex, through the SDK's own clients."""

import base64
import json
import os
import struct
import time
import zlib
from dataclasses import replace

import pytest

from timeward import Agent, read_file
from timeward.testkit.streams import AnthropicStream

EVENTS = list(
    filter(None, AnthropicStream().events([{"type": "text", "text": "Hello there."}], "end_turn", {"input_tokens": 5}))
)
OPTIONS = {
    "bedrock": {"aws_region": "us-east-1", "aws_access_key": "id", "aws_secret_key": "secret"},
    "vertex": {"region": "europe-west1", "project_id": "p", "access_token": "token"},
}


def aws_frame(payload, named):
    """One message of AWS's binary event stream."""
    headers = b"".join(
        struct.pack("B", len(k)) + k.encode() + struct.pack(">BH", 7, len(v)) + v.encode()
        for k, v in {**named, ":content-type": "application/json"}.items()
    )
    payload = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


def aws_event(event):
    data = base64.b64encode(event.partition(b"data: ")[2].strip()).decode()
    return aws_frame({"bytes": data}, {":event-type": "chunk", ":message-type": "event"})


def aws_exception(kind):
    return aws_frame({"message": "It cannot be."}, {":exception-type": kind, ":message-type": "exception"})


FRAMES = list(map(aws_event, EVENTS))


def streaming(*pieces):
    """Each piece is bytes to send, or seconds to be silent for."""

    def answer(handler):
        handler.send_response(200)
        handler.end_headers()
        for piece in pieces:
            handler.wfile.write(piece) if isinstance(piece, bytes) else time.sleep(piece)

    return answer


async def ask(service, model, options=None, **keys):
    platform = model.partition(":")[0]
    definition = Agent([read_file], model=model, task_timeout_ms="20s", **keys).definition
    options = {platform: {**(options or OPTIONS[platform]), "base_url": service.url}}
    return await Agent.of(replace(definition, client_options=options)).run("Hello.")


@pytest.mark.parametrize(
    ("platform", "path", "body"),
    [
        ("bedrock", "/model/claude-x/invoke-with-response-stream", FRAMES),
        ("vertex", "/claude-x:streamRawPredict", EVENTS),
    ],
    ids=["bedrock", "vertex"],
)
async def test_a_reply_comes_through_the_platforms_client(service, platform, path, body):
    service.answers = [streaming(*body)]
    result = await ask(service, f"{platform}:claude-x")
    [request] = service.requests
    assert result.output == "Hello there."
    assert request.path.endswith(path)
    assert "authorization" in request.headers
    assert json.loads(request.body)["messages"][0]["content"][0]["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "bedrock-2023-05-31"),
        ("anthropic.claude-sonnet-4-20250514-v1:0", "bedrock-2023-05-31"),
        ("anthropic.claude-3-7-sonnet-20250219-v1:0", "bedrock-2023-05-31"),
        ("global.anthropic.claude-opus-4-7", "2026-10-21"),
        ("global.anthropic.claude-sonnet-5-6", "2026-10-21"),
    ],
)
async def test_bedrock_gets_the_api_version_that_its_model_has_and_streams_arguments(service, name, version):
    service.answers = [streaming(*FRAMES)]
    await ask(service, f"bedrock:{name}")
    body = json.loads(service.requests[0].body)
    assert body["anthropic_version"] == version
    assert body["tools"][0]["eager_input_streaming"] is True


@pytest.mark.parametrize(("silent_after", "failures"), [(1, [None]), (3, ["stalled", None])])
async def test_silence_on_bedrock_is_a_stall_only_within_text(service, silent_after, failures):
    service.answers = [streaming(*FRAMES[:silent_after], 1.5, *FRAMES[silent_after:]), streaming(*FRAMES)]
    result = await ask(service, "bedrock:claude-x", classes={"model": {"stall_timeout_ms": 500}})
    assert [receipt.failure for receipt in result.model_receipts] == failures


@pytest.mark.parametrize(
    ("kind", "failures"),
    [
        ("validationException", ["permanent"]),
        ("throttlingException", ["rate_limited", None]),
        ("modelStreamErrorException", ["unavailable", None]),
    ],
)
async def test_an_exception_in_bedrocks_stream_has_its_own_class(service, kind, failures):
    service.answers = [streaming(aws_exception(kind)), streaming(*FRAMES)]
    result = await ask(service, "bedrock:claude-x")
    assert [receipt.failure for receipt in result.model_receipts] == failures


@pytest.mark.parametrize(
    ("platform", "options"), [("bedrock", {"aws_region": "us-east-1"}), ("vertex", {"region": "r", "project_id": "p"})]
)
async def test_missing_credentials_end_the_run_at_once(service, monkeypatch, tmp_path, platform, options):
    # Neither SDK is to look for them anywhere but in this empty folder.
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "BOTO_CONFIG", "GOOGLE_APPLICATION_CREDENTIALS"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    result = await ask(service, f"{platform}:claude-x", options)
    assert [receipt.failure for receipt in result.model_receipts] == ["permanent"]
    assert "credentials" in result.error
    assert service.requests == []
