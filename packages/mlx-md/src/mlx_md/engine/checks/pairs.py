"""Expressions over pairs: generalized Born, and groups with a switch and a tail correction."""

import functools

import numpy as np

from ... import _simt
from ..._simt.route import Comparison
from ...forces.checking import configuration_for, on_both_routes
from ...forces.implicit.models import generalized_born
from ...forces.interface import Setup, Wanted
from ...forces.pairs.description import CustomNonbondedForce, OverPairs
from ...system import System

SIDE = 4
BOX = np.array([[1.6, 0, 0], [0.3, 1.6, 0], [0.2, -0.3, 1.6]])
LIMIT = 5e-5


def compare() -> Comparison:
    random = np.random.default_rng(0)
    charge, radius = random.normal(size=SIDE**3), random.uniform(0.1, 0.2, SIDE**3)
    values = {"charge": charge, "radius": radius, "scale": 0.8}
    soft = CustomNonbondedForce(
        "sqrt(radius1 * radius2) / (soft + r^6)",
        per_atom=values,
        parameters={"soft": 0.01},
        between=[(range(10), range(5, SIDE**3))],
        cutoff=0.7,
        name="custom_nonbonded",
        switch=0.5,
        tail_correction=True,
    )
    comparison: dict[str, tuple[float, float]] = {}
    for force in soft, generalized_born("OBC2", values, cutoff=np.inf, kappa=1.0):
        name = force.name.replace("_", " ")
        comparison |= on_both_routes(name, functools.partial(_results, force), LIMIT)
    return comparison


def _results(description: OverPairs, kernels: bool) -> dict[str, np.ndarray]:
    cells, ones = np.indices((SIDE,) * 3).reshape(3, -1).T, np.ones(SIDE**3)
    positions = (cells + np.random.default_rng(1).uniform(0, 0.5, cells.shape)) / SIDE @ BOX
    no_pairs, molecules = np.empty((0, 2), np.int32), np.arange(len(ones), dtype=np.int32)
    system = System(ones, BOX, None, no_pairs, np.empty(0), molecules, False)
    force = description.build(Setup(system, positions, BOX, kernels))
    at = configuration_for(force, positions, BOX)
    result = force.evaluate(at, Wanted(True, True, tuple(description.parameters)))
    assert result.energies is not None
    assert result.virial is not None
    return {
        "forces": _simt.to_host(result.forces)[:, :3],
        "energy": _simt.to_host(result.energies)[:, 0].sum(dtype=np.float64, keepdims=True),
        "virial": _simt.to_host(result.virial),
        **{f"dE/d{name}": _simt.to_host(each) for name, each in result.derivatives.items()},
    }
