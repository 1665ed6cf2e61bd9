"""Two small HTTP servers: a worker's health, and the codec through which the Temporal UI reads encrypted payloads."""

import asyncio
import json
import threading
from collections.abc import Callable, Generator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from google.protobuf import json_format
from temporalio.api.common.v1 import Payloads
from temporalio.converter import PayloadCodec

from ..core.errors import TimewardError

_BODY_BYTES = 64_000_000


class _Handler(BaseHTTPRequestHandler):
    timeout = 10

    def answer(self, status: int, body: str = "", **headers: str) -> None:
        self.send_response(status)
        for name, value in {
            "Content_Type": "application/json",
            "Content_Length": str(len(body.encode())),
            **headers,
        }.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def _listening(host: str, port: int, handler: type[_Handler]) -> Generator[int]:
    try:
        server = ThreadingHTTPServer((host, port), handler)
    except (OSError, OverflowError) as error:
        raise TimewardError(f"cannot listen on {host}:{port} ({error}); choose another port") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextmanager
def health_endpoint(host: str, port: int, status: Callable[[], str]) -> Generator[int]:
    """Answer with 200 while `status` returns "ok", and else with 503. Yields the port."""

    class _Health(_Handler):
        def do_GET(self) -> None:
            now = status()
            self.answer(200 if now == "ok" else 503, json.dumps({"status": now}))

    with _listening(host, port, _Health) as bound:
        yield bound


@contextmanager
def codec_endpoint(port: int, codec: PayloadCodec, origin: str, token: str) -> Generator[int]:
    """Decode payloads for the UI's own pages, on loopback, under a path that other local users cannot guess."""
    allowed = "{0.scheme}://{0.netloc}".format(urlsplit(origin))
    cors = {
        "Access_Control_Allow_Origin": allowed,
        "Access_Control_Allow_Headers": "content-type, x-namespace, authorization",
        "Access_Control_Allow_Credentials": "true",
    }

    class _Codec(_Handler):
        def do_OPTIONS(self) -> None:
            self.answer(200, **cors)

        def do_POST(self) -> None:
            if urlsplit(self.path).path != f"/{token}/decode" or self.headers.get("Origin", allowed) != allowed:
                return self.answer(403)
            try:
                body = self.rfile.read(min(max(0, int(self.headers.get("Content-Length", 0))), _BODY_BYTES))
                payloads = json_format.Parse(body, Payloads(), ignore_unknown_fields=True).payloads
            except ValueError, json_format.ParseError:
                return self.answer(400, **cors)
            return self.answer(
                200, json_format.MessageToJson(Payloads(payloads=asyncio.run(codec.decode(payloads)))), **cors
            )

    with _listening("127.0.0.1", port, _Codec) as bound:
        yield bound
