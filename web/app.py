"""The web server of `timeward ui`: its routes, and who may use them."""

import secrets
import socket
from collections.abc import Awaitable, Callable
from time import time

import uvicorn
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route
from temporalio.service import RPCError

from ..analysis.pages import render_page
from ..client.runs import Runs
from ..client.steering import whoami
from ..core import wire
from ..core.errors import TimewardError
from ..core.terminal import encodable
from .deeds import Deeds, Press
from .needs import find_needs

_LOOPBACK = "127.0.0.1"
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_FORM_FIELDS = 8

Handler = Callable[[Request], Awaitable[Response]]


async def serve_ui(port: int, on_ready: Callable[[str], None]) -> None:
    """Serve on loopback until Ctrl-C or SIGTERM. `on_ready` is given the link, which holds the token."""
    runs = Runs()
    await runs.hosting.connect()
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise TimewardError(f"cannot listen on port {port}: {error.strerror}; choose another with --port") from None
    token = secrets.token_urlsafe(24)
    on_ready(f"http://{_LOOPBACK}:{listener.getsockname()[1]}/{token}/")
    # The access log would hold the token.
    config = uvicorn.Config(_Site(runs, token).app, log_config=None, access_log=False, timeout_graceful_shutdown=2)
    await uvicorn.Server(config).serve([listener])


class _Site:
    """The page, the live reports, and the one address that buttons post to."""

    def __init__(self, runs: Runs, token: str) -> None:
        self._runs = runs
        self._token = token
        self._deeds = Deeds(runs, whoami())
        routes = [
            Route("/{token}/", self._guarded(self._page)),
            Route("/{token}/report", self._guarded(self._report)),
            Route("/{token}/act", self._guarded(self._act), methods=["POST"]),
        ]
        # A name that another site has pointed at loopback is not ours.
        only_loopback = Middleware(TrustedHostMiddleware, allowed_hosts=[_LOOPBACK, "localhost"])
        self.app = Starlette(routes=routes, middleware=[only_loopback])

    def _guarded(self, handler: Handler) -> Handler:
        async def guarded(request: Request) -> Response:
            response = self._refusal(request) or await self._answer(handler, request)
            response.headers.update(_HEADERS)
            return response

        return guarded

    def _refusal(self, request: Request) -> Response | None:
        if not secrets.compare_digest(encodable(request.path_params["token"]).encode(), self._token.encode()):
            return PlainTextResponse("Use the link that `timeward ui` has printed.", 403)
        own = f"http://{request.headers['host']}"
        if request.headers.get("origin", own) != own:
            return PlainTextResponse("Another site has sent this.", 403)
        return None

    async def _answer(self, handler: Handler, request: Request) -> Response:
        try:
            return await handler(request)
        except TimewardError as error:
            return PlainTextResponse(str(error), 404)
        except RPCError as error:
            await (await self._runs.hosting.connect()).revive()
            return PlainTextResponse(f"Temporal did not answer ({error}). Check the server, then reload.", 502)

    async def _page(self, _: Request) -> Response:
        page = render_page(
            "needs.html",
            needs=await find_needs(self._runs),
            deeds=self._deeds.recent,
            by=self._deeds.by,
            link=(await self._runs.hosting.connect()).link,
            now=time() * 1000,
        )
        return HTMLResponse(page)

    async def _report(self, request: Request) -> Response:
        # By its ID alone, so that an address never names a file of this machine.
        record = await self._runs.read(request.query_params.get("run", ""))
        return HTMLResponse(await self._runs.report_of((await self._runs.hosting.connect()).client, record))

    async def _act(self, request: Request) -> Response:
        async with request.form(max_files=0, max_fields=_FORM_FIELDS) as form:
            try:
                press = wire.convert(Press, dict(form))
            except ValidationError:
                return PlainTextResponse("This is not one of the page's forms.", 400)
        await self._deeds.do(press)
        return RedirectResponse("./", 303)
