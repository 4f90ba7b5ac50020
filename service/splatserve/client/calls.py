"""What each call sends, and what its answer means. Nothing here waits, so both clients share it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import grpc

from splatserve.api.arguments import CameraBatch
from splatserve.client.attempts import Attempts
from splatserve.client.context import call_context
from splatserve.client.endpoint import Endpoint
from splatserve.scene.batch import FrameBatch
from splatserve.scene.frame import Frame
from splatserve.scene.info import ServerInfo
from splatserve.scene.request import FrameRequest, Scene, Setup, Shot
from splatserve.scene.sensors.rays import RayHits, RayRequest
from splatserve.v1 import render_service_pb2 as pb2
from splatserve.wire import requests
from splatserve.wire.frame import read_batch_response, read_frame, read_server_info
from splatserve.wire.large_frames import Received
from splatserve.wire.rays import read_cast_response, write_cast_request

Result = TypeVar("Result")


@dataclass(frozen=True)
class Call(Generic[Result]):
    """One request to the RPC named `method`. `model` is what a proxy may route it by."""

    method: str
    request: Callable[[], object]  # made anew for each try, since an upload's is used up
    read: Callable[[Any], Result]
    model: str = ""


def frame(request: FrameRequest) -> Call[Frame]:
    message, model = requests.write_frame_request(request), first_model(request.scene)
    return Call("RenderFrame", lambda: message, lambda x: read_frame(x.message.frame), model)


def batch(setup: Setup, items: CameraBatch | list[Shot]) -> Call[FrameBatch]:
    if isinstance(items, CameraBatch):
        message = requests.write_camera_batch_request(setup, **vars(items))
        model = first_model(setup.scene)
    else:
        message, model = requests.write_batch_request(setup, items), first_model(setup.scene, items)
    return Call("RenderBatch", lambda: message, lambda x: read_batch_response(x.message), model)


def rays(request: RayRequest) -> Call[RayHits]:
    message, model = write_cast_request(request), first_model(request.scene)
    return Call("CastRays", lambda: message, partial(read_cast_response, request=request), model)


def server_info() -> Call[ServerInfo]:
    return Call("GetServerInfo", pb2.GetServerInfoRequest, read_server_info)


class SequenceCall:
    """Asks only for the shots that are yet to be delivered, so that a retry resumes."""

    def __init__(self, setup: Setup, shots: list[Shot], timeout_seconds: float | None) -> None:
        self._request = requests.write_sequence_request(setup, shots)
        self._model = first_model(setup.scene, shots)
        self._timeout_seconds = timeout_seconds
        self._count = len(self._request.shots)
        self._delivered = 0
        self._context = call_context()  # The frames may be read outside the caller's block.

    @property
    def complete(self) -> bool:
        return 0 < self._count == self._delivered  # an empty one is for the server to refuse

    def begin(self, endpoint: Endpoint) -> Attempts:
        """Starts the clock."""
        self._attempts = Attempts(endpoint, self._model, self._timeout_seconds, self._context)
        return self._attempts

    def remaining(self) -> pb2.RenderSequenceRequest:
        del self._request.shots[: self._delivered - self._request.first_index]
        self._request.first_index = self._delivered
        return self._request

    def deliver(self, response: Received[pb2.RenderSequenceResponse]) -> Frame:
        self._delivered += 1
        self._attempts.start_afresh()
        return self._attempts.named(read_frame(response.message.frame))

    def pause_after(self, failure: grpc.RpcError) -> float:
        if self.complete:
            return 0.0  # only the closing status was lost
        return self._attempts.pause_after(failure)


def first_model(scene: Scene | None, shots: Sequence[Shot | None] = ()) -> str:
    """The first model that a call draws, which is what a proxy routes it by."""
    first = (shots[0].scene if shots and shots[0] else None) or scene
    return str(first.instances[0].model) if isinstance(first, Scene) else ""
