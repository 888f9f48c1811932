"""Energies, forces and pressure of a frame, on the loop's kernels but with lists of its own.

So looking at a run changes nothing about it.
"""

from collections.abc import Callable
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from .. import _simt
from ..arrays import Floats
from ..barostat import BAR
from .forces import BUILT_IN, Evaluation, ForceField, Inputs, Lists
from .frame import Frame, Molecules, moved, rows_of, scaled_charges, summed, vectors_of
from .lists import ListMaker

STRAIN = 1e-3  # for the virial of restraints and custom forces, by central differences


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

    def forces(self, at: Measurement) -> mx.array:
        forces = {group: evaluation.forces for group, evaluation in at.groups.items()}
        return self._field.total(forces, at.frame, at.inputs.lists)

    def pressure(self, at: Measurement, molecules: Molecules) -> float:
        """In bar, from the kinetic energy and the virial of the molecules' centres of mass.

        Scaling those leaves every bonded term and constraint as it is.
        """
        field, frame = self._field, at.frame
        masses = field.system.masses
        weights = np.maximum(masses, 1e-12)
        positions = vectors_of(frame.positions) + vectors_of(frame.corrections)
        centers = molecules.means(positions, weights)
        twice_kinetic = masses @ np.square(molecules.means(vectors_of(frame.velocities), weights))

        direct = at.groups["direct"]
        mesh = field.long_range.reciprocal(positions, scaled_charges(field.system), at.box, True)
        assert direct.energies is not None
        assert mesh.virial is not None
        forces = vectors_of(field.pairs.to_atoms(at.inputs.lists.pairs, direct.forces))
        forces += vectors_of(mesh.forces)
        volume = abs(np.linalg.det(at.box))
        virial = summed(direct.energies)[0][3] + np.trace(_simt.to_host(mesh.virial))
        virial += 3 * (field.dispersion + field.background) / volume
        virial -= (forces * (positions - centers)).sum()

        others = [group for group in field.groups if group not in BUILT_IN]
        for sign in (-1, 1) if others else ():
            box = at.box * (1 + sign * STRAIN)
            scaled = moved(frame, rows_of(sign * STRAIN * centers))._replace(
                box=_simt.to_device(box)
            )
            energies = self.measure(scaled, box).energies
            virial -= sign * sum(energies[group] for group in others) / (2 * STRAIN)
        return float((twice_kinetic.sum() + virial) / (3 * volume * BAR))
