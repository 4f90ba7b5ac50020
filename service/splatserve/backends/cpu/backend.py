"""Hands frames to the C++ renderer."""

from collections.abc import Iterable, Sequence
from time import perf_counter

import numpy as np

from splatserve.backends import params
from splatserve.backends.cpu import _native
from splatserve.backends.cpu.threads import usable_cores
from splatserve.backends.interface import Draw, Rendering
from splatserve.device.host import HostDevice, as_numpy
from splatserve.device.splats import DeviceSplats, place
from splatserve.scene.camera import View
from splatserve.scene.frame import FrameStats
from splatserve.scene.request import RenderOptions
from splatserve.scene.splats import Splats

PAIR_BUDGET = 1 << 25  # of 8 bytes each


class CpuBackend:
    name = "cpu"

    def __init__(
        self,
        threads: int | None = None,
        *,
        instruction_set: str | None = None,
        pair_budget: int = PAIR_BUDGET,
    ) -> None:
        threads = threads or usable_cores()
        instruction_set = instruction_set or _native.instruction_sets()[0]
        self._renderer = _native.Renderer(instruction_set, threads, pair_budget)
        self.device = HostDevice(f"{instruction_set}, {threads} thread{'s' * (threads > 1)}")
        self.bands = 0  # that the last frame was drawn in

    def load(self, splats: Splats) -> DeviceSplats:
        return place(splats, self.device)

    def warm_up(self, splats: DeviceSplats) -> None:
        """Every variant is compiled into the extension."""

    def render(
        self, view: View, options: RenderOptions, batches: Iterable[Sequence[Draw]]
    ) -> Rendering:
        self._renderer.begin(params.frame_params(view, options).tobytes())
        splats, preprocess_seconds = 0, 0.0
        started = perf_counter()
        for draws in batches:
            batch_started = perf_counter()
            rows = [_live_rows(draw.splats) for draw in draws]
            self._renderer.preprocess(
                [_source(draw.splats, count) for draw, count in zip(draws, rows, strict=True)],
                params.instance_params(view, options, draws).tobytes(),
            )
            splats += sum(rows)
            preprocess_seconds += perf_counter() - batch_started
        inference_seconds = perf_counter() - started - preprocess_seconds

        color = np.empty((view.height, view.width, 3), np.uint8)
        report = self._renderer.finish(color)
        self.bands = report.bands
        stats = FrameStats(
            splats=splats,
            visible_splats=report.visible_splats,
            tile_pairs=report.tile_pairs,
            inference_ms=1000 * inference_seconds,
            preprocess_ms=1000 * preprocess_seconds,
            sort_ms=report.sort_ms,
            rasterize_ms=report.rasterize_ms,
        )
        return Rendering(color, stats)


def _live_rows(splats: DeviceSplats) -> int:
    if splats.count is None:
        return splats.capacity
    return min(max(int(as_numpy(splats.count).item()), 0), splats.capacity)


def _source(splats: DeviceSplats, rows: int) -> _native.SplatSource:
    return _native.SplatSource(
        geometry=splats.geometry.pointer,
        color=splats.color.pointer,
        quantization=0 if splats.quantization is None else splats.quantization.pointer,
        rows=rows,
        geometry_type=params.ELEMENT_TYPES[splats.geometry.dtype],
        color_type=params.ELEMENT_TYPES[splats.color.dtype],
        color_columns=splats.color.shape[1],
        sh_degree=params.shading_code(splats),
    )
