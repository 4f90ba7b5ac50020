"""The device of the CPU back end: host memory, where all work happens at once."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from splatserve.device.interface import DeviceArray

_ALIGNMENT_BYTES = 64  # A cache line, so that no vector load from the start straddles two.


@dataclass(frozen=True)
class _Exported:
    """Shows an array to NumPy, whose view then holds this object and so the memory's owner."""

    array: DeviceArray

    @property
    def __array_interface__(self) -> dict[str, Any]:
        data = (self.array.pointer, False)
        return {"version": 3, "shape": (self.array.nbytes,), "typestr": "|u1", "data": data}


def as_numpy(array: DeviceArray) -> NDArray[Any]:
    """A writable view of an array that lies in host memory. It keeps that memory alive."""
    if array.size == 0:
        return np.empty(array.shape, array.dtype)
    return np.asarray(_Exported(array)).view(array.dtype).reshape(array.shape)


def as_bytes(source: NDArray[Any]) -> NDArray[np.uint8]:
    """The bytes of `source` in C order, which are a view if it is contiguous."""
    return np.ascontiguousarray(source).reshape(-1).view(np.uint8)


def check_same_size(target: DeviceArray, source: DeviceArray | NDArray[Any]) -> None:
    if target.nbytes != source.nbytes:
        raise ValueError(f"cannot copy {source.nbytes} bytes into an array of {target.nbytes}")


class HostDevice:
    """A `Device` backed by NumPy."""

    memory: Literal["cpu"] = "cpu"

    def __init__(self, name: str = "CPU") -> None:
        self.name = name

    def empty(self, shape: Sequence[int], dtype: DTypeLike) -> DeviceArray:
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        owner = np.empty(nbytes + 2 * _ALIGNMENT_BYTES, np.uint8)
        pointer = owner.ctypes.data + -owner.ctypes.data % _ALIGNMENT_BYTES
        return DeviceArray(pointer, tuple(shape), np.dtype(dtype), owner)

    def adopt(self, source: NDArray[Any]) -> DeviceArray:
        """Shares the memory of a contiguous `source`, which therefore gains no padding."""
        shared = np.require(source, requirements=["C_CONTIGUOUS", "ALIGNED"])
        return DeviceArray(shared.ctypes.data, shared.shape, shared.dtype, shared)

    def upload(self, target: DeviceArray, source: NDArray[Any]) -> None:
        check_same_size(target, source)
        as_bytes(as_numpy(target))[:] = as_bytes(source)

    def download(self, source: DeviceArray) -> NDArray[Any]:
        return as_numpy(source).copy()

    def synchronize(self) -> None:
        """Nothing is ever pending."""

    def mark(self) -> object:
        return time.perf_counter()

    def elapsed_ms(self, start: object, stop: object) -> float:
        return (cast(float, stop) - cast(float, start)) * 1e3
