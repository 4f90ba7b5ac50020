"""The models that an engine knows, each loaded on first use."""

import difflib
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path

from splatserve.engine.loader import Loader
from splatserve.engine.model import Model
from splatserve.engine.worker import Worker, finished
from splatserve.scene.errors import ModelNotFoundError, quoted

DEMO = "demo"

_LOADER_THREADS = 2  # so that one generator in a long trial does not hold up all other loads
_MOST_LISTED = 8
_LONGEST_COMPARED = 255  # no file name is longer, and comparing is quadratic


class ModelStore:
    def __init__(self, paths: Mapping[str, Path], loader: Loader, render_thread: Worker) -> None:
        self._paths: dict[str, Path | None] = {DEMO: None, **paths}
        self._loader = loader
        self._render_thread = render_thread
        self._loader_threads = Worker("load", _LOADER_THREADS)
        self._loads: dict[str, Future[Model]] = {}
        self._latest_reloads: dict[str, object] = {}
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
            # The file may have been mended, or memory freed. The loader knows when not to try.
            if load is None or _has_failed(load):
                path = self._paths[name]
                load = self._loader_threads.submit(lambda: self._loader.load(name, path))
                self._loads[name] = load
            return load

    def reload(self, name: str) -> Future[Model]:
        """Reads the model anew. A loaded version serves meanwhile, and stays if this fails."""
        self.require(name)
        path, ticket = self._paths[name], object()

        def load_and_swap() -> Model:
            model = self._loader.load(name, path, on_purpose=True)
            with self._lock:
                if self._latest_reloads.get(name) is not ticket:
                    return model  # overtaken by an unload or another reload
                old, self._loads[name] = self._loads.get(name), finished(model)
            self._release([old] if old else [])
            return model

        with self._lock:
            self._latest_reloads[name] = ticket
            reload = self._loader_threads.submit(load_and_swap)
            if name not in self._loads or _has_failed(self._loads[name]):
                self._loads[name] = reload
            return reload

    def unload(self, name: str) -> Future[None]:
        """The result is set once the frames queued so far have been drawn."""
        self.require(name)
        with self._lock:
            self._latest_reloads.pop(name, None)
            held = [self._loads.pop(name)] if name in self._loads else []
        return self._release(held)

    def close(self) -> None:
        self._loader_threads.close()
        with self._lock:
            self._loads.clear()

    def _release(self, held: list[Future[Model]]) -> Future[None]:
        """Lets go on the render thread, where freeing GPU memory cannot break a graph capture."""
        return self._render_thread.submit(held.clear)


def _has_failed(load: Future[Model]) -> bool:
    return load.done() and load.exception() is not None
