"""Health and reflection, which need no token."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1.health_pb2 import (  # type: ignore[import-untyped]
    HealthCheckRequest,
    HealthCheckResponse,
)
from grpc_reflection.v1alpha import reflection, reflection_pb2  # type: ignore[import-untyped]

from splatserve.budget import ANYONE
from splatserve.server.grpc.reader import Context, Reader
from splatserve.server.grpc.slow_reads import SlowRead
from splatserve.wire.compression import unpacked

_HEALTH = "grpc.health.v1.Health"

_MOST_WATCHES = 4_096
_MOST_WAITING = 8  # Each call that waits for a request may be holding most of a large message.
_LONGEST_REQUEST_BYTES = 4_096
_SLOW_SECONDS = 0.05  # A check that was merely held up must not wait behind a large message too.

_Code = grpc.StatusCode
_Handlers = dict[str, Any]


class OpenServices:
    """The stock servicers would read any amount from anyone, and a watch would never end."""

    def __init__(self, names: Sequence[str], reader: Reader) -> None:
        self._reader = reader
        self._names = {"", *names}
        self._reflection = reflection.aio.ReflectionServicer(
            [*names, _HEALTH, reflection.SERVICE_NAME]
        )
        self._stopping = asyncio.Event()
        self._watches = 0
        self._waiting: dict[asyncio.Timeout, None] = {}  # The oldest stands first.

    def add_to(self, server: grpc.aio.Server) -> None:
        unary, stream = grpc.stream_unary_rpc_method_handler, grpc.stream_stream_rpc_method_handler
        health: _Handlers = {"Check": unary(self._check), "Watch": stream(self._watch)}
        describing: _Handlers = {"ServerReflectionInfo": stream(self._reflect)}
        for name, methods in ((_HEALTH, health), (reflection.SERVICE_NAME, describing)):
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, methods)])
        # A registered method has a line of its own in gRPC, so a check passes any burst of calls.
        # An older grpcio ignores this, and uses the handler above.
        server.add_registered_method_handlers(_HEALTH, {"Check": health["Check"]})

    def stop(self) -> None:
        """Turns health off, and ends the calls that would hold up the server's exit."""
        self._stopping.set()
        while self._waiting:
            self._end_oldest_wait()

    async def _check(self, _: object, context: Context) -> bytes:
        request = await self._read(context, HealthCheckRequest) or HealthCheckRequest()
        if request.service not in self._names:
            await context.abort(_Code.NOT_FOUND, "the server has no such service")
        return self._status(request.service)

    async def _watch(self, _: object, context: Context) -> None:
        request = await self._read(context, HealthCheckRequest) or HealthCheckRequest()
        if self._watches >= _MOST_WATCHES:
            await context.abort(_Code.RESOURCE_EXHAUSTED, "too many watch health; call Check")
        self._watches += 1
        try:
            if not self._stopping.is_set():
                await context.write(self._status(request.service))
                await self._stopping.wait()
            await context.write(self._status(request.service))
        finally:
            self._watches -= 1

    async def _reflect(self, _: object, context: Context) -> None:
        async def requests() -> AsyncIterator[Any]:
            kind = reflection_pb2.ServerReflectionRequest
            while (request := await self._read(context, kind)) is not None:
                yield request

        async for response in self._reflection.ServerReflectionInfo(requests(), context):
            await context.write(response.SerializeToString())

    def _status(self, service: str) -> bytes:
        status = "NOT_SERVING" if self._stopping.is_set() else "SERVING"
        response = HealthCheckResponse(
            status=status if service in self._names else "SERVICE_UNKNOWN"
        )
        return bytes(response.SerializeToString())

    async def _read(self, context: Context, kind: Any) -> Any:
        try:
            async with asyncio.timeout(None) as wait:
                try:
                    with SlowRead(lambda: self._begin_wait(wait)):
                        data = await self._reader.read(
                            context, ANYONE, is_only=False, slow_seconds=_SLOW_SECONDS
                        )
                finally:
                    self._waiting.pop(wait, None)
        except TimeoutError:
            await context.abort(_Code.UNAVAILABLE, "this call was silent; make it again")
        if data is None:
            return None
        is_short = len(data) <= _LONGEST_REQUEST_BYTES
        plain = unpacked(data, _LONGEST_REQUEST_BYTES) if is_short else None
        if plain is None:
            await context.abort(_Code.INVALID_ARGUMENT, "the request is too long")
        try:
            return kind.FromString(plain)
        except DecodeError:
            await context.abort(_Code.INVALID_ARGUMENT, f"this is no {kind.DESCRIPTOR.name}")

    def _begin_wait(self, wait: asyncio.Timeout) -> None:
        self._waiting[wait] = None
        if len(self._waiting) > _MOST_WAITING or self._stopping.is_set():
            self._end_oldest_wait()

    def _end_oldest_wait(self) -> None:
        oldest = next(iter(self._waiting))
        del self._waiting[oldest]
        oldest.reschedule(0)
