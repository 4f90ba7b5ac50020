"""What is known of each model in use, and which of them stay in memory."""

import logging
import weakref
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path

from splatserve.budget import Caller, MemoryBudget
from splatserve.repository.loads import Claim, Load
from splatserve.repository.model import Model
from splatserve.repository.source import Version
from splatserve.scene.errors import SplatserveError, quoted
from splatserve.scene.info import ModelState, ModelStatus

MOST_FAILED = 256  # Only this many models are listed as failed. Older failures are forgotten.

# A slot is found by a model's name, by its absolute path, or by the identity of its arrays.
Key = str | Path | int

_log = logging.getLogger(__name__)


@dataclass(eq=False)
class Slot:
    fingerprint: Hashable = None  # This is of a file or arrays that were given in place of a name.
    model: Model | None = None
    loads: list[Load] = field(default_factory=list)  # The oldest is first.
    error: str = ""
    failed_version: Version | None = None
    is_used: bool = True  # The follower clears this each time that it looks.
    # These waited for the model. Each keeps it in memory for as long as it lives.
    claims: weakref.WeakSet[Claim] = field(default_factory=weakref.WeakSet)

    def status(self, name: str) -> ModelStatus:
        if self.model is not None:
            return ModelStatus(name, ModelState.LOADED, self.model.describe(survey=False))
        if self.loads:
            return ModelStatus(name, ModelState.LOADING)
        return ModelStatus(name, ModelState.FAILED, error=self.error)


class Slots(OrderedDict[Key, Slot]):
    """The least recently used is first. It needs a lock around it."""

    def __init__(self, limit_bytes: int, budget: MemoryBudget) -> None:
        super().__init__()
        self._limit_bytes = limit_bytes
        self._budget = budget
        self._at_most_bytes = 0  # This spares each load a sum over thousands of small models.
        self._overdrawn: weakref.WeakSet[Claim] = weakref.WeakSet()

    def memory_bytes(self) -> int:
        return sum(slot.model.info.memory_bytes for slot in self.values() if slot.model)

    def is_overdrawn(self, caller: Caller) -> bool:
        """Tells whether the caller's waiting frames keep more evicted models than it may hold."""
        return any(claim.caller == caller and claim.models for claim in self._overdrawn)

    def evict_for(self, newest: Model) -> int:
        """Unloads other models until the rest fit, and returns how many."""
        self._at_most_bytes += newest.info.memory_bytes
        if self._at_most_bytes <= self._limit_bytes:
            return 0
        excess_bytes, count = self.memory_bytes() - self._limit_bytes, 0
        for key, slot in list(self.items()):
            if excess_bytes <= 0:
                break
            if slot.model is not None and slot.model is not newest:
                info = slot.model.info
                _log.info("Unloading %s to stay within the memory budget", quoted(info.name))
                excess_bytes -= info.memory_bytes
                count += 1
                self._charge(slot, info.memory_bytes)
                del self[key]
        self._at_most_bytes = self._limit_bytes + excess_bytes
        if excess_bytes > 0:
            _log.warning("%s alone is over the memory budget for models", quoted(newest.info.name))
        return count

    def forget_old_failures(self) -> None:
        failed = [key for key, slot in self.items() if slot.model is None and not slot.loads]
        for key in failed[:-MOST_FAILED]:
            del self[key]

    def _charge(self, slot: Slot, size_bytes: int) -> None:
        """A model that leaves this budget but not memory moves to the budget for requests."""
        for caller, claim in {claim.caller: claim for claim in slot.claims if claim.models}.items():
            try:
                claim.charges.append(self._budget.reserve(size_bytes, caller, "a model"))
            except SplatserveError:
                self._overdrawn.add(claim)
