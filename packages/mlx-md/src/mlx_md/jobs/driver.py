"""The loop that takes a run to its end, or to a checkpoint when it is asked to stop."""

import signal
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import Any, Self

from ..errors import SimulationError
from .failures import FAILURES
from .held_folder import Displaced
from .minimizing import Watch
from .run import Run

# Each slice drains a GPU's queue, and a request to stop waits for the end of one.
SLICE_SECONDS = 0.5


class Stop:
    """While entered, in the main thread, signals that would end the process only set `signal`."""

    def __init__(self) -> None:
        self.signal: signal.Signals | None = None
        self._handlers: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
            numbers.append(signal.SIGHUP)
        self._handlers = {number: signal.signal(number, self._note) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _note(self, number: int, _: object) -> None:
        self.signal = signal.Signals(number)


def longest_slice(longest: int, steps: int, pace: float) -> int:
    """The new limit, after a slice of `steps` that took `pace` seconds each."""
    # A short slice is mostly overhead, so one that an output has cut short says little.
    if steps == longest or steps * pace > SLICE_SECONDS:
        return max(1, min(int(SLICE_SECONDS / pace), 8 * longest))
    return longest


def drive(run: Run, stop: Stop, watch: Watch, show: Callable[[Run], None]) -> bool:
    """Finish the run, unless `stop` gets a signal first. `show` is called after each slice.

    Returns false if `watch` interrupted its minimization.
    """
    if not run.begin(watch):
        return False
    try:
        _advance(run, stop, show)
        if run.checkpoint_step != run.step:
            run.checkpoint()
        run.check(read_through=not run.steps_left)
        if not run.steps_left:
            run.finish()
    except Displaced:
        with suppress(*FAILURES):  # there may be no folder left
            if run.checkpoint_step != run.step:
                run.checkpoint()
        raise
    return True


def _advance(run: Run, stop: Stop, show: Callable[[Run], None]) -> None:
    longest = 1
    while run.steps_left and not stop.signal:
        steps, began = min(longest, run.next_stop - run.step), perf_counter()
        try:
            run.simulation.run(steps)
            pace = (perf_counter() - began) / steps
            run.write_outputs()
        except SimulationError:
            run.salvage()
            raise
        run.check()
        longest = longest_slice(longest, steps, pace)
        if run.checkpoint_due:
            run.checkpoint()
        show(run)
