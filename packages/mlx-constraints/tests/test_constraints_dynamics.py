"""Free flight, in which RATTLE conserves energy and momentum, so that any drift is ours."""

import mlx.core as mx
import numpy as np
import pytest

import constraint_cases as cases
from constraint_cases import float32, split

STEPS, TIMESTEP = 500, 0.002


def fly(case, offset, tolerance):
    """The relative changes of energy and momentum, and the worst bond error at the end."""
    constraints, masses = case.constraints(tolerance=tolerance), case.masses[:, None]
    start = case.exact_velocities(case.thermal())
    (x, correction), v = split(case.positions + offset), float32(start)
    worst = mx.array(0)
    for _ in range(STEPS):
        step, status = constraints.solve(x, correction, v * TIMESTEP)
        owed = step + correction
        moved = x + owed
        x, correction = moved, owed - (moved - x)
        v, other = constraints.solve_velocities(x, correction, step / TIMESTEP)
        worst = mx.maximum(worst, mx.maximum(status, other).max())
        mx.eval(v, worst)
    assert worst.item() == 0
    end = np.array(v).astype(np.float64)
    energy = (masses * end**2).sum() / (masses * start**2).sum() - 1
    momentum = np.linalg.norm((masses * (end - start)).sum(0)) / np.linalg.norm(masses * start)
    return energy, momentum, case.bond_error(np.array(x).astype(np.float64) + np.array(correction))


# A drift of 1.6e-3 kT/ns for each degree of freedom, as a part of the kinetic energy in 1 ps.
MIXED_PRECISION = 3.2e-6
FLIGHTS = {
    # RATTLE keeps a rigid body's energy, but for rounding and for what the tolerance leaves.
    "water": ([cases.water()] * 400, 1e-5, 5e-7),
    "methyl, tightly": ([cases.clique(4)] * 300, 1e-6, 5e-7),
    "methyl": ([cases.clique(4)] * 300, 1e-5, MIXED_PRECISION),
    # The energy of a flexible body wavers with the time step, by about 3e-5 here.
    "flexible": ([cases.star(4), cases.alkane(20), cases.ring()] * 20, 1e-5, 1e-4),
}


@pytest.mark.parametrize("offset", [0, 100])
@pytest.mark.parametrize("name", FLIGHTS)
def test_no_drift_near_or_far_from_the_origin(name, offset):
    molecules, tolerance, drift = FLIGHTS[name]
    energy, momentum, bond_error = fly(cases.mixture(molecules), offset, tolerance)
    assert abs(energy) < drift
    assert momentum < 1e-5
    assert bond_error < 3e-6
