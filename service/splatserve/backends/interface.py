"""What the engine asks of a back end."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from splatserve.device.interface import Device
from splatserve.device.splats import DeviceSplats
from splatserve.scene.camera import View
from splatserve.scene.frame import FrameStats
from splatserve.scene.request import Instance, RenderOptions
from splatserve.scene.splats import Splats


@dataclass(frozen=True, eq=False)
class Draw:
    """An instance, with the splats that its model has at this moment."""

    splats: DeviceSplats
    instance: Instance


@dataclass(frozen=True, eq=False)
class Rendering:
    """A frame before encoding. Its arrays are its own: later frames leave them alone."""

    color: NDArray[np.uint8]  # [H,W,3]
    stats: FrameStats  # the counts, and the times from inference to download


class Backend(Protocol):
    """Used by one thread at a time, except for `load` and `warm_up`, which a loader may call."""

    @property
    def name(self) -> str: ...

    @property
    def device(self) -> Device: ...

    def load(self, splats: Splats) -> DeviceSplats:
        """Puts a static scene on the device."""

    def warm_up(self, splats: DeviceSplats) -> None:
        """Compiles what splats of this kind need, so that their first frame does not wait."""

    def render(
        self, view: View, options: RenderOptions, batches: Iterable[Sequence[Draw]]
    ) -> Rendering:
        """Draws all batches under one sort, ties going by their order.

        A batch is preprocessed before the next is asked for, so the iterator may run a generator
        again into the same arrays. The time that it takes is reported as inference.
        """
