"""The loop that takes a job to its end, or to a checkpoint when it is asked to stop.

It goes in slices, after each of which the ranks meet and decide alike what to do next.
"""

import math
import signal
from collections.abc import Callable
from time import perf_counter, time
from typing import Any, NamedTuple, Self

from ..engine.pace import ROUND_STEPS
from ..ensemble import Ensemble
from ..errors import SimulationError
from .job import Job
from .minimizing import Watch
from .ranks import Ranks
from .run import Run, blamed

# Each slice drains a GPU's queue, and a request to stop waits for the end of one.
SLICE_SECONDS = 0.5
# Of a time limit. The rest is for the last checkpoint, and for what came before this process.
USED_SHARE = 0.99


class Stop:
    """While entered, in the main thread, signals that would end the process only set `signal`.

    With `max_hours`, it also asks for a stop shortly before so many have passed.
    """

    def __init__(self, max_hours: float | None = None) -> None:
        if max_hours is not None and not 0 < max_hours < math.inf:
            raise ValueError(f"--max-hours must be a number above 0, not {max_hours}")
        self.signal: signal.Signals | None = None
        # By the calendar, as a queue also counts the time for which a machine was suspended.
        self._deadline = time() + USED_SHARE * 3600 * (max_hours or math.inf)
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

    @property
    def asked(self) -> bool:
        return self.signal is not None or time() >= self._deadline

    def _note(self, number: int, _: object) -> None:
        self.signal = signal.Signals(number)


class _Slice(NamedTuple):
    """What a rank tells the others after a slice."""

    seconds: float  # up to its last step
    samples: list[Any]  # what `Job.measure` gave, before an exchange
    checkpoint_due: bool
    displaced: str


def drive(job: Job, stop: Stop, watch: Watch, show: Callable[[Job], None]) -> bool:
    """Finish the job, unless `stop` asks first. `show` is called after each slice.

    One rank that asks stops all, and each `stop` then has its signal. Returns false if `watch`
    interrupted a minimization.
    """
    ranks = job.ranks
    if not job.begin(watch):
        _any_asks(stop, ranks)
        return False
    ensemble = Ensemble([run.simulation for run in job.runs])
    with ranks.watched():
        longest = 1
        while job.steps_left and not _any_asks(stop, ranks):
            wanted = min(longest, job.next_meeting - job.step)
            is_free = wanted == longest > 2 * ROUND_STEPS  # to end where it cuts nothing short
            stops = job.settings.report_every
            stops = stops if 2 * stops <= wanted else ROUND_STEPS
            steps = wanted - (job.step + wanted) % stops * is_free
            pace = _run_slice(job, ensemble, steps) / steps
            longest = _longest_slice(longest, wanted, pace)
            show(job)
        if job.checkpoint_step != job.step:
            job.checkpoint()
        job.stop_if_displaced(ranks.each(lambda: job.displaced(read_through=not job.steps_left)))
        if not job.steps_left:
            job.finish()
    return True


def _any_asks(stop: Stop, ranks: Ranks) -> bool:
    asked, number = max(ranks.each(lambda: [stop.asked, stop.signal or 0]))
    if number:
        stop.signal = signal.Signals(number)
    return bool(asked)


def _longest_slice(longest: int, steps: int, pace: float) -> int:
    """The new limit, after a slice of `steps` that took `pace` seconds each."""
    # A short slice is mostly overhead, so one that an output has cut short says little.
    if steps == longest or steps * pace > SLICE_SECONDS:
        return max(1, min(int(SLICE_SECONDS / pace), 8 * longest))
    return longest


def _run_slice(job: Job, ensemble: Ensemble, steps: int) -> float:
    """The steps, and the exchange and checkpoint due after them. Returns the slowest's seconds."""
    target = job.step + steps
    exchanging = job.settings.exchanges_at(target)

    def own_slice() -> _Slice:
        seconds = _advance(job.runs, ensemble, target)
        samples = job.measure() if exchanging else []
        due = any(run.checkpoint_due for run in job.runs)
        return _Slice(seconds, samples, due, job.displaced())

    slices = [_Slice(*answer) for answer in job.ranks.each(own_slice)]
    if exchanging:
        places = (divmod(replica, len(slices)) for replica in range(job.settings.replicas))
        job.exchange([slices[rank].samples[run] for run, rank in places])
    job.stop_if_displaced([each.displaced for each in slices])
    if any(each.checkpoint_due for each in slices):
        job.checkpoint()
    return max(each.seconds for each in slices)


def _advance(runs: list[Run], ensemble: Ensemble, target: int) -> float:
    """To the step `target`, with all outputs. Returns the seconds until that step was done."""
    began, seconds = perf_counter(), 0.0
    while (step := runs[0].step) < target:
        stop = min(target, runs[0].next_stop)
        try:
            ensemble.run(stop - step)
        except SimulationError:
            with blamed(runs[ensemble.failed[0]]):
                raise
        seconds = perf_counter() - began
        for run in runs:
            with blamed(run):
                run.write_outputs()
    return seconds
