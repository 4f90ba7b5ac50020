"""Ways to watch an engine's threads, and to hold them up."""

import threading

from splatserve.backends.cpu.backend import CpuBackend
from tests.engine.helpers import PATIENCE_SECONDS


class WatchedBackend(CpuBackend):
    """Notes each frame's batch sizes, and calls `before_render` first."""

    def __init__(self):
        super().__init__(threads=1)
        self.frames = []
        self.before_render = lambda: None

    def render(self, view, options, batches, plan):
        self.before_render()
        sizes = []
        self.frames.append(sizes)

        def watched():
            for batch in batches:
                sizes.append(len(batch))
                yield batch

        return super().render(view, options, watched(), plan)


class Gate:
    """A callable that holds its callers up until it is opened."""

    def __init__(self):
        self._reached, self._opened = threading.Semaphore(0), threading.Event()

    def __call__(self):
        self._reached.release()
        assert self._opened.wait(PATIENCE_SECONDS)

    def wait_until_reached(self):
        assert self._reached.acquire(timeout=PATIENCE_SECONDS)

    def open(self):
        self._opened.set()

    def before(self, function):
        def gated(*arguments):
            self()
            return function(*arguments)

        return gated
