"""Turns a call's bytes into messages and requests, within the memory budget and off the loop."""

import asyncio
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from splatserve.scene.errors import InvalidArgumentError, LimitExceededError, ResourceExhaustedError
from splatserve.server.calls.call import Call, MessageCost
from splatserve.wire.compression import is_compressed, unpacked
from splatserve.wire.large_frames import Received
from splatserve.wire.parts import count_parts
from splatserve.wire.transport import MAX_REQUEST_BYTES

M = TypeVar("M", bound=Message)
S = TypeVar("S")
T = TypeVar("T")

# The longest sequence has half as many, with a camera and an occluder in every shot.
MAX_PARTS = 1_000_000

_INLINE_BYTES = 2048  # Checking a larger request, with its many matrices, would hold up the loop.
_QUICKLY_UNPACKED_BYTES = 1 << 16
_FEW_PARTS = 256
_BYTES_PER_PART = 800  # This is what a shot, a camera or an instance takes, in both its forms.
_COPIES = 3  # An occluder is held as it came, in the parsed message, and as an array.


class Parser:
    """It is used on the event loop only.

    A message of many parts keeps Python busy for up to seconds. All those share one thread, so that
    they slow the others down by little, and parties take turns at it.
    """

    def __init__(self) -> None:
        self._slow_lane = ThreadPoolExecutor(1, "splatserve-parse")
        self._lines: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    def close(self) -> None:
        self._slow_lane.shutdown(wait=False, cancel_futures=True)

    async def parse(self, call: Call, data: bytes, kind: type[M]) -> M:
        """Parses protobuf's binary form, which may be compressed."""
        data = await self._unpack(call, data)
        try:
            parts = count_parts(data, kind.DESCRIPTOR, _FEW_PARTS)
            if parts > _FEW_PARTS:
                charge(call, MessageCost(len(data)))
                count = partial(count_parts, data, kind.DESCRIPTOR, MAX_PARTS)
                parts = await self._in_slow_lane(call, count)
            charge(call, MessageCost(len(data), parts))
            if parts > _FEW_PARTS:
                return kind.FromString(data)  # A thread would not help, since this keeps the GIL.
            call.received = received = Received(kind, data)
            return received.message
        except LimitExceededError:
            raise
        except (ValueError, DecodeError):
            raise InvalidArgumentError(f"the message is no valid {kind.DESCRIPTOR.name}") from None

    async def convert(self, call: Call, read: Callable[[S], T], message: S) -> T:
        """Applies `read` to the call's newest message, wherever its cost allows."""
        if call.message_cost.parts > _FEW_PARTS:
            return await self._in_slow_lane(call, partial(read, message))
        if call.message_cost.size_bytes > _INLINE_BYTES:
            return await asyncio.to_thread(read, message)
        return read(message)

    async def _unpack(self, call: Call, data: bytes) -> bytes:
        if len(data) <= _QUICKLY_UNPACKED_BYTES or not is_compressed(data):
            plain = unpacked(data, _QUICKLY_UNPACKED_BYTES)
            if plain is not None:
                return plain
        charge(call, MessageCost(len(data)))
        plain = await self._in_slow_lane(call, partial(unpacked, data, MAX_REQUEST_BYTES))
        if plain is None:
            raise ResourceExhaustedError(f"the message unpacks to over {MAX_REQUEST_BYTES:,} bytes")
        return plain

    async def _in_slow_lane(self, call: Call, work: Callable[[], T]) -> T:
        async with self._lines.setdefault(call.caller.party, asyncio.Lock()):
            return await asyncio.wrap_future(self._slow_lane.submit(work))


def charge(call: Call, cost: MessageCost) -> None:
    """Counts a message against the budget. A stream stays charged for its costliest so far."""
    if cost.parts > MAX_PARTS:
        raise LimitExceededError(
            f"the request has over {MAX_PARTS:,} shots, cameras, instances and other parts; "
            "split it"
        )
    call.message_cost = cost
    size_bytes = _COPIES * cost.size_bytes + _BYTES_PER_PART * cost.parts
    if size_bytes > call.memory.size_bytes:
        call.memory.resize(size_bytes)
