"""The web port."""

import asyncio
import logging
import resource
import socket
from collections import Counter
from contextlib import suppress
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError

from splatserve.server.calls.credentials import Credentials
from splatserve.server.web.app import WebApp
from splatserve.server.web.connection import Connection

MAX_CONNECTIONS = 4_096
KEEPALIVE_SECONDS = 75.0  # This outlasts the minute for which load balancers keep a connection.

_HANDSHAKE_SECONDS = 10.0
_BACKLOG = 1_024
_READ_BUFFER_BYTES = 1 << 16
_MOST_HEADERS = 64
_ACCEPT_PAUSE_SECONDS = 0.1

_log = logging.getLogger(__name__)
_log.addFilter(lambda record: not isinstance((record.exc_info or (0, 0))[1], HttpProcessingError))


class WebPort:
    """This accepts connections itself, to limit them and to give each the newest certificates."""

    def __init__(self, app: WebApp, credentials: Credentials) -> None:
        self._credentials = credentials
        self._runner = web.AppRunner(
            app.application,
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            logger=_log,
            keepalive_timeout=KEEPALIVE_SECONDS,
            read_bufsize=_READ_BUFFER_BYTES,
            max_headers=_MOST_HEADERS,
            shutdown_timeout=_ACCEPT_PAUSE_SECONDS,
        )
        self._connections: dict[socket.socket, Connection] = {}  # The oldest is first.
        self._buffer = Connection.new_buffer()
        self._tasks: set[asyncio.Task[None]] = set()
        # Half of the open files are left to gRPC and to models.
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._capacity = MAX_CONNECTIONS if files < 0 else min(MAX_CONNECTIONS, files // 2)

    async def start(self, host: str, port: int) -> int:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
        self._listener.setblocking(False)
        await self._runner.setup()
        self._tasks.add(asyncio.create_task(self._accept()))
        return int(self._listener.getsockname()[1])

    async def stop(self, grace_seconds: float) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        self._listener.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(grace_seconds):
                while any(each.is_busy for each in self._connections.values()):
                    await asyncio.sleep(_ACCEPT_PAUSE_SECONDS)
        await self._runner.cleanup()

    async def _accept(self) -> None:
        loop, server = asyncio.get_running_loop(), self._runner.server
        assert server is not None
        while True:
            await asyncio.sleep(0)  # A flood of connections would otherwise keep the loop.
            try:
                connection, peer = await loop.sock_accept(self._listener)
            except OSError:  # The process is out of files, or the peer has already left.
                await asyncio.sleep(_ACCEPT_PAUSE_SECONDS)
                continue
            if not self._make_room():
                connection.close()
                continue
            forget = partial(self._connections.pop, connection, None)
            protocol = Connection(server(), peer[0], self._buffer, forget)
            self._connections[connection] = protocol
            task = loop.create_task(self._open(connection, protocol))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _open(self, connection: socket.socket, protocol: Connection) -> None:
        tls = self._credentials.tls
        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: protocol,
                connection,
                ssl=tls.context if tls else None,
                ssl_handshake_timeout=_HANDSHAKE_SECONDS if tls else None,
            )
        except OSError:  # The handshake failed, which the client sees for itself.
            self._connections.pop(connection, None)
            connection.close()

    def _make_room(self) -> bool:
        """At the limit, a connection of whoever holds the most gives way.

        It is their oldest idle one. A busy one goes only if they hold over half of all.
        """
        if len(self._connections) < self._capacity:
            return True
        held = Counter(each.holder for each in self._connections.values())
        ranks = {
            connection: (held[each.holder], not each.is_busy)
            for connection, each in self._connections.items()
            if not each.is_busy or 2 * held[each.holder] > self._capacity
        }
        if not ranks:
            return False
        connection = max(ranks, key=ranks.__getitem__)
        if (transport := self._connections.pop(connection).handler.transport) is not None:
            transport.abort()
        with suppress(OSError):  # This ends a handshake, which has no transport yet.
            connection.shutdown(socket.SHUT_RDWR)
        return True
