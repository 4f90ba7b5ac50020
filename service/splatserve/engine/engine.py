"""The renderer behind the server and the command line."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Self

from splatserve import __version__
from splatserve.backends.choice import choose_backend
from splatserve.backends.cpu.threads import usable_cores
from splatserve.backends.interface import Backend
from splatserve.engine.catalog import find_models
from splatserve.engine.config import EngineConfig
from splatserve.engine.model import Loader, Model
from splatserve.engine.pipeline import Pipeline
from splatserve.engine.store import ModelStore
from splatserve.engine.worker import Worker, fail, failed
from splatserve.generators.provider import choose_provider
from splatserve.scene.errors import SplatserveError
from splatserve.scene.frame import Frame
from splatserve.scene.info import ModelInfo, ServerInfo
from splatserve.scene.request import FrameRequest
from splatserve.scene.values import whole

_MOST_ENCODERS = 16

_log = logging.getLogger(__name__)


class Engine:
    """Renders the models at `paths`, and the built-in `demo`. Any thread may call it.

    A path is a model or a folder of models. `backend` is "auto", "cuda", "cpu" or a ready back
    end. `threads` limits each of rasterizing, inference and encoding on the CPU; by default they
    may use every core.
    """

    def __init__(
        self,
        paths: Sequence[Path] = (),
        *,
        backend: str | Backend = "auto",
        threads: int | None = None,
        config: EngineConfig | None = None,
    ) -> None:
        self.config = config or EngineConfig()
        found = find_models(map(Path, paths))
        cores = usable_cores() if threads is None else whole(threads, "threads", 1)
        # This one thread makes every run and every launch, so no two frames share a buffer.
        self._render_thread = Worker("render")
        try:
            chosen, reason = self._render_thread.call(lambda: _choose(backend, threads))
            provider = self._render_thread.call(lambda: choose_provider(chosen.device, cores))
        except BaseException:
            self._render_thread.close()
            raise
        if provider.warning:
            _log.warning("%s", provider.warning)
        self.info = ServerInfo(
            version=__version__,
            backend=chosen.name,
            backend_reason=reason,
            device=chosen.device.name,
            inference_provider=provider.name,
            inference_uploads=provider.uploads,
            warnings=(provider.warning,) if provider.warning else (),
        )
        self._store = ModelStore(found, Loader(chosen, provider, self._render_thread))
        encoders = min(cores, _MOST_ENCODERS)
        self._pipeline = Pipeline(chosen, self._store, self._render_thread, encoders)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops all threads. Frames that are not finished by then fail with UnavailableError."""
        self._render_thread.close()
        self._store.close()
        self._pipeline.close()

    def model_names(self) -> list[str]:
        return self._store.names()

    def describe(self, name: str) -> Future[ModelInfo]:
        """Loads the model if need be."""
        try:
            load = self._store.get(name)
        except SplatserveError as error:
            return failed(error)
        result: Future[ModelInfo] = Future()

        def finish(load: Future[Model]) -> None:
            if isinstance(error := load.exception(), SplatserveError):
                fail(result, type(error)(error.message))
            elif result.set_running_or_notify_cancel():
                result.set_result(load.result().info)

        load.add_done_callback(finish)
        return result

    def submit(self, request: FrameRequest) -> Future[Frame]:
        """Queues a frame without blocking. It can be cancelled until its rendering begins.

        Every failure arrives through the future, as a SplatserveError.
        """
        return self._pipeline.submit(request)

    def render_sequence(self, requests: Iterable[FrameRequest]) -> Iterator[Frame]:
        """Yields every frame in order, working only a few frames ahead of the reader."""
        ahead: deque[Future[Frame]] = deque()
        try:
            for request in requests:
                ahead.append(self.submit(request))
                if len(ahead) > self._pipeline.depth:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        finally:
            for future in ahead:
                future.cancel()


def _choose(backend: str | Backend, threads: int | None) -> tuple[Backend, str]:
    if isinstance(backend, str):
        return choose_backend(backend, threads)
    return backend, "it was given by the caller"
