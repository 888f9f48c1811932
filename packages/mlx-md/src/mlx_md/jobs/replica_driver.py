"""The loop that takes all replicas to their end, in slices that the ranks agree on."""

import math
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

from ..ensemble import Ensemble
from ..errors import SimulationError
from . import Run, Stop
from .driver import longest_slice
from .group import ReplicaGroup
from .minimizing import Watch


def drive_replicas(
    group: ReplicaGroup, stop: Stop, watch: Watch, show: Callable[[ReplicaGroup], None]
) -> bool:
    """As `drive`, for all replicas. A signal to any rank stops all, and each `stop` then has it."""
    ranks, every = group.ranks, group.settings.exchange_every
    if not group.begin(watch):
        stop.signal = signal.Signals(max(ranks.each(lambda: stop.signal or 0)))
        return False
    ensemble = Ensemble([run.simulation for run in group.runs])
    longest, stopping = 1, False

    def run_slice() -> dict[str, Any]:
        began = perf_counter()
        _advance(group.runs, ensemble, group.step + steps)
        samples = [_sample(run, exchanging) for run in group.runs]
        return {
            "samples": samples,
            "seconds": perf_counter() - began,
            "signal": stop.signal or 0,
            "displaced": group.displaced(),
        }

    with ranks.watched():
        while group.steps_left and not stopping:
            steps = min(longest, group.next_stop - group.step)
            exchanging = bool(every) and (group.step + steps) % every == 0
            answers = ranks.each(run_slice)
            group.step += steps
            longest = longest_slice(longest, steps, max(a["seconds"] for a in answers) / steps)
            samples = [
                answers[replica % ranks.size]["samples"][replica // ranks.size]
                for replica in range(group.settings.replicas)
            ]
            if exchanging:
                group.exchange([sample["measured"] for sample in samples])
            group.stop_if_displaced([answer["displaced"] for answer in answers])
            if any(sample["checkpoint_due"] for sample in samples):
                group.checkpoint()
            if number := max(answer["signal"] for answer in answers):
                stop.signal, stopping = signal.Signals(number), True
            show(group)
        if group.checkpoint_step != group.step:
            group.checkpoint()
        group.stop_if_displaced(ranks.each(lambda: group.displaced(not group.steps_left)))
        if not group.steps_left:
            group.finish()
    return True


def _advance(runs: list[Run], ensemble: Ensemble, target: int) -> None:
    while runs[0].step < target:
        stop = min(target, runs[0].next_stop)
        try:
            ensemble.run(stop - runs[0].step)
        except SimulationError as error:
            # They have gone one by one: those before the one at fault are at `stop`.
            there = [run for run in runs if run.step == error.step]
            with _blamed(there[-1 if error.step == stop else 0]):
                raise
        for run in runs:
            with _blamed(run):
                run.write_outputs()


def _sample(run: Run, measure: bool) -> dict[str, Any]:
    measured = None
    with _blamed(run):
        if measure:
            measured = run.simulation.potential_energy(), run.simulation.volume()
            if not math.isfinite(measured[0]):
                raise SimulationError(f"the energy at step {run.step} is not finite", run.step)
    return {"measured": measured, "checkpoint_due": run.checkpoint_due}


@contextmanager
def _blamed(run: Run) -> Iterator[None]:
    try:
        yield
    except SimulationError as error:
        run.salvage()
        text = f"replica {run.settings.replica}: {error}"
        raise SimulationError(text, error.step, error.atoms) from error
