"""The host side of kernels/cuda/preprocess.cu, and the frame-wide arrays that it fills."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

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


class _Address(NamedTuple):
    """An array without its owner, so that a captured graph keeps no unloaded model in memory."""

    pointer: int
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class PreprocessLaunch:
    """Consecutive instances of one model. Equal ones can be replayed in place of each other."""

    kernel: object
    geometry: _Address | None
    color: _Address | None
    count: _Address | None
    quantization: _Address | None
    capacity: int
    instances: range
    first_slot: int


def _address(array: DeviceArray | None) -> _Address | None:
    return None if array is None else _Address(array.pointer, array.dtype)


def _array(address: _Address | None) -> DeviceArray | None:
    return None if address is None else DeviceArray(address.pointer, (0,), address.dtype, None)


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
    def __init__(
        self,
        device: CudaDevice,
        frame: DeviceArray,
        status: DeviceArray,
        before_replacing: Callable[[], None],
    ) -> None:
        self._before_replacing = before_replacing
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

    def add(self, draws: Sequence[Draw], table: NDArray[np.void]) -> tuple[PreprocessLaunch, ...]:
        """Gives the draws slots and uploads their `table`. Launch them before adding more."""
        device = self._device
        self._reserve(self.slot_count + sum(draw.splats.capacity for draw in draws))
        if len(table) > self._instances.size:
            self._before_replacing()
            self._instances = device.empty(table.shape, table.dtype)
        device.upload(self._instances.rows(0, len(table)), table)

        launches, instances = [], range(0)
        for splats, group in itertools.groupby(draw.splats for draw in draws):
            instances = range(instances.stop, instances.stop + len(list(group)))
            if splats.capacity > 0:
                kernel = preprocess_kernel(device, splats, self._lens, self._with_surfaces)
                arrays = splats.geometry, splats.color, splats.count, splats.quantization
                geometry, color, count, quantization = map(_address, arrays)
                place = splats.capacity, instances, self.slot_count
                launches.append(
                    PreprocessLaunch(kernel, geometry, color, count, quantization, *place)
                )
            self.slot_count += len(instances) * splats.capacity
        return tuple(launches)

    def launch(self, launches: Sequence[PreprocessLaunch]) -> None:
        for each in launches:
            slots = each.first_slot, each.first_slot + len(each.instances) * each.capacity
            self._device.launch(
                each.kernel,
                (layout.divide_up(each.capacity, layout.PREPROCESS_THREADS), len(each.instances)),
                layout.PREPROCESS_THREADS,
                *map(_array, (each.geometry, each.color, each.count)),
                np.uint32(each.capacity),
                _array(each.quantization),
                self._frame,
                self._instances.rows(each.instances.start, each.instances.stop),
                *(array.rows(*slots) for array in self.slots),
                self.surfaces and self.surfaces.rows(*slots),
                self._status,
            )

    def _reserve(self, needed: int) -> None:
        """Grows one array at a time, and frees it first if it can, to keep the peak low."""
        device, arrays, filled = self._device, self._arrays, self.slot_count
        for index in range(len(Slots._fields) + self._with_surfaces):
            if needed <= arrays[index].size:
                continue
            self._before_replacing()
            dtype = arrays[index].dtype
            if filled == 0:
                arrays[index] = device.empty((0,), dtype)
            # Growing within a frame means that more batches may follow, so leave some room.
            grown = device.empty((needed + filled // 4,), dtype)
            if filled > 0:
                device.copy(grown.rows(0, filled), arrays[index].rows(0, filled))
            arrays[index] = grown
