"""A progress bar for Python programs."""

import sys

from ..simulation import Simulation, checked_count
from .pace import REDRAW, LineTimer, Pace

_BAR_WIDTH = 20
_NEVER = 2**63 - 1


class ProgressReporter:
    """Shows how far a simulation has got, its temperature, its speed and the time left.

    On a terminal and in a notebook, that is a bar which is redrawn about twice a second. In a file
    it is lines that grow rarer, down to one in five minutes.

    Args:
        steps: How many are to come, from the next one on, in one `run` or in many. After those it
            shows nothing more.
    """

    def __init__(self, steps: int) -> None:
        self._total = checked_count("number of steps", steps)
        self._first: int | None = None
        self._next, self._stride = 1 if steps else _NEVER, 1
        self._pace, self._lines = Pace(), LineTimer()
        self._width = 0

    @property
    def every(self) -> int:
        """The step of the next report, which it chooses by the speed."""
        return self._next

    def before_steps(self, simulation: Simulation) -> None:
        """Note the step that it starts from."""
        if self._first is None and self._total:
            self._first, self._next = simulation.step, simulation.step + 1

    def report(self, simulation: Simulation) -> None:
        """Draw the bar."""
        step = simulation.step
        if self._first is None:  # it was added in the middle of a run
            self._first = step - 1
        done = min(max(step - self._first, 0), self._total)
        self._pace.note(step)
        if pace := self._pace.seconds_per_step:
            self._stride = max(1, min(int(REDRAW / pace), 8 * self._stride))
        ended = done == self._total
        self._next = _NEVER if ended else step + min(self._stride, self._total - done)
        temperature = f"{simulation.temperature():.1f} K"
        text = self._pace.describe(done, self._total, simulation.timestep, temperature)
        # A notebook's output is no terminal, but it too obeys a carriage return.
        if sys.stdout.isatty() or "ipykernel" in sys.modules:
            bar = ("#" * (_BAR_WIDTH * done // self._total)).ljust(_BAR_WIDTH, ".")
            self._width = max(self._width, len(text))
            print(f"\r[{bar}] {text:{self._width}}", end="\n" * ended, flush=True)
        elif ended or self._lines.is_due():
            print(text, flush=True)
