"""The rate at which frames arrive."""

from collections import deque

_WINDOW_SECONDS = 2.0
_MOST_FRAMES = 240


class FrameRate:
    def __init__(self) -> None:
        self._arrivals_seconds: deque[float] = deque(maxlen=_MOST_FRAMES)

    def count(self, now_seconds: float) -> float | None:
        """Notes a frame, and gives the recent frames a second; None for the first after a rest."""
        arrivals = self._arrivals_seconds
        arrivals.append(now_seconds)
        while arrivals[0] < now_seconds - _WINDOW_SECONDS:
            arrivals.popleft()
        elapsed_seconds = now_seconds - arrivals[0]
        return (len(arrivals) - 1) / elapsed_seconds if elapsed_seconds else None
