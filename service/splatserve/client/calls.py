"""What each call sends, and what its answer means. Nothing here waits, so both clients share it."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import grpc

from splatserve.client.arguments import (
    SceneLike,
    as_cameras,
    as_occluders,
    as_scene,
    as_shots,
    as_timeout,
    or_default,
)
from splatserve.client.attempts import Attempts
from splatserve.client.endpoint import Endpoint
from splatserve.scene.camera import Camera
from splatserve.scene.errors import SplatserveError
from splatserve.scene.frame import Frame
from splatserve.scene.info import ServerInfo
from splatserve.scene.occluder import Occluder
from splatserve.scene.request import FrameRequest, Output, RenderOptions, Scene, Shot
from splatserve.v1 import render_service_pb2 as pb2
from splatserve.wire import batch as batch_wire
from splatserve.wire import render_service as wire
from splatserve.wire.frame import read_frame

Result = TypeVar("Result")


@dataclass(frozen=True)
class Call(Generic[Result]):
    """One request to the RPC named `method`. `model` is what a proxy may route it by."""

    method: str
    request: Callable[[], object]  # made anew for each try, since an upload's is used up
    read: Callable[[Any], Result]
    model: str = ""


def frame(
    scene: SceneLike,
    camera: Camera | None,
    time_seconds: float,
    output: Output | None,
    options: RenderOptions | None,
    occluder: Occluder | None,
) -> Call[Frame]:
    scene, output, options = _checked(scene, output, options)
    shot = Shot(or_default(camera, Camera, "camera"), time_seconds, occluder)
    request = wire.write_frame_request(FrameRequest(scene, shot, output, options))
    return Call(
        "RenderFrame", lambda: request, lambda answer: read_frame(answer.frame), first_model(scene)
    )


def batch(
    scene: SceneLike,
    cameras: Iterable[Camera],
    time_seconds: float,
    output: Output | None,
    options: RenderOptions | None,
    occluders: Iterable[Occluder | None] | None,
) -> Call[list[Frame | SplatserveError]]:
    scene, output, options = _checked(scene, output, options)
    request = batch_wire.write_batch_request(
        scene, as_cameras(cameras), time_seconds, output, options, as_occluders(occluders)
    )
    return Call("RenderBatch", lambda: request, batch_wire.read_batch_response, first_model(scene))


def server_info() -> Call[ServerInfo]:
    return Call("GetServerInfo", pb2.GetServerInfoRequest, wire.read_server_info)


class SequenceCall:
    """Asks only for the shots that are yet to be delivered, so that a retry resumes."""

    def __init__(
        self,
        scene: SceneLike,
        shots: Iterable[Shot],
        output: Output | None,
        options: RenderOptions | None,
        timeout_seconds: float | None,
    ) -> None:
        scene, output, options = _checked(scene, output, options)
        self._model = first_model(scene)
        self._request = wire.write_sequence_request(scene, as_shots(shots), output, options)
        self._timeout_seconds = as_timeout(timeout_seconds)
        self._count = len(self._request.shots)
        self._delivered = 0
        self._first_requested = 0

    @property
    def complete(self) -> bool:
        return 0 < self._count == self._delivered  # an empty one is for the server to refuse

    def begin(self, endpoint: Endpoint) -> Attempts:
        """Starts the clock."""
        self._attempts = Attempts(endpoint, self._model, self._timeout_seconds)
        return self._attempts

    def remaining(self) -> pb2.RenderSequenceRequest:
        del self._request.shots[: self._delivered - self._first_requested]
        self._first_requested = self._delivered
        return self._request

    def deliver(self, response: pb2.RenderSequenceResponse) -> Frame:
        self._delivered += 1
        self._attempts.start_afresh()
        return read_frame(response.frame)

    def pause_after(self, failure: grpc.RpcError) -> float:
        if self.complete:
            return 0.0  # only the closing status was lost
        try:
            return self._attempts.pause_after(failure)
        except SplatserveError as error:
            # The server counts shots from where the sequence was resumed.
            if match := re.fullmatch(r"shots\[(\d+)](.*)", error.field):
                error.field = f"shots[{self._first_requested + int(match[1])}]{match[2]}"
            raise


def first_model(scene: Scene | None) -> str:
    return scene.instances[0].model if scene else ""


def _checked(
    scene: SceneLike, output: Output | None, options: RenderOptions | None
) -> tuple[Scene, Output, RenderOptions]:
    return (
        as_scene(scene),
        or_default(output, Output, "output"),
        or_default(options, RenderOptions, "options"),
    )
