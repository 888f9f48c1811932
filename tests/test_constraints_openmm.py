"""mlx-constraints against OpenMM's Reference platform, on proteins in water."""

import functools
from pathlib import Path

import numpy as np
import openmm
import pytest
from openmm import app, unit

from cases import FOLDER
from mlx_constraints import Constraints

FILES = {
    "villin": Path(app.__file__).parent / "data" / "test.pdb",
    "dhfr": FOLDER / "dhfr" / "5dfr_solv-cube_equil.pdb",
}
TIMESTEP = 0.004


@functools.cache
def read(name):
    if not FILES[name].exists():
        pytest.skip(f"{FILES[name]} is absent")
    return app.PDBFile(str(FILES[name]))


@pytest.fixture(
    scope="module",
    params=[("villin", "HBonds"), ("villin", "HAngles"), ("dhfr", "AllBonds")],
    ids="-".join,
)
def protein(request):
    """Our constraints, their pairs and lengths, and a force-free context at 300 K."""
    name, kind = request.param
    pdb = read(name)
    system = app.ForceField("amber99sb.xml", "tip3p.xml").createSystem(
        pdb.topology, constraints=getattr(app, kind), hydrogenMass=1.5 * unit.amu
    )
    while system.getNumForces():
        system.removeForce(0)
    listed = [system.getConstraintParameters(k) for k in range(system.getNumConstraints())]
    pairs = np.array([(i, j) for i, j, _ in listed])
    lengths = np.array([length / unit.nanometer for *_, length in listed])
    masses = [system.getParticleMass(k) / unit.amu for k in range(system.getNumParticles())]

    integrator = openmm.VerletIntegrator(TIMESTEP)
    integrator.setConstraintTolerance(1e-10)
    context = openmm.Context(system, integrator, openmm.Platform.getPlatformByName("Reference"))
    context.setPositions(pdb.positions)
    context.applyConstraints(1e-10)
    context.setVelocitiesToTemperature(300, 1)
    constraints = Constraints(pairs, lengths, masses)
    assert constraints.route == "kernels"
    assert constraints.clusters.complete == (kind == "HBonds")
    return constraints, pairs, lengths, context


def state(context):
    now = context.getState(positions=True, velocities=True)
    arrays = now.getPositions(asNumpy=True), now.getVelocities(asNumpy=True)
    return [array.value_in_unit_system(unit.md_unit_system) for array in arrays]


def test_positions_along_a_trajectory(protein):
    constraints, pairs, lengths, context = protein
    for _ in range(5):
        positions, velocities = state(context)
        context.getIntegrator().step(1)
        moved = constraints.project_positions(positions, positions + TIMESTEP * velocities)
        moved = np.array(moved).astype(np.float64)
        np.testing.assert_allclose(moved, state(context)[0], rtol=0, atol=1e-6)
        bonds = moved[pairs[:, 0]] - moved[pairs[:, 1]]
        np.testing.assert_allclose(np.linalg.norm(bonds, axis=1), lengths, rtol=1e-5)


def test_velocities(protein):
    constraints, *_, context = protein
    positions, _ = state(context)
    given = np.random.default_rng(0).normal(0, 0.5, positions.shape)
    context.setVelocities(given)
    context.applyVelocityConstraints(1e-10)
    velocities = constraints.project_velocities(positions, given)
    np.testing.assert_allclose(velocities, state(context)[1], rtol=0, atol=2e-5)
