"""Each kind of restraint, in a skewed box, with several sets and across molecules."""

import dataclasses
import functools
from typing import Any

import numpy as np

from ... import _simt
from ..._simt.route import Comparison
from ...forces.checking import configuration_for, on_both_routes
from ...forces.interface import Setup, Wanted
from ...forces.restraints.links import DihedralForce, DistanceForce
from ...forces.restraints.positions import PositionForce
from ...system import MixedLennardJones, Nonbonded, System
from ...system.restraints import DihedralRestraints, DistanceRestraints, Restraints

ATOMS = 40  # more than one span
BOX = np.array([[2.0, 0, 0], [1, 1.8, 0], [0.9, 0.6, 1.6]])
LIMIT = 2e-5
FORCES = PositionForce, DihedralForce, DistanceForce


@functools.cache
def route(force: Any) -> _simt.Route:
    return _simt.Route("mlx-md", functools.partial(compare, force))


def compare(force: Any) -> Comparison:
    return on_both_routes(force.name.replace("_", " "), functools.partial(_results, force), LIMIT)


def _results(kind: Any, kernels: bool) -> dict[str, np.ndarray]:
    random, nothing = np.random.default_rng(0), np.zeros(ATOMS)
    no_pairs, molecules = np.empty((0, 2), np.int32), np.arange(ATOMS, dtype=np.int32) // 3
    nonbonded = Nonbonded(nothing, MixedLennardJones(nothing, nothing), no_pairs, 0.5)
    system = System(nothing + 1, BOX, nonbonded, no_pairs, np.empty(0), molecules, False)
    positions = random.random((ATOMS, 3)) @ BOX
    force = kind(_sets(kind, random), Setup(system, positions, BOX, kernels))
    at = configuration_for(force, positions, BOX)
    with_virial = force.evaluate(at, Wanted(virial=True))
    result = force.evaluate(at, Wanted(energies=True))
    return {
        "forces": np.array([_simt.to_host(r.forces)[:, :3] for r in (result, with_virial)]),
        "energy": _simt.to_host(result.energies)[:, 3].sum(dtype=np.float64, keepdims=True),
        "virial": _simt.to_host(with_virial.virial),
    }


def _sets(kind: Any, random: np.random.Generator) -> list[Any]:
    runs = np.arange(ATOMS - 3)[:, None] + np.arange(4)
    k = random.uniform(10, 20, len(runs))
    if kind is DihedralForce:
        return [DihedralRestraints(runs, k, k, 0.5), DihedralRestraints(runs[::2, ::-1], 7, 1)]
    if kind is DistanceForce:
        return [
            DistanceRestraints(runs[:, :2], k, lower=0.6, upper=0.7, linear_from=0.9),
            DistanceRestraints(runs[:, ::3], 30, upper=0.3, labels=k.astype(int)),
        ]
    reference = random.random((ATOMS, 3)) @ BOX
    first = Restraints(runs[:, 0], k[:, None] * [1, 0.5, 0.2], reference, scaling="all")
    cylinders = dataclasses.replace(first, force_constant=(9, 9, 0), radius=k / 5 - 3, scaling="no")
    return [first, cylinders, Restraints([0, 5], (0, 0, 30), reference, scaling="no")]
