"""How far a run has got: a bar on a terminal, and otherwise plain lines."""

import sys
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Self

from ..dynamics.minimizer import Minimization
from ..jobs import Job, RunSettings
from ..reporting.pace import REDRAW, LineTimer, Pace
from .console import say

if TYPE_CHECKING:
    import rich.progress


class Progress:
    """Tell it of each iteration of a minimization, and of each slice of dynamics."""

    def __init__(self) -> None:
        self._pace = Pace()
        self._terminal = sys.stdout.isatty()
        self._bar: rich.progress.Progress | None = None
        self._lines, self._last_drawn = LineTimer(), 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end_bar()

    def say(self, text: str) -> None:
        """Print below the progress so far."""
        self._end_bar()
        self._lines, self._last_drawn = LineTimer(), 0.0
        say(text)

    def minimizing(self, so_far: Minimization, settings: RunSettings) -> None:
        def text() -> str:
            force = f"RMS force {so_far.rms_force:.3g} kJ/mol/nm"
            return f"iteration {so_far.iterations:,}  {so_far.energy:,.1f} kJ/mol  {force}"

        self._show(so_far.iterations, settings.minimize_iterations, text)

    def running(self, job: Job) -> None:
        settings, copies = job.settings, max(job.settings.replicas, 1)
        done, total = settings.steps - job.steps_left, settings.steps
        self._pace.note(job.step)
        self._show(
            done,
            total,
            lambda: self._pace.describe(done, total, settings.timestep, job.remark, copies),
        )

    def _show(self, done: int, total: int, text: Callable[[], str]) -> None:
        if self._terminal:
            due = (now := monotonic()) >= self._last_drawn + REDRAW
            self._draw(done, total, text(), due)
            self._last_drawn = now if due else self._last_drawn
        elif done == total or self._lines.is_due():
            say(text())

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
