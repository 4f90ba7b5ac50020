"""Lists, unloads and deletes models, on threads of its own."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

from splatserve.budget import ANYONE, Caller
from splatserve.repository.loading.reader import BUILT_IN, DEMO
from splatserve.repository.store import ModelStore
from splatserve.repository.uploads import disk_errors
from splatserve.scene.errors import (
    InvalidArgumentError,
    ModelNotFoundError,
    PermissionDeniedError,
    quoted,
)
from splatserve.scene.foreground import giving_way
from splatserve.scene.info import ModelStatus
from splatserve.scene.request import ModelLike
from splatserve.workers import Worker, chained, failed, finished

LARGEST_PAGE = 1000

_THREADS = 2
_MOST_VERSIONS_SHOWN = 10

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Page:
    statuses: list[ModelStatus]
    has_more: bool


class ModelManager:
    """No method blocks, except `statuses`. A caller sees only the names under its own prefix."""

    def __init__(self, store: ModelStore) -> None:
        self._store, self._reader, self._source = store, store.reader, store.reader.source
        self._threads = Worker("manage", _THREADS, fair=True, gives_way=True)
        self._digesting = Worker("digest", fair=True, gives_way=True)

    def close(self) -> None:
        self._threads.close()
        self._digesting.close()

    def page(
        self, prefix: str = "", after: str = "", size: int = LARGEST_PAGE, caller: Caller = ANYONE
    ) -> Future[Page]:
        """Lists the first models whose names start with `prefix` and sort after `after`."""
        shorter, prefix = sorted((prefix, caller.model_prefix), key=len)
        if not prefix.startswith(shorter):
            return finished(Page([], False))

        def read() -> Page:
            names = self._source.names(prefix, after, size + 1)
            if after < DEMO and DEMO.startswith(prefix):
                names = sorted({DEMO, *names})
            statuses = [self._store.status(name) for name in giving_way(names[:size])]
            return Page(statuses, len(names) > size)

        return self._threads.submit(read, caller)

    def statuses(self, prefix: str = "") -> list[ModelStatus]:
        statuses = (page := self.page(prefix).result()).statuses
        while page.has_more:
            statuses += (page := self.page(prefix, statuses[-1].name).result()).statuses
        return statuses

    def digest(self, model: ModelLike, caller: Caller = ANYONE) -> Future[str]:
        """Digests the files and settings of the version that frames show, loading it if need be."""
        return chained(
            self._store.get(model, caller),
            lambda loaded: (
                finished(loaded.digest())
                if loaded.digest.is_known
                else self._digesting.submit(loaded.digest, caller)
            ),
        )

    def unload(self, model: ModelLike, caller: Caller = ANYONE) -> Future[object]:
        if not isinstance(model, str):
            return finished(self._store.drop(model))
        if model.startswith(caller.model_prefix) and self._store.drop(model):
            self._reader.count("unload", "asked")
            return finished(True)
        return self._threads.submit(
            lambda: self._reader.require(model, caller.model_prefix), caller
        )

    def delete(self, name: str, version: int | None, caller: Caller = ANYONE) -> Future[list[int]]:
        """Deletes one version, or all of them. The result has the numbers that went."""

        def choose(stored: list[int]) -> list[int]:
            if version is None:
                return stored
            if version not in stored:
                newest = ", ".join(map(str, stored[-_MOST_VERSIONS_SHOWN:]))
                raise ModelNotFoundError(
                    f"{quoted(name)} has no version {version}; its newest are {newest}"
                )
            return [version]

        return self._remove(name, choose, caller)

    def prune(self, name: str, keep: int, caller: Caller = ANYONE) -> Future[list[int]]:
        """Deletes all but the newest `keep` versions, which must be at least one."""
        return self._remove(name, lambda stored: stored[:-keep], caller)

    def _remove(
        self, name: str, choose: Callable[[list[int]], list[int]], caller: Caller
    ) -> Future[list[int]]:
        if not self._store.config.allow_delete:
            advice = "deleting is off; start the server with --allow-delete"
            return failed(PermissionDeniedError(advice))

        def remove() -> list[int]:
            if self._reader.require(name, caller.model_prefix) == BUILT_IN:
                raise InvalidArgumentError(f"{quoted(DEMO)} is built in, and cannot be deleted")
            stored = self._source.versions(name)
            if numbers := choose(stored):
                with disk_errors():
                    self._source.remove(name, numbers)
                _log.info("Deleted version(s) %s of %s", str(numbers), quoted(name))
                loaded = self._store.status(name).info
                gone = stored[-1] in numbers or (loaded and loaded.version in numbers)
                if gone and self._store.drop(name):
                    self._reader.count("unload", "removed")
                self._reader.traces.clean(name)
            return numbers

        return self._threads.submit(remove, caller)
