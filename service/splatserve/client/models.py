"""`client.models`: the server's repository."""

import asyncio
import builtins
from collections.abc import Iterable
from contextlib import closing
from typing import Any

from splatserve.client.calls import Call
from splatserve.client.connection import AsyncConnection, Connection
from splatserve.client.upload import PathLike, Upload
from splatserve.scene.errors import InvalidArgumentError, quoted
from splatserve.scene.info import ModelInfo, ModelStatus
from splatserve.v1 import model_service_pb2 as pb2
from splatserve.wire.model_service import read_model_info, read_model_status


class Models:
    """The models of a server, as `Client.models`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def list(self, *, timeout_seconds: float | None = None) -> builtins.list[ModelStatus]:
        """Every model that the server offers, by name. It loads nothing."""
        return self._connection.invoke(_list(), timeout_seconds)

    def get(self, name: str, *, timeout_seconds: float | None = None) -> ModelInfo:
        """Describes a model, which the server loads if need be."""
        return self._connection.invoke(_get(name), timeout_seconds)

    def load(self, name: str, *, timeout_seconds: float | None = None) -> ModelInfo:
        """Loads a model ahead of its first frame."""
        return self._connection.invoke(_load(name), timeout_seconds)

    def reload(self, name: str, *, timeout_seconds: float | None = None) -> ModelInfo:
        """Reads a model's files anew. If this fails, the loaded version stays."""
        return self._connection.invoke(_reload(name), timeout_seconds)

    def unload(self, name: str, *, timeout_seconds: float | None = None) -> None:
        """Frees a model's memory. Its next use loads it again."""
        self._connection.invoke(_unload(name), timeout_seconds)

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
        call = Call("UploadModel", upload.messages, _read_info, upload.name)
        return self._connection.invoke(call, timeout_seconds)


class AsyncModels:
    """The models of a server, as `AsyncClient.models`."""

    def __init__(self, connection: AsyncConnection) -> None:
        self._connection = connection

    async def list(self, *, timeout_seconds: float | None = None) -> builtins.list[ModelStatus]:
        """Every model that the server offers, by name. It loads nothing."""
        return await self._connection.invoke(_list(), timeout_seconds)

    async def get(self, name: str, *, timeout_seconds: float | None = None) -> ModelInfo:
        """Describes a model, which the server loads if need be."""
        return await self._connection.invoke(_get(name), timeout_seconds)

    async def load(self, name: str, *, timeout_seconds: float | None = None) -> ModelInfo:
        """Loads a model ahead of its first frame."""
        return await self._connection.invoke(_load(name), timeout_seconds)

    async def reload(self, name: str, *, timeout_seconds: float | None = None) -> ModelInfo:
        """Reads a model's files anew. If this fails, the loaded version stays."""
        return await self._connection.invoke(_reload(name), timeout_seconds)

    async def unload(self, name: str, *, timeout_seconds: float | None = None) -> None:
        """Frees a model's memory. Its next use loads it again."""
        await self._connection.invoke(_unload(name), timeout_seconds)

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
        with closing(Connection(self._connection.endpoint)) as blocking:
            return await asyncio.to_thread(
                Models(blocking).upload,
                path,
                name=name,
                data_files=data_files,
                timeout_seconds=timeout_seconds,
            )


def _list() -> Call[list[ModelStatus]]:
    return Call(
        "ListModels", pb2.ListModelsRequest, lambda answer: [*map(read_model_status, answer.models)]
    )


def _get(name: str) -> Call[ModelInfo]:
    return Call("GetModel", lambda: pb2.GetModelRequest(name=name), _read_info, _text(name))


def _load(name: str) -> Call[ModelInfo]:
    return Call("LoadModel", lambda: pb2.LoadModelRequest(name=name), _read_info, _text(name))


def _reload(name: str) -> Call[ModelInfo]:
    return Call("ReloadModel", lambda: pb2.ReloadModelRequest(name=name), _read_info, _text(name))


def _unload(name: str) -> Call[None]:
    return Call(
        "UnloadModel", lambda: pb2.UnloadModelRequest(name=name), lambda _: None, _text(name)
    )


def _read_info(answer: Any) -> ModelInfo:
    return read_model_info(answer.model)


def _text(name: object) -> str:
    if not isinstance(name, str) or name.encode(errors="replace").decode() != name:
        raise InvalidArgumentError(f"must be a model's name, not {quoted(name)}", "name")
    return name
