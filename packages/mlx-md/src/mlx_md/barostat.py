"""The Monte Carlo barostat (Chow and Ferguson, Comput. Phys. Commun. 91, 283, 1995)."""

import math
from dataclasses import dataclass

import mlx.core as mx
import numpy as np

from . import _simt
from .engine.forces import ForceField, Inputs, Lists
from .engine.frame import Frame, Molecules, moved
from .engine.program import thermal_energy

BAR = 0.0602214076  # in kJ/mol/nm^3
# A move changes ln V by at most this, so that it fits in a list's skin.
LARGEST_MOVE = 0.03
# Each trial makes the next of its kind this much larger or smaller in the logarithm, so that half
# are accepted. The effect on any one move is too small to disturb detailed balance measurably.
ADAPTATION = 0.02
STREAM = 1  # keeps the barostat's random numbers apart from others made from the seed


@dataclass(frozen=True)
class MonteCarloBarostat:
    """Tries a volume move every `every` steps, at `pressure` bar and the thermostat's temperature.

    Molecules move rigidly. With `semi_isotropic`, x and y scale together and z on its own, as a
    membrane in the xy plane needs.
    """

    pressure: float = 1.0
    every: int = 25
    semi_isotropic: bool = False

    def __post_init__(self) -> None:
        if not math.isfinite(self.pressure):
            raise ValueError(f"the pressure must be finite, not {self.pressure}")
        if not (isinstance(self.every, int | np.integer) and self.every > 0):
            raise ValueError(f"volume moves need a positive whole interval, not {self.every}")


def first_tally(atoms: int) -> mx.array:
    """Rows for the two kinds of move: the log of its amplitude, trials, and trials accepted."""
    # The volume of liquid water fluctuates by 0.45 / sqrt(atoms) of itself.
    amplitude = math.log(min(0.6 / math.sqrt(atoms), LARGEST_MOVE))
    return _simt.to_device([[amplitude, 0, 0, 0]] * 2)


def proposal(barostat: MonteCarloBarostat, seed: int, step: int) -> mx.array:
    """Each axis's share of the move, one-hot its kind, its size, and the log of a uniform number."""
    kind, size, uniform = np.random.default_rng([seed, STREAM, step]).random(3)
    second = barostat.semi_isotropic and kind < 0.5
    axes = [0, 0, 1] if second else [0.5, 0.5, 0] if barostat.semi_isotropic else [1 / 3] * 3
    words = np.zeros(64, np.float32)  # the size that the host may touch; see _simt.to_device
    words[:8] = *axes, 0, not second, second, 2 * size - 1, math.log1p(-uniform)
    return mx.array(words)


def try_volume_move(
    field: ForceField,
    molecules: Molecules,
    frame: Frame,
    inputs: Inputs,
    tally: mx.array,
    proposed: mx.array,
) -> tuple[Frame, Lists, mx.array, list[mx.array]]:
    """The frame and lists after the decision, the new tally, and the wear of both evaluations.

    The device decides, so the host need not wait. Both energies come in the same small shares, and
    summing their differences is as exact as subtracting float64 totals.
    """
    kind = proposed[4:6, None]
    growth = mx.exp((tally[:, :1] * kind).sum()) * proposed[6]
    scale = mx.exp(growth * proposed[:4])
    box = frame.box * scale[:3]
    lists = inputs.lists._replace(pairs=field.pairs.in_box(inputs.lists.pairs, box))
    shift = frame.positions[molecules.anchors_on_device] * (scale - 1)
    trial = field.packed(moved(frame, shift)._replace(box=box), lists)

    old = {g: field.evaluate(g, frame, inputs, energy=True) for g in field.groups}
    new = {g: field.evaluate(g, trial, inputs._replace(lists=lists), energy=True) for g in old}
    change = sum((new[g].energies - old[g].energies).sum() for g in old)  # type: ignore[operator]
    volume = mx.abs((mx.linalg.cross(frame.box[0], frame.box[1]) * frame.box[2]).sum())
    change += (field.dispersion + field.background) / volume * mx.expm1(-growth)
    work = BAR * inputs.settings[5] * volume * mx.expm1(growth)
    # A move that is uniform in ln V weighs the volume once more than there are molecules.
    entropy = (molecules.count + 1) * growth
    kt = thermal_energy(inputs.settings, frame.clock)
    accepted = proposed[7] < entropy - (change + work) / kt  # false for NaN

    def choose(after: mx.array, before: mx.array) -> mx.array:
        return mx.where(accepted, after, before)

    frame = frame._replace(
        positions=choose(trial.positions, frame.positions),
        corrections=choose(trial.corrections, frame.corrections),
        box=choose(box, frame.box),
        rows=choose(trial.rows, frame.rows),
        forces={g: choose(new[g].forces, old[g].forces) for g in old},
    )
    lists = lists._replace(pairs=field.pairs.in_box(lists.pairs, frame.box))
    outcome = choose(mx.array([ADAPTATION, 1, 1, 0]), mx.array([-ADAPTATION, 1, 0, 0]))
    limits = mx.array([math.log(LARGEST_MOVE), math.inf, math.inf, 0])
    wears = [e["direct"].wear for e in (old, new) if e["direct"].wear is not None]
    return frame, lists, mx.minimum(tally + kind * outcome, limits), wears
