"""Stands between a socket and aiohttp, which would parse whatever comes before anyone is asked."""

import asyncio
from collections.abc import Callable
from typing import Any, cast

from aiohttp import StreamReader, web

# This limits what a peer may send beyond the bodies that it has announced. So it covers a request's
# head, and the requests that it sends ahead.
MAX_HEAD_BYTES = 1 << 16
_MOST_FRAMING_BYTES = 1 << 13  # Only chunks of a few bytes each come to this.

_BODY_READ_BYTES = 1 << 18
# Anything but a body of a known length may be costly to parse, so it is read in small steps.
_HEAD_READ_BYTES, _SOCKET_READ_BYTES = 1 << 11, 1 << 14
_TINY_CHUNKS_READ_BYTES = 1 << 9  # Each chunk costs some microseconds, however small it is.
_LINE_BYTES = 32  # This is more than a line of the head has around its text.
_CHUNKED_BYTES_PER_FRAMING_BYTE = 8
_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\nContent-Length: 0\r\n\r\n"


class Connection(asyncio.BufferedProtocol):
    """`holder` is the party of its last admitted call, or else its peer's host."""

    def __init__(
        self,
        handler: web.RequestHandler,
        host: str,
        buffer: memoryview,
        on_lost: Callable[[], object],
    ) -> None:
        """Connections may share a `buffer` from `new_buffer`, since each read empties it."""
        self.handler, self.holder = handler, host
        self.is_busy = self.is_socket = False
        self._buffer, self._on_lost = buffer, on_lost
        self._credit_bytes = 0  # It is negative while bytes are unaccounted for.
        self._chunked: StreamReader | None = None
        self._chunked_bytes = 0

    @staticmethod
    def new_buffer() -> memoryview:
        return memoryview(bytearray(_BODY_READ_BYTES))

    @staticmethod
    def of(request: web.Request) -> "Connection":
        # With TLS, the protocol goes a moment before the transport does.
        if request.transport is None or (protocol := request.transport.get_protocol()) is None:
            raise asyncio.CancelledError  # The peer has left, so the handler is being cancelled.
        return cast(Connection, protocol)

    def begin(self, request: web.Request) -> None:
        """Accounts for a request's head, and expects its body."""
        lines = [(request.raw_path, request.method), *request.raw_headers]
        head_bytes = sum(len(name) + len(value) + _LINE_BYTES for name, value in lines)
        self._credit_bytes = min(self._credit_bytes + head_bytes, 0) + (request.content_length or 0)
        is_chunked = request.body_exists and request.content_length is None
        self._chunked, self._chunked_bytes = request.content if is_chunked else None, 0
        self._credit_chunks()

    def get_buffer(self, sizehint: int) -> memoryview:
        least_bytes = _SOCKET_READ_BYTES if self.is_socket else _HEAD_READ_BYTES
        if self._chunked is not None and self._credit_bytes < -_TINY_CHUNKS_READ_BYTES:
            least_bytes = _TINY_CHUNKS_READ_BYTES
        return self._buffer[: max(self._credit_bytes, least_bytes)]

    def buffer_updated(self, nbytes: int) -> None:
        self.handler.data_received(bytes(self._buffer[:nbytes]))
        if self.is_socket:
            return
        self._credit_bytes -= nbytes
        self._credit_chunks()
        is_chunked = self._chunked is not None and not self._chunked.is_eof()
        most_bytes = _MOST_FRAMING_BYTES if is_chunked else MAX_HEAD_BYTES
        if self._credit_bytes < -most_bytes and (transport := self.handler.transport):
            transport.write(_TOO_LARGE)
            transport.abort()

    def _credit_chunks(self) -> None:
        if self._chunked is not None:
            new_bytes = self._chunked.total_bytes - self._chunked_bytes
            self._chunked_bytes += new_bytes
            earned_bytes = new_bytes + new_bytes // _CHUNKED_BYTES_PER_FRAMING_BYTE
            self._credit_bytes = min(self._credit_bytes + earned_bytes, 0)

    def connection_made(self, transport: Any) -> None:
        self.handler.connection_made(transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._on_lost()
        transport = self.handler.transport
        self.handler.connection_lost(error)
        # These would tie each connection in a cycle, which only a full collection could free.
        for owner, name in ((transport, "_read_ready_cb"), (self.handler, "_data_received_cb")):
            if hasattr(owner, name):
                setattr(owner, name, None)

    def eof_received(self) -> None:
        self.handler.eof_received()

    def pause_writing(self) -> None:
        self.handler.pause_writing()

    def resume_writing(self) -> None:
        self.handler.resume_writing()
