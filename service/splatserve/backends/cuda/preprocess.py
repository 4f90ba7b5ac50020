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


def preprocess_kernel(
    device: CudaDevice,
    splats: DeviceSplats,
    lens: params.LensCode = params.LensCode.PINHOLE,
    surfaces: bool = False,
) -> object:
    defines = {
        "GEOMETRY_TYPE": params.ELEMENT_TYPES[splats.geometry.dtype],
        "COLOR_TYPE": params.ELEMENT_TYPES[splats.color.dtype],
        "COLOR_COLUMNS": splats.color.shape[1],
        "SH_DEGREE": params.shading_code(splats),
        "WIDE_COUNT": int(splats.count is not None and splats.count.dtype == np.int64),
        "LENS": int(lens),
        "SURFACES": int(surfaces),
    }
    return device.kernel("preprocess.cu", "preprocess", defines)


class Preprocess:
    def __init__(self, device: CudaDevice, frame: DeviceArray, status: DeviceArray) -> None:
        self._device, self._frame, self._status = device, frame, status
        self._instances = device.empty((0,), params.INSTANCE_PARAMS)
        types = (np.uint32, layout.SPLAT_RECORD, layout.TILE_BOX, layout.SURFACE)
        self._arrays = [device.empty((0,), dtype) for dtype in types]
        self.begin(params.LensCode.PINHOLE, surfaces=False)

    @property
    def slots(self) -> Slots:
        return Slots(*self._arrays[:-1])

    @property
    def surfaces(self) -> DeviceArray | None:
        return self._arrays[-1] if self._with_surfaces else None

    def begin(self, lens: params.LensCode, *, surfaces: bool) -> None:
        self._lens, self._with_surfaces = lens, surfaces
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
                    preprocess_kernel(device, splats, self._lens, self._with_surfaces),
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
                    self.surfaces and self.surfaces.rows(self.slot_count, end_slot),
                    self._status,
                )
            first_instance += instances
            self.slot_count = end_slot

    def _reserve(self, needed: int) -> None:
        """Grows one array at a time, and frees it first if it can, to keep the peak low."""
        device, arrays, filled = self._device, self._arrays, self.slot_count
        for index in range(len(Slots._fields) + self._with_surfaces):
            if needed <= arrays[index].size:
                continue
            dtype = arrays[index].dtype
            if filled == 0:
                arrays[index] = device.empty((0,), dtype)
            # Growing within a frame means that more batches may follow, so leave some room.
            grown = device.empty((needed + filled // 4,), dtype)
            if filled > 0:
                device.copy(grown.rows(0, filled), arrays[index].rows(0, filled))
            arrays[index] = grown
