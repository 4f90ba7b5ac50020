"""Carries gRPC's calls to the services, and their answers and errors back.

gRPC reads and parses a single request before it calls the handler. So every method is registered
as if its request were a stream of bytes, which is the same on the wire. Nothing is then read until
the call has been admitted.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from grpc_status import rpc_status  # type: ignore[import-untyped]

from splatserve.scene.errors import (
    DeadlineExceededError,
    InvalidArgumentError,
    SplatserveError,
    UnavailableError,
)
from splatserve.scene.frame import Frame
from splatserve.server.calls import timeouts
from splatserve.server.calls.call import Call
from splatserve.server.calls.services import Services
from splatserve.server.grpc.heap import LARGE_BYTES, WarmHeap
from splatserve.server.grpc.reader import Context, Reader
from splatserve.server.grpc.slow_reads import SlowRead, charge_unfinished_message
from splatserve.wire.errors import write_status
from splatserve.wire.large_frames import DetachedImages
from splatserve.wire.transport import REQUEST_ID_KEY
from splatserve.workers import drop_tracebacks

# A refusal that crosses a grpc.aio client's first write reaches it as INTERNAL.
_REFUSAL_DELAY_SECONDS = 0.25
# A client counts down its own deadline, and may cancel just before the server's copy passes.
_DEADLINE_SLACK_SECONDS = 0.05
_UNSENT_COPIES = 2  # An answer's bytes, and gRPC's own copy of them, wait for a slow reader.


def service_handler(
    descriptor: Any, service: object, services: Services, reader: Reader, heap: WarmHeap
) -> grpc.GenericRpcHandler:
    """Serves each RPC that `descriptor` lists with the method of that name."""
    handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {}
    for method in descriptor.methods:
        handle = _handler(method, getattr(service, method.name), services, reader, heap)
        if method.server_streaming:
            handlers[method.name] = grpc.stream_stream_rpc_method_handler(handle)
        else:
            handlers[method.name] = grpc.stream_unary_rpc_method_handler(handle)
    return grpc.method_handlers_generic_handler(descriptor.full_name, handlers)


def _handler(
    method: Any,
    answer: Callable[[Any, Call], Coroutine[Any, Any, Any]],
    services: Services,
    reader: Reader,
    heap: WarmHeap,
) -> Callable[[object, Context], Coroutine[Any, Any, bytes | None]]:
    kind = GetMessageClass(method.input_type)

    async def run(call: _GrpcCall) -> bytes | None:
        if method.client_streaming:
            response = await answer(call.messages(kind, services), call)
        else:
            response = await answer(await call.request(kind, services), call)
        return None if response is None else await call.serialize(response)

    async def handle(_: object, context: Context) -> bytes | None:
        call = _GrpcCall(method, context, reader, heap)
        trailer = ((REQUEST_ID_KEY, call.request_id),)
        context.set_trailing_metadata(trailer)
        try:
            with services.admission.admit(call):
                _after_this_call(call.close)
                data = await run(call)
            call.memory.resize(_UNSENT_COPIES * len(data or b""), force=True)
            await call.prepare_to_send(data or b"")
            return data
        except SplatserveError as error:
            status = rpc_status.to_status(write_status(error))
        await call.settle()
        try:
            await context.abort(status.code, status.details, (*status.trailing_metadata, *trailer))
        except grpc.aio.AbortError as abort:
            # gRPC keeps this error with the call, so its traceback would close a cycle.
            _after_this_call(partial(drop_tracebacks, abort))
            raise
        except grpc.aio.InternalError:  # The client has left, or the server has stopped.
            pass
        raise asyncio.CancelledError

    return handle


def _after_this_call(action: Callable[[], object]) -> None:
    """The context's own callbacks would leave a cycle behind each call."""
    task = asyncio.current_task()
    assert task is not None
    task.add_done_callback(lambda _: action())


class _GrpcCall(Call):
    def __init__(self, method: Any, context: Context, reader: Reader, heap: WarmHeap) -> None:
        metadata = context.invocation_metadata() or ()
        headers = {key: value for key, value in reversed([*metadata]) if isinstance(value, str)}
        streams = method.client_streaming or method.server_streaming
        super().__init__(method.name, headers, context.peer(), streams=streams)
        self._context, self._reader, self._heap = context, reader, heap
        self._has_sent_large = self._is_closed = False
        self._has_one_request = not method.client_streaming
        self._is_live = method.client_streaming and method.server_streaming
        self._first_write: asyncio.Future[None] | None = None
        self._unsent_bytes = 0
        self._detached = DetachedImages()

    def outgoing(self, frame: Frame) -> Frame:
        return self._detached.detach(super().outgoing(frame))

    async def serialize(self, response: Message) -> bytes:
        detached, self._detached = self._detached, DetachedImages()
        if detached.is_slow_to_join:
            return await asyncio.to_thread(detached.serialize, response)
        return detached.serialize(response) if detached.images else response.SerializeToString()

    async def prepare_to_send(self, data: bytes) -> None:
        self._has_sent_large |= len(data) >= LARGE_BYTES
        await self._heap.prepare(len(data))

    def close(self) -> None:
        """Frees what an admitted call holds, once its answer has left."""
        self.memory.release()
        self._is_closed = True
        self._first_write = None  # If that was cancelled, its traceback leads back to this call.
        if self._has_sent_large:  # A slow reader may have kept gRPC's copy in the heap until now.
            self._heap.trim_later()

    def is_overdue(self) -> bool:
        remaining_seconds = self._context.time_remaining()
        return remaining_seconds is not None and remaining_seconds < _DEADLINE_SLACK_SECONDS

    async def request(self, kind: type[Message], services: Services) -> Message:
        data = await self._read_first(timeouts.REQUEST_SECONDS, services)
        if data is None:
            raise InvalidArgumentError("the call ended without its request")
        return await services.parser.parse(self, data, kind)

    async def messages(self, kind: type[Message], services: Services) -> AsyncIterator[Message]:
        data = await self._read_first(timeouts.FIRST_MESSAGE_SECONDS, services)
        while data is not None:
            yield await services.parser.parse(self, data, kind)
            data = await self._read()

    async def send(self, response: Message) -> None:
        data, limit = await self.serialize(response), None
        if not self._is_live:  # A live stream's reader may pause for as long as it likes.
            limit = asyncio.get_running_loop().call_later(timeouts.UNREAD_SECONDS, self._end_unread)
        self._unsent_bytes = len(data)
        try:
            if self._first_write is None:
                self._first_write = asyncio.ensure_future(self._write(data))
                await asyncio.shield(self._first_write)
            else:
                await self._write(data)
        finally:
            if limit is not None:
                limit.cancel()
        self._unsent_bytes = 0
        self.note_activity()

    async def settle(self) -> None:
        """Prepares a failed call for its status, which may have to wait for a slow reader."""
        if self.admitted:
            self.memory.resize(_UNSENT_COPIES * self._unsent_bytes, force=True)
        elif self._is_live:
            await asyncio.sleep(_REFUSAL_DELAY_SECONDS)
        if self._first_write is not None:
            # Until that write has ended, gRPC would send the headers again and lose the status.
            await self._first_write

    async def _read_first(self, seconds: float, services: Services) -> bytes | None:
        def on_slow() -> None:
            try:
                charge_unfinished_message(self.memory, services.engine.budget)
            except SplatserveError as error:
                self.end(error)

        def on_silent() -> None:
            self.end(DeadlineExceededError(f"no request came within {seconds:g} seconds"))

        with SlowRead(on_slow) as reading:
            reading.give_up_after(seconds, on_silent)
            data = await self._read()
        self.memory.release()
        return data

    async def _read(self) -> bytes | None:
        try:
            data = await self._reader.read(
                self._context, self.caller, is_only=self._has_one_request
            )
        except grpc.aio.BaseError:
            raise asyncio.CancelledError from None
        self.note_activity()
        return data

    async def _write(self, data: bytes) -> None:
        await self.prepare_to_send(data)
        if self._is_closed:  # A first write can outlast its call, and gRPC would never free it.
            raise asyncio.CancelledError
        try:
            await self._context.write(data)
        except grpc.aio.BaseError:  # gRPC would log a client that leaves as a fault of the server.
            raise asyncio.CancelledError from None

    def _end_unread(self) -> None:
        self.end(
            UnavailableError(
                f"no frame was read for {timeouts.UNREAD_SECONDS:g} seconds; ask for the rest again"
            )
        )
