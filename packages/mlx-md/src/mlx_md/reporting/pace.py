"""How fast a run goes, and when it will end."""

from collections import deque
from datetime import timedelta
from time import monotonic
from typing import NamedTuple

SPEED_WINDOW = 30.0  # seconds
FIRST_LINE, RAREST_LINES = 3.0, 300.0  # seconds; the wait between lines doubles up to the second
REDRAW = 0.5  # seconds between the states of a bar


def ns_per_day(picoseconds: float, seconds: float) -> float:
    return 86.4 * picoseconds / seconds


class _Reading(NamedTuple):
    clock: float  # seconds
    step: int


class Pace:
    """Give it its first reading after the first step, which compiles the kernels."""

    def __init__(self) -> None:
        self._readings: deque[_Reading] = deque()

    def note(self, step: int) -> None:
        self._readings.append(_Reading(now := monotonic(), step))
        while len(self._readings) > 2 and now - self._readings[1].clock > SPEED_WINDOW:
            self._readings.popleft()

    @property
    def seconds_per_step(self) -> float | None:
        first, last = self._readings[0], self._readings[-1]
        steps = last.step - first.step
        return (last.clock - first.clock) / steps if steps else None

    def describe(self, done: int, total: int, timestep: float, remark: str, copies: int = 1) -> str:
        """At the last reading, which has `done` of `total` steps of `timestep` ps behind it."""
        parts = [f"{100 * done // total:3}%", f"step {self._readings[-1].step:,}", remark]
        if pace := self.seconds_per_step:
            left = timedelta(seconds=round(min(pace * (total - done), 1e13)))
            speed = f"{ns_per_day(copies * timestep, pace):,.1f} ns/day"
            parts += [f"{speed} in all" if copies > 1 else speed, f"{left} left"]
        return "  ".join(filter(None, parts))


class LineTimer:
    """Where a bar cannot be redrawn, lines of progress grow rarer."""

    def __init__(self) -> None:
        self._wait, self._last = FIRST_LINE, 0.0

    def is_due(self) -> bool:
        """If so, the next wait starts."""
        now = monotonic()
        self._last = self._last or now
        if due := now >= self._last + self._wait:
            self._wait, self._last = min(2 * self._wait, RAREST_LINES), now
        return due
