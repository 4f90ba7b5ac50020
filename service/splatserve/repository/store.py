"""The models that an engine knows: each loaded on first use, and kept within a memory budget."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path

from splatserve.budget import ANYONE, Caller, MemoryBudget
from splatserve.repository.config import RepositoryConfig
from splatserve.repository.loading.given import fingerprint
from splatserve.repository.loading.reader import Reader
from splatserve.repository.loads import LOADS_PER_PARTY, Claim, Load, Turns
from splatserve.repository.look_ups import LookUps, Versions
from splatserve.repository.model import Model
from splatserve.repository.slots import Key, Slot, Slots
from splatserve.repository.source import Version
from splatserve.scene import effort
from splatserve.scene.errors import (
    ModelNotFoundError,
    ResourceExhaustedError,
    SplatserveError,
    UnavailableError,
    or_error,
)
from splatserve.scene.info import ModelState, ModelStatus
from splatserve.scene.request import ModelLike
from splatserve.scene.splat_arrays import SplatArrays
from splatserve.workers import Worker, closed_error, then

_LOADER_THREADS = LOADS_PER_PARTY + 1  # A load may take minutes, so no party gets every thread.

_Fingerprints = Mapping[ModelLike, Hashable]


class ModelStore:
    """A frame holds the models that it began with, so replacing or dropping one never disturbs it.

    Given names, no method touches the disk or waits for anything that does.
    """

    def __init__(self, reader: Reader, config: RepositoryConfig, budget: MemoryBudget) -> None:
        self.reader = reader
        self.config = config
        self._budget = budget
        self._look_ups = LookUps(reader)
        self._loaders = Worker("load", _LOADER_THREADS, gives_way=True)
        # The garbage collector may cancel a claim, and so take this lock, while it is held.
        self._lock = threading.RLock()
        self._slots = Slots(config.model_memory_bytes, budget)
        self._turns = Turns()
        self._loads: dict[Load, tuple[Key | None, Slot]] = {}  # These wait or are under way.
        self._closed = False
        self._dropped_arrays: deque[Key] = deque()  # The garbage collector fills this.
        self._watched_arrays: weakref.WeakSet[SplatArrays] = weakref.WeakSet()

    def claim(self, requests: Sequence[Mapping[ModelLike, str]], caller: Caller) -> list[Claim]:
        """Asks for each request's models. One that has an unknown name loads nothing.

        Requests that are the very same mapping get the same claim, so a batch pays for it once.
        """
        distinct = {id(fields): fields for fields in requests}
        claims, waiting = {key: Claim(fields, caller) for key, fields in distinct.items()}, []
        for fields in requests:
            claims[id(fields)].sharers += 1
        states = _fingerprints(claims.values())
        for claim in claims.values():
            with self._lock:
                self._take_loaded(claim, states)
            if len(claim.models) == len(claim.fields):
                claim.fulfil()
            else:
                waiting.append(claim)
        if waiting:
            self._look_ups.start(waiting, partial(self._begin, states, False))
        return [claims[id(fields)] for fields in requests]

    def get(self, model: ModelLike, caller: Caller = ANYONE) -> Future[Model]:
        """Loads one model if need be. The future is the caller's own, to cancel."""
        return then(self.claim([{model: ""}], caller)[0], lambda models: models[model])

    def reload(self, model: ModelLike, caller: Caller = ANYONE) -> Future[Model]:
        """Reads the model anew. A loaded version serves meanwhile, and stays if this fails."""
        claim = Claim({model: ""}, caller)
        self._look_ups.start([claim], partial(self._begin, _fingerprints([claim]), True))
        return then(claim, lambda models: models[model])

    def refresh(self, name: str, version: Version) -> Future[Model] | None:
        """Reloads a model unasked. One that has been unloaded or quarantined stays so."""
        claim = Claim({name: ""}, Caller("follower"))
        with self._lock:
            if name not in self._slots or self._closed:
                return None
            read = partial(self.reader.read, name, on_purpose=False)
            self._join(claim, name, self._start(name, self._slots[name], read, version, claim))
        return then(claim, lambda models: models[name])

    def try_out(self, name: str, path: Path, caller: Caller) -> Future[Model]:
        """Loads a model that is not in the repository, and does not keep it."""
        claim, read = Claim({name: ""}, caller), partial(self.reader.try_out, name, path)
        with self._lock:
            if self._closed:
                raise closed_error()
            self._join(claim, name, self._start(None, Slot(), read, None, claim))
        return then(claim, lambda models: models[name])

    def drop(self, model: ModelLike) -> bool:
        """Forgets a model, and tells whether it was known. A load under way is not kept."""
        with self._lock:
            slot = self._slots.pop(_key(model), None)
        return slot is not None

    def status(self, name: str) -> ModelStatus:
        with self._lock:
            slot = self._slots.get(name)
            return ModelStatus(name, ModelState.UNLOADED) if slot is None else slot.status(name)

    def named_slots(self) -> dict[str, Slot]:
        with self._lock:
            return {key: slot for key, slot in self._slots.items() if isinstance(key, str)}

    def memory_bytes(self) -> int:
        """Returns what the loaded models count against their budget."""
        with self._lock:
            return self._slots.memory_bytes()

    @property
    def pending_loads(self) -> int:
        return len(self._loads)

    @property
    def device_loss(self) -> str | None:
        """The message of a DeviceLostError that a load has met."""
        return self._loaders.device_loss

    def close(self) -> None:
        with self._lock:
            self._closed = True
            claims = [claim for load in self._loads for claim in load.claims]
        for claim in claims:
            claim.refuse(closed_error())  # This stops its loads.
        self._look_ups.close()
        self._loaders.close()
        with self._lock:
            self._slots.clear()

    def _take_loaded(self, claim: Claim, states: _Fingerprints) -> None:
        for model in claim.fields:
            if isinstance(model, str) and not model.startswith(claim.caller.model_prefix):
                continue
            slot = self._slot(key := _key(model), states.get(model))
            if slot is not None and slot.model is not None:
                claim.models.setdefault(model, slot.model)
                slot.is_used = True
                self._slots.move_to_end(key)

    def _slot(self, key: Key, state: Hashable) -> Slot | None:
        while self._dropped_arrays:  # New arrays may have the identity of dropped ones.
            self._slots.pop(self._dropped_arrays.popleft(), None)
        if (slot := self._slots.get(key)) is not None and slot.fingerprint != state:
            del self._slots[key]
            return None
        return slot

    def _begin(self, states: _Fingerprints, anew: bool, claim: Claim, found: Versions) -> None:
        with self._lock:
            if self._closed:
                raise closed_error()
            if not anew:
                self._take_loaded(claim, states)
            for model in [model for model in claim.fields if model not in claim.models]:
                key, state = _key(model), states.get(model)
                slot = self._slot(key, state) or self._slots.setdefault(key, Slot(state))
                if slot.loads and not anew:
                    load = slot.loads[-1]
                else:  # After a failure too, since the loader knows when not to try again.
                    read = partial(self.reader.read, model, on_purpose=anew)
                    load = self._start(key, slot, read, found.get(model), claim)
                self._join(claim, model, load)
                if isinstance(model, SplatArrays) and model not in self._watched_arrays:
                    self._watched_arrays.add(model)
                    weakref.finalize(model, self._dropped_arrays.append, key)
            is_whole = len(claim.models) == len(claim.fields)
        if is_whole:
            claim.fulfil()

    def _start(
        self,
        key: Key | None,
        slot: Slot,
        read: Callable[[], Model],
        version: Version | None,
        claim: Claim,
    ) -> Load:
        load = Load(self._budget, version)
        slot.loads.append(load)
        self._loads[load] = key, slot
        self._turns.add(load, partial(self._run, load, read), claim.caller)
        self._loaders.submit(self._run_next)
        return load

    def _join(self, claim: Claim, model: ModelLike, load: Load) -> None:
        load.claims.setdefault(claim, []).append(model)
        claim.loads.append(load)
        if self._turns.share(load, claim.caller):
            self._loaders.submit(self._run_next)
        if len(claim.loads) == 1 or claim.done():
            claim.add_done_callback(self._leave)

    def _leave(self, claim: object) -> None:
        assert isinstance(claim, Claim)
        with self._lock:
            while claim.loads:
                load = claim.loads.pop()
                if load.claims.pop(claim, None) and not load.claims:
                    load.stop()
                    self._turns.remove(load)
                    self._end(load, None)
                    self.reader.count("load", "stopped")
            if not claim.is_fulfilled:
                claim.models.clear()
                claim.charges.clear()

    def _run_next(self) -> None:
        with self._lock:
            if (turn := self._turns.take()) is None:
                return
        party, task = turn
        try:
            task()
        finally:
            with self._lock:
                self._turns.finish(party)
                if self._turns:  # Their own calls of this may have found their party at its limit.
                    self._loaders.submit(self._run_next)

    def _run(self, load: Load, read: Callable[[], Model]) -> None:
        with self._lock:
            overdrawn = [x for x in load.claims if self._slots.is_overdrawn(x.caller)]
        for claim in overdrawn:
            claim.refuse(_overdrawn_error())
        try:
            with effort.supervised(load):
                load.check()
                outcome = or_error(self._loaders.step, read)
            with self._lock:
                load.check()
                claims = self._end(load, outcome)
                whole = [claim for claim in claims if len(claim.models) == len(claim.fields)]
        except UnavailableError:  # It was stopped, and so has no claims left.
            return
        finally:
            load.release()
        self.reader.count("load", "done" if isinstance(outcome, Model) else "failed")
        if isinstance(outcome, Model):
            del outcome  # An unload that follows at once must find it held by nobody.
            while whole:
                whole.pop(0).fulfil()
        else:
            for claim, models in claims.items():
                claim.refuse(outcome, models[0])

    def _end(
        self, load: Load, outcome: Model | SplatserveError | None
    ) -> dict[Claim, list[ModelLike]]:
        """Keeps a loaded model, unless an unload or a later reload has overtaken it."""
        (key, slot), claims, load.claims = self._loads.pop(load), load.claims, {}
        is_current = key is not None and self._slots.get(key) is slot and load in slot.loads
        if isinstance(outcome, Model):
            for claim, models in claims.items():
                claim.models.update(dict.fromkeys(models, outcome))
        if key is None or not is_current:
            return claims
        if isinstance(outcome, Model):
            del slot.loads[: slot.loads.index(load) + 1]
            slot.model, slot.claims = outcome, weakref.WeakSet(claims)
            self._slots.move_to_end(key)
            self.reader.count("unload", "memory", amount=self._slots.evict_for(outcome))
            return claims
        slot.loads.remove(load)
        # These two are no fault of the model's files.
        if outcome is not None and not isinstance(outcome, ModelNotFoundError | UnavailableError):
            slot.error, slot.failed_version = str(outcome), load.version
            self._slots.forget_old_failures()
        elif slot.model is None and not slot.loads:
            del self._slots[key]
        return claims


def _overdrawn_error() -> ResourceExhaustedError:
    return ResourceExhaustedError(
        "the models that this client's frames wait for do not fit in memory together; ask for "
        "fewer at once, or raise --model-memory-mb"
    )


def _fingerprints(claims: Iterable[Claim]) -> _Fingerprints:
    given = {model for claim in claims for model in claim.fields if not isinstance(model, str)}
    return {model: fingerprint(model) for model in given}


def _key(model: ModelLike) -> Key:
    if isinstance(model, SplatArrays):
        return id(model)  # The arrays themselves would be kept alive by their slot.
    return model.absolute() if isinstance(model, Path) else model
