"""A thermostat's temperature that follows straight lines through given points."""

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple

_LONGEST_RAMP = 2**30  # steps


class Ramp(NamedTuple):
    start: float  # K
    end: float  # K
    steps: int


class Annealing(NamedTuple):
    """Before the first point and after the last, the temperature is constant."""

    steps: Sequence[float]  # of each point, rising; two that are equal make a jump
    temperatures: Sequence[float]  # K
    period: float | None  # in steps, if the points repeat
    origin: float = 0.0  # the step from which both are counted

    def ramp_from(self, step: int) -> Ramp:
        """Up to the next point."""
        now = step - self.origin
        if self.period:
            now -= math.floor((now + 0.5) / self.period) * self.period
        after = bisect.bisect_right(self.steps, now + 0.5)
        if after == len(self.steps):
            return Ramp(self.temperatures[-1], self.temperatures[-1], _LONGEST_RAMP)
        steps = min(max(round(self.steps[after] - now), 1), _LONGEST_RAMP)
        if after == 0:
            return Ramp(self.temperatures[0], self.temperatures[0], steps)
        first, last = self.steps[after - 1 : after + 1]
        start, end = self.temperatures[after - 1 : after + 1]

        def at(point: float) -> float:
            return float(start + (end - start) * min(max((point - first) / (last - first), 0), 1))

        return Ramp(at(now), at(now + steps), steps)
