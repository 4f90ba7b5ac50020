"""Tells the event loop of only a few ready sockets in each round."""

import math
import select
import selectors
import time
from itertools import islice

_FEW_SOCKETS = 2
_READY_SOCKETS_PER_EXTRA = 256  # A poll costs more with each, so it has to yield more too.
# A poll gives up the GIL, so the server's own work goes on without one for up to this long.
_LONGEST_UNPOLLED_SECONDS = 0.005
_LONGEST_PASSED_OVER_SECONDS = 0.01

_Event = tuple[selectors.SelectorKey, int]


class FairSelector(selectors.DefaultSelector):
    """The server's own sockets are always told of, and in a crowd they go alone while they can.

    A client's socket that has just become ready passes the crowd, which goes in order of arrival.
    """

    def __init__(self) -> None:
        super().__init__()
        self.own_sockets: set[int] = set()
        self.expects_own_work = False  # The loop sets this for its next round.
        self.is_own_round = False
        self._is_asleep = False
        self._crowd: dict[int, _Event] = {}
        self._polled_seconds = self._crowd_served_seconds = 0.0

    def is_awake(self) -> bool:
        """This holds also while the loop's thread still waits for the GIL, after an event."""
        if not self._is_asleep:
            return True
        events = select.poll()
        events.register(self.fileno(), select.POLLIN)
        return any(flags & select.POLLIN for _, flags in events.poll(0))

    def select(self, timeout: float | None = None) -> list[_Event]:
        self.is_own_round, self.expects_own_work = self.expects_own_work, False
        now_seconds = time.monotonic()
        # Both times count from the end of the round that the sockets had.
        self._polled_seconds = min(self._polled_seconds, now_seconds)
        self._crowd_served_seconds = min(self._crowd_served_seconds, now_seconds)
        if self.is_own_round and now_seconds < self._polled_seconds + _LONGEST_UNPOLLED_SECONDS:
            return []
        self._is_asleep = timeout != 0
        events = super().select(timeout)
        self._is_asleep, self._polled_seconds = False, math.inf
        if len(events) > _FEW_SOCKETS:
            return self._few_of(events)
        self._crowd.clear()
        return events

    def _few_of(self, events: list[_Event]) -> list[_Event]:
        most = _FEW_SOCKETS + len(events) // _READY_SOCKETS_PER_EXTRA
        new = {event[0].fd: event for event in events}
        own = [new.pop(fd) for fd in self.own_sockets if fd in new]
        passed_over_seconds = time.monotonic() - self._crowd_served_seconds
        if self.is_own_round and passed_over_seconds < _LONGEST_PASSED_OVER_SECONDS:
            return own
        waiting = {fd: new.pop(fd) for fd in self._crowd if fd in new}
        chosen = [*islice(new, most), *islice(waiting, most)]
        self._crowd, self._crowd_served_seconds = waiting | new, math.inf
        return own + [self._crowd.pop(fd) for fd in chosen]
