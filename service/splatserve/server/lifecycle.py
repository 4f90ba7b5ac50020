"""Starting and stopping a server."""

import asyncio
import logging
import os
import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import (
    AsyncExitStack,
    asynccontextmanager,
    closing,
    contextmanager,
    redirect_stderr,
    suppress,
)
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, Protocol

from splatserve.engine.engine import Engine
from splatserve.generators.runtime.watchdog import EXIT_STATUS
from splatserve.scene.errors import UnavailableError, quoted
from splatserve.scene.foreground import in_front
from splatserve.server.calls import metrics
from splatserve.server.calls.credentials import Credentials
from splatserve.server.calls.security import exposure_warning
from splatserve.server.calls.services import Services
from splatserve.server.config import ServerConfig
from splatserve.server.garbage import collect_in_lulls
from splatserve.server.grpc.loop import GrpcLoop
from splatserve.server.grpc.port import GrpcPort
from splatserve.server.logs import PrintedLines, configure_logging
from splatserve.server.priority import LoopPriority
from splatserve.server.probes.port import serving_probes
from splatserve.server.probes.pulse import Pulse
from splatserve.wire.transport import host_and_port

_FAULT_POLL_SECONDS = 0.25
_FAULT_GRACE_SECONDS = 1.0  # Health watchers and failed calls get their answers in this time.
_LAST_WORDS_SECONDS = 0.25  # The calls that outlast the grace period get their status in this.
_CLOSING_SECONDS = 1.5  # The engine's threads have this long, once no call can use their work.
_SWITCH_SECONDS = 0.0001

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Addresses:
    grpc: str
    http: str | None
    web: str | None  # This is a URL, since it may be http or https.


class _Port(Protocol):
    async def start(self, host: str, port: int) -> int: ...

    async def stop(self, grace_seconds: float) -> None: ...


@asynccontextmanager
async def listening(
    engine: Engine, config: ServerConfig, credentials: Credentials
) -> AsyncIterator[Addresses]:
    """Serves while the block runs. Then it turns readiness off, and lets calls finish.

    An engine has passed its self-check once it exists, so the server is ready from the start.
    """
    loop, services = asyncio.get_running_loop(), Services(engine, config, credentials.tokens)
    engine.observe_frames(metrics.frame_made)
    host, ready = config.host.strip("[]"), threading.Event()
    earlier_tasks = asyncio.all_tasks()

    def on_reload() -> None:
        loop.call_soon_threadsafe(services.admission.replace_tokens, credentials.tokens)

    async def stop() -> None:
        ready.clear()
        grace_seconds = _FAULT_GRACE_SECONDS if engine.fault() else config.grace_seconds
        await asyncio.gather(
            services.admission.drain(grace_seconds),
            *(port.stop(grace_seconds + _LAST_WORDS_SECONDS) for port in ports),
        )
        # gRPC logs a traceback for each of its tasks that the closing loop has to cancel.
        if unfinished := asyncio.all_tasks() - earlier_tasks:
            await asyncio.wait(unfinished, timeout=_LAST_WORDS_SECONDS)

    async def open_port(port: _Port, number: int) -> str:
        with _explaining_bind(host, number):
            address = host_and_port(host, await port.start(host, number))
        ports.append(port)
        return address

    ports: list[_Port] = []
    async with AsyncExitStack() as stack:
        stack.callback(services.close)
        stack.enter_context(credentials.following(on_reload))
        pulse, http_address = stack.enter_context(Pulse()), None
        if config.http_port is not None:
            with _explaining_bind(host, config.http_port):
                reports = {"/metrics": partial(metrics.exposition, engine)}
                http = serving_probes(
                    host, config.http_port, _checks(engine, pulse, ready), reports
                )
                http_address = host_and_port(host, stack.enter_context(http))
        grpc_port = stack.enter_context(closing(GrpcPort(services, credentials, config)))
        stack.push_async_callback(stop)
        grpc_address = await open_port(grpc_port, config.port)
        web_url = None
        if config.web_port is not None:
            # aiohttp is slow to import, so only a server that uses it pays for that.
            from splatserve.server.web.app import WebApp
            from splatserve.server.web.port import WebPort
            from splatserve.server.web.routes import routes

            web = WebPort(WebApp(services.admission, routes(services, config), config), credentials)
            scheme = "http" if credentials.tls is None else "https"
            web_url = f"{scheme}://{await open_port(web, config.web_port)}"
        ready.set()
        yield Addresses(grpc_address, http_address, web_url)


def serve(engine: Engine, config: ServerConfig, on_listening: Callable[[Addresses], None]) -> None:
    """Serves until SIGINT or SIGTERM, lets the calls in progress finish, and closes the engine.

    SIGHUP reloads tokens and certificates. This is for a program's main thread, since it sets up
    the log and may end the process.
    """
    configure_logging(config.log_format, config.log_level)
    if warning := exposure_warning(config.security, config.host):
        _log.warning("%s", warning)
    credentials = Credentials(config.security)
    # While a thread converts a large request, the loop waits this long whenever it needs the GIL.
    sys.setswitchinterval(_SWITCH_SECONDS)

    async def run() -> str | None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, credentials.ask_to_reload)
        async with listening(engine, config, credentials) as addresses:
            collecting = asyncio.create_task(collect_in_lulls())
            priority = LoopPriority()
            on_listening(addresses)
            while not (fault := engine.fault()) and not stop.is_set():
                priority.lower_new_threads()
                with suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), _FAULT_POLL_SECONDS)
            collecting.cancel()
            if fault:
                _log.critical("Exiting, so as to be restarted: %s", fault)
            else:
                _log.info("Stopping; calls in progress have %g s to finish", config.grace_seconds)
        return fault

    loop = GrpcLoop()
    with redirect_stderr(PrintedLines()), asyncio.Runner(loop_factory=lambda: loop) as runner:
        with in_front(loop.is_busy):
            fault = runner.run(run())
        if fault:
            _exit_now(EXIT_STATUS)  # An orderly exit would wait for the device.
        # Nothing can interrupt a load or a frame, and nobody waits for either any more.
        impatience = threading.Timer(_CLOSING_SECONDS, _exit_now, [0])
        impatience.start()
    engine.close()
    impatience.cancel()


@contextmanager
def serving_in_background(engine: Engine, config: ServerConfig | None = None) -> Iterator[str]:
    """Serves from a thread, by default on a free loopback port, and yields the gRPC address."""
    with listening_in_background(engine, config or ServerConfig(port=0)) as addresses:
        yield addresses.grpc


@contextmanager
def listening_in_background(engine: Engine, config: ServerConfig) -> Iterator[Addresses]:
    credentials = Credentials(config.security)
    started: Future[Any] = Future()
    stop: Future[None] = Future()

    async def run() -> None:
        async with listening(engine, config, credentials) as addresses:
            started.set_result(addresses)
            await asyncio.wrap_future(stop)

    def run_loop() -> None:
        with asyncio.Runner(loop_factory=GrpcLoop) as runner:
            runner.run(run())

    with ThreadPoolExecutor(1, "splatserve-server") as thread:
        ended = thread.submit(run_loop)
        try:
            wait((started, ended), return_when=FIRST_COMPLETED)
            if ended.done():
                ended.result()  # raises what kept it from starting
            yield started.result()
        finally:
            stop.set_result(None)
    ended.result()


def _checks(engine: Engine, pulse: Pulse, ready: threading.Event) -> dict[str, Callable[[], bool]]:
    def is_live() -> bool:
        return not engine.fault() and not pulse.stalled

    return {"/livez": is_live, "/readyz": lambda: ready.is_set() and is_live()}


@contextmanager
def _explaining_bind(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "gRPC cannot bind it"
        raise UnavailableError(
            f"cannot listen on {quoted(host_and_port(host, port))}: {cause}; "
            "choose another host or port"
        ) from error


def _exit_now(status: int) -> NoReturn:
    logging.shutdown()
    os._exit(status)
