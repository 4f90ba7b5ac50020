"""Starting and stopping a server."""

import asyncio
import signal
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc  # type: ignore[import-untyped]
from grpc_reflection.v1alpha import reflection  # type: ignore[import-untyped]

from splatserve.engine.engine import Engine
from splatserve.scene.errors import UnavailableError, quoted
from splatserve.server.render_service import RenderService
from splatserve.v1 import render_service_pb2, render_service_pb2_grpc
from splatserve.wire.transport import MAX_REQUEST_BYTES

_RENDER_SERVICE = render_service_pb2.DESCRIPTOR.services_by_name["RenderService"].full_name

_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    # Otherwise a second server binds the same port, and silently takes half of the connections.
    ("grpc.so_reuseport", 0),
]
_GRACE_SECONDS = 5.0  # container runtimes kill a process ten seconds after SIGTERM


@asynccontextmanager
async def listening(engine: Engine, host: str, port: int) -> AsyncIterator[str]:
    """Serves while the block runs, and yields the address. Port 0 picks a free one.

    An engine has passed its self-check once it exists, so the server is healthy from the start.
    """
    server = grpc.aio.server(options=_OPTIONS)
    render_service_pb2_grpc.add_RenderServiceServicer_to_server(RenderService(engine), server)
    health_service = health.aio.HealthServicer()
    await health_service.set(_RENDER_SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(health_service, server)
    reflection.enable_server_reflection(
        [_RENDER_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    address = _bind(server, host, port)
    await server.start()
    try:
        yield address
    finally:
        await health_service.enter_graceful_shutdown()
        await server.stop(_GRACE_SECONDS)


def serve(engine: Engine, host: str, port: int, on_listening: Callable[[str], None]) -> None:
    """Serves until SIGINT or SIGTERM, then lets the calls in progress finish."""

    async def run() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with listening(engine, host, port) as address:
            on_listening(address)
            await stop.wait()

    asyncio.run(run())


@contextmanager
def serving_in_background(engine: Engine) -> Iterator[str]:
    """Serves from a thread on a free loopback port while the block runs; yields the address."""
    started: Future[Any] = Future()
    stop: Future[None] = Future()

    async def run() -> None:
        async with listening(engine, "127.0.0.1", 0) as address:
            started.set_result(address)
            await asyncio.wrap_future(stop)

    with ThreadPoolExecutor(1, "splatserve-server") as thread:
        ended = thread.submit(asyncio.run, run())
        try:
            wait((started, ended), return_when=FIRST_COMPLETED)
            if ended.done():
                ended.result()  # raises what kept it from starting
            yield started.result()
        finally:
            stop.set_result(None)
    ended.result()


def _bind(server: grpc.aio.Server, host: str, port: int) -> str:
    host = host.strip("[]")
    family, prefix = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    try:
        # gRPC does not tell why it cannot bind, so a plain socket tries first.
        with socket.socket(family) as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind((host, port))
        return f"{prefix}:{server.add_insecure_port(f'{prefix}:{port}')}"
    except (OSError, RuntimeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "gRPC cannot bind it"
        raise UnavailableError(
            f"cannot listen on {quoted(f'{prefix}:{port}')}: {cause}; choose another host or port"
        ) from error
