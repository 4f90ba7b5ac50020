"""The stages of a request: check, wait for models, kernels and a turn, draw in slices, encode."""

import copy
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

from splatserve.backends.interface import Backend, LongFrameError, Rendering
from splatserve.budget import Caller, MemoryBudget
from splatserve.encoding.frames import (
    Delivery,
    Encoder,
    encode_images,
    sending_bytes,
)
from splatserve.engine.config import EngineConfig
from splatserve.engine.fair_queue import FairQueue
from splatserve.engine.instants import Instants
from splatserve.engine.job import Allowance, Job, Picture, model_paths
from splatserve.engine.viewpoints import Viewpoints
from splatserve.generators.runtime.watchdog import Watchdog
from splatserve.repository.loads import Claim, Models
from splatserve.repository.store import ModelStore
from splatserve.scene.errors import SplatserveError
from splatserve.scene.frame import Frame
from splatserve.scene.request import FrameRequest, ModelLike
from splatserve.views.framing import resolved_camera
from splatserve.workers import Worker, closed_error, fail, succeed

_CLIP_READERS = 2
_FEW_MODELS = 16
_ALREADY_COMPILED = threading.Event()
_ALREADY_COMPILED.set()


class Pipeline:
    """The methods stand in the order in which a frame passes through them."""

    def __init__(
        self,
        backend: Backend,
        store: ModelStore,
        render_thread: Worker,
        *,
        config: EngineConfig,
        budget: MemoryBudget,
        watchdog: Watchdog,
        viewpoints: Viewpoints,
        encoders: int,
        delivery: Delivery,
    ) -> None:
        self._backend = backend
        self._store = store
        self._render_thread = render_thread
        self._config, self._budget, self._watchdog = config, budget, watchdog
        # Encoding cannot pause, so each lane has threads of its own, from its first frame on.
        self._encoders = encoders
        self._lanes = {0: Worker("encode", encoders)}
        self._compiler = Worker("compile")
        self._reader = Worker("read", _CLIP_READERS, fair=True, gives_way=True)
        self._planner = Worker("plan", fair=True, gives_way=True)
        self._viewpoints = viewpoints
        self._delivery = delivery
        # This many frames occupy a lane's encoders while one more is drawn. A slow encoding then
        # holds drawing back, instead of filling memory with pixels.
        self.depth = encoders + 1
        self.observers: list[Callable[[Frame], None]] = []

        self._lock = threading.Lock()  # It guards all that follows.
        self._queue: FairQueue[Job] = FairQueue(
            config.max_queued_frames, config.slice_seconds, lambda job: job.places
        )
        self._encoding: Counter[int | Caller] = Counter()  # The keys are lanes and connections.
        self.drawing: Job | None = None
        self._woken = False  # whether the render thread has yet to look at the queue
        self._closed = False

    @property
    def queued_frames(self) -> int:
        return len(self._queue)

    def backlog_seconds(self) -> float:
        with self._lock:
            return self._queue.backlog_seconds()

    def submit(
        self, requests: Sequence[FrameRequest], client: Caller, encoder: Encoder | None
    ) -> list[Future[Frame]]:
        """Queues the requests as one turn. A request that is refused loads nothing."""
        jobs = [
            Job(request, client, encoder, Allowance(self._config, self._budget, client))
            for request in requests
        ]
        if len(jobs) > 1:
            _share_names(jobs)
        return self.submit_jobs(jobs, client)

    def submit_jobs(self, jobs: Sequence[Job], client: Caller) -> list[Future[Any]]:
        admitted = self._admit([job for job in jobs if self._passes(job)])
        claims = self._store.claim([job.model_paths for job in admitted], client)
        for job, claim in zip(admitted, claims, strict=True):
            self._await_models(job, claim)
            # The reference is weak, or a finished frame would keep its request and its models.
            job.result.add_done_callback(partial(self._withdraw, weakref.ref(job)))
        self._wake()
        return [job.result for job in jobs]

    def close(self) -> None:
        """Call once the render thread has stopped."""
        with self._lock:
            self._closed = True
            waiting = self._queue.clear()
        for job in waiting:
            job.stop_drawing()
            fail(job.result, closed_error())
        for worker in (self._planner, self._compiler, self._reader, *self._lanes.values()):
            worker.close()

    def _passes(self, job: Job) -> bool:
        """Checks the job, whose error fails it alone."""
        try:
            job.check(self._delivery)
        except SplatserveError as error:
            fail(job.result, error)
            return False
        return True

    def _admit(self, jobs: list[Job]) -> list[Job]:
        try:
            with self._lock:
                if self._closed:
                    raise closed_error()
                if jobs:
                    guess_seconds = len(jobs) * jobs[0].guess_seconds
                    self._queue.put(jobs[0].client, jobs, jobs[0].kind, guess_seconds)
        except SplatserveError as error:
            for job in jobs:
                fail(job.result, type(error)(error.message))
            return []
        return jobs

    def _withdraw(self, reference: weakref.ref[Job], _: Future[Frame]) -> None:
        """Follows the end of every job, and stops the work on one that was cancelled."""
        if (job := reference()) is None:
            return
        with self._lock:
            was_queued = self._queue.remove(job)
            if self.drawing is job:
                self._watchdog.interrupt(self._render_thread.ident)
        if (claim := job.claim) is not None:
            claim.leave()  # This stops the loads that nobody else waits for.
        if was_queued:
            if job.viewpoint is not None:
                job.viewpoint.cancel()
            if job.rendering is not None:
                self._render_thread.submit(job.stop_drawing)
            self._wake()  # Other jobs may have been waiting only for this one.

    def _await_models(self, job: Job, claim: Claim) -> None:
        job.claim = claim
        if not claim.is_fulfilled:
            claim.add_done_callback(partial(self._on_models, weakref.ref(job)))

    def _on_models(self, reference: weakref.ref[Job], claim: Future[Models]) -> None:
        if (job := reference()) is not None and not claim.cancelled():
            job.load_ms = _ms_since(job.accepted_seconds)
            if (error := claim.exception()) is not None:
                fail(job.result, copy.copy(error))  # Other jobs may share the claim.
            self._wake()

    def _wake(self) -> None:
        """Has the render thread look at the queue. Any change that may free a job calls this."""
        with self._lock:
            if self._woken or not self._queue:
                return
            self._woken = True
        self._render_thread.post(self._draw_next)

    def _draw_next(self) -> None:
        """Draws one slice. The render thread's other tasks get their turn between slices."""
        with self._lock:
            self._woken = False
            job = self.drawing = self._queue.take(self._is_ready, self._has_room)
        if job is None:
            return
        started_seconds, failure = time.perf_counter(), None
        try:
            if not job.result.done():
                self._render_thread.step(partial(self._draw_slice, job, started_seconds))
        except SplatserveError as error:
            failure = error.with_traceback(None)
        seconds = time.perf_counter() - started_seconds
        job.allowance.spent_seconds += seconds
        with self._lock:
            self.drawing = None
            self._watchdog.forgive(self._render_thread.ident)
            rendering = None if failure or job.result.done() else job.rendering
            self._queue.end_slice(seconds, job if rendering and rendering.rest else None)
            if rendering and not rendering.rest:
                self._count_encoding(job, 1)
        self._wake()
        if rendering is None:
            job.stop_drawing()
            if failure:
                fail(job.result, failure)
        elif rendering.rest is None:
            job.allowance.workspace.release()
            if job.lane not in self._lanes:
                self._lanes[job.lane] = Worker(f"encode{job.lane}", self._encoders)
            encoding = self._lanes[job.lane].submit(partial(self._encode, job))
            encoding.add_done_callback(partial(self._end, job))

    def _is_ready(self, job: Job) -> bool:
        """Has other threads find the kernels, the view and the clips' frames that it lacks."""
        if job.compiled is None:
            if job.claim is None or not job.claim.is_fulfilled:
                return False
            if _is_slow_to_plan(job.request, job.claim.models):  # The lock is held here.
                job.compiled = threading.Event()
                self._planner.submit(partial(self._plan_aside, job, job.claim.models), job.client)
            else:
                self._plan(job, job.claim.models)
        if job.compiled is None or not job.compiled.is_set():
            return False
        if job.instants is not None and not job.instants.are_read():
            return False
        return job.viewpoint is None or job.viewpoint.done()

    def _plan(self, job: Job, models: Models) -> None:
        request, client = job.request, job.client
        job.viewpoint = self._viewpoints.start(request, models, client, self._wake)
        if any(model.clip for model in models.values()):
            job.instants = Instants(request, models, self._budget, client, self._reader, self._wake)
        if request.output.postprocess is not None:
            job.expect_postprocessing(models[request.output.postprocess])
        task = job.compile_task(self._backend, models)
        job.compiled = threading.Event() if task else _ALREADY_COMPILED
        if task:
            self._compiler.submit(partial(self._compile, task, job.compiled))

    def _plan_aside(self, job: Job, models: Models) -> None:
        try:
            if not job.result.done():
                self._planner.step(partial(self._plan, job, models))
        except SplatserveError as error:
            fail(job.result, error)
        if job.result.done() and job.viewpoint is not None:
            job.viewpoint.cancel()
        self._wake()

    def _compile(self, task: Callable[[], None], compiled: threading.Event) -> None:
        try:
            task()
        finally:  # After a failure, drawing meets the same error and reports it.
            compiled.set()
            self._wake()

    def _has_room(self, job: Job) -> bool:
        """A frame waits for memory only while its own connection is about to free some."""
        if job.rendering is not None:
            return True
        if self._encoding[job.client] and job.peak_bytes > self._budget.room_bytes(job.client):
            return False
        return self._encoding[job.lane] < self.depth

    def _draw_slice(self, job: Job, now_seconds: float) -> None:
        job.allowance.begin_slice(now_seconds)
        if job.rendering is not None and job.rendering.rest is not None:
            job.rendering = Rendering.after_slice(job.rendering.rest)
            return
        job.queue_ms = _ms_since(job.accepted_seconds)
        assert job.claim is not None
        job.allowance.images.resize(job.peak_bytes)
        job.start(self._backend, job.claim.models, self._delivery)

    def _encode(self, job: Job) -> list[Frame]:
        """There are no frames if the job was cancelled, or if it has to be drawn again."""
        pictures = job.take_pictures()
        if job.result.done():
            return []
        try:
            for picture in pictures:
                stats = picture.rendering.wait(self._render_thread.submit).stats
                job.allowance.check_pairs(stats.tile_pairs)
        except LongFrameError:
            return []
        job.claim = job.instants = None  # An unloaded model can go now.
        frames = [self._frame(job, picture) for picture in pictures]
        for observer in self.observers:
            for frame in frames:
                observer(frame)
        return frames

    def _frame(self, job: Job, picture: Picture) -> Frame:
        (request, view, rendering), started_seconds = picture, time.perf_counter()
        images = encode_images(request, rendering, self._delivery, job.encoder)
        stats = replace(
            rendering.stats,
            queue_ms=job.queue_ms,
            load_ms=min(job.load_ms, job.queue_ms),
            encode_ms=_ms_since(started_seconds),
            total_ms=_ms_since(job.accepted_seconds),
        )
        time_seconds = request.shot.time_seconds
        return Frame(
            images=images, camera=resolved_camera(view), time_seconds=time_seconds, stats=stats
        )

    def _end(self, job: Job, encoding: Future[list[Frame]]) -> None:
        error, memory = encoding.exception(), job.allowance.images
        frames = [] if error else encoding.result()
        if not frames or self._delivery is not Delivery.BYTES:
            memory.release()
        else:
            # Frames count until the last holder lets go, however slowly their client reads.
            memory.resize(sum(map(sending_bytes, frames)), force=True)
            weakref.finalize(frames[-1], memory.release).atexit = False
        with self._lock:
            self._count_encoding(job, -1)
            if frames:
                self._queue.charge(job.client, self._seconds_elsewhere(job, frames))
        if error:
            fail(job.result, error)
        elif frames:
            succeed(job.result, job.answer(frames))
        elif not job.result.done():
            job.allowance.second_try = True
            self._admit([job])
        self._wake()

    def _seconds_elsewhere(self, job: Job, frames: list[Frame]) -> float:
        """The frames' cost beyond the render thread's time: a GPU's, and a share of encoding."""
        stats = [frame.stats for frame in frames]
        unseen_seconds = 0.0
        if self._backend.name != "cpu":  # There, the times of a stack's frames overlap.
            drawing_ms = sum(
                x.inference_ms + x.preprocess_ms + x.sort_ms + x.rasterize_ms for x in stats
            )
            unseen_seconds = max(drawing_ms / 1000 - job.allowance.spent_seconds, 0.0)
        return unseen_seconds + sum(x.encode_ms for x in stats) / 1000 / self._encoders

    def _count_encoding(self, job: Job, change: int) -> None:
        for key in (job.lane, job.client):
            self._encoding[key] += change
            if not self._encoding[key]:
                del self._encoding[key]


def _share_names(jobs: Sequence[Job]) -> None:
    """Jobs that show the call's own scene share its names, of which there may be thousands."""
    known: dict[object, dict[ModelLike, str]] = {}
    for job in jobs:
        request = job.request
        key = id(request.scene), request.path("scene"), request.output.postprocess
        job.model_paths = known[key] = known.get(key) or model_paths(request)


def _is_slow_to_plan(request: FrameRequest, models: Models) -> bool:
    return len(models) > _FEW_MODELS or (
        len(request.scene.instances) > 1 and any(model.clip for model in models.values())
    )


def _ms_since(start_seconds: float) -> float:
    return 1000 * (time.perf_counter() - start_seconds)
