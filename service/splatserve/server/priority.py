"""Gives the event loop a core when it wants one, however many threads are drawing or encoding."""

import os
import sys
import threading
from contextlib import suppress

NICENESS = 8  # The loop then weighs as much as six other threads.


class LoopPriority:
    """Only a privileged thread may raise its own priority, so this lowers that of the others.

    Make it on the loop's thread. Priorities are per thread only on Linux; elsewhere this is idle.
    """

    def __init__(self) -> None:
        self._loop = threading.get_native_id()
        self._known = {self._loop}

    def lower_new_threads(self) -> None:
        if sys.platform != "linux":
            return
        with suppress(OSError):  # There is no /proc, or a thread has just ended.
            threads = set(map(int, os.listdir("/proc/self/task")))  # noqa: PTH208 (names suffice)
            niceness = os.getpriority(os.PRIO_PROCESS, self._loop) + NICENESS
            for thread in threads - self._known:
                os.setpriority(os.PRIO_PROCESS, thread, niceness)
            self._known = threads
