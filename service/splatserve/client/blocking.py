"""The blocking client."""

from collections.abc import Generator, Iterable
from typing import Self

from splatserve.client import calls
from splatserve.client.arguments import SceneLike
from splatserve.client.connection import Connection
from splatserve.client.endpoint import DEFAULT_ADDRESS, DEFAULT_RETRIES, Endpoint, Tls
from splatserve.client.live import LiveStream, live_update
from splatserve.client.models import Models
from splatserve.scene.camera import Camera
from splatserve.scene.errors import SplatserveError
from splatserve.scene.frame import Frame
from splatserve.scene.info import ServerInfo
from splatserve.scene.occluder import Occluder
from splatserve.scene.request import Output, RenderOptions, Shot


class Client:
    """A connection to a splatserve server, opened by the first call. Threads may share it.

    `timeout_seconds` bounds each call that sets no timeout of its own; None waits without limit.
    Within that time, a call that finds the server unavailable is tried `retries` more times.
    A failed call raises a `SplatserveError`.
    """

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        token: str | None = None,
        tls: Tls | None = None,
        timeout_seconds: float | None = None,
        retries: int = DEFAULT_RETRIES,
    ) -> None:
        self._connection = Connection(Endpoint(address, token, tls, timeout_seconds, retries))
        self.models = Models(self._connection)

    def render(
        self,
        scene: SceneLike,
        camera: Camera | None = None,
        *,
        occluder: Occluder | None = None,
        time_seconds: float = 0.0,
        output: Output | None = None,
        options: RenderOptions | None = None,
        timeout_seconds: float | None = None,
    ) -> Frame:
        """Renders one frame of `scene`: a model's name, an Instance, a list of either, or a Scene.

        With no camera, the scene is framed automatically.
        """
        call = calls.frame(scene, camera, time_seconds, output, options, occluder)
        return self._connection.invoke(call, timeout_seconds)

    def render_batch(
        self,
        scene: SceneLike,
        cameras: Iterable[Camera],
        *,
        occluders: Iterable[Occluder | None] | None = None,
        time_seconds: float = 0.0,
        output: Output | None = None,
        options: RenderOptions | None = None,
        timeout_seconds: float | None = None,
    ) -> list[Frame | SplatserveError]:
        """Renders one instant. Gives for each camera its frame, or the error that it met.

        `occluders` holds an Occluder or None for each camera.
        """
        call = calls.batch(scene, cameras, time_seconds, output, options, occluders)
        return self._connection.invoke(call, timeout_seconds)

    def render_sequence(
        self,
        scene: SceneLike,
        shots: Iterable[Shot],
        *,
        output: Output | None = None,
        options: RenderOptions | None = None,
        timeout_seconds: float | None = None,
    ) -> Generator[Frame, None, None]:
        """Yields a frame for every shot, in order, while the server renders the next ones.

        The call begins with the iteration, and closing or dropping the iterator cancels it. The
        timeout covers the whole sequence. A retry resumes after the last frame yielded.
        """
        call = calls.SequenceCall(scene, shots, output, options, timeout_seconds)
        return self._connection.stream(call)

    def render_live(
        self,
        scene: SceneLike,
        camera: Camera | None = None,
        *,
        occluder: Occluder | None = None,
        time_seconds: float = 0.0,
        output: Output | None = None,
        options: RenderOptions | None = None,
        window: int | None = None,
    ) -> LiveStream:
        """Opens a stream of frames of the newest state. It has no deadline, and is not retried.

        `window` is the most frames that may be on their way; None leaves it to the server.
        """
        first = live_update(
            scene,
            camera,
            occluder=occluder,
            time_seconds=time_seconds,
            output=output,
            options=options,
            window=window,
        )
        return self._connection.open_live(LiveStream, first)

    def server_info(self, *, timeout_seconds: float | None = None) -> ServerInfo:
        """What the server renders and infers on, and why."""
        return self._connection.invoke(calls.server_info(), timeout_seconds)

    def close(self) -> None:
        """Cancels the calls in progress and closes the connection."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
