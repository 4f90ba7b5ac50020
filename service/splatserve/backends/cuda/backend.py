"""Queues a frame's kernels, and waits once: for its pixels and its status."""

import contextlib
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from splatserve.backends import params
from splatserve.backends.cuda import layout
from splatserve.backends.cuda.binning import Binning
from splatserve.backends.cuda.layout import Band, divide_up
from splatserve.backends.cuda.preprocess import Preprocess
from splatserve.backends.cuda.timing import StageClock
from splatserve.backends.interface import Draw, Rendering
from splatserve.device.interface import CudaDevice, DeviceArray
from splatserve.device.splats import DeviceSplats, place
from splatserve.scene.camera import View
from splatserve.scene.frame import FrameStats
from splatserve.scene.request import RenderOptions
from splatserve.scene.splats import Splats

PAIR_BUDGET = 1 << 26  # 1.4 GB of buffers


class CudaBackend:
    name = "cuda"

    def __init__(self, device: CudaDevice, *, pair_budget: int = PAIR_BUDGET) -> None:
        self.device = device
        self.bands = 0  # that the last frame was drawn in
        self._pair_budget = pair_budget
        self._frame = device.empty((1,), params.FRAME_PARAMS)
        self._status = device.empty((1,), layout.FRAME_STATUS)
        self._image = device.empty((0,), np.uint8)
        self._preprocess = Preprocess(device, self._frame, self._status)
        self._binning = Binning(device, self._frame, self._status)
        self._rasterize = device.kernel("rasterize.cu", "rasterize", {})

    def load(self, splats: Splats) -> DeviceSplats:
        return place(splats, self.device)

    def warm_up(self, splats: DeviceSplats) -> None:
        self._preprocess.kernel_for(splats)

    def render(
        self, view: View, options: RenderOptions, batches: Iterable[Sequence[Draw]]
    ) -> Rendering:
        device, preprocess = self.device, self._preprocess
        device.upload(self._frame, params.frame_params(view, options))
        device.zero(self._status)
        preprocess.begin()
        clock = StageClock(device)
        for draws in batches:
            clock.end("inference")
            preprocess.add(draws, params.instance_params(view, options, draws))
            clock.end("preprocess")

        whole = Band.covering(view.width, view.height)
        self._reserve(view, whole)
        order = self._binning.sort_by_depth(preprocess.slots, preprocess.slot_count)

        # Only the device knows whether the pairs fit, so draw as if they do, and check afterwards.
        self._draw(view, whole, order, clock)
        color, status = self._download_color(view, clock), self._read_status()
        self.bands, pairs = 1, int(status["band"]["pairs"])
        if self._overflowed(status):
            self.bands = 0
            pairs = self._redraw(view, whole, order, clock, status)
            color = self._download_color(view, clock)
            device.synchronize()

        times = clock.totals_ms()
        stats = FrameStats(
            splats=int(status["splats"]),
            visible_splats=int(status["visible_splats"]),
            tile_pairs=pairs,
            inference_ms=times["inference"],
            preprocess_ms=times["preprocess"],
            sort_ms=times["sort"],
            rasterize_ms=times["rasterize"],
            download_ms=times["download"],
        )
        return Rendering(color, stats)

    def _reserve(self, view: View, whole: Band) -> None:
        slots = self._preprocess.slot_count
        self._binning.reserve(slots, whole.tiles)
        # A pair per slot whatever the budget: then a band of one tile always fits.
        self._binning.reserve_pairs(max(slots, 1))
        if (image_bytes := view.height * view.width * 3) > self._image.size:
            self._image = self.device.empty((image_bytes,), np.uint8)

    def _draw(self, view: View, band: Band, order: DeviceArray, clock: StageClock) -> None:
        slots = self._preprocess.slots
        lists = self._binning.bin(slots, order, band, Band.covering(view.width, view.height).tiles)
        clock.end("sort")
        width = min(view.width, band.right * layout.TILE_WIDTH) - band.left * layout.TILE_WIDTH
        height = min(view.height, band.bottom * layout.TILE_HEIGHT) - band.top * layout.TILE_HEIGHT
        self.device.launch(
            self._rasterize,
            (divide_up(width, layout.PATCH_SIZE), divide_up(height, layout.PATCH_SIZE)),
            layout.RASTERIZE_THREADS,
            *(self._frame, band.argument, *lists, slots.records, self._image),
        )
        clock.end("rasterize")

    def _redraw(
        self, view: View, band: Band, order: DeviceArray, clock: StageClock, status: np.void
    ) -> int:
        """Draws a band that overflowed, with more room or in parts. Returns its pairs."""
        needed = int(status["band"]["candidates"])
        # With some slack, so that a moving camera does not overflow on every frame. Where memory
        # is short, more bands give the same picture.
        with contextlib.suppress(MemoryError):
            self._binning.reserve_pairs(min(needed + needed // 4, self._pair_budget))
        capacity = self._binning.pair_capacity
        # Splats are not spread evenly, so aim at bands that are half full.
        parts = [band] if needed <= capacity else band.split(divide_up(2 * needed, capacity))
        pairs = 0
        for part in parts:
            self._draw(view, part, order, clock)
            status = self._read_status()
            if self._overflowed(status):
                pairs += self._redraw(view, part, order, clock, status)
            else:
                pairs += int(status["band"]["pairs"])
                self.bands += 1
        return pairs

    def _overflowed(self, status: np.void) -> bool:
        return int(status["band"]["candidates"]) > self._binning.pair_capacity

    def _download_color(self, view: View, clock: StageClock) -> NDArray[np.uint8]:
        pixels = self.device.download(self._image.rows(0, view.height * view.width * 3))
        clock.end("download")
        return pixels.reshape(view.height, view.width, 3)

    def _read_status(self) -> np.void:
        staged = self.device.download(self._status)
        self.device.synchronize()
        status: np.void = staged[0]
        return status
