"""The viewer in front of a gRPC server, for `splatserve view`. It needs no renderer.

It offers only what the page uses. Its token may allow much more, and the page has no login.
"""

import asyncio
import logging
import queue
import signal
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import grpc
from aiohttp import web

from splatserve.budget import MemoryBudget
from splatserve.client.attempts import Attempts
from splatserve.client.connection import Connection
from splatserve.client.endpoint import Endpoint
from splatserve.scene.errors import UnavailableError, quoted
from splatserve.server.calls.admission import Admission
from splatserve.server.calls.call import Call
from splatserve.server.calls.credentials import Credentials
from splatserve.server.calls.fair_loop import FairLoop
from splatserve.server.calls.parsing import Parser
from splatserve.server.config import ANY, ServerConfig
from splatserve.server.web import documents, models
from splatserve.server.web.app import WebApp
from splatserve.server.web.call import WebCall
from splatserve.server.web.live import LiveRoute
from splatserve.server.web.port import WebPort
from splatserve.server.web.routes import Route
from splatserve.v1 import model_service_pb2 as pb2
from splatserve.v1.render_service_pb2 import RenderLiveRequest
from splatserve.wire.transport import host_and_port, is_loopback

_QUEUED_REQUESTS = 16
_QUEUE_POLL_SECONDS = 0.02
_CLOSING_SECONDS = 0.25

_log = logging.getLogger(__name__)


def serve_viewer(
    endpoint: Endpoint, start_model: str, host: str, port: int, on_listening: Callable[[str], None]
) -> None:
    """Serves the page until SIGINT or SIGTERM. `on_listening` is given its URL."""
    host = host.strip("[]")
    # Beyond loopback the page is open to all, by whichever name they reach it.
    config = ServerConfig(host=host, web_hosts=() if is_loopback(host) else (ANY,))
    credentials = Credentials(config.security)

    async def run(relay: _Relay, parser: Parser) -> None:
        admission = Admission(config, credentials.tokens, MemoryBudget(), None)
        live = LiveRoute(parser, relay.get_model, relay.render_live)
        table = [
            Route("GET", "/v1/models", "ListModels", relay.list_models, "A page of the models"),
            Route("GET", "/v1/models/{name}/live", "RenderLive", live.run, "A model's WebSocket"),
        ]
        web_port = WebPort(WebApp(admission, table, config), credentials)
        try:
            address = host_and_port(host, await web_port.start(host, port))
        except (OSError, TypeError) as error:  # A host name that cannot be encoded is a TypeError.
            raise UnavailableError(
                f"cannot listen on {quoted(host)}, port {port}: {error}; "
                "choose another --page-port or --page-host"
            ) from error
        if not is_loopback(host):
            _log.warning("The page has no login: whoever reaches its port sees every model")
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        on_listening(f"http://{address}")
        await stop.wait()
        await asyncio.gather(admission.drain(0), web_port.stop(_CLOSING_SECONDS))

    with (
        closing(Connection(endpoint)) as connection,
        closing(Parser()) as parser,
        asyncio.Runner(loop_factory=FairLoop) as runner,
    ):
        runner.run(run(_Relay(connection, start_model), parser))


class _Relay:
    """It calls over a blocking channel, for the reason that AsyncLiveStream gives."""

    def __init__(self, connection: Connection, start_model: str) -> None:
        self._connection = connection
        self._start_model = start_model

    async def list_models(self, call: WebCall) -> web.Response:
        page = await self._ask("ListModels", models.list_request(call), "")
        document = documents.as_document(page) | {"start_model": self._start_model}
        return web.json_response(document, headers={"Cache-Control": "no-store"})

    async def get_model(self, request: pb2.GetModelRequest, call: Call) -> pb2.GetModelResponse:
        response: pb2.GetModelResponse = await self._ask("GetModel", request, request.name)
        return response

    async def render_live(self, messages: AsyncIterator[RenderLiveRequest], call: Call) -> None:
        """The page's own acknowledgements go through, so that no frames pile up here."""
        requests: queue.SimpleQueue[RenderLiveRequest | None] = queue.SimpleQueue()
        requests.put(await anext(messages))
        assert isinstance(call, WebCall)
        attempt = Attempts(self._connection.endpoint, call.model, None)
        stream = self._connection.rpc("RenderLive", plain=True)(
            iter(requests.get, None), **attempt.options()
        )

        async def pass_requests() -> None:
            async for request in messages:
                requests.put(request)
                while requests.qsize() >= _QUEUED_REQUESTS:
                    await asyncio.sleep(_QUEUE_POLL_SECONDS)

        async def pass_frames() -> None:
            while (response := await _in_thread(next, stream, None)) is not None:
                await call.send(response)

        tasks = [asyncio.create_task(pass_requests()), asyncio.create_task(pass_frames())]
        try:
            await asyncio.gather(*tasks)
        except grpc.RpcError as failure:
            raise attempt.error_for(failure) from None
        finally:
            stream.cancel()
            requests.put(None)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _ask(self, method: str, request: Any, model: str) -> Any:
        """This does not retry, since the page does."""
        attempt = Attempts(self._connection.endpoint, model, None)
        answer = self._connection.rpc(method, plain=True).future(request, **attempt.options())
        try:
            return await _in_thread(answer.result)
        except grpc.RpcError as failure:
            raise attempt.error_for(failure) from None
        finally:
            answer.cancel()


async def _in_thread(wait: Callable[..., Any], *arguments: object) -> Any:
    """Idle streams would use up a shared pool, so each wait has a thread of its own."""
    thread = ThreadPoolExecutor(1, "splatserve-relay")
    try:
        return await asyncio.wrap_future(thread.submit(wait, *arguments))
    finally:
        thread.shutdown(wait=False)
