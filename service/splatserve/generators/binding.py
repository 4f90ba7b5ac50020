"""A session whose inputs and outputs are bound to arrays that are allocated once."""

from collections.abc import Sequence
from typing import Any

import onnxruntime
from numpy.typing import NDArray

from splatserve.device.host import HostDevice
from splatserve.device.interface import Device, DeviceArray
from splatserve.device.splats import DeviceSplats
from splatserve.generators.provider import Provider, runtime_errors
from splatserve.generators.signature import Input, Outputs, Tensor

_NVIDIA_PCI_ID = 0x10DE


class BoundSession:
    """Each run overwrites `splats`, which lie in the memory that the provider computes in."""

    def __init__(
        self,
        session: onnxruntime.InferenceSession,
        provider: Provider,
        inputs: Sequence[Input],
        outputs: Outputs,
    ) -> None:
        host = HostDevice()
        device = host if provider.uploads else provider.device
        ordinal = int(provider.options.get("device_id", 0))
        self._session = session
        self._run_options = provider.run_options()
        self._binding = session.io_binding()

        # An input that is bound away from the node that reads it is copied once, at binding, and
        # would never change again. The CUDA provider leaves some nodes on the CPU.
        self._inputs: list[tuple[Device, DeviceArray]] = []
        for target, place in zip(inputs, session.get_input_memory_infos(), strict=True):
            tensor = target.tensor
            holder = device if _is_gpu(place) else host
            array = holder.empty(tensor.shape or (1,), tensor.dtype)
            self._inputs.append((holder, array))
            self._binding.bind_input(*_description(tensor, holder, ordinal), array.pointer)

        self.splats = allocate_splats(device, outputs)
        for output, bound in (
            (outputs.geometry, self.splats.geometry),
            (outputs.color, self.splats.color),
            (outputs.count, self.splats.count),
        ):
            if output is not None and bound is not None:
                self._binding.bind_output(*_description(output, device, ordinal), bound.pointer)

    def run(self, feeds: Sequence[NDArray[Any]]) -> None:
        """On a GPU this only queues work: `splats` are ready for what is queued next."""
        for (holder, array), values in zip(self._inputs, feeds, strict=True):
            holder.upload(array, values.reshape(array.shape))
        with runtime_errors("its run failed"):
            self._session.run_with_iobinding(self._binding, self._run_options)


def allocate_splats(device: Device, outputs: Outputs) -> DeviceSplats:
    geometry, color, count = outputs.geometry, outputs.color, outputs.count
    return DeviceSplats(
        geometry=device.empty((geometry.rows, geometry.columns), geometry.dtype),
        color=device.empty((color.rows, color.columns), color.dtype),
        color_mode=outputs.color_mode,
        count=None if count is None else device.empty((1,), count.dtype),
    )


def _is_gpu(place: onnxruntime.OrtMemoryInfo | None) -> bool:
    return (
        place is not None
        and place.device_vendor_id == _NVIDIA_PCI_ID
        and place.device_mem_type == onnxruntime.OrtDeviceMemoryType.DEFAULT  # not pinned
    )


def _description(tensor: Tensor, device: Device, ordinal: int) -> tuple[object, ...]:
    device_id = ordinal if device.memory == "cuda" else 0
    return tensor.name, device.memory, device_id, tensor.dtype, tensor.shape
