"""Queues recurring work as one CUDA graph, which costs the host one call instead of twenty."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Hashable

from splatserve.device.interface import CudaDevice, DeviceLostError

_MOST_KEPT = 16

_log = logging.getLogger(__name__)

Work = Callable[[], None]


class Replays:
    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        self._graphs: OrderedDict[Hashable, Work | None] = OrderedDict()  # None: seen only once
        self._capturing_works = True

    def queue(self, key: Hashable, work: Work) -> None:
        """`key` must settle every kernel, grid, address and argument that `work` launches with."""
        graphs = self._graphs
        # Capturing costs more than launching, so only what comes a second time is captured.
        if key in graphs and graphs[key] is None and self._capturing_works:
            graphs[key] = self._capture(work)
        replay = graphs.setdefault(key, None)
        graphs.move_to_end(key)
        if len(graphs) > _MOST_KEPT:
            graphs.popitem(last=False)
        (replay or work)()

    def _capture(self, work: Work) -> Work | None:
        try:
            return self._device.capture(work)
        except (DeviceLostError, MemoryError):
            raise
        except RuntimeError as error:  # the base of CuPy's errors
            _log.warning(
                "Kernels are launched one by one, as a graph cannot be captured: %s", error
            )
            self._capturing_works = False
            return None
