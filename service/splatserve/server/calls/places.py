"""A limited number of places for calls, shared so that nobody can take them all."""

import time
from collections import Counter

from splatserve.budget import Caller
from splatserve.scene.errors import ResourceExhaustedError, UnavailableError
from splatserve.server.calls.call import Call

IDLE_SECONDS = 60.0  # After this much silence, a stream gives way to one that needs its place.

# A connection is refused once it holds this many places for each that is free, and so is a party.
_CONNECTION_RATIO = 7
_PARTY_RATIO = 15


class Places:
    """`limit` finishes the sentence "the server has N ...", for those who are refused."""

    def __init__(self, capacity: int, limit: str) -> None:
        self._capacity = capacity
        self._limit = limit
        self.callers: dict[Call, Caller] = {}
        self._held: Counter[str | Caller] = Counter()  # The keys are parties and connections.

    def take(self, call: Call) -> None:
        """Gives the call a place, if need be that of an idle stream, or refuses it."""
        caller = call.caller
        if (rivals := self._rivals(caller)) is not None:
            self._evict_one_of(rivals, caller)
        self.callers[call] = caller
        self._held.update((caller.party, caller))

    def leave(self, call: Call) -> None:
        if (caller := self.callers.pop(call, None)) is None:
            return
        for key in (caller.party, caller):
            self._held[key] -= 1
            if not self._held[key]:
                del self._held[key]

    def _rivals(self, caller: Caller) -> tuple[str, ...] | None:
        """The start of the Callers that stand in this one's way, or None if there is room."""
        free, held = self._capacity - len(self.callers), self._held[caller]
        if not free:
            return ()
        if held and (free == 1 or held >= _CONNECTION_RATIO * free):
            return caller
        return (caller.party,) if self._held[caller.party] >= _PARTY_RATIO * free else None

    def _evict_one_of(self, rivals: tuple[str, ...], newcomer: Caller) -> None:
        since_seconds = time.monotonic() - IDLE_SECONDS
        idle = [
            call
            for call, caller in self.callers.items()
            if call.streams and call.active_seconds < since_seconds
            if caller[: len(rivals)] == rivals
        ]
        if not idle:
            raise ResourceExhaustedError(
                f"the server has {len(self.callers)} {self._limit}; this connection has "
                f"{self._held[newcomer]} of them, and some are kept for other clients; "
                "finish one, or retry later"
            )
        longest = min(idle, key=lambda call: call.active_seconds)
        self.leave(longest)
        longest.end(
            UnavailableError(
                f"the stream was silent for over {IDLE_SECONDS:g} seconds, and another needed its "
                "place; open it again"
            )
        )
