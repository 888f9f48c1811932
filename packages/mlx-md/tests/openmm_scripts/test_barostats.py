"""OpenMM's barostats on an ideal gas, whose box has a known distribution, and their pressures."""

import numpy as np
import pytest

from cases import openmm, unit
from mlx_md.openmm import Context
from script_cases import EDGE, both, chains, plain

MEMBRANE, ATOMS, KELVIN = openmm.MonteCarloMembraneBarostat, 1000, 500
KT = KELVIN * 0.138065  # bar nm^3
PRESSURE = ATOMS * KT / 27  # which holds a box of 3 nm


def box_after(barostat, steps=400, pairs=False):
    """The mean edges over the second half. The integrator has no temperature."""
    system, force = openmm.System(), openmm.HarmonicBondForce()
    system.setDefaultPeriodicBoxVectors(*3 * np.eye(3))
    force.setUsesPeriodicBoundaryConditions(True)
    for atom in range(ATOMS):
        system.addParticle(1)
        if pairs and atom % 2:
            force.addBond(atom - 1, atom, 0, 0)
    barostat.setFrequency(1)
    barostat.setRandomNumberSeed(1)
    system.addForce(force)
    system.addForce(barostat)
    context, edges = Context(system, integrator := openmm.VerletIntegrator(0.001)), []
    context.setPositions(np.random.default_rng(0).uniform(0, 1, (ATOMS, 3)))
    for _ in range(steps // 10):
        integrator.step(10)
        edges.append(plain(context.getState().getPeriodicBoxVectors(asNumpy=True)).diagonal())
    return np.mean(edges[len(edges) // 2 :], axis=0)


def not_rigid(barostat):
    barostat.setScaleMoleculesAsRigid(False)
    return barostat


# With the pressure at 1 / 1.3 of that, each gives the logs of the edges' growth, over log(1.3).
LOW = PRESSURE / 1.3
CASES = {
    "isotropic": (lambda: openmm.MonteCarloBarostat(LOW, KELVIN), [1 / 3] * 3),
    "only y": (
        lambda: openmm.MonteCarloAnisotropicBarostat((1, LOW, 1), KELVIN, False, True, False),
        [0, 1, 0],
    ),
    "fixed z": (
        lambda: MEMBRANE(LOW, 0, KELVIN, MEMBRANE.XYIsotropic, MEMBRANE.ZFixed),
        [0.5, 0.5, 0],
    ),
    "tension": (
        lambda: MEMBRANE(PRESSURE, 3 * (PRESSURE - LOW), KELVIN, 0, MEMBRANE.ZFixed),
        [0.5, 0.5, 0],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_box_of_an_ideal_gas(name):
    make, growth = CASES[name]
    assert np.log(box_after(make()) / 3) / np.log(1.3) == pytest.approx(
        growth, abs=0.2 * max(growth)
    )


def test_atoms_that_scale_one_by_one_all_count():
    edges = box_after(not_rigid(openmm.MonteCarloBarostat(LOW, KELVIN)), pairs=True)
    assert edges.prod() == pytest.approx(27 * 1.3, rel=0.06)


def test_a_flexible_box_reaches_the_volume():
    edges = box_after(openmm.MonteCarloFlexibleBarostat(LOW, KELVIN), 600)
    assert edges.prod() == pytest.approx(27 * 1.3, rel=0.06)


def test_a_tension_at_constant_volume_flattens_the_box():
    barostat = MEMBRANE(1, 300, KELVIN, MEMBRANE.XYAnisotropic, MEMBRANE.ConstantVolume)
    x, y, z = box_after(barostat, 20)
    assert x * y * z == pytest.approx(27, rel=1e-4)
    assert x != y
    assert z < 2.95


@pytest.mark.usefixtures("plain_route")
@pytest.mark.parametrize(
    "barostat",
    [
        lambda: openmm.MonteCarloBarostat(1, 300),
        lambda: not_rigid(openmm.MonteCarloBarostat(1, 300)),
        lambda: openmm.MonteCarloAnisotropicBarostat((1, 1, 1), 300),
        lambda: openmm.MonteCarloFlexibleBarostat(1, 300),
    ],
)
def test_the_current_pressure(barostat):
    system, positions = chains("CutoffPeriodic", 2)
    system.addForce(barostat := barostat())
    contexts = both(system, positions)
    for context in contexts:
        context.setVelocities(np.random.default_rng(0).normal(0, 1, positions.shape))
    ours, theirs = (barostat.computeCurrentPressure(c).value_in_unit(unit.bar) for c in contexts)
    assert np.ravel(ours)[:3] == pytest.approx(np.ravel(theirs)[:3], rel=1e-3, abs=0.02)
    if isinstance(barostat, openmm.MonteCarloFlexibleBarostat):
        for kinetic in False, True:
            ours, theirs = (barostat.computeStressTensor(c, kinetic) / unit.bar for c in contexts)
            assert ours == pytest.approx(theirs, rel=1e-3, abs=0.02)


@pytest.mark.usefixtures("plain_route")
def test_a_frozen_molecule_moves_rigidly_with_the_box_as_in_openmm():
    system, positions = chains("CutoffPeriodic", 2)
    for atom in range(4, 8):
        system.setParticleMass(atom, 0)
    system.addForce(barostat := openmm.MonteCarloBarostat(1000, 300, 1))
    barostat.setRandomNumberSeed(1)
    contexts = both(system, positions + 5)
    ours, theirs = (barostat.computeCurrentPressure(c) / unit.bar for c in contexts)
    assert ours == pytest.approx(theirs, rel=1e-3, abs=0.02)
    contexts[0].getIntegrator().step(10)
    state = contexts[0].getState(positions=True)
    factor = plain(state.getPeriodicBoxVectors(asNumpy=True))[0, 0] / EDGE
    shifts = plain(state.getPositions(asNumpy=True))[4:] - (positions[4:] + 5)
    assert factor < 0.99
    assert np.ptp(shifts, axis=0).max() < 1e-6
    assert shifts[0] == pytest.approx((factor - 1) * (positions[4:] + 5).mean(axis=0), rel=0.03)
