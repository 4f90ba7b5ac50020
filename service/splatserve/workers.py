"""Threads that do the engine's work, and report every failure as a SplatserveError."""

import contextlib
import logging
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, InvalidStateError
from typing import Any, Generic, TypeVar

from splatserve.budget import ANYONE, Caller
from splatserve.device.interface import DeviceLostError
from splatserve.scene.errors import ResourceExhaustedError, SplatserveError, UnavailableError
from splatserve.scene.foreground import give_way

T = TypeVar("T")
U = TypeVar("U")
T_co = TypeVar("T_co", covariant=True)

_Entry = tuple[Callable[[], Any], Future[Any] | None, Caller]

_log = logging.getLogger(__name__)


class FairLines(Generic[T]):
    """Lines at which parties take turns, as do the connections of each."""

    def __init__(self) -> None:
        self._lines: dict[str, dict[Caller, deque[T]]] = {}  # The next stands first.

    def __bool__(self) -> bool:
        return bool(self._lines)

    def append(self, caller: Caller, item: T) -> None:
        self._lines.setdefault(caller.party, {}).setdefault(caller, deque()).append(item)

    def pop(self) -> T:
        party = self._lines.pop(name := next(iter(self._lines)))
        line = party.pop(caller := next(iter(party)))
        item = line.popleft()
        if line:
            party[caller] = line
        if party:
            self._lines[name] = party
        return item


class _FairTasks:
    def __init__(self) -> None:
        self._lines: FairLines[_Entry | None] = FairLines()
        self._changed = threading.Condition()

    def put(self, entry: _Entry | None) -> None:
        with self._changed:
            self._lines.append(ANYONE if entry is None else entry[2], entry)
            self._changed.notify()

    def get(self, block: bool = True) -> _Entry | None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._lines, None if block else 0):
                raise queue.Empty
            return self._lines.pop()


class Worker:
    """Starts tasks in the order given. After `close`, tasks that have not begun fail.

    A `fair` worker keeps only each caller's order, so that nobody waits behind another's long line.
    One that `gives_way` lets a server's event loop go first, between its tasks.
    """

    def __init__(
        self, name: str, threads: int = 1, *, fair: bool = False, gives_way: bool = False
    ) -> None:
        # A SimpleQueue, unlike an executor, takes work from a destructor without a deadlock.
        self._tasks: queue.SimpleQueue[_Entry | None] | _FairTasks
        self._tasks = _FairTasks() if fair else queue.SimpleQueue()
        self._gives_way = gives_way
        self._closing = self._closed = False
        self._progress_seconds: float | None = None  # None while idle
        self.device_loss: str | None = None  # the message of a task's DeviceLostError
        self._threads = [
            threading.Thread(target=self._work, name=f"splatserve-{name}_{index}", daemon=True)
            for index in range(threads)
        ]
        for thread in self._threads:
            thread.start()

    @property
    def ident(self) -> int | None:
        """Identifies the thread of a worker that has only one."""
        return self._threads[0].ident

    @property
    def stalled_seconds(self) -> float:
        """How long the running task or step has taken. It is meant for a worker of one thread."""
        progress_seconds = self._progress_seconds
        return 0.0 if progress_seconds is None else time.monotonic() - progress_seconds

    def submit(self, task: Callable[[], T], caller: Caller = ANYONE) -> Future[T]:
        future: Future[T] = Future()
        self._tasks.put((task, future, caller))
        if self._closed:
            self._fail_leftovers()
        return future

    def post(self, task: Callable[[], object]) -> None:
        """Is like `submit`, but saves the cost of a future. The task reports its own outcome."""
        self._tasks.put((task, None, ANYONE))

    def submit_steps(
        self, steps: Generator[None, None, T], outcome: Future[T], caller: Caller = ANYONE
    ) -> None:
        """Goes to the back of the line at each `yield`, and stops if `outcome` is cancelled."""

        def step() -> None:
            if outcome.cancelled():
                return
            try:
                next(steps)
            except StopIteration as end:
                succeed(outcome, end.value)
            else:
                self.submit_steps(steps, outcome, caller)

        def on_end(task: Future[None]) -> None:
            if (error := task.exception()) is not None:
                fail(outcome, error)

        self.submit(step, caller).add_done_callback(on_end)

    def call(self, task: Callable[[], T]) -> T:
        return self.submit(task).result()

    def close(self) -> None:
        """Waits for the tasks that are running."""
        self._closing = True
        self._tasks.put(None)
        for thread in self._threads:
            thread.join()
        self._closed = True
        self._fail_leftovers()

    def _work(self) -> None:
        while (entry := self._tasks.get()) is not None:
            self._run(*entry[:2])
            del entry  # or an idle thread would keep its last task's models and pixels
            if self._gives_way:
                give_way()
        self._tasks.put(None)  # for the next thread

    def _fail_leftovers(self) -> None:
        with contextlib.suppress(queue.Empty):
            while True:
                if (entry := self._tasks.get(block=False)) is not None and entry[1] is not None:
                    fail(entry[1], closed_error())

    def _run(self, task: Callable[[], T], future: Future[T] | None) -> None:
        if future is None:
            with contextlib.suppress(SplatserveError):  # `step` has logged what was unexpected.
                self.step(task)
            self._progress_seconds = None
            return
        if not future.set_running_or_notify_cancel():
            return
        try:
            future.set_result(self.step(task))
        except BaseException as error:
            future.set_exception(error)
        finally:
            self._progress_seconds = None
            # An error's traceback holds this frame, and the future holds the error.
            del task, future

    def step(self, task: Callable[[], T]) -> T:
        """Runs a part of the running task, and turns any failure of it into a SplatserveError."""
        if self._closing:
            raise closed_error()
        self._progress_seconds = time.monotonic()
        try:
            return task()
        except SplatserveError as error:
            if isinstance(error, DeviceLostError):
                self.device_loss = error.message
            drop_tracebacks(error)
            raise
        except MemoryError as error:
            drop_tracebacks(error)
            raise ResourceExhaustedError(
                "out of memory; ask for a smaller image or fewer splats"
            ) from error
        except Exception as error:
            _log.exception("Unexpected failure")
            raise SplatserveError(
                f"internal error ({type(error).__name__}); the log has the details"
            ) from error


class Owned(Generic[T_co]):
    """Holds a value that is freed on `worker`, whichever thread lets go of this last."""

    def __init__(self, value: T_co, worker: Worker) -> None:
        self._box, self._worker = [value], worker

    @property
    def value(self) -> T_co:
        return self._box[0]

    def __del__(self) -> None:
        self._worker.submit(self._box.clear)


def finished(result: T) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(result)
    return future


def failed(error: BaseException) -> Future[T]:
    future: Future[T] = Future()
    future.set_exception(error)
    return future


def fail(future: Future[T], error: BaseException) -> None:
    """Fails a future, unless it is done or its owner has cancelled it."""
    drop_tracebacks(error)
    with contextlib.suppress(InvalidStateError):
        future.set_exception(error)


def succeed(future: Future[T], result: T) -> None:
    """Completes a pending future, unless its owner has cancelled it."""
    if future.set_running_or_notify_cancel():
        future.set_result(result)


def chained(first: Future[T], use: Callable[[T], Future[U]]) -> Future[U]:
    """Returns the outcome of `use`, given the first's result. Cancelling it cancels the first."""
    last: Future[U] = Future()

    def on_used(used: Future[Any]) -> None:
        with contextlib.suppress(InvalidStateError):  # It has been cancelled.
            if used.cancelled():
                last.cancel()
            elif (error := used.exception()) is not None:
                last.set_exception(error)
            else:
                last.set_result(used.result())

    def on_first(done: Future[T]) -> None:
        if done.cancelled() or done.exception() is not None:
            on_used(done)
        elif not last.cancelled():
            use(done.result()).add_done_callback(on_used)

    # The reference is weak, or the two futures would keep each other, and their results.
    reference = weakref.ref(first)
    last.add_done_callback(lambda _: (pending := reference()) and pending.cancel())
    first.add_done_callback(on_first)
    return last


def then(first: Future[T], use: Callable[[T], U]) -> Future[U]:
    """Like `chained`, for a `use` that is quick and cannot fail."""
    return chained(first, lambda result: finished(use(result)))


def to_the_end(steps: Generator[None, None, T]) -> T:
    """Takes all the steps without a pause, and returns their result."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: T = end.value
        return result


def drop_tracebacks(error: BaseException | None) -> None:
    """A traceback holds its frames' callers too, and so the future that holds the error.

    That cycle would keep a request and its models until the garbage collector happens to run.
    """
    while error is not None:
        error.__traceback__ = None
        error = error.__cause__ or error.__context__


def closed_error() -> UnavailableError:
    return UnavailableError("the renderer is shutting down")
