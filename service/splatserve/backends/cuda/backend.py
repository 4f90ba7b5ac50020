"""The CUDA back end, as the engine sees it."""

from collections.abc import Iterable, Sequence

from splatserve.backends.cuda.frame import FrameRenderer
from splatserve.backends.cuda.preprocess import preprocess_kernel
from splatserve.backends.interface import COLOR_ONLY, Draw, FramePlan, Rendering
from splatserve.backends.ordering import in_spatial_order
from splatserve.device.interface import CudaDevice
from splatserve.device.splats import DeviceSplats, place
from splatserve.scene.camera import View
from splatserve.scene.request import RenderOptions
from splatserve.scene.splats import Splats

PAIR_BUDGET = 1 << 26  # 1.4 GB of buffers


class CudaBackend:
    name = "cuda"

    def __init__(self, device: CudaDevice, *, pair_budget: int = PAIR_BUDGET) -> None:
        self.device = device
        self.bands = 0  # that the last frame was drawn in
        self._pair_budget = pair_budget
        self._renderer: FrameRenderer | None = None

    def load(self, splats: Splats, *, owned: bool = False) -> DeviceSplats:
        return place(in_spatial_order(splats, in_place=owned), self.device)

    def warm_up(self, splats: DeviceSplats) -> None:
        preprocess_kernel(self.device, splats)

    def render(
        self,
        view: View,
        options: RenderOptions,
        batches: Iterable[Sequence[Draw]],
        plan: FramePlan = COLOR_ONLY,
    ) -> Rendering:
        try:
            self._renderer = self._renderer or FrameRenderer(self.device, self._pair_budget)
            rendering = self._renderer.render(view, options, batches, plan)
        except MemoryError as error:
            # What grew before the failure would starve later frames and loads. The traceback
            # refers to those buffers too.
            self._renderer = None
            self.device.synchronize()
            raise error.with_traceback(None) from None
        self.bands = self._renderer.bands
        return rendering
