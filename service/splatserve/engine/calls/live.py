"""One live stream: receiving, rendering and delivering, side by side on the event loop."""

import asyncio
import contextlib
from collections.abc import AsyncIterable, Awaitable, Callable
from functools import partial

from splatserve.budget import Caller
from splatserve.encoding.frames import peak_bytes
from splatserve.engine.calls.frame_chain import FrameChain, abandon
from splatserve.engine.calls.live_state import LiveState
from splatserve.engine.engine import Engine
from splatserve.scene.errors import InvalidArgumentError
from splatserve.scene.frame import Frame
from splatserve.scene.live import LiveUpdate

# Each is an update, which may be empty, and the number of frames that the client has taken.
Messages = AsyncIterable[tuple[LiveUpdate, int]]
# This is given a frame, the number of the newest update that it shows, and its own index.
Send = Callable[[Frame, int, int], Awaitable[None]]


class LiveSession:
    """`on_drop` is told how many frames were skipped for newer ones."""

    def __init__(self, engine: Engine, client: Caller, on_drop: Callable[[int], None]) -> None:
        self._chain = FrameChain(engine, client)
        self._room_bytes = partial(engine.budget.room_bytes, client)
        self._clock = asyncio.get_running_loop().time
        self._state = LiveState(on_drop)
        self._news = asyncio.Event()
        # The window bounds this queue. None follows the last frame.
        self._begun: asyncio.Queue[tuple[int, asyncio.Future[Frame]] | None] = asyncio.Queue()
        self._sent_frames = 0
        self._held_frames = 0  # These are begun, and not yet wholly sent.

    async def run(self, messages: Messages, send: Send) -> None:
        """Ends when the last update is answered, or with the first failure of any part."""
        parts = self._receive(messages), self._render(), self._deliver(send)
        tasks = [asyncio.create_task(part) for part in parts]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            while not self._begun.empty():
                if (begun := self._begun.get_nowait()) is not None:
                    abandon(begun[1])
            self._chain.close()
            await asyncio.wait(tasks)
            # A failed task holds its error, whose traceback holds this frame.
            del tasks, task

    async def _receive(self, messages: Messages) -> None:
        async for update, acknowledged_frames in messages:
            # Otherwise a client could have frames made without end, and never read them.
            if acknowledged_frames > self._sent_frames:
                raise InvalidArgumentError(
                    f"must be at most the {self._sent_frames} frames sent so far, "
                    f"not {acknowledged_frames}",
                    "acknowledged_frames",
                )
            self._state.acknowledge(acknowledged_frames)
            if update:
                self._state.apply(update, self._clock())
            self._news.set()
        self._state.close(self._clock())
        self._news.set()

    async def _render(self) -> None:
        needed_bytes = 0
        while not self._state.finished:
            now_seconds = self._clock()
            wait_seconds = self._state.seconds_until_due(now_seconds)
            if self._held_frames and needed_bytes > self._room_bytes():
                wait_seconds = None  # A slow reader's stream waits for the memory that it holds.
            if wait_seconds == 0:
                job = self._state.begin_frame(now_seconds)
                frame, drawn = self._chain.submit(job.request, key_frame=job.key_frame)
                self._begun.put_nowait(
                    (job.update_id, frame)
                )  # A job would keep its occluder alive.
                self._held_frames += 1
                needed_bytes = peak_bytes(job.request)
                del frame
                await drawn.wait()
            else:
                self._news.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(wait_seconds):
                        await self._news.wait()
        self._begun.put_nowait(None)

    async def _deliver(self, send: Send) -> None:
        while (begun := await self._begun.get()) is not None:
            update_id, pending = begun
            frame = await pending
            self._sent_frames += 1  # first, since the answer may come before `send` returns
            await send(frame, update_id, self._sent_frames - 1)
            del begun, pending, frame  # The frame counts against the memory budget until now.
            self._held_frames -= 1
            self._news.set()
