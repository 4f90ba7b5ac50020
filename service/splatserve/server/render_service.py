"""RenderService, answered by the engine."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from google.protobuf.message import Message

from splatserve.engine.engine import Engine
from splatserve.scene.errors import SplatserveError
from splatserve.scene.frame import Frame
from splatserve.server.status import Context, errors_as_status, send
from splatserve.v1 import render_service_pb2 as pb2
from splatserve.v1.render_service_pb2_grpc import RenderServiceServicer
from splatserve.wire import render_service as wire

_Request = TypeVar("_Request", bound=Message)
_Parsed = TypeVar("_Parsed")

# Of one sequence: enough to keep the render thread and the encoders busy together, and few
# enough that other calls get their turn.
FRAMES_IN_FLIGHT = 4

# Checking a larger request, with its many matrices, would hold up the event loop.
_INLINE_REQUEST_BYTES = 2048


class RenderService(RenderServiceServicer):
    """When a client leaves or its deadline passes, gRPC cancels the handler, and so its frames."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def RenderFrame(
        self, request: pb2.RenderFrameRequest, context: Context
    ) -> pb2.RenderFrameResponse:
        async with errors_as_status(context):
            pending = self._engine.submit(await _read(wire.read_frame_request, request))
            return wire.write_frame_response(await asyncio.wrap_future(pending))

    async def RenderSequence(  # type: ignore[override]  # the stubs foresee only generators
        self, request: pb2.RenderSequenceRequest, context: Context
    ) -> None:
        async with errors_as_status(context):
            requests = await _read(wire.read_sequence_request, request)
            submissions = map(self._engine.submit, requests)
            in_flight: deque[Future[Frame]] = deque()
            try:
                for index in range(len(requests)):
                    in_flight += itertools.islice(submissions, FRAMES_IN_FLIGHT - len(in_flight))
                    frame = await _frame_of_shot(in_flight.popleft(), index)
                    await send(context, wire.write_sequence_response(frame, index))
            finally:
                for pending in in_flight:
                    pending.cancel()

    async def GetServerInfo(
        self, request: pb2.GetServerInfoRequest, context: Context
    ) -> pb2.GetServerInfoResponse:
        async with errors_as_status(context):
            return wire.write_server_info(self._engine.info)


async def _read(reader: Callable[[_Request], _Parsed], request: _Request) -> _Parsed:
    if request.ByteSize() <= _INLINE_REQUEST_BYTES:
        return reader(request)
    return await asyncio.to_thread(reader, request)


async def _frame_of_shot(pending: Future[Frame], index: int) -> Frame:
    """The engine names fields as in a single frame's request, where no shot encloses them."""
    try:
        return await asyncio.wrap_future(pending)
    except SplatserveError as error:
        if error.field.partition(".")[0] in pb2.Shot.DESCRIPTOR.fields_by_name:
            raise type(error)(error.message, f"shots[{index}].{error.field}") from error
        raise
