"""A thermostat's temperature that follows straight lines through given points."""

import bisect
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ..model.units import in_units
from .integrators import checked_temperature

_LONGEST_RAMP = 2**30  # steps


class Ramp(NamedTuple):
    start: float  # K
    end: float  # K
    steps: int


@dataclass(frozen=True, init=False)
class TemperatureSchedule:
    """Assign it to `mlx_md.Simulation.temperature_schedule`, for heating or annealing.

    The temperature goes linearly from point to point, each at its nearest step. Before the first
    and after the last, it is constant.

    Args:
        points: Pairs of a time in ps, as `mlx_md.Simulation.time` counts it, and a temperature in
            K. Times must not fall, and two that are equal make a jump.
        repeat: Whether the schedule starts again each time that its last point is reached.
    """

    points: tuple[tuple[float, float], ...]
    repeat: bool

    def __init__(self, points: Iterable[tuple[float, float]], repeat: bool = False) -> None:
        pairs = tuple((float(in_units(t, "ps")), checked_temperature(k)) for t, k in points)
        times = [time for time, _ in pairs]
        if not pairs or not all(map(math.isfinite, times)):
            raise ValueError("a temperature schedule needs points, each with a finite time in ps")
        for earlier, later in itertools.pairwise(times):
            if later < earlier:
                raise ValueError(
                    f"a temperature schedule goes back from {earlier:g} to {later:g} ps"
                )
        if repeat and times[-1] <= 0:
            raise ValueError("a temperature schedule that repeats must end after 0 ps")
        object.__setattr__(self, "points", pairs)
        object.__setattr__(self, "repeat", bool(repeat))

    def temperature_at(self, time: float, timestep: float) -> float:
        """In K, at a time in ps, for steps of `timestep` ps."""
        return ramp_from(self, time, timestep).start


def ramp_from(schedule: TemperatureSchedule, time: float, timestep: float) -> Ramp:
    """From `time` up to the next point. Both times are in ps."""
    steps = [at / timestep for at, _ in schedule.points]
    temperatures, now = [temperature for _, temperature in schedule.points], time / timestep
    if schedule.repeat:
        now -= math.floor((now + 0.5) / steps[-1]) * steps[-1]
    after = bisect.bisect_right(steps, now + 0.5)
    if after == len(steps):
        return Ramp(temperatures[-1], temperatures[-1], _LONGEST_RAMP)
    count = min(max(round(steps[after] - now), 1), _LONGEST_RAMP)
    if after == 0:
        return Ramp(temperatures[0], temperatures[0], count)
    first, last = steps[after - 1 : after + 1]
    start, end = temperatures[after - 1 : after + 1]

    def at(point: float) -> float:
        return float(start + (end - start) * min(max((point - first) / (last - first), 0), 1))

    return Ramp(at(now), at(now + count), count)
