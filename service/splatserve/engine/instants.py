"""The instants of moving captures that a frame shows, which are read while it waits."""

import threading
import weakref
from collections.abc import Callable, Mapping
from functools import partial

from splatserve.budget import Caller, MemoryBudget, Reservation
from splatserve.device.splats import DeviceSplats
from splatserve.repository.loading.clips import Instant
from splatserve.repository.loads import Load
from splatserve.repository.model import Model
from splatserve.scene import effort
from splatserve.scene.errors import SplatserveError, or_error
from splatserve.scene.foreground import giving_way
from splatserve.scene.request import FrameRequest, ModelLike
from splatserve.workers import Owned, Worker, fail, succeed

# These cover the Python objects, which outweigh the splats of a tiny clip.
_BYTES_PER_INSTANT, _BYTES_PER_INSTANCE = 6000, 100


class Instants:
    """It holds them in memory, and counts them against the budget, until it is dropped."""

    def __init__(
        self,
        request: FrameRequest,
        models: Mapping[ModelLike, Model],
        budget: MemoryBudget,
        caller: Caller,
        reader: Worker,
        wake: Callable[[], None],
    ) -> None:
        self._request, self._memory = request, Reservation(budget, caller, "the clips' frames")
        self._unread: list[Instant] = []
        self._by_instance: dict[int, Instant] = {}
        self._refusal: SplatserveError | None = None
        shown = {
            index: (clip, each.time_offset_seconds + each.speed * request.shot.time_seconds)
            for index, each in enumerate(giving_way(request.scene.instances))
            if (clip := models[each.model].clip) is not None
        }
        distinct = {(clip, clip.footage.position_at(seconds)) for clip, seconds in shown.values()}
        try:
            self._memory.resize(
                sum(clip.instant_bytes + _BYTES_PER_INSTANT for clip, _ in distinct)
                + _BYTES_PER_INSTANCE * len(shown)
            )
        except SplatserveError as error:
            self._refusal = error.with_traceback(None)
            return
        start = partial(_start_reading, reader, budget, caller)
        self._by_instance = {
            i: clip.instant(seconds, start) for i, (clip, seconds) in giving_way(shown.items())
        }
        # The caller may hold the lock that waking takes, and looks for itself once this returns.
        is_waiting = threading.Event()
        self._unread = list({each for each in self._by_instance.values() if not each.done()})
        for instant in self._unread:
            instant.add_done_callback(lambda _: wake() if is_waiting.is_set() else None)
        is_waiting.set()

    def are_read(self) -> bool:
        while self._unread and self._unread[-1].done():
            self._unread.pop()
        return not self._unread

    def splats(self) -> dict[int, DeviceSplats]:
        """Returns the splats by the index of their instance."""
        if (refusal := self._refusal) is not None:
            raise type(refusal)(refusal.message)
        for index, instant in self._by_instance.items():
            if isinstance(error := instant.exception(), SplatserveError):
                raise type(error)(error.message, f"{self._request.instance_path(index)}.model")
        return {index: instant.result().value for index, instant in self._by_instance.items()}


class _Read(Load):
    """A frame's file may be of any size, so it is read within the budget, as a model is."""

    def __init__(self, budget: MemoryBudget, instant: weakref.ref[Instant]) -> None:
        super().__init__(budget, None)
        self._instant = instant

    def check(self) -> None:
        if self._instant() is None:
            self.stop()
        super().check()


def _start_reading(
    worker: Worker,
    budget: MemoryBudget,
    caller: Caller,
    instant: Instant,
    read: Callable[[], Owned[DeviceSplats]],
) -> None:
    reference = weakref.ref(instant)  # So nothing is read that nobody wants any more.

    def run() -> None:
        if reference() is None:
            return
        with effort.supervised(load := _Read(budget, reference)):
            outcome = or_error(worker.step, read)
        load.release()
        if (wanted := reference()) is None:
            return
        if isinstance(outcome, SplatserveError):
            fail(wanted, outcome)
        else:
            succeed(wanted, outcome)

    worker.submit(run, caller)
