"""The loop that takes all replicas to their end, in slices that the ranks agree on."""

import math
import signal
from collections.abc import Callable
from time import perf_counter
from typing import Any

from ..errors import SimulationError
from ..runs import Run, Stop
from ..runs.driver import longest_slice
from .group import ReplicaGroup


def drive_replicas(
    group: ReplicaGroup, stop: Stop, show: Callable[[ReplicaGroup], None] = lambda group: None
) -> None:
    """Finish all, unless any rank's `stop` gets a signal first, which then all have."""
    ranks, every = group.ranks, group.settings.exchange_every
    longest, first, stopping = 1, True, False

    def run_slice() -> dict[str, Any]:
        began = perf_counter()
        # The first also builds the kernels of an energy, before threads can race to do so.
        each = group.runs.in_turn if first else group.runs.together
        samples = each(lambda run: _advance(run, group.step + steps, exchanging or first))
        return {
            "samples": samples,
            "seconds": perf_counter() - began,
            "signal": stop.signal or 0,
        }

    with ranks.watched():
        while group.steps_left and not stopping:
            steps = min(longest, group.next_stop - group.step)
            exchanging = bool(every) and (group.step + steps) % every == 0
            answers = ranks.each(run_slice)
            group.step, first = group.step + steps, False
            longest = longest_slice(longest, steps, max(a["seconds"] for a in answers) / steps)
            samples = [
                answers[replica % ranks.size]["samples"][replica // ranks.size]
                for replica in range(group.settings.replicas)
            ]
            if exchanging:
                group.exchange([sample["measured"] for sample in samples])
            if any(sample["checkpoint_due"] for sample in samples):
                group.checkpoint()
            if number := max(answer["signal"] for answer in answers):
                stop.signal, stopping = signal.Signals(number), True
            if not stop.signal:  # which may have ended the reader of what is shown
                show(group)
        if group.checkpoint_step != group.step:
            group.checkpoint()
        if not group.steps_left:
            group.finish()


def _advance(run: Run, target: int, measure: bool) -> dict[str, Any]:
    simulation, measured = run.simulation, None
    try:
        while run.step < target:
            simulation.run(min(target, run.next_stop) - run.step)
            run.write_outputs()
        if measure:
            measured = simulation.potential_energy(), simulation.volume()
            if not math.isfinite(measured[0]):
                raise SimulationError(f"the energy at step {run.step} is not finite", run.step)
    except SimulationError as error:
        run.salvage()
        text = f"replica {run.settings.replica}: {error}"
        raise SimulationError(text, error.step, error.atoms) from error
    return {"measured": measured, "checkpoint_due": run.checkpoint_due}
