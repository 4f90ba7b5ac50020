"""`client.models`: the server's repository."""

import asyncio
import builtins
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import grpc

from splatserve.client.arguments import as_timeout
from splatserve.client.attempts import Attempts
from splatserve.client.endpoint import Endpoint
from splatserve.client.upload import PathLike, Upload
from splatserve.scene.errors import InvalidArgumentError, quoted
from splatserve.scene.info import ModelInfo, ModelStatus
from splatserve.v1 import model_service_pb2 as pb2
from splatserve.v1.model_service_pb2_grpc import ModelServiceStub
from splatserve.wire.model_service import read_model_info, read_model_status

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class _Call(Generic[_Result]):
    method: str
    request: Callable[[], object]  # made anew for each try, since an upload's is used up
    read: Callable[[Any], _Result]
    model: str = ""


class Models:
    """The models of a server, as `Client.models`."""

    def __init__(self, channel: grpc.Channel, endpoint: Endpoint) -> None:
        self._stub = ModelServiceStub(channel)
        self._endpoint = endpoint

    def list(self, *, timeout_seconds: float | None = None) -> builtins.list[ModelStatus]:
        """Every model that the server offers, by name. It loads nothing."""
        return self._call(_list(), timeout_seconds)

    def get(self, name: str, *, timeout_seconds: float | None = None) -> ModelInfo:
        """Describes a model, which the server loads if need be."""
        return self._call(_get(name), timeout_seconds)

    def load(self, name: str, *, timeout_seconds: float | None = None) -> ModelInfo:
        """Loads a model ahead of its first frame."""
        return self._call(_load(name), timeout_seconds)

    def reload(self, name: str, *, timeout_seconds: float | None = None) -> ModelInfo:
        """Reads a model's files anew. If this fails, the loaded version stays."""
        return self._call(_reload(name), timeout_seconds)

    def unload(self, name: str, *, timeout_seconds: float | None = None) -> None:
        """Frees a model's memory. Its next use loads it again."""
        self._call(_unload(name), timeout_seconds)

    def upload(
        self,
        path: PathLike,
        *,
        name: str | None = None,
        data_files: Iterable[PathLike] = (),
        timeout_seconds: float | None = None,
    ) -> ModelInfo:
        """Stores the model at `path` as the next version of `name`, by default its own name.

        Its settings file goes with it, as does `NAME.onnx.data` or a glTF's `NAME.bin`. List
        other external data in `data_files`.
        """
        upload = Upload(path, name, data_files)
        call = _Call("UploadModel", upload.messages, _read_info, upload.name)
        return self._call(call, timeout_seconds)

    def _call(self, call: _Call[_Result], timeout_seconds: float | None) -> _Result:
        attempts = Attempts(self._endpoint, call.model, as_timeout(timeout_seconds))
        method = getattr(self._stub, call.method)
        while True:
            try:
                return call.read(method(call.request(), **attempts.options()))
            except grpc.RpcError as failure:
                time.sleep(attempts.pause_after(failure))


class AsyncModels:
    """The models of a server, as `AsyncClient.models`."""

    def __init__(self, channel: grpc.aio.Channel, endpoint: Endpoint) -> None:
        self._stub = ModelServiceStub(channel)
        self._endpoint = endpoint

    async def list(self, *, timeout_seconds: float | None = None) -> builtins.list[ModelStatus]:
        """Every model that the server offers, by name. It loads nothing."""
        return await self._call(_list(), timeout_seconds)

    async def get(self, name: str, *, timeout_seconds: float | None = None) -> ModelInfo:
        """Describes a model, which the server loads if need be."""
        return await self._call(_get(name), timeout_seconds)

    async def load(self, name: str, *, timeout_seconds: float | None = None) -> ModelInfo:
        """Loads a model ahead of its first frame."""
        return await self._call(_load(name), timeout_seconds)

    async def reload(self, name: str, *, timeout_seconds: float | None = None) -> ModelInfo:
        """Reads a model's files anew. If this fails, the loaded version stays."""
        return await self._call(_reload(name), timeout_seconds)

    async def unload(self, name: str, *, timeout_seconds: float | None = None) -> None:
        """Frees a model's memory. Its next use loads it again."""
        await self._call(_unload(name), timeout_seconds)

    async def upload(
        self,
        path: PathLike,
        *,
        name: str | None = None,
        data_files: Iterable[PathLike] = (),
        timeout_seconds: float | None = None,
    ) -> ModelInfo:
        """Stores the model at `path` as the next version of `name`, by default its own name.

        Its settings file goes with it, as does `NAME.onnx.data` or a glTF's `NAME.bin`. List
        other external data in `data_files`.
        """
        # If a refusal crosses a chunk, grpc.aio replaces the server's status by INTERNAL. So a
        # blocking channel does the work; closing it cancels the call.
        with self._endpoint.open_channel(grpc) as channel:
            return await asyncio.to_thread(
                Models(channel, self._endpoint).upload,
                path,
                name=name,
                data_files=data_files,
                timeout_seconds=timeout_seconds,
            )

    async def _call(self, call: _Call[_Result], timeout_seconds: float | None) -> _Result:
        attempts = Attempts(self._endpoint, call.model, as_timeout(timeout_seconds))
        method = getattr(self._stub, call.method)
        while True:
            try:
                return call.read(await method(call.request(), **attempts.options()))
            except grpc.RpcError as failure:
                await asyncio.sleep(attempts.pause_after(failure))


def _list() -> _Call[list[ModelStatus]]:
    return _Call(
        "ListModels", pb2.ListModelsRequest, lambda answer: [*map(read_model_status, answer.models)]
    )


def _get(name: str) -> _Call[ModelInfo]:
    return _Call("GetModel", lambda: pb2.GetModelRequest(name=name), _read_info, _text(name))


def _load(name: str) -> _Call[ModelInfo]:
    return _Call("LoadModel", lambda: pb2.LoadModelRequest(name=name), _read_info, _text(name))


def _reload(name: str) -> _Call[ModelInfo]:
    return _Call("ReloadModel", lambda: pb2.ReloadModelRequest(name=name), _read_info, _text(name))


def _unload(name: str) -> _Call[None]:
    return _Call(
        "UnloadModel", lambda: pb2.UnloadModelRequest(name=name), lambda _: None, _text(name)
    )


def _read_info(answer: Any) -> ModelInfo:
    return read_model_info(answer.model)


def _text(name: object) -> str:
    if not isinstance(name, str) or name.encode(errors="replace").decode() != name:
        raise InvalidArgumentError(f"must be a model's name, not {quoted(name)}", "name")
    return name
