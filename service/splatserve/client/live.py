"""Live streams: send changes at any rate, and read frames of the newest state."""

import asyncio
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import Any, Self

import grpc

from splatserve.client.arguments import SceneLike, as_scene, or_default
from splatserve.scene.camera import Camera
from splatserve.scene.errors import InvalidArgumentError
from splatserve.scene.live import LiveFrame, LiveUpdate
from splatserve.scene.occluder import Occluder
from splatserve.scene.request import Output, RenderOptions
from splatserve.v1.render_service_pb2 import RenderLiveRequest, RenderLiveResponse
from splatserve.wire.live import read_live_response, write_live_request

# Gives a block in which a failed call is raised as a SplatserveError.
ErrorTranslator = Callable[[], AbstractContextManager[None]]

# Updates merge for this long after one is sent, unless a frame is taken. Otherwise a tight loop
# would send them faster than the server checks them, and they would queue in the transport.
_MERGE_SECONDS = 0.002


def live_update(
    scene: SceneLike | None = None,
    camera: Camera | None = None,
    *,
    occluder: Occluder | None = None,
    time_seconds: float | None = None,
    output: Output | None = None,
    options: RenderOptions | None = None,
    window: int | None = None,
) -> LiveUpdate:
    """A caller's arguments, checked."""
    return LiveUpdate(
        scene=None if scene is None else as_scene(scene),
        camera=None if camera is None else or_default(camera, Camera, "camera"),
        occluder=occluder,
        time_seconds=time_seconds,
        output=None if output is None else or_default(output, Output, "output"),
        options=None if options is None else or_default(options, RenderOptions, "options"),
        window=window,
    )


class _Outbox:
    """What is yet to be sent, merged into one message, so that a slow link builds no backlog."""

    def __init__(self, wake: Callable[[], object], hurry: Callable[[], object]) -> None:
        self._wake = wake
        self._hurry = hurry
        self._lock = threading.Lock()
        self._unsent = LiveUpdate()
        self._next_update_id = 0
        self._acknowledged_frames = 0
        self._has_news = False
        self.closed = False

    def put(self, update: LiveUpdate) -> int:
        with self._lock:
            update_id = self._next_update_id
            self._next_update_id += 1
            self._unsent = self._unsent.then(replace(update, update_id=update_id))
            self._has_news = True
        self._wake()
        return update_id

    def acknowledge(self) -> None:
        with self._lock:
            self._acknowledged_frames += 1
            self._has_news = True
        self._hurry()
        self._wake()

    def close(self) -> None:
        self.closed = True
        self._wake()

    def take(self) -> RenderLiveRequest | None:
        with self._lock:
            if not self._has_news:
                return None
            update, acknowledged_frames = self._unsent, self._acknowledged_frames
            self._unsent, self._has_news = LiveUpdate(), False
        return write_live_request(update, acknowledged_frames)


class _Controls:
    """What both kinds of stream share. No control blocks, and each returns its `update_id`."""

    def __init__(self, call: Any, outbox: _Outbox, errors: ErrorTranslator) -> None:
        self._call = call
        self._outbox = outbox
        self._errors = errors
        self._closed = False
        call.add_done_callback(lambda _: outbox.close())

    def update(
        self,
        *,
        scene: SceneLike | None = None,
        camera: Camera | None = None,
        occluder: Occluder | None = None,
        time_seconds: float | None = None,
        output: Output | None = None,
        options: RenderOptions | None = None,
    ) -> int:
        """Replaces what is given, and keeps the rest. While playing, `time_seconds` seeks.

        A camera that comes without an occluder drops the one from before.
        """
        return self._send(
            live_update(
                scene,
                camera,
                occluder=occluder,
                time_seconds=time_seconds,
                output=output,
                options=options,
            )
        )

    def play(self, frames_per_second: float | None = None, *, speed: float | None = None) -> int:
        """Lets time advance by itself. Both values stay until changed; at first, 30 and 1."""
        return self._send(
            LiveUpdate(playing=True, frames_per_second=frames_per_second, speed=speed)
        )

    def pause(self) -> int:
        """Stops time. Frames then come only in answer to updates."""
        return self._send(LiveUpdate(playing=False))

    def request_key_frame(self) -> int:
        """Asks for a frame at which an H.264 decoder can begin."""
        return self._send(LiveUpdate(key_frame=True))

    def close(self) -> None:
        """Ends the stream, and with it any iteration."""
        self._closed = True
        self._call.cancel()

    def _send(self, update: LiveUpdate) -> int:
        if self._closed:
            raise InvalidArgumentError("this live stream is closed; open another")
        return self._outbox.put(update)

    def _take(self, response: RenderLiveResponse) -> LiveFrame:
        self._outbox.acknowledge()
        return read_live_response(response)


class LiveStream(_Controls):
    """An iterator of frames of the newest state. One thread reads it; any may steer it.

    Taking a frame acknowledges it. If the call fails, reading raises the error.
    """

    def __init__(
        self,
        start_call: Callable[[Iterator[RenderLiveRequest]], Any],
        first: LiveUpdate,
        errors: ErrorTranslator,
    ) -> None:
        news, taken = threading.Event(), threading.Event()
        outbox = _Outbox(news.set, taken.set)
        outbox.put(first)

        def requests() -> Iterator[RenderLiveRequest]:
            while news.wait():
                news.clear()
                taken.clear()
                if outbox.closed:
                    return
                if (request := outbox.take()) is not None:
                    yield request
                    if request.HasField("update_id"):
                        taken.wait(_MERGE_SECONDS)

        super().__init__(start_call(requests()), outbox, errors)
        weakref.finalize(self, self._call.cancel)  # a forgotten stream would hold its place

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> LiveFrame:
        with self._errors():
            try:
                response = next(self._call, None)
            except grpc.RpcError:
                if not self._closed:
                    raise
                response = None
        if response is None:
            raise StopIteration
        return self._take(response)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncLiveStream(_Controls):
    """A `LiveStream` for asyncio, to be used on the event loop that opened it.

    Giving up on a read, as a timeout does, loses neither the stream nor the frame.
    """

    def __init__(
        self,
        start_call: Callable[[AsyncIterator[RenderLiveRequest]], Any],
        first: LiveUpdate,
        errors: ErrorTranslator,
    ) -> None:
        news, taken = asyncio.Event(), asyncio.Event()
        outbox = _Outbox(news.set, taken.set)
        outbox.put(first)

        async def requests() -> AsyncIterator[RenderLiveRequest]:
            while await news.wait():
                news.clear()
                taken.clear()
                if outbox.closed:
                    return
                if (request := outbox.take()) is not None:
                    yield request
                    # A write that meets the call's end replaces its status by INTERNAL (grpc
                    # issue 36066), so none follows the first until the server has answered.
                    await call.initial_metadata()
                    if request.HasField("update_id"):
                        with suppress(TimeoutError):
                            await asyncio.wait_for(taken.wait(), _MERGE_SECONDS)

        call = start_call(requests())
        super().__init__(call, outbox, errors)
        self._reading: asyncio.Future[Any] | None = None
        weakref.finalize(self, _cancel_on, asyncio.get_running_loop(), call)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> LiveFrame:
        # In a task of its own, since gRPC cancels the whole call along with a read.
        reading = self._reading = self._reading or asyncio.ensure_future(self._call.read())
        await asyncio.wait([reading])
        self._reading = None
        if reading.cancelled():  # the stream or its client was closed
            raise StopAsyncIteration
        with self._errors():
            response = reading.result()
        if response is grpc.aio.EOF or self._closed:
            raise StopAsyncIteration
        return self._take(response)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()


def _cancel_on(loop: asyncio.AbstractEventLoop, call: Any) -> None:
    """The garbage collector runs on any thread."""
    if not loop.is_closed():
        loop.call_soon_threadsafe(call.cancel)
