"""Lets long work in Python stand back while a server's event loop has something to do.

The loop gives up the GIL at each call to the system, and must then win it back. That is quick
against one busy thread, but against several it takes milliseconds each time.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

_WORK_SECONDS = 0.001  # A thread works for this long between its waits.
_WAIT_SECONDS, _MOST_WAITS = 0.002, 3  # So it keeps a share, however busy the loop is.
_FEW_ITEMS = 32

_in_front: tuple[int, Callable[[], bool]] | None = None
_own = threading.local()


@contextmanager
def in_front(is_busy: Callable[[], bool]) -> Iterator[None]:
    """Has other threads give way to this one, whenever `is_busy` tells them to."""
    global _in_front
    _in_front = threading.get_ident(), is_busy
    try:
        yield
    finally:
        _in_front = None


def give_way() -> None:
    """Call it between the steps of long work, and with no lock held."""
    if (front := _in_front) is None or front[0] == threading.get_ident():
        return
    if (worked_seconds := time.thread_time()) < getattr(_own, "due_seconds", 0.0):
        return
    _own.due_seconds = worked_seconds + _WORK_SECONDS
    for _ in range(_MOST_WAITS):
        if not front[1]():
            return
        time.sleep(_WAIT_SECONDS)


def giving_way(items: Iterable[T]) -> Iterator[T]:
    """A few items never wait, so that the render thread may share code with slower threads."""
    for count, item in enumerate(items, 1):
        yield item
        if count % _FEW_ITEMS == 0:
            give_way()
