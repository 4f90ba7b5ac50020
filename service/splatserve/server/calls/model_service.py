"""ModelService, answered by the engine's store."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import Future
from typing import TypeVar

from splatserve.engine.engine import Engine
from splatserve.repository.manager import LARGEST_PAGE
from splatserve.scene.errors import within
from splatserve.scene.foreground import giving_way
from splatserve.scene.upload import UploadHeader
from splatserve.scene.values import whole
from splatserve.server.calls.call import Call
from splatserve.server.calls.uploads import UploadCalls
from splatserve.v1 import model_service_pb2 as pb2
from splatserve.wire import model_service as wire

T = TypeVar("T")
_Messages = AsyncIterator[pb2.UploadModelRequest]

_BYTES_PER_STATUS = 256  # An unloaded model takes about this much, as a message and as bytes.


class ModelService:
    def __init__(self, engine: Engine, uploads: UploadCalls) -> None:
        self._engine = engine
        self._uploads = uploads

    async def ListModels(
        self, request: pb2.ListModelsRequest, call: Call
    ) -> pb2.ListModelsResponse:
        """With no page size, it gathers every page, and lets other calls in between them."""
        response, after = pb2.ListModelsResponse(), wire.read_page_token(request.page_token)
        size = min(request.page_size or LARGEST_PAGE, LARGEST_PAGE)
        while True:
            pending = self._engine.repository.page(request.prefix, after, size, call.caller)
            page = await asyncio.wrap_future(pending)
            held_bytes = len(page.statuses) * _BYTES_PER_STATUS
            call.memory.resize(call.memory.size_bytes + held_bytes)
            # A page of loaded models takes tenths of a second to write.
            statuses = map(wire.write_model_status, giving_way(page.statuses))
            response.models.extend(await asyncio.to_thread(list, statuses))
            if not page.has_more:
                return response
            after = page.statuses[-1].name
            if request.page_size:
                response.next_page_token = wire.write_page_token(after)
                return response

    async def GetModel(self, request: pb2.GetModelRequest, call: Call) -> pb2.GetModelResponse:
        info = await _named(self._engine.describe(request.name, call.caller))
        return pb2.GetModelResponse(model=wire.write_model_info(info))

    async def LoadModel(self, request: pb2.LoadModelRequest, call: Call) -> pb2.LoadModelResponse:
        info = await _named(self._engine.describe(request.name, call.caller))
        return pb2.LoadModelResponse(model=wire.write_model_info(info))

    async def ReloadModel(
        self, request: pb2.ReloadModelRequest, call: Call
    ) -> pb2.ReloadModelResponse:
        info = await _named(self._engine.reload(request.name, call.caller))
        return pb2.ReloadModelResponse(model=wire.write_model_info(info))

    async def UnloadModel(
        self, request: pb2.UnloadModelRequest, call: Call
    ) -> pb2.UnloadModelResponse:
        await _named(self._engine.unload(request.name, call.caller))
        return pb2.UnloadModelResponse()

    async def UploadModel(self, messages: _Messages, call: Call) -> pb2.UploadModelResponse:
        async def read_header() -> UploadHeader:
            return wire.read_upload_header(await anext(messages, None))

        chunks = (wire.read_upload_chunk(message) async for message in messages)
        info = await self._uploads.receive(read_header, chunks, call.caller)
        return pb2.UploadModelResponse(model=wire.write_model_info(info))

    async def DeleteModel(
        self, request: pb2.DeleteModelRequest, call: Call
    ) -> pb2.DeleteModelResponse:
        version = request.version if request.HasField("version") else None
        deleted = await _named(self._engine.repository.delete(request.name, version, call.caller))
        return pb2.DeleteModelResponse(deleted_versions=deleted)

    async def PruneModel(
        self, request: pb2.PruneModelRequest, call: Call
    ) -> pb2.PruneModelResponse:
        keep = whole(request.keep, "keep", 1)
        deleted = await _named(self._engine.repository.prune(request.name, keep, call.caller))
        return pb2.PruneModelResponse(deleted_versions=deleted)


async def _named(pending: Future[T]) -> T:
    try:
        with within("name"):
            return await asyncio.wrap_future(pending)
    finally:
        del pending  # An error's traceback holds this frame, and the future holds the error.
