"""Keeps loaded models as their files are, which a person or another replica may have changed."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from functools import partial

from splatserve.repository.files import Stamps, stamps_of
from splatserve.repository.model import Model
from splatserve.repository.slots import Slot
from splatserve.repository.source import Version
from splatserve.repository.store import ModelStore
from splatserve.scene.errors import ModelError, SplatserveError, UnavailableError, quoted
from splatserve.scene.foreground import giving_way

SWEEP_SECONDS = 30.0

# Every model in use is looked at in each round. These limit the rest, so that idling is cheap.
_IDLE_MODELS_PER_ROUND = 16
_CACHED_MODELS_PER_ROUND = 4

_log = logging.getLogger(__name__)


class VersionFollower:
    def __init__(self, store: ModelStore) -> None:
        self._store, self._reader = store, store.reader
        self._idle: deque[str] = deque()
        # These hold the state of a model's files, as last seen changed and as last reloaded.
        self._changing: dict[str, Hashable] = {}
        self._tried: dict[str, Hashable] = {}
        self._finished: deque[str] = deque()  # Other threads name here what may be tried again.
        self._is_out_of_reach = False
        self._next_sweep_seconds = 0.0
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="splatserve-follow", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stopping.wait(self._reader.source.poll_seconds):
            try:
                self._look_round()
            except Exception:  # This thread must outlive any one model's trouble.
                _log.exception("Cannot look for changed models")

    def _look_round(self) -> None:
        slots = self._store.named_slots()
        while self._finished:
            self._tried.pop(self._finished.popleft(), None)
        self._tried = {name: state for name, state in self._tried.items() if name in slots}
        self._changing = {name: state for name, state in self._changing.items() if name in slots}
        self._idle = self._idle or deque(slots)
        idle = [self._idle.popleft() for _ in range(min(len(self._idle), _IDLE_MODELS_PER_ROUND))]
        due = {*idle, *self._changing, *(name for name, slot in slots.items() if slot.is_used)}
        tasks: list[Callable[[], None]] = [
            partial(self._follow, name, slots[name]) for name in due if name in slots
        ]
        loaded = {name: model.version for name, slot in slots.items() if (model := slot.model)}
        tasks.append(partial(self._reader.traces.clean_some, _CACHED_MODELS_PER_ROUND, loaded))
        if self._store.config.allow_upload and time.monotonic() >= self._next_sweep_seconds:
            self._next_sweep_seconds = time.monotonic() + SWEEP_SECONDS
            tasks.append(self._reader.source.sweep)
        self._do_all(tasks)

    def _do_all(self, tasks: list[Callable[[], None]]) -> None:
        """One source's outage must not keep the models of another from being followed."""
        outage = None
        for task in giving_way(tasks):
            try:
                if not self._stopping.is_set():
                    task()
            except UnavailableError as error:
                outage = error.message
            except (OSError, SplatserveError) as error:
                _log.warning("Cannot look after the repository: %s", str(error))
        if outage and not self._is_out_of_reach:
            _log.warning("Loaded models stay as they are, since %s", outage)
        self._is_out_of_reach = outage is not None

    def _follow(self, name: str, slot: Slot) -> None:
        if slot.loads:
            return
        slot.is_used = False
        version, stamps = _origin(slot)
        newest = self._reader.newest(name)
        if slot.loads or _origin(slot)[0] != version:  # A reload has come between.
            return
        if newest is None or (version is not None and newest.number < version.number):
            self._drop(name)
            return
        state = newest, tuple(stamps_of(stamps).items())
        earlier = self._changing.pop(name, None)
        if state == (version, tuple(stamps.items())):
            return
        if state == self._tried.get(name):
            # Its replacement does not load, but a deleted version must not go on serving.
            if version and version.number not in (self._reader.source.versions(name) or [0]):
                self._drop(name)
        elif newest.may_be_partial and state != earlier:
            self._changing[name] = state  # It is read once it has stayed the same for a round.
        elif (load := self._store.refresh(name, newest)) is not None:
            self._tried[name] = state
            load.add_done_callback(partial(self._report, name, newest.number))

    def _drop(self, name: str) -> None:
        if self._store.drop(name):
            _log.info("Unloading %s, since the version in memory has been removed", quoted(name))
            self._reader.count("unload", "removed")
        self._reader.traces.clean(name)

    def _report(self, name: str, number: int, load: Future[Model]) -> None:
        if (error := load.exception()) is None:
            _log.info("Now serving version %d of %s", number, quoted(name))
        elif not self._stopping.is_set():
            _log.warning("Not updating %s, as version %d fails: %s", quoted(name), number, error)
        if not isinstance(error, ModelError):  # Any other cause may pass by itself.
            self._finished.append(name)


def _origin(slot: Slot) -> tuple[Version | None, Stamps]:
    model = slot.model
    return (slot.failed_version, {}) if model is None else (model.version, model.stamps)
