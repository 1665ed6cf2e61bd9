"""Claude on Bedrock and Vertex, through the SDK's own clients."""

import base64
import json
import struct
import zlib
from dataclasses import replace

import pytest

from timeward import Agent
from timeward.testkit.streams import AnthropicStream

EVENTS = list(
    filter(None, AnthropicStream().events([{"type": "text", "text": "Hello there."}], "end_turn", {"input_tokens": 5}))
)


def aws_frame(event):
    """AWS's binary event stream."""
    named = {":event-type": "chunk", ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        struct.pack("B", len(k)) + k.encode() + struct.pack(">BH", 7, len(v)) + v.encode() for k, v in named.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(event.partition(b"data: ")[2].strip()).decode()}).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


@pytest.mark.parametrize(
    ("platform", "options", "path", "body"),
    [
        (
            "bedrock",
            {"aws_region": "us-east-1", "aws_access_key": "id", "aws_secret_key": "secret"},
            "/model/claude-x/invoke-with-response-stream",
            b"".join(map(aws_frame, EVENTS)),
        ),
        (
            "vertex",
            {"region": "europe-west1", "project_id": "p", "access_token": "token"},
            "/claude-x:streamRawPredict",
            b"".join(EVENTS),
        ),
    ],
    ids=["bedrock", "vertex"],
)
async def test_a_reply_comes_through_the_platforms_client(service, platform, options, path, body):
    def answer(handler):
        handler.send_response(200)
        handler.end_headers()
        handler.wfile.write(body)

    service.answers = [answer]
    definition = Agent(model=f"{platform}:claude-x", task_timeout_ms="5s").definition
    result = await Agent.of(replace(definition, client_options={platform: {**options, "base_url": service.url}})).run(
        "Hello."
    )
    [request] = service.requests
    assert (result.output, request.path.endswith(path), "authorization" in request.headers) == (
        "Hello there.",
        True,
        True,
    )
    assert json.loads(request.body)["messages"][0]["content"][0]["cache_control"] == {"type": "ephemeral"}
