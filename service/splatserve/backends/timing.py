"""Stage times by the device's own clock."""

from collections import defaultdict
from itertools import pairwise

from splatserve.device.interface import Device


class StageClock:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._marks = [("", device.mark())]

    def end(self, stage: str) -> None:
        """Counts what was queued since the last call towards `stage`."""
        self._marks.append((stage, self._device.mark()))

    def totals_ms(self) -> defaultdict[str, float]:
        """Call it after the device has synchronized."""
        totals: defaultdict[str, float] = defaultdict(float)
        for (_, start), (stage, stop) in pairwise(self._marks):
            totals[stage] += self._device.elapsed_ms(start, stop)
        return totals
