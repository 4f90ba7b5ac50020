"""The Tensor message of scene.proto."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from splatserve.scene.errors import InvalidArgumentError, quoted, within
from splatserve.scene.inputs import ELEMENT_TYPES, check_input_limits, keyed
from splatserve.v1 import scene_pb2
from splatserve.wire.large_frames import payload

_MOST_AXES = 32  # NumPy 1 has no more.
_VALUES_PER_STEP = 1 << 13


def read_tensors(messages: Mapping[str, scene_pb2.Tensor], field: str) -> dict[str, NDArray[Any]]:
    # Lists are counted first, as converting them takes far longer than parsing did.
    check_input_limits(len(messages), 0, field)
    check_input_limits(0, sum(len(each.values) for each in messages.values()), field)
    arrays = {}
    for name, message in messages.items():
        with within(keyed(field, name)):
            arrays[name] = read_tensor(message)
    return arrays


def write_tensors(arrays: Mapping[str, ArrayLike]) -> dict[str, scene_pb2.Tensor]:
    return {name: write_tensor(np.asarray(array)) for name, array in arrays.items()}


def read_tensor(message: scene_pb2.Tensor) -> NDArray[Any]:
    return _with_shape(_numbers(message), message)


def write_tensor(array: NDArray[Any]) -> scene_pb2.Tensor:
    data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return scene_pb2.Tensor(data=data, element_type=array.dtype.name, shape=array.shape)


def _numbers(message: scene_pb2.Tensor) -> NDArray[Any]:
    if not (data := payload(message.data)):
        return _listed(message.values)
    if message.values:
        raise InvalidArgumentError("cannot stand beside values; give one of the two", "data")
    if (name := message.element_type or "float32") not in ELEMENT_TYPES:
        choices = ", ".join(ELEMENT_TYPES)
        raise InvalidArgumentError(f"must be one of {choices}, not {quoted(name)}", "element_type")
    dtype = np.dtype(name).newbyteorder("<")
    if len(data) % dtype.itemsize:
        raise InvalidArgumentError(f"must be whole {name} values, not {len(data):,} bytes", "data")
    if name == "bool":
        flags: NDArray[np.bool_] = np.frombuffer(data, np.uint8) != 0
        return flags
    numbers: NDArray[Any] = np.frombuffer(data, dtype)
    return numbers if numbers.flags.aligned else numbers.copy()  # A view may begin at any byte.


def _listed(values: Sequence[float]) -> NDArray[np.float64]:
    """Other threads get to run between the steps, as they would not during one conversion."""
    array = np.empty(len(values))
    for start in range(0, len(values), _VALUES_PER_STEP):
        array[start : start + _VALUES_PER_STEP] = values[start : start + _VALUES_PER_STEP]
    return array


def _with_shape(array: NDArray[Any], message: scene_pb2.Tensor) -> NDArray[Any]:
    if not array.size:
        raise InvalidArgumentError("holds no numbers; give values or data")
    if not (shape := message.shape[: _MOST_AXES + 1]):
        return array
    if len(shape) > _MOST_AXES or math.prod(shape) != array.size:
        raise InvalidArgumentError(
            f"must multiply to the {array.size:,} numbers that are given, in at most "
            f"{_MOST_AXES} axes; not {quoted(shape)}",
            "shape",
        )
    return array.reshape(shape)
