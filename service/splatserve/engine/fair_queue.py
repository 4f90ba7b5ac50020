"""Who may wait for the render thread, and whose turn is next."""

import itertools
from collections.abc import Collection, Hashable, Mapping
from typing import Generic, TypeVar

from splatserve.scene.errors import ResourceExhaustedError

T = TypeVar("T")


class QueueFullError(ResourceExhaustedError):
    """Refuses a whole turn, where running out of memory fails a single frame."""


class FairQueue(Generic[T]):
    """A bounded queue at which clients take turns. The caller does the locking.

    A ticket holds a place from `admit` on. Its item follows with `put`, once it is ready.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.admitted = 0
        self.ready = 0
        self._places: dict[str, set[Hashable]] = {}
        # Clients in the order of their next turns; for each, its items with their turn's number.
        self._lines: dict[str, dict[Hashable, tuple[int, T]]] = {}
        self._turn_numbers = itertools.count()

    def admit(self, client: str, tickets: Collection[Hashable]) -> None:
        """Gives a place to all the tickets, or to none."""
        if len(tickets) > self._capacity:
            raise QueueFullError(
                f"{len(tickets)} frames at once never fit the queue, since max_queued_frames is "
                f"{self._capacity}; send smaller batches"
            )
        free, held = self._capacity - self.admitted, len(self._places.get(client, ()))
        # Since a client stops at as many places as are still free, it leaves room for others.
        if len(tickets) > free or held >= free:
            raise QueueFullError(
                f"the queue is full: {self.admitted} frames wait, {held} of them this client's, "
                f"and max_queued_frames is {self._capacity}; send fewer at once, or retry later"
            )
        self._places.setdefault(client, set()).update(tickets)
        self.admitted += len(tickets)

    def put(self, client: str, items: Mapping[Hashable, T]) -> None:
        """Lines up the items as one turn, except those whose tickets have been withdrawn."""
        turn = next(self._turn_numbers)
        for ticket, item in items.items():
            if ticket in self._places.get(client, ()):
                self._lines.setdefault(client, {})[ticket] = turn, item
                self.ready += 1

    def withdraw(self, client: str, ticket: Hashable) -> T | None:
        """Frees the ticket's place, if it has one, and returns its item, if that was in line."""
        if ticket not in self._places.get(client, ()):
            return None
        self._places[client].remove(ticket)
        self.admitted -= 1
        if not self._places[client]:
            del self._places[client]
        if ticket not in self._lines.get(client, ()):
            return None
        _, item = self._lines[client].pop(ticket)
        self.ready -= 1
        if not self._lines[client]:
            del self._lines[client]
        return item

    def take(self) -> list[T]:
        """The items of the next turn, if any. Their client goes to the back."""
        if not self._lines:
            return []
        client = next(iter(self._lines))
        line = self._lines[client] = self._lines.pop(client)
        _, entries = next(itertools.groupby(line.items(), lambda entry: entry[1][0]))
        items = {ticket: item for ticket, (_, item) in entries}
        for ticket in items:
            self.withdraw(client, ticket)
        return list(items.values())
