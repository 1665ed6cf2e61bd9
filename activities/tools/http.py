"""Tools that are an HTTP request."""

import logging
import time
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx2

from ...config.schema import HttpSection
from ...core.classify import by_status, retry_after
from ...core.errors import DeniedError, InvalidInputError
from ...core.outcome import Json, Outcome
from ...core.template import context_values, fill_header, fill_json, fill_url, placeholders
from ..capture import Capture
from ..endings import raised
from ..ladder import within_budget
from .work import Work

_BODY_BYTES = 16_000_000
_REDIRECTS = 5
_calling = ContextVar("calling", default=False)
# httpx logs each URL, and a tool's may hold a secret.
logging.getLogger("httpx2").addFilter(lambda _: not _calling.get())


class Requests:
    """The runner of `http` tools."""

    @cached_property
    def _client(self) -> httpx2.AsyncClient:
        no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
        return httpx2.AsyncClient(timeout=None, cookies=no_cookies, limits=httpx2.Limits(max_keepalive_connections=20))

    async def close(self) -> None:
        if "_client" in vars(self):
            await self._client.aclose()

    async def run(self, work: Work) -> Outcome:
        assert work.tool.section.http
        request = self._request(work, work.tool.section.http)
        capture = Capture(work.output_rules)
        try:
            return await within_budget(work.running, lambda: self._exchange(work, request, capture), capture.tail)
        finally:
            capture.discard()

    def _request(self, work: Work, http: HttpSection) -> httpx2.Request:
        values: Json = {**work.arguments, **{name: value.strip() for name, value in work.secrets.items()}}
        values |= context_values([http.url, http.headers, http.body], work.run_context)
        variables = {name: value for name, value in work.variables.items() if name not in work.arguments}
        headers = httpx2.Headers({"Idempotency-Key": work.running.attempt.key, "Accept-Encoding": "identity"})
        headers.update({name: fill_header(value, values, variables).encode() for name, value in http.headers.items()})  # pyright: ignore[reportArgumentType]
        body = fill_json(http.body, values)
        placed = placeholders(" ".join((http.url, *http.headers.values())), values)
        rest = {name: value for name, value in work.arguments.items() if name not in placed and body is None}
        try:
            url = httpx2.URL(fill_url(http.url, values, variables))
            if url.scheme not in ("http", "https") or not url.host:
                raise DeniedError("It did not run: a variable has made its URL one that is not http:// or https://.")
            if rest and http.method in ("POST", "PUT", "PATCH"):
                body = rest
            elif rest:
                url = url.copy_merge_params({name: value for name, value in rest.items() if value is not None})
        except httpx2.InvalidURL as error:
            raise InvalidInputError(f"The arguments do not make a valid URL: {error}") from None
        return self._client.build_request(http.method, url, headers=headers, json=body)

    async def _exchange(self, work: Work, request: httpx2.Request, capture: Capture) -> Outcome:
        _calling.set(True)
        first = request
        outcome = Outcome("It was redirected too often.", "tool_error")
        try:
            for _ in range(_REDIRECTS + 1):
                response = await self._client.send(request, stream=True)
                try:
                    if not response.next_request:
                        outcome = await _read(work, response, capture)
                        break
                finally:
                    await response.aclose()
                request = response.next_request
                if _origin(request.url) != _origin(first.url):
                    if request.method not in ("GET", "HEAD"):
                        return Outcome("It was redirected to another host, where its body is not sent.", "tool_error")
                    request = self._client.build_request(request.method, request.url)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            outcome = replace(raised(error, work.output_rules), tail="")
        # A redirect to a GET is how a server says that it took the write.
        return replace(outcome, unknown=True) if request.method != first.method and not outcome.ok else outcome


def _origin(url: httpx2.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


async def _read(work: Work, response: httpx2.Response, capture: Capture) -> Outcome:
    note = ""
    work.running.progress()
    async for text in response.aiter_text():
        work.running.progress()
        capture.feed(text.encode(errors="replace"))
        if capture.total > _BODY_BYTES:
            note = "\n[The body goes on past 16 MB, which was not read.]"
            break
    text = capture.text() + note
    status = response.status_code
    if response.is_success:
        return Outcome(text or f"HTTP {status}", status=status)
    return by_status(status, f"HTTP {status}\n{text}".strip(), retry_after(response.headers, time.time()))
