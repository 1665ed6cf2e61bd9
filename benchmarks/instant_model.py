"""A model that answers at once with one call a step, in Anthropic's API and both of OpenAI's.

It searches a request instead of parsing it, so that a long conversation costs it next to nothing. The test kit's
model checks every message, and would be most of what a long run measures.
"""

import json
import re
import sys
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

from timeward.testkit.streams import AnthropicStream, ChatStream, ResponsesStream

_CALL = b"call_bench_"
_STREAMS = {"completions": ChatStream, "responses": ResponsesStream}


@dataclass
class Plan:
    """One run. `arguments` gets the step's number under `step`, if it has that key."""

    steps: int
    arguments: dict
    tool: str = "work"
    faulty: bool = False
    tokens: int = 0
    """If set, each reply begins with this many words, which take `seconds`."""
    seconds: float = 0
    name: str = field(default_factory=lambda: f"bench-{uuid4().hex[:10]}")
    asked_at: dict = field(default_factory=dict)
    """By steps done, when the model was first asked."""
    compactions: int = 0
    broken_prefixes: int = 0
    """Requests that did not begin with the one before, though no compaction lay between."""
    _last: bytes = b""

    @property
    def task(self):
        return f"run={self.name} steps={self.steps}{' faulty' * self.faulty}"

    @property
    def reached(self):
        return max(self.asked_at, default=0)

    def reply_to(self, body):
        if b'"<record>\\n' in body[:1000]:
            self.compactions, self._last = self.compactions + 1, b""
            return {"type": "text", "text": "A summary."}
        done = int(body[at + len(_CALL) : at + len(_CALL) + 6]) if (at := body.rfind(_CALL)) >= 0 else 0
        self.asked_at.setdefault(done, time.perf_counter())
        self.broken_prefixes += not body.startswith(memoryview(self._last)[:-2])
        self._last = body if done < self.steps else b""
        if done >= self.steps:
            return {"type": "text", "text": "Done."}
        arguments = {key: done + 1 if key == "step" else value for key, value in self.arguments.items()}
        return {"type": "tool_use", "id": f"{_CALL.decode()}{done + 1:06}", "name": self.tool, "input": arguments}


class InstantModel(ThreadingHTTPServer):
    request_queue_size = 2048

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.plans = f"http://127.0.0.1:{self.server_port}", {}
        self.env = {"ANTHROPIC_BASE_URL": self.url, "OPENAI_BASE_URL": f"{self.url}/v1"}
        self.env |= {"ANTHROPIC_API_KEY": "instant-model-key", "OPENAI_API_KEY": "instant-model-key"}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request, client_address):
        """A client that has gone is no error of the model's."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def plan(self, *fields, **more):
        plan = Plan(*fields, **more)
        self.plans[plan.name] = plan
        return plan


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_GET(self):
        """For an HTTP tool."""
        self._send("text/plain", uuid4().hex.encode())

    def do_POST(self):
        if len(body := self.rfile.read(size := int(self.headers["Content-Length"]))) < size:
            raise ConnectionResetError
        plan = self.server.plans[re.search(rb"run=([\w-]+)", body)[1].decode()]
        block = plan.reply_to(body)
        words = [{"type": "text", "text": "word " * plan.tokens}] if plan.tokens else []
        usage = {"input_tokens": len(body) // 4, "output_tokens": 20}
        stop = "tool_use" if block["type"] == "tool_use" else "end_turn"
        if re.search(rb'"stream": ?true', body[:2000] + body[-2000:]):
            stream = _STREAMS.get(self.path.rpartition("/")[2], AnthropicStream)()
            if words:
                return self._stream_slowly(plan, stream.events([{"type": "text", "text": "word"}, block], stop, usage))
            return self._send("text/event-stream", b"".join(filter(None, stream.events([block], stop, usage))))
        time.sleep(plan.seconds)
        if "/responses" in self.path:
            return self._send("application/json", json.dumps(_response(block, usage)).encode())
        message = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant", "model": "instant"}
        message |= {"content": [*words, block], "stop_reason": stop, "usage": usage}
        return self._send("application/json", json.dumps(message).encode())

    def _stream_slowly(self, plan, events):
        """Send the first piece of text once for each token, in a chunk of its own."""
        events = list(events)
        first = events.index(None) - 1
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        began = time.monotonic()
        chunks = [b"".join(events[:first]), *[events[first]] * plan.tokens, b"".join(filter(None, events[first + 1 :]))]
        for number, chunk in enumerate(chunks):
            time.sleep(max(0, began + plan.seconds * number / len(chunks) - time.monotonic()))
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            self.wfile.flush()
        self.wfile.write(b"0\r\n\r\n")

    def _send(self, kind, body):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _response(block, usage):
    if block["type"] == "tool_use":
        item = {"type": "function_call", "call_id": block["id"], "name": block["name"]}
        item["arguments"] = json.dumps(block["input"])
    else:
        content = [{"type": "output_text", "text": block["text"], "annotations": []}]
        item = {"type": "message", "role": "assistant", "content": content}
    details = {"input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0}}
    details |= {"output_tokens_details": {"reasoning_tokens": 0}, "total_tokens": sum(usage.values())}
    return {
        "id": f"resp_{uuid4().hex}",
        "object": "response",
        "created_at": 0,
        "model": "instant",
        "status": "completed",
        "output": [{**item, "id": f"item_{uuid4().hex}", "status": "completed"}],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {**usage, **details},
    }
