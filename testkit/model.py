"""A local HTTP server that speaks Anthropic's and OpenAI's APIs from a script, and rejects what they reject."""

import itertools
import json
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from ..core.messages import CHARS_PER_TOKEN, IMAGE_TOKENS
from ..core.outcome import Json
from .rules import anthropic_problems, chat_problems, responses_problems, signature
from .script import ApiError, Line, Script, Turn
from .streams import AnthropicStream, ChatStream, ResponsesStream, Stream
from .vendors import ChatVendor

_REQUEST_BYTES = 32_000_000
_KEEP_ALIVE_S = 0.1
_BASE64 = re.compile(rb'(?:;base64,|"data": ?")[A-Za-z0-9+/=]{60,}')
_RULES = {AnthropicStream: anthropic_problems, ChatStream: chat_problems, ResponsesStream: responses_problems}


class ScriptedModel:
    """Use it in a `with` block. `requests` has the body of each request, and `rejected` what was wrong with any.

    Requests to summarise for compaction take no line of the script: they get `summary`. A prompt over
    `context_tokens` is refused as too long.
    """

    def __init__(
        self, script: Script, *, summary: Line = "A summary of the earlier steps.", context_tokens: int | None = None
    ) -> None:
        self.requests: list[Json] = []
        self.rejected: list[str] = []
        self.keeps_requests = True
        self.closed = threading.Event()
        lines = iter(() if callable(script) else script)
        self._next: Callable[[Json], Line] = (
            script if callable(script) else lambda _: next(lines, ApiError(400, "the script has no more replies"))
        )
        self._summary = summary
        self._context_tokens = context_tokens
        self._ids = itertools.count(1)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    @property
    def env(self) -> dict[str, str]:
        """The variables that point another process at this model."""
        urls = {"ANTHROPIC_BASE_URL": self.url, "OPENAI_BASE_URL": f"{self.url}/v1"}
        return {**urls, "ANTHROPIC_API_KEY": "scripted-model-key", "OPENAI_API_KEY": "scripted-model-key"}

    @property
    def client_options(self) -> Json:
        """By provider, what points its SDK's client at this model."""
        key = "scripted-model-key"
        for_openai = {"base_url": f"{self.url}/v1", "api_key": key}
        for_anthropic = {"base_url": self.url, "api_key": key}
        return {"anthropic": for_anthropic} | dict.fromkeys(("openai", "openai-chat", "openai-responses"), for_openai)

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()

    def reply_to(
        self, body: bytes, request: Json, stream: Stream
    ) -> ApiError | tuple[Turn, list[Json], dict[str, int]]:
        if len(body) > _REQUEST_BYTES:
            return ApiError(413, "the request is too large", "request_too_large")
        openai = not isinstance(stream, AnthropicStream)
        text, media = _BASE64.subn(b"", body)
        tokens = len(text) // CHARS_PER_TOKEN + media * IMAGE_TOKENS
        if self.keeps_requests:
            self.requests.append(request)
        if problem := next(_RULES[type(stream)](request), None):
            self.rejected.append(problem)
            return ApiError(400, problem, "invalid_request_error")
        if self._context_tokens and tokens > self._context_tokens:
            message = f"prompt is too long: {tokens} tokens > {self._context_tokens} maximum"
            return ApiError(400, message, "invalid_request_error", "context_length_exceeded" if openai else None)
        summarising = len(request.get("messages") or request["input"]) == 1 and b'"<record>\\n' in body[:1000]
        try:
            line: Any = self._summary if summarising else self._next(request)
        except Exception as error:
            # A dropped connection would be retried for as long as the task has time.
            line = ApiError(400, f"the script raised {error!r}")
        if isinstance(line, ApiError):
            return line
        turn = line if isinstance(line, Turn) else Turn(line)
        blocks = turn.blocks
        for block in blocks:
            if block["type"] == "tool_use":
                block.setdefault("id", f"toolu_{next(self._ids)}")
            elif block["type"] == "thinking" and not openai:
                block.setdefault("signature", signature(request, request["messages"], block["thinking"]))
        return (
            turn,
            blocks,
            {"input_tokens": tokens, "output_tokens": len(str(blocks)) // CHARS_PER_TOKEN, **(turn.usage or {})},
        )


def _stream_for(path: str, request: Json) -> Stream:
    if path.endswith("/chat/completions"):
        return ChatStream(ChatVendor(request["model"]))
    if path.endswith("/responses"):
        return ResponsesStream(request["model"], encrypts="reasoning.encrypted_content" in request.get("include", ()))
    return AnthropicStream()


class _Server(ThreadingHTTPServer):
    model: ScriptedModel
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1
    server: _Server  # pyright: ignore[reportIncompatibleVariableOverride]

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def finish(self) -> None:
        with suppress(ConnectionError):
            super().finish()

    def do_POST(self) -> None:
        size = int(self.headers["Content-Length"])
        if len(body := self.rfile.read(size)) < size:
            raise ConnectionResetError
        request = json.loads(body)
        stream = _stream_for(self.path, request)
        reply = self.server.model.reply_to(body, request, stream)
        if isinstance(reply, ApiError):
            body = json.dumps(stream.error(reply)).encode()
            self._begin(
                reply.status, {**reply.headers, "Content-Type": "application/json", "Content-Length": str(len(body))}
            )
            self.wfile.write(body)
            return
        turn, blocks, usage = reply
        stop = turn.stop_reason or ("tool_use" if any(block["type"] == "tool_use" for block in blocks) else "end_turn")
        self._begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for data in self._played(turn, stream, stream.events(blocks, stop, usage)):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def _played(self, turn: Turn, stream: Stream, events: Iterator[bytes | None]) -> Iterator[bytes]:
        for event in events:
            if event:
                yield event
                continue
            until = time.monotonic() + (1e9 if turn.fault == "stall" else turn.pause)
            while (left := until - time.monotonic()) > 0:
                self.wfile.flush()
                if self.server.model.closed.wait(min(left, _KEEP_ALIVE_S)):
                    raise ConnectionResetError
                yield stream.keep_alive
            if turn.fault == "break":
                self.wfile.flush()
                raise ConnectionResetError
            if turn.fault == "error":
                yield stream.encode(stream.error(ApiError(529, "Overloaded", "overloaded_error")))
            if turn.fault:
                return

    def _begin(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass
