"""Carries large images past protobuf, in both directions.

Protobuf copies an image three times on its way out and twice on its way in, always holding the GIL,
and a response may have 256 MiB of them. So messages hold stand-ins. A server's images take their
places in one `bytes.join`, which releases the GIL. Those that arrive, and tensors, stay as views.
"""

import os
import weakref
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, Generic, TypeVar

from google.protobuf.message import Message

from splatserve.scene.frame import Frame
from splatserve.v1 import frame_pb2, scene_pb2
from splatserve.wire.parts import delimited_fields

M = TypeVar("M", bound=Message)

_LARGE_BYTES = 256 << 10  # An image below this size is copied sooner than it is set aside.
_STALLING_BYTES = 4 << 20  # Below this, the join takes less time than a change of thread.

_STAND_IN_BYTES = 16
_LENGTH_DELIMITED = 2
_DATA = frame_pb2.Image.DESCRIPTOR.fields_by_name["data"]
_RECEIVED_DATA = (_DATA, scene_pb2.Tensor.DESCRIPTOR.fields_by_name["data"])

# Stand-ins are random, so no peer can name another's data.
_views: weakref.WeakValueDictionary[bytes, memoryview] = weakref.WeakValueDictionary()


class DetachedImages:
    """The images of one response."""

    def __init__(self) -> None:
        self._size_bytes = 0
        self.images: dict[bytes, bytes] = {}  # The keys are the stand-ins.
        self._frames: list[Frame] = []  # They count against the memory budget while they live.

    @property
    def is_slow_to_join(self) -> bool:
        return self._size_bytes >= _STALLING_BYTES

    def detach(self, frame: Frame) -> Frame:
        """Gives the frame to write into the response. If either is large, it has stand-ins."""
        own_bytes = sum(len(image.data) for image in frame.images.values())
        self._size_bytes += own_bytes
        if own_bytes < _LARGE_BYTES and not self.is_slow_to_join:
            return frame
        self._frames.append(frame)
        stand_ins = {}
        for name, image in frame.images.items():
            stand_ins[name] = replace(image, data=os.urandom(_STAND_IN_BYTES))
            self.images[stand_ins[name].data] = image.data
        return replace(frame, images=stand_ins)

    def serialize(self, response: Any) -> bytes:
        """This empties `response`."""
        return b"".join(self._pieces(response))

    def _pieces(self, message: Any) -> Iterator[bytes]:
        for field, value in message.ListFields():
            if field is _DATA:
                yield from _field(field.number, [self.images.get(value, value)])
            elif _leads_to_data(field.message_type):
                for each in value if field.name == "items" else [value]:
                    yield from _field(field.number, list(self._pieces(each)))
            else:
                continue
            message.ClearField(field.name)
        yield message.SerializeToString()


class Received(Generic[M]):
    """A parsed message. While this lives, `payload` finds its large images and tensors."""

    def __init__(self, kind: type[M], data: bytes) -> None:
        self._views: list[memoryview] = []
        if len(data) >= _LARGE_BYTES and _leads_to_data(kind.DESCRIPTOR):
            # Protobuf is left to say what is wrong with a message that cannot be taken apart.
            with suppress(ValueError):
                data = self._with_stand_ins(memoryview(data), kind.DESCRIPTOR)
        self.message = kind.FromString(data)

    def _with_stand_ins(self, data: memoryview, descriptor: Any) -> bytes:
        pieces: list[bytes | memoryview] = []
        copied = 0  # The pieces stand for this much of the data.
        for number, begin, start, end in delimited_fields(data):
            field = descriptor.fields_by_number.get(number)
            if end - start < _LARGE_BYTES or field is None:
                continue
            if field in _RECEIVED_DATA:
                self._views.append(view := data[start:end])
                _views[smaller := os.urandom(_STAND_IN_BYTES)] = view
            elif _leads_to_data(field.message_type):
                smaller = self._with_stand_ins(data[start:end], field.message_type)
            else:
                continue
            pieces += data[copied:begin], *_field(number, [smaller])
            copied = end
        return b"".join([*pieces, data[copied:]])


def payload(data: bytes) -> bytes | memoryview:
    """Gives what the `data` of an image or a tensor holds, or else stands in for."""
    return _views.get(data, data) if len(data) == _STAND_IN_BYTES else data


@cache
def _leads_to_data(descriptor: Any) -> bool:
    fields = () if descriptor is None else descriptor.fields
    return any(each in _RECEIVED_DATA or _leads_to_data(each.message_type) for each in fields)


def _field(number: int, pieces: list[bytes]) -> list[bytes]:
    return [_varint(number << 3 | _LENGTH_DELIMITED), _varint(sum(map(len, pieces))), *pieces]


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value >= 0x80:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*digits, value])
