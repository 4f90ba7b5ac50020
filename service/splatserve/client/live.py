"""Live streams over gRPC."""

import asyncio
import queue
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, Self

import grpc

from splatserve.api.live import LiveControls, LiveStream, Outbox
from splatserve.client import forks
from splatserve.client.attempts import Attempts
from splatserve.scene.errors import within
from splatserve.scene.live import LiveFrame, LiveUpdate
from splatserve.scene.request import Scene
from splatserve.v1.render_service_pb2 import RenderLiveRequest
from splatserve.wire.frame import read_live_response
from splatserve.wire.requests import write_live_request
from splatserve.wire.scene import require_names

_Reads = queue.SimpleQueue[Future[LiveFrame | None] | None]

# Updates merge for this long after one is sent, unless a frame is taken. Otherwise a tight loop
# would send them faster than the server checks them, and they would queue in the transport.
_MERGE_SECONDS = 0.002


class _RemoteOutbox(Outbox):
    def put(self, update: LiveUpdate) -> int:
        # The message is written later, in gRPC's thread, where an error would reach nobody.
        for path, scene in (
            ("scene", update.scene),
            ("shot.scene", update.shot and update.shot.scene),
        ):
            if isinstance(scene, Scene):
                with within(path):
                    require_names(scene)
        return super().put(update)

    def take_message(self) -> RenderLiveRequest | None:
        news = self.take()
        return None if news is None else write_live_request(*news)


class RemoteLiveStream(LiveStream):
    def __init__(self, rpc: Callable[..., Any], first: LiveUpdate, attempt: Attempts) -> None:
        news, taken = threading.Event(), threading.Event()
        outbox = _RemoteOutbox(news.set, taken.set)
        outbox.put(first)

        def requests() -> Iterator[RenderLiveRequest]:
            while news.wait():
                news.clear()
                taken.clear()
                if outbox.closed:
                    return
                if (request := outbox.take_message()) is not None:
                    yield request
                    if request.HasField("update_id"):
                        taken.wait(_MERGE_SECONDS)

        self._call, self._attempt = forks.watch(rpc, requests(), metadata=attempt.metadata), attempt
        self._call.add_done_callback(lambda _: outbox.close())
        super().__init__(outbox, self._call.cancel)
        weakref.finalize(self, self._call.cancel)  # a forgotten stream would hold its place

    def __next__(self) -> LiveFrame:
        if (frame := self.read()) is None:
            raise StopIteration
        self._outbox.acknowledge()
        return frame

    def read(self) -> LiveFrame | None:
        """Waits for a frame without acknowledging it. None follows the last."""
        forks.check()
        try:
            response = next(self._call, None)
        except grpc.RpcError as failure:
            if self._closed:
                return None
            raise self._attempt.error_for(failure) from None
        if response is None:
            return None
        return self._attempt.named(read_live_response(response.message))


class AsyncLiveStream(LiveControls):
    """A `LiveStream` for asyncio, to be used on the event loop that opened it.

    Giving up on a read, as a timeout does, loses neither the stream nor the frame.
    """

    # This wraps a blocking stream, with a thread to read it. Under grpc.aio, a write that meets the
    # call's end replaces the server's status by INTERNAL, and a live stream is always writing.
    def __init__(self, stream: RemoteLiveStream) -> None:
        self._asked: _Reads = queue.SimpleQueue()
        # A pool's thread would keep the process from exiting while a read is pending.
        name, arguments = "splatserve-live", (stream, self._asked)
        threading.Thread(target=_read_on_demand, args=arguments, name=name, daemon=True).start()
        self._reading: asyncio.Future[LiveFrame | None] | None = None
        self._stop = weakref.finalize(self, _stop_reading, stream, self._asked)
        super().__init__(stream._outbox, self._stop)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> LiveFrame:
        if self._closed:
            raise StopAsyncIteration
        if self._reading is None:
            asked: Future[LiveFrame | None] = Future()
            self._reading = asyncio.wrap_future(asked)
            self._asked.put(asked)
        await asyncio.wait([reading := self._reading])
        self._reading = None
        if (frame := reading.result()) is None or self._closed:
            raise StopAsyncIteration
        self._outbox.acknowledge()
        return frame

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()


def _read_on_demand(stream: RemoteLiveStream, reads: _Reads) -> None:
    while (read := reads.get()) is not None:
        if read.set_running_or_notify_cancel():
            try:
                read.set_result(stream.read())
            except Exception as error:
                read.set_exception(error)


def _stop_reading(stream: RemoteLiveStream, reads: _Reads) -> None:
    stream.close()
    reads.put(None)
