"""Queues a frame's kernels, and waits once: for its pixels and its status."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splatserve.backends import params, targets
from splatserve.backends.cuda import layout
from splatserve.backends.cuda.binning import Binning
from splatserve.backends.cuda.images import Images
from splatserve.backends.cuda.layout import Band, divide_up
from splatserve.backends.cuda.preprocess import Preprocess
from splatserve.backends.interface import Draw, FramePlan, Rendering
from splatserve.backends.timing import StageClock
from splatserve.device.interface import CudaDevice, DeviceArray
from splatserve.scene.camera import View
from splatserve.scene.frame import FrameStats
from splatserve.scene.request import RenderOptions


@dataclass(frozen=True)
class _Frame:
    """What all of a frame's bands share."""

    view: View
    whole: Band
    order: DeviceArray  # the visible slots, nearest first
    rasterize: object
    clock: StageClock


class FrameRenderer:
    """Owns all the device memory that frames need. It only grows; drop the object to free it."""

    def __init__(self, device: CudaDevice, pair_budget: int) -> None:
        self.bands = 0  # that the last frame was drawn in
        self._device, self._pair_budget = device, pair_budget
        self._params = device.empty((1,), params.FRAME_PARAMS)
        self._status = device.empty((1,), layout.FRAME_STATUS)
        self._images = Images(device)
        self._preprocess = Preprocess(device, self._params, self._status)
        self._binning = Binning(device, self._params, self._status)

    def render(
        self, view: View, options: RenderOptions, batches: Iterable[Sequence[Draw]], plan: FramePlan
    ) -> Rendering:
        device, preprocess, binning = self._device, self._preprocess, self._binning
        rasterize = device.kernel(
            "rasterize.cu", "rasterize", {"FEATURES": int(targets.features(plan))}
        )
        outputs = self._images.prepare(view, plan)
        device.upload(self._params, params.frame_params(view, options))
        device.zero(self._status)
        preprocess.begin(params.lens_code(view), surfaces=targets.needs_surfaces(plan))
        clock = StageClock(device)
        for draws, table in params.instance_tables(view, options, batches):
            clock.end("inference")
            preprocess.add(draws, table)
            clock.end("preprocess")

        whole = Band.covering(view.width, view.height)
        binning.reserve(preprocess.slot_count, whole.tiles)
        order = binning.sort_by_depth(preprocess.slots, preprocess.slot_count)
        frame = _Frame(view, whole, order, rasterize, clock)

        # Only the device knows whether the pairs fit, so draw as if they do, and check afterwards.
        self._draw(frame, whole)
        images, status = self._download(outputs, plan, clock), self._read_status()
        self.bands, pairs = 1, int(status["band"]["pairs"])
        if self._overflowed(status):
            needed = int(status["band"]["candidates"])
            # With some slack, so that a moving camera does not overflow on every frame.
            binning.grow_pairs(min(needed + needed // 4, self._pair_budget))
            self.bands = 0
            pairs = self._redraw(frame, whole, needed)
            images = self._download(outputs, plan, clock)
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
            postprocess_ms=times["postprocess"],
            download_ms=times["download"],
        )
        return Rendering(images["color"], stats, {plane: images[plane] for plane in plan.planes})

    def _draw(self, frame: _Frame, band: Band) -> None:
        slots, view = self._preprocess.slots, frame.view
        lists = self._binning.bin(slots, frame.order, band, frame.whole.tiles)
        frame.clock.end("sort")
        width = min(view.width, band.right * layout.TILE_WIDTH) - band.left * layout.TILE_WIDTH
        height = min(view.height, band.bottom * layout.TILE_HEIGHT) - band.top * layout.TILE_HEIGHT
        self._device.launch(
            frame.rasterize,
            (divide_up(width, layout.PATCH_SIZE), divide_up(height, layout.PATCH_SIZE)),
            layout.RASTERIZE_THREADS,
            *(self._params, band.argument, *lists),
            *(slots.records, self._preprocess.surfaces, self._images.table),
        )
        frame.clock.end("rasterize")

    def _redraw(self, frame: _Frame, band: Band, needed: int) -> int:
        """Draws a band that has `needed` candidates, in parts if need be. Returns its pairs."""
        capacity = self._binning.pair_capacity
        # Splats are not spread evenly, so aim at bands that are half full.
        parts = [band] if needed <= capacity else band.split(divide_up(2 * needed, capacity))
        pairs = 0
        for part in parts:
            self._draw(frame, part)
            status = self._read_status()
            if self._overflowed(status):
                pairs += self._redraw(frame, part, int(status["band"]["candidates"]))
            else:
                pairs += int(status["band"]["pairs"])
                self.bands += 1
        return pairs

    def _overflowed(self, status: np.void) -> bool:
        return int(status["band"]["candidates"]) > self._binning.pair_capacity

    def _download(
        self, outputs: Mapping[str, DeviceArray], plan: FramePlan, clock: StageClock
    ) -> dict[str, NDArray[Any]]:
        if plan.postprocess is not None:
            outputs = {**outputs, "color": plan.postprocess(outputs["color"])}
            clock.end("postprocess")
        images = {name: self._device.download(image) for name, image in outputs.items()}
        clock.end("download")
        return images

    def _read_status(self) -> np.void:
        staged = self._device.download(self._status)
        self._device.synchronize()
        status: np.void = staged[0]
        return status
