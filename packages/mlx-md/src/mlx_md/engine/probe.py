"""Energies and forces of a frame, on the loop's kernels but with lists of its own.

So looking at a run changes nothing about it.
"""

from collections.abc import Callable
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from .. import _simt
from ..custom import check_gradient
from ..model.arrays import Floats
from .forces import Evaluation, ForceField, Inputs, Lists
from .frame import Frame, summed, unwrapped
from .lists import ListMaker


class Measurement(NamedTuple):
    frame: Frame
    inputs: Inputs
    box: Floats
    groups: dict[str, Evaluation]
    energies: dict[str, float]  # with all bonded terms as one


class Probe:
    def __init__(
        self, field: ForceField, maker: ListMaker, inputs: Callable[[Lists], Inputs]
    ) -> None:
        self._field, self._maker, self._inputs = field, maker, inputs
        self._needed = 0

    def measure(self, frame: Frame, box: Floats) -> Measurement:
        field = self._field
        while True:
            self._maker.prepare(box, 0.0, self._needed)
            frame, lists = self._maker.build(frame)
            inputs = self._inputs(lists)
            groups = {g: field.evaluate(g, frame, inputs, energy=True) for g in field.groups}
            totals = summed(*(e.energies for e in groups.values() if e.energies is not None))
            sums = {group: total.tolist() for group, total in zip(groups, totals, strict=True)}
            if lists.pairs is None or np.isfinite(sums["direct"]).all():
                break
            self._needed = int(_simt.to_host(lists.pairs.schedule.needed))  # an overflow gives NaN
            if self._maker.suffices(box, self._needed):
                break
        volume = abs(float(np.linalg.det(box)))
        lennard_jones, coulomb, *_ = sums.pop("direct")
        energies = {
            "lennard_jones": lennard_jones,
            "dispersion_correction": field.dispersion / volume,
            "coulomb_direct": coulomb,
            "coulomb_reciprocal": sums.pop("mesh")[0]
            + field.self_energy
            + field.background / volume,
        }
        return Measurement(
            frame, inputs, box, groups, energies | {g: s[0] for g, s in sums.items()}
        )

    def check_custom_forces(self, frame: Frame, box: Floats) -> None:
        """Raise ValueError for a custom energy that `mx.grad` cannot follow."""
        if self._field.custom:
            self._maker.prepare(box, 0.0, self._needed)
            frame, lists = self._maker.build(frame)
            for name in self._field.custom:
                energy = self._field.custom_energy(name, frame, self._inputs(lists))
                check_gradient(name, energy, unwrapped(frame))

    def forces(self, at: Measurement) -> mx.array:
        forces = {group: evaluation.forces for group, evaluation in at.groups.items()}
        return self._field.total(forces, at.frame, at.inputs.lists)
