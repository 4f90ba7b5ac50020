"""Reads gRPC's messages without copying large ones on the event loop.

A read waits once, and then copies the message twice. gRPC tells the size only after that. But a
large message is slow to arrive, so any read that has waited long is finished by another thread.
"""

import asyncio
import contextvars
from collections.abc import Coroutine
from functools import partial
from typing import Any

import grpc

from splatserve.budget import Caller
from splatserve.server.grpc.heap import prepare_to_receive
from splatserve.workers import Worker, drop_tracebacks

Context = grpc.aio.ServicerContext[bytes, bytes]

SLOW_SECONDS = 0.01  # Even on loopback, no more than 16 MiB come in this time.

_ENDED = object()  # The call has been aborted, or the server has stopped.


class Reader:
    def __init__(self) -> None:
        self._thread = Worker("receive", fair=True)

    def close(self) -> None:
        self._thread.close()

    async def read(
        self, context: Context, caller: Caller, *, is_only: bool, slow_seconds: float = SLOW_SECONDS
    ) -> bytes | None:
        """Gives None after the last message.

        A stream waits for most of its messages, but a call's only one is seldom slow unless large.
        """
        loop, read = asyncio.get_running_loop(), context.read()
        arrival: asyncio.Future[None] = read.send(None)
        arrived: asyncio.Future[float] = loop.create_future()
        started_seconds = loop.time()

        def on_arrival(_: object) -> None:
            if arrived.cancelled():  # Only finishing frees the message.
                self._thread.submit(partial(_finish, read), caller)
            else:
                arrived.set_result(loop.time())

        # With no caller in its context, this does not wait for a turn as the task does.
        arrival.add_done_callback(on_arrival, context=contextvars.Context())
        try:
            is_slow = await arrived - started_seconds >= slow_seconds
        except asyncio.CancelledError:
            if not arrived.cancelled():
                self._thread.submit(partial(_finish, read), caller)
            raise
        if is_slow:
            finished = self._thread.submit(partial(_finish, read, is_only), caller)
            outcome = await asyncio.shield(asyncio.wrap_future(finished))
        else:
            outcome = _finish(read)
        if outcome is _ENDED:
            raise asyncio.CancelledError
        return outcome if isinstance(outcome, bytes) else None


def _finish(read: Coroutine[Any, Any, object], is_likely_large: bool = False) -> object:
    if is_likely_large:
        prepare_to_receive()
    try:
        read.send(None)
    except StopIteration as end:
        return end.value
    except grpc.aio.BaseError as error:
        drop_tracebacks(error)
        return _ENDED
    raise RuntimeError("this version of grpcio waits twice in a read")
