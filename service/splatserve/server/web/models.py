"""The routes that list, describe, upload and delete models."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, TypeVar

from aiohttp import web
from google.protobuf.message import Message

from splatserve.scene.errors import InvalidArgumentError, quoted
from splatserve.scene.upload import UNKNOWN_SUFFIX
from splatserve.server.calls.timeouts import UPLOAD_SILENCE_SECONDS
from splatserve.server.web.call import WebCall
from splatserve.server.web.documents import Field, json_response, plain_fields, read_query
from splatserve.v1 import model_service_pb2 as pb2
from splatserve.v1.render_service_pb2 import GetServerInfoRequest
from splatserve.wire.documents import parse_document

if TYPE_CHECKING:  # relay.py uses this package on an install that has no engine.
    from splatserve.server.calls.services import Services

M = TypeVar("M", bound=Message)

_PAGE_SIZE = 100
_FORMAT = re.compile(r"[a-z0-9]{1,16}(\.[a-z0-9]{1,16})?")


def parameters_of(kind: type[Message]) -> Mapping[str, Field | None]:
    """A request's fields go in the query, but for the name in the path."""
    return {name: field for name, field in plain_fields(kind).items() if name != "name"}


UPLOAD_PARAMETERS = {"format": None, "sha256": None, **parameters_of(pb2.UploadHeader)}


class ModelRoutes:
    def __init__(self, services: "Services") -> None:
        self._render, self._models = services.render, services.models

    async def server_info(self, call: WebCall) -> web.Response:
        request = _request(call, GetServerInfoRequest)
        return json_response(await self._render.GetServerInfo(request, call))

    async def list(self, call: WebCall) -> web.Response:
        page = await self._models.ListModels(list_request(call), call)
        return await asyncio.to_thread(json_response, page)

    async def get(self, call: WebCall) -> web.Response:
        return json_response(await self._models.GetModel(_request(call, pb2.GetModelRequest), call))

    async def upload(self, call: WebCall) -> web.Response:
        async def messages() -> AsyncIterator[pb2.UploadModelRequest]:
            yield pb2.UploadModelRequest(header=_upload_header(call))
            async for chunk in call.body(UPLOAD_SILENCE_SECONDS):
                yield pb2.UploadModelRequest(chunk=chunk)

        response = json_response(await self._models.UploadModel(messages(), call))
        response.set_status(HTTPStatus.CREATED)
        return response

    async def delete(self, call: WebCall) -> web.Response:
        request = _request(call, pb2.DeleteModelRequest)
        return json_response(await self._models.DeleteModel(request, call))


def list_request(call: WebCall) -> pb2.ListModelsRequest:
    request = _request(call, pb2.ListModelsRequest)
    request.page_size = request.page_size or _PAGE_SIZE
    return request


def _request(call: WebCall, kind: type[M]) -> M:
    values = read_query(call.request.query, parameters_of(kind))
    return parse_document(values | ({"name": call.model} if call.model else {}), kind(), {})


def _upload_header(call: WebCall) -> pb2.UploadHeader:
    values = read_query(call.request.query, UPLOAD_PARAMETERS)
    if not _FORMAT.fullmatch(suffix := values.pop("format", UNKNOWN_SUFFIX.lstrip("."))):
        raise InvalidArgumentError(
            f"must be a file's suffix, such as spz or onnx, not {quoted(suffix)}", "format"
        )
    if not call.request.content_length:
        raise InvalidArgumentError("send the model's file as the body, with a Content-Length")
    file: dict[str, Any] = {
        "path": f"{call.model}.{suffix}",
        "size_bytes": call.request.content_length,
        "sha256": values.pop("sha256", ""),
    }
    return parse_document(values | {"name": call.model, "files": [file]}, pb2.UploadHeader(), {})
