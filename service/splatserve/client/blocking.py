"""The blocking client."""

from collections.abc import Iterable, Iterator
from typing import Self

import grpc

from splatserve.client.arguments import SceneLike, as_scene, as_shots, as_timeout, or_default
from splatserve.client.connection import channel_options, translated_errors
from splatserve.scene.camera import Camera
from splatserve.scene.frame import Frame
from splatserve.scene.info import ServerInfo
from splatserve.scene.request import FrameRequest, Output, RenderOptions, Shot
from splatserve.v1.render_service_pb2 import GetServerInfoRequest, RenderSequenceRequest
from splatserve.v1.render_service_pb2_grpc import RenderServiceStub
from splatserve.wire.frame import read_frame
from splatserve.wire.render_service import (
    read_server_info,
    write_frame_request,
    write_sequence_request,
)


class Client:
    """A connection to a splatserve server, opened by the first call. Threads may share it.

    `timeout_seconds` bounds each call that sets no timeout of its own; None waits without limit.
    A failed call raises a `SplatserveError`.
    """

    def __init__(
        self, address: str = "localhost:50051", *, timeout_seconds: float | None = None
    ) -> None:
        self._address = address
        self._timeout_seconds = as_timeout(timeout_seconds)
        self._channel = grpc.insecure_channel(address, channel_options(address))
        self._stub = RenderServiceStub(self._channel)

    def render(
        self,
        scene: SceneLike,
        camera: Camera | None = None,
        *,
        time_seconds: float = 0.0,
        output: Output | None = None,
        options: RenderOptions | None = None,
        timeout_seconds: float | None = None,
    ) -> Frame:
        """Renders one frame of `scene`: a model's name, an Instance, a list of either, or a Scene.

        With no camera, the scene is framed automatically.
        """
        request = FrameRequest(
            as_scene(scene),
            Shot(or_default(camera, Camera, "camera"), time_seconds),
            or_default(output, Output, "output"),
            or_default(options, RenderOptions, "options"),
        )
        timeout = as_timeout(timeout_seconds, self._timeout_seconds)
        with translated_errors(self._address):
            response = self._stub.RenderFrame(write_frame_request(request), timeout=timeout)
        return read_frame(response.frame)

    def render_sequence(
        self,
        scene: SceneLike,
        shots: Iterable[Shot],
        *,
        output: Output | None = None,
        options: RenderOptions | None = None,
        timeout_seconds: float | None = None,
    ) -> Iterator[Frame]:
        """Yields a frame for every shot, in order, while the server renders the next ones.

        The call begins with the iteration, and dropping the iterator cancels it. The timeout
        covers the whole sequence.
        """
        request = write_sequence_request(
            as_scene(scene),
            as_shots(shots),
            or_default(output, Output, "output"),
            or_default(options, RenderOptions, "options"),
        )
        return self._stream(request, as_timeout(timeout_seconds, self._timeout_seconds))

    def server_info(self, *, timeout_seconds: float | None = None) -> ServerInfo:
        """What the server renders and infers on, and why."""
        timeout = as_timeout(timeout_seconds, self._timeout_seconds)
        with translated_errors(self._address):
            response = self._stub.GetServerInfo(GetServerInfoRequest(), timeout=timeout)
        return read_server_info(response)

    def close(self) -> None:
        """Cancels the calls in progress and closes the connection."""
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _stream(self, request: RenderSequenceRequest, timeout: float | None) -> Iterator[Frame]:
        call = self._stub.RenderSequence(request, timeout=timeout)
        try:
            with translated_errors(self._address):
                for response in call:
                    yield read_frame(response.frame)
        finally:
            call.cancel()
