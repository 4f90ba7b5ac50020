"""The host side of kernels/cuda/binning.cu: from filled slots to each tile's list."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from splatserve.backends.cuda import layout
from splatserve.backends.cuda.layout import BINNING_CHUNK, BINNING_THREADS, Band, divide_up, member
from splatserve.backends.cuda.preprocess import Slots
from splatserve.backends.cuda.radix_sort import RadixSort
from splatserve.device.interface import CudaDevice, DeviceArray

_BLOCKS_PER_MULTIPROCESSOR = 4


class TileLists(NamedTuple):
    schedule: DeviceArray
    ranges: DeviceArray
    pair_keys: DeviceArray
    pair_slots: DeviceArray


class _SplatScratch:
    def __init__(self, device: CudaDevice, capacity: int) -> None:
        self.capacity = capacity
        self.first_candidates = device.empty((capacity,), np.uint32)
        self.look_back = device.empty((divide_up(capacity, BINNING_CHUNK),), np.uint64)


class _PairScratch:
    def __init__(self, device: CudaDevice, capacity: int) -> None:
        self.capacity = capacity
        self.keys = device.empty((capacity,), np.uint32)
        self.slots = device.empty((capacity,), np.uint32)
        self.first_splats = device.empty((divide_up(capacity, BINNING_CHUNK),), np.uint32)
        self.look_back = device.empty(self.first_splats.shape, np.uint64)


class Binning:
    """Pair buffers take 21 bytes for each pair of capacity, the sort's scratch included."""

    def __init__(
        self,
        device: CudaDevice,
        frame: DeviceArray,
        status: DeviceArray,
        before_replacing: Callable[[], None],
    ) -> None:
        self._before_replacing = before_replacing
        self._device, self._frame, self._status = device, frame, status
        self._count, self._emit, self._find_ranges, self._schedule_tiles = (
            device.kernel("binning.cu", name, {})
            for name in ("count_candidates", "emit_pairs", "find_tile_ranges", "schedule_tiles")
        )
        # Two sorts, because the depth order must outlive every band's sort by tile.
        self._depth_sort, self._tile_sort = RadixSort(device), RadixSort(device)
        self._splats, self._pairs = _SplatScratch(device, 0), _PairScratch(device, 0)
        self._ranges = device.empty((0,), layout.TILE_RANGE)
        self._schedule = device.empty((0,), np.uint32)

    @property
    def pair_capacity(self) -> int:
        return self._pairs.capacity

    def reserve(self, slots: int, tiles: int) -> None:
        if slots > self._splats.capacity:
            self._before_replacing()
            self._splats = _SplatScratch(self._device, slots)
        self._depth_sort.reserve(slots)
        if tiles > self._ranges.size:
            self._before_replacing()
            self._schedule = self._device.empty((tiles,), np.uint32)
            self._ranges = self._device.empty((tiles,), layout.TILE_RANGE)
        # A pair per slot whatever the budget: then a band of one tile always fits.
        if max(slots, 1) > self._pairs.capacity:
            self._replace_pairs(max(slots, 1))

    def grow_pairs(self, capacity: int) -> None:
        """Grows towards `capacity` as far as memory allows; bands make up for the rest."""
        least = self._pairs.capacity
        while capacity > self._pairs.capacity:
            try:
                self._replace_pairs(capacity)
            except MemoryError:
                if capacity == least:
                    raise
                capacity = max(capacity // 2, least)

    def _replace_pairs(self, capacity: int) -> None:
        self._before_replacing()
        self._pairs = _PairScratch(self._device, 0)  # frees the old buffers first
        self._tile_sort = RadixSort(self._device)
        self._tile_sort.reserve(capacity)
        self._pairs = _PairScratch(self._device, capacity)

    def sort_by_depth(self, slots: Slots, slot_count: int) -> None:
        visible = member(self._status, "visible_splats")
        self._depth_sort.sort_compacting(slots.depth_keys, slot_count, visible)

    def bin(self, slots: Slots, slot_count: int, band: Band, image_tiles: int) -> TileLists:
        """Lists the band's tiles. If the status then has too many candidates, all are empty."""
        device, status, splats, pairs = self._device, self._status, self._splats, self._pairs
        ranges, capacity = self._ranges.rows(0, image_tiles), np.uint32(pairs.capacity)
        order = self._depth_sort.sorted_positions(slot_count)
        for array in (member(status, "band"), splats.look_back, pairs.look_back, ranges):
            device.zero(array)

        device.launch(
            self._count,
            self._grid(order.size),
            BINNING_THREADS,
            *(order, slots.boxes, band.argument, capacity, status, splats.look_back),
            *(splats.first_candidates, pairs.first_splats),
        )
        device.launch(
            self._emit,
            self._grid(pairs.capacity),
            BINNING_THREADS,
            *(self._frame, order, slots.boxes, slots.records),
            *(splats.first_candidates, pairs.first_splats, band.argument, capacity),
            *(status, pairs.look_back, pairs.keys, pairs.slots),
        )
        # Stable, so each tile's pairs stay in depth order.
        keys, pair_slots = self._tile_sort.sort(
            pairs.keys,
            pairs.slots,
            member(member(status, "band"), "pairs"),
            bits=(image_tiles - 1).bit_length(),
            capacity=pairs.capacity,
        )
        grid = self._grid(pairs.capacity)
        device.launch(self._find_ranges, grid, BINNING_THREADS, keys, status, ranges)
        tiles = self._frame, band.argument, ranges, self._schedule
        device.launch(self._schedule_tiles, (1,), BINNING_THREADS, *tiles)
        return TileLists(self._schedule, ranges, keys, pair_slots)

    def _grid(self, items: int) -> tuple[int]:
        """Blocks loop over the real count, which only the device knows."""
        resident = self._device.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR
        return (max(1, min(divide_up(items, BINNING_CHUNK), resident)),)
