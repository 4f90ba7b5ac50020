"""Carries a request through its stages: wait for models, render, encode."""

import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field, replace

from splatserve.backends.interface import Backend, Rendering
from splatserve.encoding.images import check_encodable, encode_image
from splatserve.engine.drawing import draw, model_field
from splatserve.engine.model import Model
from splatserve.engine.store import ModelStore
from splatserve.engine.worker import Worker, fail
from splatserve.scene.camera import View
from splatserve.scene.errors import SplatserveError, within
from splatserve.scene.frame import Frame
from splatserve.scene.request import FrameRequest


@dataclass(eq=False)
class _Job:
    request: FrameRequest
    accepted_seconds: float = field(default_factory=time.perf_counter)
    # Pending, and so cancellable, until the render thread takes the job.
    result: Future[Frame] = field(default_factory=Future)
    # By name: the index of the model's first instance, and its load.
    loads: dict[str, tuple[int, Future[Model]]] = field(default_factory=dict)
    queue_ms: float = 0.0

    def fail_with(self, stage: Future[None]) -> None:
        if (error := stage.exception()) is not None:
            fail(self.result, error)


class Pipeline:
    def __init__(
        self, backend: Backend, store: ModelStore, render_thread: Worker, encoders: int
    ) -> None:
        self._backend = backend
        self._store = store
        self._render_thread = render_thread
        self._encoders = Worker("encode", encoders)
        # Enough frames to occupy every encoder while one more renders. A slow encoding then holds
        # the render thread back, instead of filling memory with pixels.
        self.depth = encoders + 1
        self._room = threading.Semaphore(self.depth)

    def submit(self, request: FrameRequest) -> Future[Frame]:
        job = _Job(request)
        try:
            self._start_loads(job)
        except SplatserveError as error:
            fail(job.result, error)
        else:
            self._queue_when_loaded(job)
        return job.result

    def close(self) -> None:
        self._encoders.close()

    def _start_loads(self, job: _Job) -> None:
        """Checks the whole request first, so that a bad one loads nothing."""
        request, camera = job.request, job.request.shot.camera
        with within("output"):
            check_encodable(request.output, camera.width, camera.height)
        first_index: dict[str, int] = {}
        for index, instance in enumerate(request.scene.instances):
            if first_index.setdefault(instance.model, index) == index:
                with within(model_field(index)):
                    self._store.require(instance.model)
        job.loads = {name: (index, self._store.get(name)) for name, index in first_index.items()}

    def _queue_when_loaded(self, job: _Job) -> None:
        # From the last, which tends to finish last, so that the job is seldom looked at twice.
        for _, load in reversed(job.loads.values()):
            if not load.done():
                load.add_done_callback(lambda _: self._queue_when_loaded(job))
                return
        for index, load in job.loads.values():
            if isinstance(error := load.exception(), SplatserveError):
                # A copy, since other requests have this model at other indices.
                fail(job.result, type(error)(error.message, model_field(index)))
                job.loads = {}
                return
        self._render_thread.submit(lambda: self._render(job)).add_done_callback(job.fail_with)

    def _render(self, job: _Job) -> None:
        self._room.acquire()
        handed_on = False
        try:
            if not job.result.set_running_or_notify_cancel():
                return
            job.queue_ms = _ms_since(job.accepted_seconds)
            models = {name: load.result() for name, (_, load) in job.loads.items()}
            view, rendering = draw(self._backend, job.request, models)
            encoding = self._encoders.submit(lambda: _encode(job, view, rendering))
            encoding.add_done_callback(lambda _: self._room.release())
            handed_on = True
            encoding.add_done_callback(job.fail_with)
        finally:
            job.loads = {}  # an unloaded model is freed here, on the thread that owns the device
            if not handed_on:
                self._room.release()


def _encode(job: _Job, view: View, rendering: Rendering) -> None:
    started_seconds = time.perf_counter()
    color = encode_image(rendering.color, job.request.output)
    stats = replace(
        rendering.stats,
        queue_ms=job.queue_ms,
        encode_ms=_ms_since(started_seconds),
        total_ms=_ms_since(job.accepted_seconds),
    )
    time_seconds = job.request.shot.time_seconds
    job.result.set_result(
        Frame(color=color, camera=view.to_camera(), time_seconds=time_seconds, stats=stats)
    )


def _ms_since(start_seconds: float) -> float:
    return 1000 * (time.perf_counter() - start_seconds)
