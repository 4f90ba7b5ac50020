"""The frame's images on the device, kept from one frame to the next."""

import math
from dataclasses import replace

import numpy as np

from splatserve.backends import targets
from splatserve.backends.interface import FramePlan
from splatserve.device.interface import CudaDevice, DeviceArray
from splatserve.scene.camera import View


class Images:
    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        self._buffers: dict[str, DeviceArray] = {}
        self.table = device.empty((1,), targets.FRAME_TARGETS)

    def prepare(self, view: View, plan: FramePlan) -> dict[str, DeviceArray]:
        """Queues the upload of `table` and of the occluder. Returns the images to be written."""
        outputs = {
            name: self._image(name, *layout) for name, layout in targets.outputs(view, plan).items()
        }
        inputs = {}
        for name, source in targets.inputs(view, plan).items():
            inputs[name] = self._image(name, source.shape, source.dtype.type)
            self._device.upload(inputs[name], source)
        self._device.upload(self.table, targets.table(outputs | inputs, plan))
        return outputs

    def _image(self, name: str, shape: tuple[int, ...], dtype: type[np.generic]) -> DeviceArray:
        if name not in self._buffers or self._buffers[name].size < math.prod(shape):
            self._buffers.pop(name, None)
            self._buffers[name] = self._device.empty(shape, dtype)
        return replace(self._buffers[name], shape=shape)
