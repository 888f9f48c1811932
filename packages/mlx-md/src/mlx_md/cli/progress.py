"""How far a run has got: a bar on a terminal, and otherwise plain lines."""

import sys
from collections import deque
from datetime import timedelta
from time import monotonic
from typing import Self

from ..replicas.group import ReplicaGroup
from ..runs import Run
from ..runs.outputs import ns_per_day

SPEED_WINDOW = 30.0  # seconds
FIRST_LINE, RAREST_LINES = 3.0, 300.0  # seconds; the wait between lines doubles up to the second


def say(text: str) -> None:
    print(text, flush=True)


class Progress:
    """Call it with the run after each slice."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque()
        self._wait, self._last_line = FIRST_LINE, 0.0
        self._bar = None
        if sys.stdout.isatty():
            from rich import progress

            self._bar = progress.Progress(
                progress.BarColumn(bar_width=12), "{task.description}", refresh_per_second=2
            )
            self._task = self._bar.add_task("starting", total=None)

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def __call__(self, run: Run | ReplicaGroup) -> None:
        now, total = monotonic(), run.settings.steps
        done = total - run.steps_left
        # The first sample follows the first step, which compiles the kernels.
        self._samples.append((now, done))
        self._last_line = self._last_line or now
        while len(self._samples) > 2 and now - self._samples[1][0] > SPEED_WINDOW:
            self._samples.popleft()
        if self._bar:
            self._bar.update(self._task, total=total, completed=done, description=self._text(run))
        elif not run.steps_left or now >= self._last_line + self._wait:
            say(self._text(run))
            self._wait, self._last_line = min(2 * self._wait, RAREST_LINES), now

    def _text(self, run: Run | ReplicaGroup) -> str:
        (start, first), (now, done) = self._samples[0], self._samples[-1]
        parts = [f"{100 * done // run.settings.steps:3}%", f"step {run.step:,}"]
        parts += filter(None, [run.remark])
        if done > first:
            pace = (now - start) / (done - first)
            left = timedelta(seconds=round(min(pace * run.steps_left, 1e13)))
            copies = max(run.settings.replicas, 1)
            speed = f"{ns_per_day(copies * run.settings.timestep, pace):,.1f} ns/day"
            parts += [speed + " in all" * (copies > 1), f"{left} left"]
        return "  ".join(parts)
