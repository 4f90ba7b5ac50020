"""The host side of kernels/cuda/preprocess.cu, and the frame-wide arrays that it fills."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from splatserve.backends import params
from splatserve.backends.cuda import layout
from splatserve.backends.interface import Draw
from splatserve.device.interface import CudaDevice, DeviceArray
from splatserve.device.splats import DeviceSplats


class Slots(NamedTuple):
    """Arrays with an entry for every row of every instance in the frame."""

    depth_keys: DeviceArray
    records: DeviceArray
    boxes: DeviceArray


def specialisation(splats: DeviceSplats) -> dict[str, int]:
    return {
        "GEOMETRY_TYPE": params.ELEMENT_TYPES[splats.geometry.dtype],
        "COLOR_TYPE": params.ELEMENT_TYPES[splats.color.dtype],
        "COLOR_COLUMNS": splats.color.shape[1],
        "SH_DEGREE": params.shading_code(splats),
        "WIDE_COUNT": int(splats.count is not None and splats.count.dtype == np.int64),
    }


class Preprocess:
    def __init__(self, device: CudaDevice, frame: DeviceArray, status: DeviceArray) -> None:
        self._device, self._frame, self._status = device, frame, status
        self._instances = device.empty((0,), params.INSTANCE_PARAMS)
        self.slots = self._allocate(0)
        self.slot_count = 0

    def kernel_for(self, splats: DeviceSplats) -> object:
        return self._device.kernel("preprocess.cu", "preprocess", specialisation(splats))

    def begin(self) -> None:
        self.slot_count = 0

    def add(self, draws: Sequence[Draw], table: NDArray[np.void]) -> None:
        """Queues the draws, whose parameters are in `table`, after those already in the frame."""
        device = self._device
        self._reserve(self.slot_count + sum(draw.splats.capacity for draw in draws))
        if len(table) > self._instances.size:
            self._instances = device.empty(table.shape, table.dtype)
        device.upload(self._instances.rows(0, len(table)), table)

        # Neighbouring instances of one model share a launch.
        first_instance = 0
        for splats, group in itertools.groupby(draw.splats for draw in draws):
            instances = len(list(group))
            end_slot = self.slot_count + instances * splats.capacity
            if splats.capacity > 0:
                device.launch(
                    self.kernel_for(splats),
                    (layout.divide_up(splats.capacity, layout.PREPROCESS_THREADS), instances),
                    layout.PREPROCESS_THREADS,
                    splats.geometry,
                    splats.color,
                    splats.count,
                    np.uint32(splats.capacity),
                    splats.quantization,
                    self._frame,
                    self._instances.rows(first_instance, first_instance + instances),
                    *(array.rows(self.slot_count, end_slot) for array in self.slots),
                    self._status,
                )
            first_instance += instances
            self.slot_count = end_slot

    def _allocate(self, capacity: int) -> Slots:
        types = (np.uint32, layout.SPLAT_RECORD, layout.TILE_BOX)
        return Slots(*(self._device.empty((capacity,), dtype) for dtype in types))

    def _reserve(self, needed: int) -> None:
        if needed <= self.slots.depth_keys.size:
            return
        # Growing within a frame means that more batches may follow, so leave room for them.
        filled = self.slot_count
        grown = self._allocate(needed + filled)
        if filled > 0:
            for target, source in zip(grown, self.slots, strict=True):
                self._device.copy(target.rows(0, filled), source.rows(0, filled))
        self.slots = grown
