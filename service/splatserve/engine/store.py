"""The models that an engine knows, each loaded on first use."""

import difflib
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path

from splatserve.engine.model import Loader, Model
from splatserve.engine.worker import Worker
from splatserve.scene.errors import ModelNotFoundError, quoted

DEMO = "demo"

_MOST_LISTED = 8
_LONGEST_COMPARED = 255  # no file name is longer, and comparing is quadratic


class ModelStore:
    def __init__(self, paths: Mapping[str, Path], loader: Loader) -> None:
        self._paths: dict[str, Path | None] = {DEMO: None, **paths}
        self._loader = loader
        self._loader_thread = Worker("load")
        self._loads: dict[str, Future[Model]] = {}
        self._lock = threading.Lock()

    def names(self) -> list[str]:
        return sorted(self._paths)

    def require(self, name: str) -> None:
        if name in self._paths:
            return
        names = self.names()
        if close := difflib.get_close_matches(name[:_LONGEST_COMPARED], names, 1):
            hint = f"did you mean {quoted(close[0])}?"
        else:
            more = len(names) - _MOST_LISTED
            listed = ", ".join(map(quoted, names[:_MOST_LISTED]))
            hint = f"the models are {listed}" + (f" and {more} more" if more > 0 else "")
        raise ModelNotFoundError(f"no model is named {quoted(name)}; {hint}")

    def get(self, name: str) -> Future[Model]:
        """The load that all users of the model share; do not cancel it, or change its error."""
        self.require(name)
        with self._lock:
            load = self._loads.get(name)
            # A failure is not remembered: the file may have been mended, or memory freed.
            if load is None or (load.done() and load.exception() is not None):
                path = self._paths[name]
                load = self._loader_thread.submit(lambda: self._loader.load(name, path))
                self._loads[name] = load
            return load

    def close(self) -> None:
        self._loader_thread.close()
        with self._lock:
            self._loads.clear()
