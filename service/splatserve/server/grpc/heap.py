"""Readies memory for the copies that gRPC makes of large messages, holding the GIL.

A copy takes 0.1 ms for each MiB, but the first use of a page can take fifteen times as long in a
virtual machine. gRPC's buffer comes from malloc, which prefers a free block of its heap to new
pages. So the pages of such a block are mapped without the GIL, and it is freed just before a copy.
"""

import asyncio
import ctypes
import mmap
import platform
import threading

import numpy as np
from numpy.typing import NDArray

from splatserve.defaults import MIB

LARGE_BYTES = 16 * MIB
KEEPING_SECONDS = 2.0  # The next answer can use the same pages if it comes within this time.

_HEADER_BYTES = 16  # gRPC asks for this much more, and so gets the block that we would.
_MOST_TRIES = 3
_PIECES, _PIECE_BYTES = 15, 4 * MIB  # A thread's heap holds a little under 64 MiB.

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4  # See mallopt(3).
# Left alone, glibc would raise its thresholds up to these. They keep a raw frame's buffers mapped.
_MMAP_THRESHOLD_BYTES, _TRIM_THRESHOLD_BYTES = 32 * MIB, 64 * MIB
_USUAL_MMAP_MAX, _NEVER = 65_536, 2**31 - 1

_libc = ctypes.CDLL(None)
_libc.malloc.argtypes, _libc.malloc.restype = [ctypes.c_size_t], ctypes.c_void_p
_libc.free.argtypes, _libc.free.restype = [ctypes.c_void_p], None


class WarmHeap:
    """Only glibc's main thread has a heap that can hold such blocks. Elsewhere this is idle."""

    def __init__(self) -> None:
        is_main = threading.current_thread() is threading.main_thread()
        self._is_active = is_main and platform.libc_ver()[0] == "glibc"
        self._turn = asyncio.Lock()
        self._trimming: asyncio.Task[None] | None = None
        if self._is_active:
            _libc.mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
            _libc.mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES)

    def close(self) -> None:
        self._is_active = False
        if self._trimming is not None:
            self._trimming.cancel()

    async def prepare(self, size_bytes: int) -> None:
        """The copy must follow with no `await` before it."""
        if size_bytes < LARGE_BYTES or not self._is_active:
            return
        async with self._turn:
            self.trim_later()
            _libc.mallopt(_M_TRIM_THRESHOLD, _NEVER)
            # What is freed in the meantime may change malloc's choice, so it is asked again.
            mapped_address = None
            for _ in range(_MOST_TRIES):
                # An executor keeps its arguments for a moment too long, but a list can be emptied.
                held = [_from_heap(size_bytes + _HEADER_BYTES)]
                if (address := held[0].ctypes.data) != mapped_address:
                    await asyncio.to_thread(_map_pages, held)
                held.clear()
                if address == mapped_address:
                    return
                mapped_address = address

    def trim_later(self) -> None:
        """Has the heap's free pages go back to the system, unless more large answers come."""
        if self._trimming is not None:
            self._trimming.cancel()
        if self._is_active:
            self._trimming = asyncio.create_task(self._trim())

    async def _trim(self) -> None:
        await asyncio.sleep(KEEPING_SECONDS)
        async with self._turn:
            _libc.mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES)
            await asyncio.to_thread(_libc.malloc_trim, 0)


def prepare_to_receive() -> None:
    """Maps the pages of this thread's own heap, which gRPC's pieces of a request will take."""
    # These calls release the GIL, which NumPy would hold while malloc marks the end of a block.
    pieces = [_libc.malloc(_PIECE_BYTES) for _ in range(_PIECES)]
    for piece in filter(None, pieces):
        _map_pages([np.ctypeslib.as_array((ctypes.c_uint8 * _PIECE_BYTES).from_address(piece))])
    for piece in pieces:
        _libc.free(piece)


def _from_heap(size_bytes: int) -> NDArray[np.uint8]:
    """A large block would usually get a mapping of its own, which ends when it is freed."""
    _libc.mallopt(_M_MMAP_MAX, 0)
    try:
        return np.empty(size_bytes, np.uint8)
    finally:
        _libc.mallopt(_M_MMAP_MAX, _USUAL_MMAP_MAX)


def _map_pages(blocks: list[NDArray[np.uint8]]) -> None:
    for block in blocks:
        block[:: mmap.PAGESIZE] = 0
