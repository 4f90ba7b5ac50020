"""Carries HTTP's requests to the routes, and their answers and errors back."""

import asyncio
import hashlib
import mimetypes
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from http import HTTPStatus
from pathlib import Path

from aiohttp import web

from splatserve.scene.errors import InvalidArgumentError, SplatserveError, quoted
from splatserve.server.calls import timeouts
from splatserve.server.calls.admission import Admission
from splatserve.server.calls.fair_loop import on_behalf_of
from splatserve.server.calls.security import Right
from splatserve.server.config import ServerConfig
from splatserve.server.web.call import WebCall
from splatserve.server.web.connection import Connection
from splatserve.server.web.documents import error_response
from splatserve.server.web.live import SocketCall
from splatserve.server.web.openapi import describe
from splatserve.server.web.pictures import SUFFIXES
from splatserve.server.web.routes import Route
from splatserve.server.web.sites import PREFLIGHT_HEADERS, Sites
from splatserve.wire.transport import REQUEST_ID_KEY

PAGE_FOLDER = Path(__file__).with_name("page")
DESCRIPTION_PATH = "/v1/openapi.json"

_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

_BUFFERED_BYTES = 1 << 16  # A socket takes an answer of this size without waiting for its reader.
_PAGE_POLICY = "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; frame-ancestors"


class _NoRouteError(SplatserveError):
    status = "NOT_FOUND"
    reason = "ROUTE_NOT_FOUND"


class WebApp:
    """Making this reads the page's files."""

    def __init__(self, admission: Admission, table: Sequence[Route], config: ServerConfig) -> None:
        self._admission = admission
        self._sites = Sites(config)
        self.application = web.Application(middlewares=[self._unless_unrouted])
        router = self.application.router
        for route in table:
            pattern = route.path.replace("{name}", "{name:[^/]+}")
            pattern = pattern.replace("{suffix}", f"{{suffix:{'|'.join(SUFFIXES)}}}")
            router.add_routes([web.route(route.verb, pattern, partial(self._call, route))])
        files = {DESCRIPTION_PATH: describe(table), **_page_files()}
        for path, content in files.items():
            kind = mimetypes.guess_type(f"{path}index.html" if path.endswith("/") else path)[0]
            tag = hashlib.sha256(content).hexdigest()[:32]
            router.add_get(path, partial(self._file, content, kind, tag))

    async def _call(self, route: Route, request: web.Request) -> web.StreamResponse:
        call = (SocketCall if route.rpc == "RenderLive" else WebCall)(
            route.rpc, request, self._sites
        )
        connection = Connection.of(request)
        connection.is_busy = True
        try:
            return await self._answer(route, call, connection)
        finally:
            connection.is_busy = False
            if call.admitted:
                call.memory.release()

    async def _answer(
        self, route: Route, call: WebCall, connection: Connection
    ) -> web.StreamResponse:
        failure = None
        try:
            with self._admission.admit(call):
                connection.holder = call.caller.party
                connection.is_socket = isinstance(call, SocketCall) and call.can_open
                await asyncio.sleep(0)  # The rest waits for its caller's turn.
                response = await route.answer(call)
        except SplatserveError as error:
            # The copy has no traceback, which would keep the request's data alive.
            failure = type(error)(error.message, error.field)
            response = error_response(failure, call.request_id)
        if isinstance(call, SocketCall) and call.passed_site_check and call.can_open:
            return await call.close(failure)
        assert response is not None
        # The peer's next request may come as soon as this is written, and must find a reader.
        on_behalf_of.set(None)
        response.headers[REQUEST_ID_KEY] = call.request_id
        signed = call.expires_seconds is not None
        response.headers.update(self._sites.response_headers(call.headers, signed=signed))
        if call.admitted and (size_bytes := response.content_length or 0) > _BUFFERED_BYTES:
            call.memory.resize(2 * size_bytes, force=True)
            await _write_in_time(call.request, response)
        return response

    async def _file(
        self, content: bytes, kind: str | None, tag: str, request: web.Request
    ) -> web.Response:
        if (refusal := self._refusal(request)) is not None:
            return refusal
        headers = {
            "ETag": f'"{tag}"',
            "Cache-Control": "no-cache",
            "Content-Security-Policy": f"{_PAGE_POLICY} {self._sites.frame_ancestors}",
            **self._sites.response_headers(request.headers, signed=False),
        }
        if any(held.value == tag for held in request.if_none_match or ()):
            return web.Response(status=HTTPStatus.NOT_MODIFIED, headers=headers)
        return web.Response(body=content, content_type=kind, charset="utf-8", headers=headers)

    @web.middleware
    async def _unless_unrouted(self, request: web.Request, handler: _Handler) -> web.StreamResponse:
        Connection.of(request).begin(request)
        if (miss := request.match_info.http_exception) is None:
            return await handler(request)
        if (refusal := self._refusal(request)) is not None:
            return refusal
        if not isinstance(miss, web.HTTPMethodNotAllowed):
            problem = f"there is nothing at {quoted(request.path)}; see {DESCRIPTION_PATH}"
            response = error_response(_NoRouteError(problem))
        elif request.method == "OPTIONS":
            response = web.Response(status=HTTPStatus.NO_CONTENT, headers=PREFLIGHT_HEADERS)
        else:
            error = InvalidArgumentError(f"this route takes {miss.headers['Allow']}")
            response = error_response(error, code=miss.status)
            response.headers["Allow"] = miss.headers["Allow"]
        response.headers.update(self._sites.response_headers(request.headers, signed=False))
        return response

    def _refusal(self, request: web.Request) -> web.Response | None:
        try:
            self._sites.check(request.headers, guarded=self._admission.tokens.guard(Right.RENDER))
        except SplatserveError as error:
            return error_response(error)
        return None


async def _write_in_time(request: web.Request, response: web.Response) -> None:
    """aiohttp would write after the handler, and wait for a reader without limit."""
    try:
        async with asyncio.timeout(timeouts.UNREAD_SECONDS):
            await response.prepare(request)
            await response.write_eof()
    except (TimeoutError, ConnectionError):
        if request.transport is not None:
            request.transport.abort()


def _page_files() -> dict[str, bytes]:
    """Serves a folder's index.html at the folder's own path."""
    return {
        f"/{path.relative_to(PAGE_FOLDER).as_posix()}".removesuffix("index.html"): path.read_bytes()
        for path in PAGE_FOLDER.rglob("*")
        if path.is_file()
    }
