"""Threads that do the engine's work, and report every failure as a SplatserveError."""

import logging
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from splatserve.scene.errors import ResourceExhaustedError, SplatserveError, UnavailableError

T = TypeVar("T")

_log = logging.getLogger(__name__)


class Worker:
    """Starts tasks in the order given. After `close`, tasks that have not begun fail."""

    def __init__(self, name: str, threads: int = 1) -> None:
        self._executor = ThreadPoolExecutor(threads, f"splatserve-{name}")
        self._closed = False

    def submit(self, task: Callable[[], T]) -> Future[T]:
        try:
            return self._executor.submit(self._run, task)
        except RuntimeError:
            return failed(_closed_error())

    def call(self, task: Callable[[], T]) -> T:
        return self.submit(task).result()

    def close(self) -> None:
        """Waits for the tasks that are running."""
        self._closed = True
        self._executor.shutdown()

    def _run(self, task: Callable[[], T]) -> T:
        if self._closed:
            raise _closed_error()
        try:
            return task()
        except SplatserveError as error:
            _drop_locals(error)
            raise
        except MemoryError as error:
            _drop_locals(error)
            raise ResourceExhaustedError(
                "out of memory; ask for a smaller image or fewer splats"
            ) from error
        except Exception as error:
            _log.exception("Unexpected failure")
            raise SplatserveError(
                f"internal error ({type(error).__name__}); the log has the details"
            ) from error


def finished(result: T) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(result)
    return future


def failed(error: BaseException) -> Future[T]:
    future: Future[T] = Future()
    future.set_exception(error)
    return future


def fail(future: Future[T], error: BaseException) -> None:
    """Fails a future that is not done, unless its owner has cancelled it."""
    if future.running() or future.set_running_or_notify_cancel():
        future.set_exception(error)


def _drop_locals(error: BaseException | None) -> None:
    """Otherwise whoever keeps the error keeps the models that its traceback passes through."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def _closed_error() -> UnavailableError:
    return UnavailableError("the renderer is shutting down")
