"""How far a run has got: a bar on a terminal, and otherwise plain lines."""

import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple, Self

from ..dynamics.minimizer import Minimization
from ..jobs import Job, RunSettings
from ..jobs.outputs import ns_per_day
from .console import say

if TYPE_CHECKING:
    import rich.progress

SPEED_WINDOW = 30.0  # seconds
FIRST_LINE, RAREST_LINES = 3.0, 300.0  # seconds; the wait between lines doubles up to the second
REDRAW = 0.5  # seconds between the states of a bar


class _Reading(NamedTuple):
    clock: float  # seconds
    steps_done: int


class Progress:
    """Tell it of each iteration of a minimization, and of each slice of dynamics."""

    def __init__(self) -> None:
        self._readings: deque[_Reading] = deque()
        self._terminal = sys.stdout.isatty()
        self._bar: rich.progress.Progress | None = None
        self._wait, self._last_shown = FIRST_LINE, 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end_bar()

    def say(self, text: str) -> None:
        """Print below the progress so far."""
        self._end_bar()
        self._wait, self._last_shown = FIRST_LINE, 0.0
        say(text)

    def minimizing(self, so_far: Minimization, settings: RunSettings) -> None:
        def text() -> str:
            force = f"RMS force {so_far.rms_force:.3g} kJ/mol/nm"
            return f"iteration {so_far.iterations:,}  {so_far.energy:,.1f} kJ/mol  {force}"

        self._show(so_far.iterations, settings.minimize_iterations, text)

    def running(self, job: Job) -> None:
        now, total = monotonic(), job.settings.steps
        done = total - job.steps_left
        # The first reading follows the first step, which compiles the kernels.
        self._readings.append(_Reading(now, done))
        while len(self._readings) > 2 and now - self._readings[1].clock > SPEED_WINDOW:
            self._readings.popleft()
        self._show(done, total, lambda: self._describe(job))

    def _show(self, done: int, total: int, text: Callable[[], str]) -> None:
        now = monotonic()
        if self._terminal:
            due = now >= self._last_shown + REDRAW
            self._draw(done, total, text(), due)
            self._last_shown = now if due else self._last_shown
            return
        self._last_shown = self._last_shown or now
        if done == total or now >= self._last_shown + self._wait:
            say(text())
            self._wait, self._last_shown = min(2 * self._wait, RAREST_LINES), now

    def _draw(self, done: int, total: int, text: str, now: bool) -> None:
        from rich import progress

        with suppress(OSError):  # the terminal may have gone
            if self._bar is None:
                bar = progress.BarColumn(bar_width=12)
                self._bar = progress.Progress(bar, "{task.description}", auto_refresh=False)
                self._bar.add_task(text)
                self._bar.start()
            (task,) = self._bar.task_ids
            self._bar.update(task, total=total, completed=done, description=text, refresh=now)

    def _end_bar(self) -> None:
        if self._bar:
            with suppress(OSError):
                self._bar.stop()
            self._bar = None

    def _describe(self, job: Job) -> str:
        first, last = self._readings[0], self._readings[-1]
        parts = [f"{100 * last.steps_done // job.settings.steps:3}%", f"step {job.step:,}"]
        if remark := job.remark:
            parts.append(remark)
        if steps := last.steps_done - first.steps_done:
            pace = (last.clock - first.clock) / steps
            left = timedelta(seconds=round(min(pace * job.steps_left, 1e13)))
            copies = max(job.settings.replicas, 1)
            speed = f"{ns_per_day(copies * job.settings.timestep, pace):,.1f} ns/day"
            parts += [f"{speed} in all" if copies > 1 else speed, f"{left} left"]
        return "  ".join(parts)
