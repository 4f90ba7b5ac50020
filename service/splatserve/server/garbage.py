"""Keeps Python's garbage collections short.

One stops every thread for about a microsecond for each object that it walks. Python would begin a
full one when many objects have just been made, which is when a burst makes it longest.
"""

import asyncio
import gc
import sys
import time

LOOK_SECONDS = 0.1
COMPLETE_SECONDS = 3600.0  # Objects that outlived a full collection are walked again this often.

_NEVER = 2**31 - 1
_LOOKS_WHILE_IDLE = 10
_LEAST_LOOKS = 100
_LEEWAY_BLOCKS, _LOOKS_TO_DOUBLE_LEEWAY = 25_000, 300


async def collect_in_lulls() -> None:
    """Takes over the full collections, until it is cancelled."""
    young, middle, old = gc.get_threshold()
    gc.freeze()  # A frozen object is left out of collections, but is freed once it is unused.
    gc.set_threshold(young, middle, _NEVER)
    due_seconds = time.monotonic() + COMPLETE_SECONDS
    try:
        while True:
            last_blocks = sys.getallocatedblocks()
            while not any(gc.get_count()[1:]) and time.monotonic() < due_seconds:
                await asyncio.sleep(_LOOKS_WHILE_IDLE * LOOK_SECONDS)
            await _lull(last_blocks)
            if time.monotonic() > due_seconds:
                due_seconds = time.monotonic() + COMPLETE_SECONDS
                gc.unfreeze()
            gc.collect()
            gc.freeze()
    finally:
        gc.set_threshold(young, middle, old)
        gc.unfreeze()


async def _lull(last_blocks: int) -> None:
    """Waits until about as few objects exist as at any recent time, or ever more if none comes."""
    fewest_blocks = min(last_blocks, *[await _look() for _ in range(_LEAST_LOOKS)])
    leeway_blocks = float(_LEEWAY_BLOCKS)
    while await _look() > fewest_blocks + leeway_blocks:
        leeway_blocks *= 2 ** (1 / _LOOKS_TO_DOUBLE_LEEWAY)


async def _look() -> int:
    await asyncio.sleep(LOOK_SECONDS)
    # Python counts new objects less those freed, so in a steady burst the young pile up unseen.
    gc.collect(1)
    return sys.getallocatedblocks()
