"""The instantaneous pressure, whose mean is the one that the barostat holds."""

from typing import Any

import numpy as np

from .. import _simt
from ..model.units import BAR
from .forces import BUILT_IN, ForceField
from .frame import Molecules, moved, rows_of, scaled_charges, summed, vectors_of
from .pairs_plain import PlainPairs
from .probe import Measurement, Probe

STRAIN = 1e-3  # for the virial of restraints and custom forces, by central differences


def pressure(
    field: ForceField,
    probe: Probe,
    at: Measurement,
    molecules: Molecules,
    kt: float | None,
    fused: bool,
) -> float:
    """In bar, from the kinetic energy and the virial of the molecules' centres of mass.

    Scaling those leaves every bonded term and constraint as it is. If the motion of the system's
    centre of mass is removed, `kt` in kJ/mol stands in for it, as a volume move counts it.
    `fused` says whether the kernel of the cutoff's impulse may be used.
    """
    frame, masses = at.frame, field.system.masses
    weights = np.maximum(masses, 1e-12)
    positions = vectors_of(frame.positions) + vectors_of(frame.corrections)
    centers = molecules.means(positions, weights)
    velocities = molecules.means(vectors_of(frame.velocities), weights)
    if kt is not None:
        velocities -= masses @ velocities / masses.sum()
    twice_kinetic = (masses @ np.square(velocities)).sum() + 3 * (kt or 0.0)

    listed, direct = at.inputs.lists.pairs, at.groups["direct"]
    pairs: Any = field.pairs
    if not fused:
        pairs = PlainPairs(field.system.nonbonded, field.long_range.alpha)
    impulse = pairs.impulse(listed, frame._replace(rows=pairs.pack(listed, frame, field.charges)))
    mesh = field.long_range.reciprocal(positions, scaled_charges(field.system), at.box, True)
    assert direct.energies is not None
    assert mesh.virial is not None
    forces = vectors_of(field.pairs.to_atoms(listed, direct.forces))
    forces += vectors_of(pairs.to_atoms(listed, impulse.forces)) + vectors_of(mesh.forces)
    volume = abs(np.linalg.det(at.box))
    virial = sum(sums[3] for sums in summed(direct.energies, impulse.energies))
    virial += np.trace(_simt.to_host(mesh.virial))
    virial += 3 * (field.dispersion + field.background) / volume
    virial -= (forces * (positions - centers)).sum()

    others = [group for group in field.groups if group not in BUILT_IN]
    for sign in (-1, 1) if others else ():
        box = at.box * (1 + sign * STRAIN)
        scaled = moved(frame, rows_of(sign * STRAIN * centers))._replace(box=_simt.to_device(box))
        energies = probe.measure(scaled, box).energies
        virial -= sign * sum(energies[group] for group in others) / (2 * STRAIN)
    return float((twice_kinetic + virial) / (3 * volume * BAR))
